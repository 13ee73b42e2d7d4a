import json
from datetime import date

import polars as pl
import pytest
from typer.testing import CliRunner

from resgat.core.errors import InputError
from resgat.pipeline.cli import app
from resgat.pipeline.study import study
from resgat.reports import report
from tests.pipeline.small import FORMULAS, SMALL
from tests.reports.reading import pages_of, squeezed, watch_for_english

ODD = {"*ST康美": "-returns", '#read("x")': "close * 0", "$a$": "log(-close)", "=1+1": "rank(returns)"}


def test_the_study_is_a_table_and_a_pdf_in_either_language(tmp_path, monkeypatch):
    formulas = ", ".join(f"'{name}' = {json.dumps(text)}" for name, text in (FORMULAS | ODD).items())
    settings = ["simulation.stocks=40", "simulation.days=330", "factors.sets=[]", f"factors.formulas={{{formulas}}}"]
    result = CliRunner().invoke(app, ["factors", "--out", "study", *(f"--set={setting}" for setting in settings)])
    assert result.exit_code == 0 and 'Constant: #read("x")' in result.output and "Empty: $a$" in result.output
    table, pages = pl.read_parquet("study/factors.parquet"), pages_of("study/report.pdf")
    assert pl.read_csv("study/factors.csv")["factor"].to_list() == [*FORMULAS, *list(ODD)[:-1], "'=1+1"]
    assert all("SIMULATED MARKET" in page for page in pages) and "in sample" in pages[0]
    text = squeezed(" ".join(pages))
    for row in table.drop_nulls("rank_ic").iter_rows(named=True):
        assert "{factor}{coverage:.0%}{ic:z.3f}{rank_ic:z.3f}{rank_icir:z.2f}".format(**row) in text
    assert (
        'Constant:#read("x").' in text
        and "Empty:$a$." in text
        and "*ST康美,=1+1" in text.replace("=1+1,*ST康美", "*ST康美,=1+1")
    )
    missing = watch_for_english(monkeypatch)
    assert "因子研究" in pages_of(report("study", language="zh"))[0] and not missing
    with pytest.raises(InputError, match="cannot be compared"):
        report(["study", "study"])


def test_a_study_of_nothing_but_an_empty_factor_still_reports():
    found = study(SMALL | {"factors": {"sets": [], "formulas": {"void": "log(-close)"}}})
    assert found.factors["flag"].to_list() == ["empty"]
    assert "No factor's Rank IC can be told from zero" in pages_of(found.folder / "report.pdf")[0]


def test_a_short_study_finds_nothing_beyond_chance():
    found = study(SMALL, overrides=["report.study_start=2017-03-20", "report.study_end=2018-01-01"])
    assert found.factors["rank_ic_t"].abs().max() > 3
    assert "Beyond chance 0" in (page := pages_of(found.folder / "report.pdf")[0]) and "too short to judge" in page


def test_a_study_replaces_no_backtest_and_needs_days(copy):
    with pytest.raises(InputError, match="resgat backtest`, which would be lost"):
        study(SMALL, out=copy)
    with pytest.raises(InputError, match="The study has 0 days"):
        study(SMALL, overrides=["report.study_end=2001-01-01"])


@pytest.mark.parametrize(
    ("changes", "last"),
    [
        ({}, date(2016, 11, 30)),
        ({"split": {"history_days": 100}}, date(2016, 12, 30)),
        ({"split": {}}, date(2017, 4, 7)),  # Too short for any test.
        ({"report": {"study_end": "2017-02-01"}}, date(2017, 2, 1)),
    ],
)
def test_a_study_ends_before_the_test_unless_told_otherwise(changes, last, monkeypatch):
    monkeypatch.setattr("resgat.pipeline.study.write_report", lambda folder: (folder / "report.pdf").touch())
    assert study(SMALL | changes).tables["factor_ic"]["date"].max() == last
