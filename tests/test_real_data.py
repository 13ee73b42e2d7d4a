"""Checks on real CSI 500 and S&P 500 bars. They are skipped unless RESGAT_TEST_DATA names their folder."""

from datetime import date

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy.stats import spearmanr

from resgat.allocation.rules import Top, TopSettings
from resgat.backtest.benchmarks import index_returns, universe_returns
from resgat.backtest.loop import trade
from resgat.backtest.statistics import periods_a_year
from resgat.data import build_panel, read_folder
from resgat.factors import compute
from resgat.factors.features import formula_set
from resgat.pipeline import run
from tests.backtest.rules import assert_no_forbidden_fill
from tests.backtest.test_statistics import assert_agrees_with_empyrical
from tests.build import random_scores, venue_of
from tests.factors.literal import Literal


@pytest.fixture(scope="module")
def csi500(real_data):
    data = read_folder(real_data / "data" / "csi500")
    return data, build_panel(data)


@pytest.fixture(scope="module")
def qlib_run(real_data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("qlib")
    overrides = [f"scores={real_data / 'peers' / 'qlib_scores.parquet'}", 'allocators=["dropout"]', f"cache={folder}"]
    return run("csi500", real_data / "data" / "csi500", folder / "run", overrides=overrides)


def test_qlibs_scores_land_where_an_independent_backtest_put_them(qlib_run):
    assert qlib_run.metrics["models"]["external"]["rank_ic"] == pytest.approx(0.055, abs=0.002)
    assert qlib_run.metrics["portfolios"]["external/dropout"]["annual_excess"] == pytest.approx(0.098, abs=0.02)


def test_vectorbt_and_empyrical_agree_with_us(qlib_run):
    portfolio = qlib_run.portfolios["external/dropout"]
    assert_allclose(portfolio.to_vectorbt().value() / 1e8, portfolio.nav, rtol=1e-6)
    figures, venue = qlib_run.metrics["portfolios"]["external/dropout"], portfolio.venue
    assert_agrees_with_empyrical(figures, portfolio.returns, universe_returns(venue), periods_a_year(venue.dates))


def test_no_forbidden_fill_in_seven_years(csi500):
    data, panel = csi500
    venue = venue_of(panel, {}, range(panel.first_day, len(panel.dates)), capital=1e9)
    portfolio = trade(venue, random_scores(panel)[panel.first_day :], Top(venue, TopSettings(share=0.3)))
    assert (portfolio.track.blocked.sum(axis=0)[:3] > 100).all()
    assert_no_forbidden_fill(portfolio.statements()["fills"], data.bars)
    assert_allclose(portfolio.to_vectorbt().value(), portfolio.track.value, rtol=1e-6)


def test_holding_the_members_by_float_cap_tracks_the_index(csi500):
    panel = csi500[1]
    days = range(panel.first_day, len(panel.dates))
    venue = venue_of(panel, days=days, capital=1e10, volume_share=0, write_down_days=10_000)

    class Members:
        def step(self, day, scores, account):
            return (caps := panel.size[day] * account.member) / caps.sum()

    held, index = trade(venue, np.zeros(venue.tape.close.shape), Members()).returns[1:], index_returns(venue)[1:]
    for returns in (held, universe_returns(venue)[1:]):
        assert np.corrcoef(returns, index)[0, 1] > 0.997
        assert (returns - index).std() * np.sqrt(244) < 0.018
        assert (returns - index).mean() * 244 == pytest.approx(0.013, abs=0.01)


def test_the_alphas_agree_with_the_literal_evaluator_through_the_halts_of_2015(csi500):
    data = csi500[0]
    bars = data.bars.filter(
        pl.col("date").is_between(date(2014, 7, 1), date(2015, 12, 31)), pl.col("symbol").rank("dense") % 20 == 0
    )
    members = data.members.filter(pl.col("symbol").is_in(bars["symbol"].to_list()))
    members = members.with_columns(pl.col("start").replace(date(2015, 1, 1), date(2014, 1, 1)))
    found, literal = compute(bars, members=members), Literal(bars, members)
    for name, formula in formula_set("alpha101").items():
        ours, expected = found[name].to_numpy(), literal(formula)
        if not np.isclose(ours, expected, rtol=1e-6, atol=1e-8, equal_nan=True).mean() > 0.999:
            assert spearmanr(ours, expected, nan_policy="omit")[0] > 0.995, name


def test_us_bars_without_most_columns_run(real_data):
    overrides = [
        'models=["ridge"]',
        'allocators=["long_short"]',
        'factors.sets=["slow"]',
        "split.test_start=2017-01-01",
    ]
    result = run("default", real_data / "data" / "sp500", overrides=overrides)
    portfolio = result.portfolios["ridge/long_short"]
    assert_allclose(portfolio.to_vectorbt().value() / 1e8, portfolio.nav, rtol=1e-6)
