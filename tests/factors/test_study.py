import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from scipy.stats import pearsonr, spearmanr

from resgat.data import build_panel
from resgat.factors import FactorSettings, compute
from resgat.factors.features import parse_factors
from resgat.factors.operators import INPUTS
from resgat.factors.statistics import daily_ic, decile_returns, ordered
from resgat.factors.study import FactorStudy, Holding
from resgat.pipeline import load_config
from resgat.pipeline.judging import frictions

SIGNAL = "smooth(returns, 10) + volume / adv20 / 1000"


def study_of(panel, formulas, days=None):
    factors = parse_factors(FactorSettings(sets=[], formulas=formulas), [])
    days, config = days or range(len(panel.dates)), load_config(overrides=["trading.market=cn"])
    return FactorStudy(panel, days, Holding(5, "open", 1), frictions(panel, config)).tables(factors)


def test_ic_deciles_and_turnover_agree_with_alphalens(market):
    from alphalens import performance, utils

    complete = market.bars.filter(pl.len().over("symbol") == market.bars["date"].n_unique())
    bars = pl.concat(  # Twice the stocks, for deciles of several. None halts, which alphalens has no rule for.
        [
            complete,
            complete.with_columns(pl.exclude("date", "symbol").reverse().over("symbol"), symbol="X" + pl.col("symbol")),
        ]
    ).select("date", "open", "high", "low", "close", "volume", symbol="S" + pl.col("symbol").rank("dense").cast(str))
    bars = bars.filter(pl.col("symbol").rank("dense") <= 20)  # alphalens shares no stock between two deciles.
    bars = bars.with_columns(adj_factor=1.0)
    panel = build_panel(type(market)(bars.sort("date", "symbol")))
    assert len(panel.symbols) >= 20
    ours = study_of(panel, {"f": SIGNAL})

    factor = compute(bars, {"f": SIGNAL}).to_pandas().set_index(["date", "symbol"])["f"].dropna()
    prices = bars.to_pandas().pivot(index="date", columns="symbol", values="open").shift(-1).iloc[:-1]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        data = utils.get_clean_factor_and_forward_returns(factor, prices, quantiles=10, periods=[5], filter_zscore=None)
        ic = performance.factor_information_coefficient(data).iloc[:, 0].dropna()
        deciles = performance.mean_return_by_quantile(data)[0].iloc[:, 0]
        turnover = [performance.quantile_turnover(data["factor_quantile"], end).mean() for end in (1, 10)]
    daily = ours["factor_ic"].drop_nulls("rank_ic")
    assert daily["date"].to_list() == [day.date() for day in ic.index] and len(ic) > 250
    np.testing.assert_allclose(daily["rank_ic"], ic, atol=1e-12)
    np.testing.assert_allclose(ours["factor_deciles"]["excess"], deciles, atol=1e-12)
    assert ours["factors"]["spread"].item() == pytest.approx(deciles[10] - deciles[1])
    assert ours["factors"]["turnover"].item() == pytest.approx(np.mean(turnover))


@given(st.integers(0, 10_000), st.integers(2, 50), st.sampled_from([1e-200, 1.0, 1e200]))
def test_ic_and_deciles_with_ties_and_gaps_are_those_of_a_plain_loop(seed, levels, scale):
    rng = np.random.default_rng(seed)
    signal, returns = rng.integers(0, levels, (1, 40)) + 1e6, rng.integers(0, 20, (1, 40)) / 10
    signal[0, rng.integers(0, 40, 6)], returns[0, rng.integers(0, 40, 6)] = [np.nan, np.inf, -np.inf] * 2, np.nan
    x, y = (values[np.isfinite(signal + returns)] for values in (signal, returns))
    assert np.ravel(daily_ic(signal * scale, returns)) == pytest.approx(
        [pearsonr(x, y)[0], spearmanr(x, y)[0]], abs=1e-7
    )

    shared = np.array([y[x == value].mean() for value in np.sort(x)])
    means, _ = decile_returns(ordered(signal), returns, np.arange(40)[None])
    assert means[0] == pytest.approx(shared.repeat(10).reshape(10, -1).mean(axis=1))


def test_useless_factors_are_flagged_and_twins_share_a_cluster(panel):
    formulas = {"a": SIGNAL, "twin": f"-rank({SIGNAL})", "other": "high / low", "flat": "close * 0 + 1"}
    tables = study_of(panel, formulas | {"void": "log(-close)", "rare": "log(returns - 0.02)"})
    found = {row["factor"]: row for row in tables["factors"].iter_rows(named=True)}
    assert [row["flag"] for row in found.values()] == [None, None, None, "constant", "empty", "sparse"]
    assert found["void"]["coverage"] == 0 and found["flat"]["coverage"] == found["other"]["coverage"] == 1
    assert found["flat"]["rank_ic"] is found["flat"]["spread"] is found["flat"]["cluster"] is None
    assert found["a"]["cluster"] == found["twin"]["cluster"] != found["other"]["cluster"]
    assert tables["factor_correlations"].filter(factor="a", other="twin")["correlation"].item() == pytest.approx(
        -1, abs=1e-3
    )


def test_decay_is_the_ic_against_later_returns_among_members(panel):
    factor = pd.DataFrame(np.where(panel.in_universe, INPUTS["high"](panel) / INPUTS["low"](panel), np.nan))
    for _, horizon, lag, rank_ic in study_of(panel, {"f": "high / low"})["factor_decay"].rows():
        later = pd.DataFrame(panel.forward_returns(horizon, "open", 1 + lag))
        known = factor.notna() & later.notna()
        ranks = factor[known].rank(axis=1), later[known].rank(axis=1)
        x, y = (rank.sub(rank.mean(axis=1), axis=0) for rank in ranks)
        assert rank_ic == pytest.approx(((x * y).sum(axis=1) / np.sqrt((x**2).sum(axis=1) * (y**2).sum(axis=1))).mean())


def test_nothing_after_the_last_day_of_a_study_changes_it(market, panel):
    later = pl.col("date") > panel.dates[199].item()
    noise = pl.when(later).then(1 + pl.int_range(pl.len()) % 7 / 100).otherwise(1)
    other = build_panel(replace(market, bars=market.bars.with_columns(pl.col("open", "high", "low", "close") * noise)))
    ours, theirs = (study_of(data, {"f": SIGNAL}, range(200)) for data in (panel, other))
    for name, table in ours.items():
        assert_frame_equal(table, theirs[name], check_exact=True)
    assert not study_of(other, {"f": SIGNAL})["factors"].equals(study_of(panel, {"f": SIGNAL})["factors"])
