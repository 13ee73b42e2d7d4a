"""Signals whose worth and decay are known, on 200 stocks with independent returns."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from resgat.allocation.forecast import HORIZONS, Forecast
from resgat.backtest.risk import Risk

STOCKS, VOLATILITY = 200, 0.02
MEMBERS = np.arange(STOCKS)
RISK = Risk(np.zeros((STOCKS, 6)), np.zeros(STOCKS, int), np.zeros((7, 7)), np.full(STOCKS, VOLATILITY**2))
TWENTY_DAYS = HORIZONS.tolist().index(20)


def market(slopes, memory, seed=0):
    """Each day's signal, and the next day's returns, in which a unit of signal earns that day's slope."""
    rng = np.random.default_rng(seed)
    signals = rng.standard_normal((len(slopes), STOCKS))
    for day in range(1, len(slopes)):
        signals[day] = memory * signals[day - 1] + np.sqrt(1 - memory**2) * signals[day]
    return signals, np.array(slopes)[:, None] * signals + rng.normal(0, VOLATILITY, signals.shape)


def walk(signals, returns, prior_ic=0.1, half_life=250):
    forecast, curves = Forecast.empty(STOCKS), []
    for signal, following in zip(signals, returns, strict=True):
        curves.append(forecast.expected_returns(MEMBERS, signal, RISK, prior_ic, 120))
        forecast.follow(MEMBERS, signal, RISK)
        forecast.learn(MEMBERS, following, following, half_life)
    return forecast, np.array(curves)


def test_the_record_is_what_each_days_paper_portfolio_went_on_to_earn():
    signals, returns = market([0.001] * 15, 0.9)
    better = np.maximum(signals, 0) - np.maximum(signals, 0).mean(axis=1, keepdims=True)
    portfolios = better / (better * signals).sum(axis=1, keepdims=True)
    expected = []
    for horizon in HORIZONS:
        observed = []
        for day in range(15):
            alive = [(1 - 1 / horizon) ** (day - bought) for bought in range(day + 1)]
            observed.append(horizon * np.average(portfolios[: day + 1] @ returns[day], weights=alive))
        expected.append(np.average(observed, weights=0.5 ** (np.arange(15)[::-1] / 30)))
    assert_allclose(walk(signals, returns, half_life=30)[0].record.mean, expected, rtol=1e-9)


@pytest.mark.parametrize("memory", [0.5, 0.97])
def test_strength_and_decay_are_learnt(memory):
    curve = walk(*market([0.002] * 1000, memory), prior_ic=0.0)[1][-1]
    truth = 0.002 / (1 - memory * (1 - 1 / HORIZONS))
    assert_allclose(curve[:4], truth[:4], rtol=0.3)


def test_noise_and_a_wrong_signal_end_with_no_forecast():
    for slope in (0.0, -0.001):
        curves = [walk(*market([slope] * 750, 0.9, seed))[1][:, TWENTY_DAYS] for seed in range(3)]
        assert np.mean([curve[-100:] for curve in curves]) < 0.1 * curves[0][0]


def test_a_signal_that_dies_is_forgotten():
    curve = walk(*market([0.002] * 500 + [0.0] * 200, 0.9))[1][:, TWENTY_DAYS]
    assert curve[500] > 0.01 and curve[-1] < 0.1 * curve[500]


def test_an_order_that_could_not_fill_earns_nothing():
    signals, returns = market([0.01], 0.0)
    forecast = Forecast.empty(STOCKS)
    forecast.follow(MEMBERS, signals[0], RISK)
    forecast.learn(MEMBERS, returns[0], np.full(STOCKS, np.nan), 250)
    assert not forecast.record.total.any() and not forecast.positions.any()
