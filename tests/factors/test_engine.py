from datetime import date

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from polars.testing import assert_frame_equal

from resgat.data import SimulationSettings, simulate
from resgat.factors import compute, engine
from resgat.factors.formula import parse
from resgat.factors.formula_sets import SETS, formula_set
from resgat.factors.operators import OPERATORS
from tests.build import bars_of, cut, scramble
from tests.factors.literal import Literal

SHIPPED = {
    name: formula for set_name in sorted({*SETS} - {"fundamental"}) for name, formula in formula_set(set_name).items()
}


def agree(found, expected):
    return np.isclose(found, expected, rtol=1e-6, atol=1e-8, equal_nan=True)


@pytest.fixture(scope="module")
def awkward():
    """Halts, splits, listings and changing members, with volumes and some prices coarse enough to tie."""
    data = simulate(SimulationSettings(stocks=30, days=340, seed=3)).data
    volume = (pl.col("volume") / 2e6).ceil() * 2e6
    bars = data.bars.with_columns(volume=volume, amount=pl.col("amount") / pl.col("volume") * volume)
    twin = bars.filter(symbol=data.members["symbol"][0]).with_columns(symbol=pl.lit("600999.SH"))
    members = pl.concat([data.members, data.members.head(1).with_columns(symbol=pl.lit("600999.SH"))])
    return pl.concat([bars, twin]).filter(pl.struct("date", "symbol").hash(0) % 50 > 0), members


@pytest.fixture(scope="module")
def both(awkward):
    return compute(awkward[0], SHIPPED, awkward[1]), Literal(*awkward)


@pytest.mark.parametrize("name", SHIPPED)
@pytest.mark.slow
def test_every_shipped_factor_agrees_with_the_literal_evaluator(both, name):
    found, expected = both[0][name].to_numpy(), both[1](SHIPPED[name])
    assert np.isfinite(expected).sum() > 100
    assert agree(found, expected).all()


@pytest.mark.parametrize(
    "formula",
    [
        "ema(close, 12)",
        "ema(log(returns + 0.03), 3)",
        "ema(volume, 60) + ema(high, 1)",
        "quantile(volume, 7, 0) + quantile(log(returns + 0.03), 9, 1) + quantile(low, 1, 0.3)",
        "residual(returns, peer_mean(returns), 20)",
        "peer_residual(log(returns + 0.03), log(0.03 - delay(returns, 1)))",
    ],
)
def test_operators_that_no_shipped_factor_uses(awkward, both, formula):
    expected = both[1](formula)
    assert np.isfinite(expected).sum() > 1000
    assert agree(compute(awkward[0], {"f": formula}, awkward[1])["f"].to_numpy(), expected).all()


def test_ema_is_that_of_pandas(market):
    whole = market.bars.filter(pl.len().over("symbol") == 330)
    found = compute(whole, {"close": "close", "ema": "ema(close, 10)"}).to_pandas()
    expected = found.groupby("symbol")["close"].transform(lambda x: x.ewm(span=10, min_periods=10).mean())
    assert_allclose(found["ema"], expected, rtol=1e-6)


@pytest.mark.parametrize("formula", ["ema(ema(close, 3), 4)", "median(ema(volume, 5), 8)", "slope(close, 9)"])
def test_the_latest_days_alone_give_the_same_bits(panel, formula):
    node, found = parse("f", formula), []
    engine.evaluate(panel, [node], lambda _, values: found.append(values[-3:].copy()))
    recent = panel.part(range(327 - engine.history_needed(node), 330))
    days = range(len(recent.dates) - 3, len(recent.dates))
    engine.evaluate(recent, [node], lambda _, values: found.append(values.copy()), days)
    assert len(recent.dates) < 200 and np.isfinite(found[0]).any()
    assert_array_equal(*found)


def formulas(depth=3):
    leaves = st.sampled_from(["close", "open", "volume", "sign(returns)", "(high - low)", "2", "0"])
    if not depth:
        return leaves
    inner, days = formulas(depth - 1), st.integers(2, 9)
    windowed = ["delay", "delta", "sum", "ts_min", "ts_max", "ts_argmin", "ts_argmax", "ts_rank", "smooth"]
    windowed += ["median"]
    return st.one_of(
        leaves,
        st.builds(
            "({} {} {})".format, inner, st.sampled_from(["+", "*", "/", "<", ">=", "==", "!=", "||", "&&"]), inner
        ),
        st.builds("({} ? {} : {})".format, inner, inner, inner),
        st.builds("last_when({} > 0, {}, {})".format, inner, inner, days),
        st.builds("{}({})".format, st.sampled_from(["rank", "abs", "scale"]), inner),
        st.builds("{}({}, {})".format, st.sampled_from(windowed), inner, days),
        st.builds("correlation({}, {}, {})".format, leaves, leaves, days),
    )


