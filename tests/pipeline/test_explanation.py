from datetime import date

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from resgat.backtest import statistics
from resgat.backtest.risk import STYLES, estimate_risk
from resgat.models.explain import tables as explanation
from tests.build import save
from tests.pipeline.small import small_run

pytestmark = pytest.mark.usefixtures("_no_pdf")


class Second:
    def fit(self, train, valid):
        pass

    def predict(self, samples):
        return -3 * samples.x[:, 1]


def test_every_model_gets_importance_and_a_changed_fee_looks_into_none_again(monkeypatch):
    first = small_run(predictors={"mine": Second}, models=["mine", "ridge", "gat", "ensemble"])
    importance = first.tables["importance"]
    assert importance.group_by("model").agg(pl.col("share").sum())["share"].to_list() == pytest.approx([1] * 4)
    assert importance.filter(model="mine", factor="surge").row(0)[2:] == pytest.approx((1, -1, 1), abs=1e-3)
    members = importance.filter(pl.col("model") != "ensemble").group_by("factor")
    extremes = members.agg(low=pl.col("direction").min(), high=pl.col("direction").max())
    blend = importance.filter(model="ensemble").join(extremes, on="factor")
    assert blend.select(pl.col("direction").is_between(pl.col("low") - 1e-9, pl.col("high") + 1e-9).all()).item()
    parts = first.tables["contributions"].filter(factor="surge")
    assert parts["contribution"].to_list() == pytest.approx((-parts["value"]).to_list(), abs=1e-3)
    assert set(parts["symbol"]) <= set(first.tables["positions"]["symbol"]) and parts.height > 1
    assert parts["date"].unique().to_list() == [first.nav["date"].unique().sort()[-2]]  # Those that bought them.
    assert first.tables["positions"]["score_percentile"].median() > 0.8
    rows = first.tables["attention"].group_by("industry").agg(pl.col("weight", "even").sum())
    np.testing.assert_allclose(rows.drop("industry"), 1, atol=1e-5)

    monkeypatch.setattr(explanation, "cache", lambda fitted: None)  # No fitted model can be had.
    again = small_run(
        predictors={"mine": Second}, models=["mine", "ridge", "gat", "ensemble"], costs={"commission_bp": 9}
    )
    for table in ("importance", "seeds", "attention"):
        assert_frame_equal(again.tables[table], first.tables[table])


def test_a_bet_on_size_shows_as_one_and_the_parts_add_up_to_each_days_excess(market, panel, tmp_path):
    market.bars.select("date", "symbol", score=-pl.col("float_cap")).write_parquet(tmp_path / "small.parquet")
    run = small_run(save(market, tmp_path / "data"), scores=tmp_path / "small.parquet")
    rows, figures, nav = (
        run.tables["exposures"],
        run.metrics["portfolios"]["external/top"],
        run.nav.filter(portfolio="external/top"),
    )
    daily = rows.group_by("date").agg(pl.col("contribution").sum()).sort("date")
    np.testing.assert_allclose(
        daily["contribution"], (nav["nav"].pct_change() - nav["universe"].pct_change())[1:], atol=1e-12
    )
    assert sum(figures["attribution"].values()) == pytest.approx(figures["annual_excess"])
    assert rows.filter(name="size")["exposure"].mean() < -1
    assert set(rows.filter(kind="industry")["name"]) == set(market.bars["sector"])

    # One day by hand: the eleventh, which begins a block.
    eve, today = nav["date"][10], nav["date"][11]
    day = int(np.searchsorted(panel.dates, np.datetime64(eve)))
    held = dict(run.tables["holdings"].filter(date=today).select("symbol", "value").rows())
    returns = np.nan_to_num(panel.returns[day + 1])
    weights = np.array([held.get(symbol, 0) for symbol in panel.symbols]) / (1 + returns) / nav["nav"][10] / 1e8
    universe = panel.size[day] * panel.member[day] / np.sum(panel.size[day] * panel.member[day])
    stocks = np.flatnonzero(universe + weights)
    loadings = estimate_risk(panel, day, stocks).exposures
    expected = (weights - universe)[stocks] @ loadings * np.linalg.lstsq(loadings, returns[stocks])[0]
    np.testing.assert_allclose(
        rows.filter(date=today, kind="style")["contribution"], expected[: len(STYLES)], atol=1e-9
    )
    last = run.tables["holdings"].filter(date=nav["date"][-1]).sort("value", descending=True)
    assert run.tables["positions"]["symbol"].equals(last["symbol"])
    np.testing.assert_allclose(run.tables["positions"]["weight"], last["value"] / nav["nav"][-1] / 1e8)


def test_a_days_delay_destroys_a_signal_that_knows_only_one_day(market, panel, tmp_path):
    known = panel.forward_returns(1)
    day, stock = np.nonzero(~np.isnan(known))
    panel.table(day, stock, score=known[day, stock]).write_parquet(tmp_path / "oracle.parquet")
    changes = {"label": {"horizons": [1]}, "split": {"test_end": date(2017, 3, 1)}}
    changes |= {"trading": {"fill": "open"}, "costs": {"impact": 0}}
    run = small_run(save(market, tmp_path / "data"), scores=tmp_path / "oracle.parquet", **changes)
    decay = {(horizon, lag): value for _, horizon, lag, value in run.tables["decay"].rows()}
    assert decay[1, 0] == pytest.approx(1) and decay[1, 0] > decay[5, 0] > decay[20, 0] and abs(decay[1, 1]) < 0.15
    figures = run.metrics["portfolios"]["external/top"]
    assert figures["annual_excess"] > 3 and abs(figures["annual_excess_a_day_late"]) < 1.5


def test_the_drawdown_of_many_draws_is_that_of_each():
    returns = np.random.default_rng(0).normal(0, 0.02, (20, 50))
    expected = [statistics.drawdowns(statistics.compound(row)).max() for row in returns]
    np.testing.assert_allclose(statistics.max_drawdown(returns), expected)
