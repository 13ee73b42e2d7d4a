"""The manual's examples run, on a small market with small models, and its reference is up to date."""

import re
import shlex
import shutil
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from resgat.data import MarketData, calendars
from resgat.pipeline import intraday, load_config, study
from resgat.pipeline.api_reference import api_reference
from resgat.pipeline.backtest import stages
from resgat.pipeline.config import loading
from resgat.pipeline.nightly import issuing
from resgat.pipeline.reference import reference
from tests.build import save
from tests.data import vendor_files as vendors
from tests.pipeline.small import SMALL
from tests.pipeline.test_cli import resgat

ROOT = Path(__file__).parent.parent
PAGES = {page.name: page.read_text(encoding="utf-8") for page in [*ROOT.glob("README*.md"), *ROOT.glob("docs/*.md")]}
# These record how a figure was measured, on data that cannot be shipped.
NOT_RUN = r"^(make|python -m benchmarks\S*|pip|uv) |csi500_to_2019|--data (csi500|sp500|FILE)"
SHRUNK = {name: SMALL[name] for name in ("simulation", "split", "network", "lightgbm", "xgboost", "rl")}
SHRUNK |= {"models": ["resgat", "ridge"], "allocators": ["buffer"], "factors": {"sets": ["alpha101"]}}
SHRUNK |= {"split": {"test_start": "2017-03-01", "test_end": None, "window_days": 40}, "report": {"explain_days": 0}}
SHRUNK |= {"mining": {"budget": 100, "horizon": 1}}
SHRUNK_INTRADAY = {"seeds": 1, "methods": ["ddpg_lstm"], "ablations": [], "fees_bp": [2], "simulation": {"bars": 3000}}
SHRUNK_INTRADAY |= {"agent": {"steps": 200, "hidden": 8}}


def examples(page, *languages):
    return re.findall(rf"```({'|'.join(languages)})\n(.*?)```", PAGES[page], re.DOTALL)


@pytest.fixture
def _the_files_that_the_manual_names(market, monkeypatch):
    bars = market.bars.with_columns(roe=pl.col("close").log())
    save(MarketData(bars, market.members, market.benchmark), Path("my_data"))
    vendors.write(Path("exports/daily.csv"), vendors.tushare(bars.filter(pl.col("date").dt.year() > 2016)))
    one = bars.filter(symbol="600000.SH").tail(3)
    odd = one.select("symbol", *vendors.PRICES, Day=vendors.day("%d/%m/%Y"), Lots=pl.col("volume") / 100)
    vendors.write(Path("odd.csv"), odd)
    vendors.write_qlib(Path("cn_data"), [bars.filter(symbol="600000.SH").tail(30)], official=True)
    Path("cn_data/instruments/csi500.txt").write_text("SH600000\t2017-03-01\t2099-01-01\n")
    bars.select(datetime="date", instrument=vendors.code("{SH} {code}"), score="volume").tail(900).write_csv(
        "signal.csv"
    )
    Path("holdings.csv").write_text(examples("nightly.md", "text")[0][1], encoding="utf-8")
    times = np.datetime64("2024-01-02T09:00", "ms") + np.arange(3000) * np.timedelta64(1, "m")
    minutes = pl.DataFrame({"datetime": times, "symbol": "IH", "close": 100 + np.sin(np.arange(3000) / 9)})
    for name in ("futures.csv", "later.csv"):
        minutes.write_csv(name)

    validate = loading._validate

    def shrunk(kind, values, *rest):
        if kind is intraday.IntradayConfig:
            return validate(kind, loading._merge(values, SHRUNK_INTRADAY), *rest)
        given = {name: value for name, value in values.items() if not (name == "models" and len(value) > 5)}
        return validate(kind, loading._merge(loading._merge(SHRUNK, given), {"split": SHRUNK["split"]}), *rest)

    monkeypatch.setattr(loading, "_validate", shrunk)
    monkeypatch.setattr(calendars, "now", lambda: datetime(2017, 4, 7, 12, tzinfo=UTC))
    monkeypatch.setattr("resgat.data.download.job.fetch", lambda *_: "no vendor is called here")
    for module, name in [(stages, "write_report"), (study, "write_report"), (issuing, "write_nightly_report")]:
        monkeypatch.setattr(module, name, lambda folder, *_: (folder / "report.pdf").touch())
    monkeypatch.setattr(intraday, "write_intraday_report", lambda folder: (folder / "report.pdf").touch())


@pytest.mark.usefixtures("_the_files_that_the_manual_names")
@pytest.mark.parametrize("page", sorted(page for page in PAGES if examples(page, "sh", "python", "toml")))
def test_the_examples_run(page):
    import resgat as package

    if page == "report.md":
        folder = package.pipeline.run({"models": ["ridge"]}).folder
        for name in "abc":
            shutil.copytree(folder, f"runs/{name}")
    for language, code in examples(page, "sh", "python", "toml"):
        if language == "python":
            exec(code, {"resgat": package})
        elif language == "toml":
            Path("example.toml").write_text(code, encoding="utf-8")
            assert load_config("example.toml", "my_data") != load_config(None, "my_data")
        else:
            for line in (line for line in code.splitlines() if not re.search(NOT_RUN, line)):
                result = resgat(*shlex.split(line, comments=True)[1:])
                assert result.exit_code == 0, f"{line}: {result.stderr}"


def test_the_references_are_current():
    assert (PAGES["config.md"], PAGES["api.md"]) == (reference(), api_reference()), "run make docs"


@pytest.mark.parametrize("page", sorted(PAGES))
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([\w/.-]*)#?([\w-]*)\)", PAGES[page]):
        path = (ROOT if page.startswith("README") else ROOT / "docs") / (target or page)
        headings = re.findall(r"(?m)^#+ (.*)", PAGES.get(path.name, ""))
        assert path.exists() and anchor in [
            "",
            *(re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings),
        ]
