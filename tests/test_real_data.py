"""Checks on real CSI 500 and S&P 500 bars. They are skipped unless RESGAT_TEST_DATA names their folder."""

from dataclasses import replace
from datetime import date

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

from resgat.allocation.rules import Top, TopSettings
from resgat.backtest.allocator import Allocator
from resgat.backtest.benchmarks import index_returns, universe_returns
from resgat.backtest.loop import trade
from resgat.backtest.statistics import periods_a_year
from resgat.data import InputError, build_panel, import_files, read_bars, read_folder
from resgat.data.fundamentals import TTM
from resgat.data.mandate import UniverseSettings, apply_mandate
from resgat.factors import compute
from resgat.factors.features import formula_set
from resgat.pipeline import run
from tests.backtest.rules import assert_no_forbidden_fill
from tests.backtest.test_statistics import assert_agrees_with_empyrical
from tests.build import exchange_of, random_scores
from tests.data.vendor_files import returns
from tests.factors.literal import Literal


@pytest.fixture(scope="module")
def csi500(real_data):
    data = read_folder(real_data / "data" / "csi500")
    return data, build_panel(data)


@pytest.fixture(scope="module")
def qlib_run(real_data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("qlib")
    overrides = [
        f"scores={real_data / 'peers' / 'qlib_scores.parquet'}",
        'allocators=["dropout"]',
        f"cache={folder}",
    ]
    overrides += [
        "trading.fill=open",
        "costs.impact=0",
        "costs.dividend_tax=0",
        "universe.buy_st=true",
    ]  # The independent backtest's terms.
    return run("csi500", real_data / "data" / "csi500", folder / "run", overrides=overrides)


def test_qlibs_scores_land_where_an_independent_backtest_put_them(qlib_run):
    assert qlib_run.metrics["models"]["external"]["rank_ic"] == pytest.approx(0.055, abs=0.002)
    assert qlib_run.metrics["portfolios"]["external/dropout"]["annual_excess"] == pytest.approx(0.098, abs=0.02)


def test_vectorbt_and_empyrical_agree_with_us(qlib_run):
    portfolio = qlib_run.portfolios["external/dropout"]
    assert_allclose(portfolio.to_vectorbt().value() / 1e8, portfolio.nav, rtol=1e-6)
    figures, exchange = qlib_run.metrics["portfolios"]["external/dropout"], portfolio.exchange
    assert_agrees_with_empyrical(figures, portfolio.returns, universe_returns(exchange), periods_a_year(exchange.dates))


def test_no_forbidden_fill_in_seven_years(csi500):
    data, panel = csi500
    exchange = exchange_of(panel, {"auction_share": 1}, range(panel.first_day, len(panel.dates)), capital=1e9)
    portfolio = trade(
        exchange, random_scores(panel)[panel.first_day :], Top(TopSettings(share=0.3), len(panel.symbols))
    )
    assert (portfolio.track.blocked.sum(axis=0)[:3] > 100).all()
    assert_no_forbidden_fill(portfolio.statements()["fills"], data.bars)
    assert_allclose(portfolio.to_vectorbt().value(), portfolio.track.value, rtol=1e-6)


def test_holding_the_members_by_float_cap_tracks_the_index(csi500):
    panel = csi500[1]
    days = range(panel.first_day, len(panel.dates))
    exchange = exchange_of(panel, days=days, capital=1e10, volume_share=0, write_down_days=10_000)

    class Members(Allocator):
        def step(self, close, positions):
            return (caps := close.panel.size[-1] * positions.member) / caps.sum()

    held, index = (
        trade(exchange, np.zeros(exchange.quotes.close.shape), Members(None, 0)).returns[1:],
        index_returns(exchange)[1:],
    )
    for daily in (held, universe_returns(exchange)[1:]):
        assert np.corrcoef(daily, index)[0, 1] > 0.997
        assert (daily - index).std() * np.sqrt(244) < 0.018
        assert (daily - index).mean() * 244 == pytest.approx(0.013, abs=0.01)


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
        agreeing = np.isclose(ours, expected, rtol=1e-6, atol=1e-8, equal_nan=True).mean()
        assert agreeing > 0.999, (name, agreeing)


def test_the_csi_500_from_its_weights_tracks_the_index_and_ttm_is_the_datas_own(real_data):
    data = read_folder(real_data / "data" / "ashares")
    data = replace(data, bars=data.bars.filter(pl.col("symbol").is_in(data.universes["csi500"]["symbol"].implode())))
    panel = apply_mandate(build_panel(data), UniverseSettings(benchmark="csi500")).trading
    days = range(panel.day_after(date(2016, 12, 29)), panel.day_after(date(2021, 12, 31)))
    closes = pl.read_csv(real_data / "data" / "csi500" / "benchmark.csv", try_parse_dates=True)
    index = closes.filter(pl.col("date").is_in(panel.dates[days].tolist()))["close"].pct_change()[1:].to_numpy()
    error = (universe_returns(exchange_of(panel, days=days)) - index).std() * np.sqrt(244)
    assert error < 0.008, error

    ours, theirs = (
        panel.fundamentals.values(*item)
        for item in (("net_profit_ytd", panel.dates[days][::20], TTM), ("net_profit_ttm", panel.dates[days][::20]))
    )
    agreeing = np.mean(np.abs(ours / theirs - 1)[np.isfinite(ours / theirs)] < 0.01)
    assert agreeing > 0.9, agreeing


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


REFUSED = {
    "akshare_daily/sh600000.csv": "2010-06-10.*a split is unadjusted",
    "akshare_hist/000001.csv": "only the index 000001.SH",
    "akshare_hist/000002.csv": "dividends were subtracted",
    "akshare_hist/600519.csv": "dividends were subtracted",
    "csmar/TRD_Dalyr_quoted.csv": "lacks the column 'high'",
    "kaggle_all_stocks_5yr/all_stocks_5yr.csv": "day-first or month-first",
    "tdx/SH#600000.txt": "dividends were subtracted",
    "tdx/SH#603919.txt": "holds no rows",
    "tushare_adj_factor/adj_factor.csv": "lacks the column 'date'",
}


def test_every_real_vendor_file_is_read_or_refused_for_its_cause(real_data, tmp_path):
    samples = real_data / "vendors" / "samples"
    for n, file in enumerate([*samples.glob("*/*.*"), samples / "qlib"]):
        cause = REFUSED.get(file.relative_to(samples).as_posix())
        if cause:
            with pytest.raises(InputError, match=cause):
                read_bars(file)
        elif (bars := (held := import_files(file, tmp_path / str(n)).contents).bars).is_empty():
            assert (held.members if held.industries is None else held.industries).height >= 280
        else:
            assert np.median(np.abs(returns(bars))) < 0.02 and returns(bars).min() > -0.13


def test_real_vendors_agree(real_data):
    samples = real_data / "vendors" / "samples"
    joinquant, baostock = (
        read_bars(samples / name) for name in ("joinquant/000001.XSHE.csv", "baostock_k/000001.SZ.csv")
    )
    assert_allclose(returns(joinquant), returns(baostock), atol=0.0025)  # JoinQuant rounds adjusted prices to cents.
    assert_allclose(joinquant[["close", "volume"]], baostock[["close", "volume"]], rtol=0.003)
    netease = read_bars(samples / "netease" / "600000.csv")
    assert (netease["amount"] / netease["volume"]).is_between(netease["low"] - 0.01, netease["high"] + 0.01).all()
    assert netease.filter(pl.col("date").is_between(date(2016, 2, 16), date(2016, 3, 10))).is_empty()
    for name in ("qlib", "tushare_daily_basic/600000.csv"):
        bar = read_bars(samples / name).filter(symbol="600000.SH").row(0, named=True)
        assert (bar["close"], bar["volume"]) == pytest.approx((21.19, 66_191_336), rel=1e-3)
