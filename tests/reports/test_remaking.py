import io
import json
import re
import shutil
from importlib.resources import files
from pathlib import Path

import pypdf
import pytest
from babel.messages.extract import extract_from_dir
from babel.messages.pofile import read_po
from typer.testing import CliRunner

from resgat.core.errors import InputError
from resgat.core.notes import Note
from resgat.pipeline.cli import app
from resgat.reports import report
from resgat.reports.render import language
from resgat.reports.render.assets import CATALOGUES
from resgat.reports.stored import StoredRun
from tests.reports.reading import pages_of, squeezed, watch_for_english

FORMAT_1 = {
    "tables": "blocked cash deciles drawdowns ensemble events fills folds holdings ic nav periods rl_learning rl_nav "
    "scores tuning weights",
    "about": "product format simulated market stocks first_date last_date factors notes data_hash versions files",
    "intervals": "annual_return sharpe annual_excess information_ratio",
}


def edit(path, change):
    content = json.loads(path.read_bytes())
    change(content)
    path.write_text(json.dumps(content), encoding="utf-8")


def keep(mapping, keys):
    for key in set(mapping) - set(keys.split()):
        del mapping[key]


def test_the_report_is_remade_from_the_folder_alone_to_the_same_bytes(full, copy):
    result = CliRunner().invoke(app, ["report", str(copy)])
    assert result.exit_code == 0 and str(copy / "report.pdf") in result.output
    assert (copy / "report.pdf").read_bytes() == (full.folder / "report.pdf").read_bytes()


def test_the_chinese_report_leaves_nothing_in_english_and_needs_one_font(full, monkeypatch, tmp_path):
    missing = watch_for_english(monkeypatch)
    pages = pages_of(pdf := report(full.folder, language="zh", out=tmp_path / "new" / "zh.pdf"))
    assert not missing and all("模拟市场" in page for page in pages) and "选股依据" in pages[1]
    assert f"年化超额{full.metrics['portfolios']['resgat/optimizer']['annual_excess']:z.1%}" in squeezed(pages[0])
    fonts = {font["/BaseFont"] for page in pypdf.PdfReader(pdf).pages for font in page["/Resources"]["/Font"].values()}
    assert all("NotoSansSC" in font for font in fonts)


def test_the_catalogue_has_exactly_the_codes_messages_each_with_the_same_fields():
    folders = [files(f"resgat.{name}") for name in ("core", "reports")]
    used = {
        found[2] for folder in folders for found in extract_from_dir(folder, keywords={"tr": None, "message": None})
    }
    entries = [entry for path in CATALOGUES["zh"] for entry in read_po(io.BytesIO(path.read_bytes()))]
    chinese = {entry.id: entry.string for entry in entries if entry.id}
    assert set(chinese) == used, "run make translations"
    for english, text in chinese.items():
        assert text and set(re.findall(r"{(\w+)", english)) == set(re.findall(r"{(\w+)", text)), english


def test_a_findings_severity_goes_by_its_code_and_one_without_a_translation_is_shown_in_english(copy):
    findings = [
        {"code": "no_delistings", "template": "Reworded: {count}", "values": {"count": "{3}"}},
        {"code": "no_index", "template": "This may flatter.", "values": {}},
        Note("no_amount").stored(),
    ]
    edit(copy / "run.json", lambda about: about.update(findings=findings))
    with language.in_language("zh"):
        assert StoredRun(copy).flattering == ["Reworded: {3}"] and not StoredRun(copy).findings[2].isascii()


def test_the_sentences_of_the_first_release_are_recognised():
    note = Note("members_without_bars", count=1200, symbol="600000.SH")
    assert Note.from_sentence(str(note)).stored() == note.stored()
    assert Note.from_sentence("Any {other}.") == "Any {other}."


def test_a_folder_of_the_first_release_still_makes_its_report(full, copy):
    for table in copy.glob("*.parquet"):
        if table.stem not in FORMAT_1["tables"].split():
            table.unlink()

    def strip(metrics):
        for figures in metrics["portfolios"].values():
            figures.pop("attribution", None), figures.pop("annual_excess_a_day_late", None)
            keep(figures.get("intervals", {}), FORMAT_1["intervals"])

    edit(copy / "metrics.json", strip)
    edit(copy / "run.json", lambda about: keep(about, FORMAT_1["about"]))
    config = (copy / "config.toml").read_text(encoding="utf-8")
    (copy / "config.toml").write_text(re.sub(r"(?s)\[(report|universe)\].*?\n\n", "", config), encoding="utf-8")
    text = " ".join(pages_of(report(str(copy))))
    assert f"{full.metrics['portfolios']['resgat/optimizer']['final_nav']:.3f}" in text
    assert all(title in text for title in ("Paired tests", "Deciles", "Reinforcement learning", "Costs and capacity"))
    assert "Why it picked" not in text


def test_runs_are_compared_with_their_differences_and_their_warnings(full, copy, monkeypatch):
    config = (copy / "config.toml").read_text(encoding="utf-8")
    (copy / "config.toml").write_text(config.replace("seed = 0", "seed = 7", 1), encoding="utf-8")
    edit(copy / "run.json", lambda about: about.update(findings=[{"template": "A note.", "values": {}}]))
    edit(copy / "metrics.json", lambda metrics: metrics.update(headline="ridge/top"))
    edit(copy / "metrics.json", lambda metrics: metrics["portfolios"]["ridge/top"].update(exposure=0.5))
    pdf = report([full.folder, copy])
    pages = pages_of(pdf)
    assert pdf.parent == Path("runs") and not (copy / "report.pdf").exists()
    assert all("SIMULATED MARKET" in page and "Run 2: The headline was 50% invested" in page for page in pages)
    text = " ".join(pages)
    for n, name in enumerate(["resgat/optimizer", "ridge/top"], 1):
        assert (
            f"Run {n} "
            + "{annual_excess:z.1%} {intervals[annual_excess][0]:z.1%}".format(**full.metrics["portfolios"][name])
            in text
        )
    assert "differ only in their seed" in text and "seed Run 1 0 Run 2 7" in text and "Run 2: A note." in text
    missing = watch_for_english(monkeypatch)
    report([full.folder, copy], language="zh")
    assert missing == {"A note."}


def test_what_is_not_a_whole_run_is_refused_and_loses_nothing(copy, tmp_path):
    (copy / "report.pdf").write_text("old", encoding="utf-8")
    result = CliRunner().invoke(app, ["report", str(tmp_path / "nowhere")])
    assert result.exit_code == 1 and "nowhere is not a run" in result.output
    for arguments, message in [
        ({"language": "fr"}, "Choose from: en, zh"),
        ({"out": copy / "run.json"}, "ends in .pdf"),
    ]:
        with pytest.raises(InputError, match=message):
            report(copy, **arguments)
    shutil.copy(copy / "run.json", copy / "nav.parquet")
    with pytest.raises(InputError, match=r"nav\.parquet is missing or damaged"):
        report(copy)
    (copy / "metrics.json").unlink()
    with pytest.raises(InputError, match=r"metrics\.json is missing or damaged"):
        report(copy)
    edit(copy / "run.json", lambda about: about.update(format=99))
    with pytest.raises(InputError, match="later version"):
        report(copy)
    assert (copy / "report.pdf").read_text(encoding="utf-8") == "old"
