import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from resgat.factors import sample as sampling
from resgat.factors.marginal import BLOCKS, RIDGE_PENALTY, Frictions, net_ics, returns_added
from resgat.factors.sample import Sample
from resgat.pipeline import load_config
from resgat.pipeline.judging import frictions
from tests.build import panel_of

DAYS, STOCKS, HORIZON = 120, 30, 2


def problem(seed=0, days=DAYS, stocks=STOCKS):
    """A slow signal, a fast one of the same strength, a near copy of the first, and noise with gaps."""
    rng = np.random.default_rng(seed)
    fast, noise, other, luck = rng.standard_normal((4, days, stocks))
    slow = np.broadcast_to(rng.standard_normal(stocks), fast.shape)
    noise[rng.random(noise.shape) < 0.2] = np.nan
    factors, chosen = [slow, fast, slow + 0.3 * other, noise], rng.random(fast.shape) < 0.9
    return factors, 0.01 * (slow + fast) + 0.03 * luck, chosen


def centred(values, chosen):
    ranks = pd.DataFrame(np.where(chosen, values, np.nan)).rank(axis=1)
    return (ranks.sub(ranks.mean(axis=1), axis=0).div(ranks.count(axis=1), axis=0) * 12**0.5).fillna(0).to_numpy()


def measured(factors, returns, chosen, rate=0.0, impact=0.0):
    sample = Sample(chosen, range(len(chosen)), HORIZON)
    ranks = np.array([sample.ranks(np.ascontiguousarray(values)) for values in factors])
    costs = Frictions(chosen, np.full(len(chosen), rate), np.full(chosen.shape, impact), 250)
    return net_ics(sample, ranks, returns) | returns_added(sample, ranks, returns, costs, HORIZON + 1)


@given(st.integers(0, 1000))
def test_net_ic_is_that_of_a_plain_regressions_residual(seed):
    factors, returns, chosen = problem(seed, days=20)
    x, y = np.array([centred(values, chosen) for values in factors]), centred(returns, chosen)
    found = measured(factors, returns, chosen)
    for k in range(len(x)):
        others = np.delete(x, k, axis=0)
        residual = x[k] - np.tensordot(np.linalg.lstsq(others[:, chosen].T, x[k][chosen])[0], others, 1)
        daily = (residual * y).sum(axis=1) / chosen.sum(axis=1) / residual[chosen].std()
        assert found["net_ic"][k] == pytest.approx(daily.mean(), abs=1e-4)
        assert found["unique"][k] == pytest.approx(residual[chosen].var() / x[k][chosen].var(), abs=1e-4)


def test_the_return_added_is_that_of_refitting_without_the_factor():
    factors, returns, chosen = problem()
    x, y = np.array([centred(values, chosen) for values in factors]), centred(returns, chosen)

    def net_return(x):
        weights, earned, block = np.zeros(y.shape), [], DAYS // BLOCKS
        for day in range(block, DAYS):
            past = chosen & (np.arange(DAYS) < day // block * block - HORIZON - 1)[:, None]
            rows = x[:, past]
            fit = np.linalg.solve(rows @ rows.T + RIDGE_PENALTY * past.sum() * np.eye(len(x)), rows @ y[past])
            weights[day] = (positive := np.maximum(fit @ x[:, day], 0)) / positive.sum()
            trades = np.abs(weights[day] - weights[day - HORIZON])
            costs = 0.001 * trades.sum() + 0.002 * (trades[chosen[day]] ** 1.5).sum()
            earned.append(weights[day] @ returns[day] - returns[day, chosen[day]].mean() - costs)
        return np.mean(earned[HORIZON:]) * 250 / HORIZON

    expected = [net_return(x) - net_return(np.delete(x, k, axis=0)) for k in range(len(x))]
    assert_allclose(measured(factors, returns, chosen, 0.001, 0.002)["return_added"], expected, atol=1e-5)


def test_a_copy_adds_nothing_and_costs_eat_a_fast_signal():
    (slow, fast, *_), returns, chosen = problem(stocks=100)
    free, dear = (measured([slow, fast], returns, chosen, rate) for rate in (0, 0.01))
    assert (free["net_ic_t"] > 5).all() and (free["return_added"] > 0).all()
    assert dear["return_added"][1] < 0 < dear["return_added"][0]
    twins = measured([slow, fast, -np.exp(slow)], returns, chosen)
    assert twins["net_ic"].tolist() == [0, pytest.approx(free["net_ic"][1], abs=1e-4), 0]
    assert abs(twins["return_added"][0]) < 0.05 * free["return_added"][0]


def test_a_large_sample_is_thinned_by_days_and_then_by_stocks(monkeypatch):
    monkeypatch.setattr(sampling, "MAX_ROWS", 10_000)
    chosen = np.ones((100, 400), bool)
    by_days, by_stocks = Sample(chosen, range(100), 10), Sample(chosen, range(100), 2)
    assert (by_days.days.step, by_days.lag, by_days.rows) == (5, 2, 8000)
    assert by_stocks.days.step == 2 and 8000 < by_stocks.rows < 12_000
    still, flipping = np.tile(np.arange(400.0), (100, 1)), np.outer((-1) ** (np.arange(100) // 10), np.arange(400.0))
    assert [by_days.turnover(by_days.ranks(values)) for values in (still, flipping)] == [0, pytest.approx(1)]


def test_no_return_counts_that_starts_at_a_limit_or_in_a_halt():
    panel = panel_of({"600000.SH": [10, 11, 11, 11], "600001.SH": [10, 10, 9, 9], "600002.SH": [10, None, 10, 10]})
    expected = [[False, True, False], [True, False, False], [True, True, True], [False] * 3]
    assert frictions(panel, load_config()).tradable.tolist() == expected
