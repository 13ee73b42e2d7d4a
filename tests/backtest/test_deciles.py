from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from resgat.backtest.benchmarks import universe_returns
from resgat.backtest.deciles import deciles, spread
from tests.build import FREE, exchange_of, panel_of, random_scores


def flat_market(stocks):
    return exchange_of(panel_of({f"S{n:02}": [10, 10] for n in range(stocks)}))


def first_weights(scores):
    layers = deciles(flat_market(len(scores)), np.array([scores, scores], float))
    return np.array([layer.targets.toarray()[0] for layer in layers])


def test_twenty_stocks_make_ten_pairs():
    assert_allclose(first_weights(np.arange(20)), np.eye(10).repeat(2, axis=1) / 2)


@given(st.lists(st.sampled_from([0, 1, 2, 3, 4, np.nan]), min_size=1, max_size=25))
def test_ties_small_days_and_missing_scores(scores):
    """The reference cuts each stock into ten slices, deals them out in order, and averages over ties."""
    slices = sorted(score for score in scores if not np.isnan(score) for _ in range(10))
    count = len(slices) // 10
    expected = [
        [
            float(Fraction(slices[n * count : (n + 1) * count].count(x), count * scores.count(x))) if x == x else 0
            for x in scores
        ]
        for n in range(10)
    ]
    assert_allclose(first_weights(scores), expected)


def test_without_frictions_a_decile_earns_its_stocks_mean_return():
    rng = np.random.default_rng(0)
    closes = 10 * np.exp(rng.normal(0, 0.02, (30, 20)).cumsum(axis=0))
    panel, scores = panel_of({f"S{n:02}": list(closes[:, n]) for n in range(20)}), rng.random((30, 20))
    layers = deciles(exchange_of(panel, fill="same_close"), scores)
    ordered = np.take_along_axis(closes[1:] / closes[:-1] - 1, scores[:-1].argsort(), axis=1)
    assert_allclose([layer.returns for layer in layers], ordered.reshape(29, 10, 2).mean(axis=2).T, atol=1e-9)
    assert_allclose(universe_returns(layers[0].exchange), ordered.mean(axis=1))


def test_a_holding_period_does_not_compound_twice():
    days = [(10 * 1.01 ** (day - 1), 10 * 1.01**day) for day in range(21)]
    exchange = exchange_of(panel_of({f"S{n}": days for n in range(10)}), rebalance=5)
    for layer in deciles(exchange, np.random.default_rng(0).random((21, 10))):
        assert layer.nav[-1] == pytest.approx(1.01**20)


def test_the_net_spread_pays_for_both_legs_and_falls_as_fees_rise(panel):
    scores, nets = random_scores(panel), []
    for fee in (0, 3, 10, 30):
        layers = deciles(exchange_of(panel, FREE | {"commission_bp": fee}), scores)
        gross, net = spread(layers)
        traded = sum(leg.track.traded[1:] / leg.track.value[:-1] for leg in (layers[0], layers[-1]))
        assert_allclose(gross - net, traded * fee / 1e4, atol=1e-12)
        nets.append(net.mean())
    assert (np.diff(nets) < 0).all()


def test_a_day_without_scores_holds():
    scores = np.array([[1.0, 2], [np.nan, np.nan], [1, 2]])
    top = deciles(exchange_of(panel_of({"A": [10] * 3, "B": [10, 10, 12]})), scores)[-1]
    assert top.nav == pytest.approx([1, 1, 1.2])


def test_the_universe_weighs_by_yesterdays_float_cap():
    def days(*pairs):
        return [{"close": close, "float_cap": cap} for close, cap in pairs]

    panel = panel_of({"A": days((10, 3e9), (11, 9e9)), "B": days((10, 1e9), (9, 1e9))})
    assert universe_returns(exchange_of(panel)) == pytest.approx([0.05])