@given(formulas())
def test_random_formulas_agree_with_the_literal_evaluator(awkward, both, formula):
    assert agree(compute(awkward[0], {"f": formula}, awkward[1])["f"].to_numpy(), both[1](formula)).all()


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("ts_argmax(close, 3)", [None, None, 0, 1, 2]),
        ("ts_rank(close, 3.9)", [None, None, 2.5 / 3, 1 / 3, 2 / 3]),
        ("decay_linear(close, 2)", [None, 3, 4, 2, 5 / 3]),
        ("correlation(close, volume, 2)", [None, 0, 0, 0, 0]),
        ("min(close, 2)", [None, 1, 4, 1, 1]),
        ("1 / (close - 4)", [-1 / 3, None, None, -1 / 3, -1 / 2]),
        ("-close ^ 2 + 2 * 3", [5, -10, -10, 5, 2]),
        ("delay(close, 1) > 2 ? 1 : close > 3 ? 2 : 3", [None, 2, 1, 1, 3]),
        ("sum(close, 9)", [None] * 5),
        ("ema(close, 3)", [None, None, 6.25 / 1.75, 4.125 / 1.875, 4.0625 / 1.9375]),
        ("median(close, 4)", [None, None, None, 2.5, 3]),
        ("quantile(close, 3, 0.25)", [None, None, 2.5, 2.5, 1.5]),
        ("slope(close, 3)", [None, None, 1.5, -1.5, -1]),
        ("residual(close, listed_days, 3)", [None, None, -0.5, -0.5, 2 / 3]),
    ],
)
def test_operators_by_hand(formula, expected):
    assert compute(bars_of({"A": [1, 4, 4, 1, 2]}), {"f": formula})["f"].to_list() == pytest.approx(expected)


def test_a_stock_outside_the_universe_is_ranked_against_it():
    bars = bars_of({"A": [1], "B": [3], "C": [3], "D": [2], "E": [9]})
    members = pl.DataFrame({"symbol": ["A", "B", "C"], "start": date(2021, 1, 1), "end": None})
    assert_allclose(compute(bars, {"f": "rank(close)"}, members)["f"], np.array([1, 2.5, 2.5, 1.5, 3.5]) / 3)


def test_a_window_forgets_a_spike():
    bars = bars_of({"A": [1, 1e15, 1, 2, 3, 2, 1]})
    found = compute(bars, {"sum": "sum(close, 3)", "deviation": "stddev(close, 3)"})
    assert found.row(4)[2:] == (6, 1)


@pytest.mark.parametrize("change", [cut, scramble])
def test_the_future_changes_no_factor(market, change):
    last = market.bars["date"].unique().sort()[290]
    before, after = (
        compute(data.bars, SHIPPED, data.members).filter(pl.col("date") <= last)
        for data in (market, change(market, last))
    )
    assert_frame_equal(before, after, check_exact=True)


def test_shared_branches_run_once_and_buffers_are_reused(panel, monkeypatch):
    calls, rank = [], OPERATORS["rank"]
    monkeypatch.setitem(OPERATORS, "rank", rank._replace(kernel=lambda *a: (calls.append(1), rank.kernel(*a))))
    monkeypatch.setenv("NUMBA_NUM_THREADS", "2")
    formulas, results = [parse("f", f"RANK(close) + {n}") for n in range(50)], {}
    evaluation = engine._Evaluation(panel, formulas, range(len(panel.dates)))
    evaluation.run(lambda n, x: results.update({n: x.copy()}))
    assert len(calls) == 1
    assert len(evaluation.spare) <= 3
    assert_array_equal(results[49], results[0] + 49)


def test_a_users_column_never_replaces_a_built_in_input():
    bars = bars_of({"A": [10, 11]}).with_columns(returns=pl.Series([0.1, 9.0]), pe=pl.Series([5.0, None]))
    assert compute(bars, {"r": "returns", "v": "1 / PE"}).row(1)[2:] == pytest.approx((0.1, 0.2))
