from datetime import date
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import tomli_w

from resgat.core.errors import InputError
from resgat.factors.formula_sets import FormulaSet
from resgat.pipeline import open_run, run, sweep, sweeping
from resgat.pipeline.config.variants import variants_of
from resgat.reports import report
from tests.pipeline.small import SMALL, small_run
from tests.pipeline.test_cli import resgat
from tests.reports.reading import pages_of, squeezed, watch_for_english

pytestmark = pytest.mark.usefixtures("_no_pdf")


@pytest.fixture
def _undrawn(monkeypatch):
    monkeypatch.setattr(sweeping, "write_report", lambda folder: (folder / "report.pdf").touch())


def entries(stage):
    return len(list(Path("runs/.cache").glob(f"{stage}-*")))


@pytest.mark.usefixtures("_undrawn")
def test_each_variant_is_its_backtests_headline_and_shares_its_stages(monkeypatch):
    read, load = [], sweeping.load_panels
    monkeypatch.setattr(sweeping, "load_panels", lambda config: (read.append(1), load(config))[1])
    vary = {"ridge.penalty": np.array([0.01, 9]), "simulation.seed": range(1, 3), "costs.slippage_bp": [0, 20]}
    found = sweep(SMALL | {"models": ["ridge", "mlp"]}, vary=vary)
    assert (len(read), entries("features"), entries("model")) == (2, 2, 2 * 2 * 3)
    assert found.variants["annual_excess"].is_sorted(descending=True) and found.variants.height == 8
    for row in found.variants[[0, -1]].iter_rows(named=True):
        ran = run(SMALL, overrides=[f"{key}={row[key]}" for key in vary])
        assert row["rank_ic"] == pytest.approx(ran.metrics["models"]["ridge"]["rank_ic"])
        for key in ("annual_excess", "information_ratio", "turnover"):
            assert row[key] == pytest.approx(ran.metrics["portfolios"]["ridge/top"][key])
    assert entries("model") == 12
    best = run(found.folder / "config.toml", overrides=['models=["ridge"]']).metrics["portfolios"]["ridge/top"]
    assert best["annual_excess"] == pytest.approx(found.verdict["annual_excess"])


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("trading.rebalance=1,5, weekly", ["1", "5", "weekly"]),
        ('trading.rebalance=[1, "weekly", 1]', ["1", "weekly"]),
        ("trading.fill=[open,vwap]", ["open", "vwap"]),
        ("label.horizons=[5,10],[20]", ["[5, 10]", "[20]"]),
        ("label.horizons=[[5,10],[20]]", ["[5, 10]", "[20]"]),
        ("models=ridge,mlp", ['["ridge"]', '["mlp"]']),
        ("split.test_end=2017-01-03,2017-02-01", ["2017-01-03", "2017-02-01"]),
        ('factors.formulas.x=["sum(returns, 5)", "returns"]', ["sum(returns, 5)", "returns"]),
    ],
)
def test_lists_as_users_write_them(text, values):
    variants = variants_of(SMALL, None, [], [text])
    assert [next(iter(each.settings.values())) for each in variants] == values
    assert variants[0].config != variants[1].config


@pytest.mark.parametrize(
    ("vary", "message"),
    [
        ((), "from 2 to 1,000 variants"),
        (["seed=1"], "this has 1"),
        ({"seed": range(100), "ridge.penalty": range(1, 100)}, "this has 9,900"),
        (["seed"], "KEY=LIST"),
        (["sead=1,2"], "Did you mean 'seed'"),
        (["trading.fill=open,opne"], "Did you mean 'open'"),
        (["seed=1,2", "seed=3,4"], "given twice"),
        (["report.language=en,zh"], "changes no return"),
        (["factors.formulas.x=sum(returns, 5),returns"], "quote each text"),
        (["factors.sets=slow,gone.toml"], "does not exist"),
        ("seed=1,2", "vary must be"),
        ({"seed": 3}, "must be a list"),
    ],
)
def test_a_wrong_sweep_is_refused_before_any_work(vary, message):
    with pytest.raises(InputError, match=message):
        sweep(SMALL, vary=vary)
    assert not entries("features")


def test_a_sweep_tests_no_mined_set_on_days_that_it_saw():
    Path("mined.toml").write_text(FormulaSet({"a": "returns"}, date(2016, 12, 1)).as_toml(1))
    with pytest.raises(InputError, match="was mined on days up to"):
        sweep(SMALL, vary={"factors.sets": [[], [Path("mined.toml")]]})


def test_the_command_writes_one_table_and_a_pdf_in_either_language(monkeypatch):
    Path("a.toml").write_text(tomli_w.dumps(SMALL))
    vary = ["costs.commission_bp=0,300", "trading.price_limits=true,false", "lightgbm.rounds=5,6"]
    result = resgat("sweep", "a.toml", "--out", "out", *(f"--vary={each}" for each in vary))
    opened, table = open_run("out"), pl.read_csv("out/sweep.csv")
    assert result.exit_code == 0 and "8 variants" in repr(opened) and opened.verdict["distinct"] <= 4
    assert table.filter("tied")["costs.commission_bp"].unique().to_list() == [0]
    assert table["annual_excess"].to_list() == pytest.approx(opened.variants["annual_excess"].to_list())
    page, worth = pages_of("out/report.pdf")[0], f"it is worth {opened.verdict['worth']:.1%}"
    assert all(squeezed(text) in squeezed(page) and text in result.stdout for text in (worth, "Cannot be traded"))
    assert "count as one" in page and "SIMULATED" in page
    missing = watch_for_english(monkeypatch)
    assert "参数扫描" in pages_of(report("out", language="zh"))[0] and not missing


def test_a_comparison_of_runs_says_the_same():
    cheap, dear, other = (small_run(costs={"commission_bp": bp}, seed=n) for n, bp in enumerate((0, 300, 0)))
    page = pages_of(report([dear, cheap], out="two.pdf"))[0]
    assert "Run 2 is the winner" in page and "After allowing for the choice" in page
    assert "All have the same returns" in pages_of(report([cheap, other], out="same.pdf"))[0]
