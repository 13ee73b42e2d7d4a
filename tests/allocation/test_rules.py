import numpy as np
import pytest
from pytest import approx

from resgat.allocation.catalogue import ALLOCATORS
from resgat.backtest import Positions
from resgat.backtest.allocator import Close
from resgat.backtest.analysis import turnover
from resgat.backtest.loop import trade
from resgat.pipeline import Config
from tests.build import exchange_of, panel_of, random_scores

NAN = np.nan


def targets(name, scores, weights=None, **settings):
    panel = panel_of({f"S{n}": [{"close": 10, "float_cap": 1e9 * (n + 1)}] * 2 for n in range(len(scores))})
    scores, weights = np.array(scores, float), np.array(weights or [0.0] * len(scores))
    positions = Positions(1e5, weights * 1e4, weights, np.isnan(scores) & (weights > 0), np.ones(len(scores), bool))
    allocator = ALLOCATORS[name](Config(**{name: settings}).section(name), len(scores))
    return allocator.step(Close(exchange_of(panel), 0, scores, True), positions)


def test_top_by_equal_or_cap_weights():
    assert targets("top", [9, NAN, 8, 1], count=2) == approx([0.5, 0, 0.5, 0])
    assert targets("top", [9, NAN, 8, 1], count=2, weighting="cap") == approx([0.25, 0, 0.75, 0])
    assert targets("top", [NAN, -5, NAN], count=2) == approx([0, 1, 0])
    assert targets("top", [1, 1, 1]) == approx([1, 0, 0])


def test_long_short():
    assert targets("long_short", [3, NAN, 1, 2], count=2) == approx([1, 0, -1, 0])


def test_buffer_keeps_a_holding_until_it_falls_well_down():
    settings = {"count": 2, "exit_multiple": 2}
    assert targets("buffer", [6, 5, 4, 3, 2, 1], [0, 0, 0.4, 0.6, 0, 0], **settings) == approx([0, 0, 0.4, 0.6, 0, 0])
    assert targets("buffer", [6, 5, 4, 3, 2, 1], [0, 0, 0, 0.6, 0.4, 0], **settings) == approx([0.4, 0, 0, 0.6, 0, 0])
    assert targets("buffer", [6, 5, 4, 3, 2, NAN], [0, 0, 0, 0, 0.3, 0.7], **settings) == approx([0.3, 0, 0, 0, 0, 0.7])


@pytest.mark.parametrize(
    ("scores", "swaps", "expected"),
    [
        ([1, 2, 3, 4, 5, 6], 1, [0, 0.3, 0.5, 0, 0, 0.2]),
        ([1, 2, 3, 4, 5, 6], 2, [0, 0, 0.5, 0, 0.25, 0.25]),
        ([3, 6, 5, 4, 2, 1], 2, [0, 0.3, 0.5, 0.2, 0, 0]),
        ([6, 5, 4, 3, 2, 1], 2, [0.2, 0.3, 0.5, 0, 0, 0]),
        ([NAN, 2, 3, 4, 5, 6], 1, [0.2, 0, 0.5, 0, 0, 0.3]),
    ],
)
def test_dropout_swaps_the_worst_for_better_ones_only(scores, swaps, expected):
    assert targets("dropout", scores, [0.2, 0.3, 0.5, 0, 0, 0], count=3, swaps=swaps) == approx(expected)


def test_through_the_ledger_they_stay_invested_and_buffers_trade_less(panel):
    config, exchange = Config(dropout={"count": 4, "swaps": 1}), exchange_of(panel, {}, capital=1e7)
    portfolios = {
        name: trade(exchange, random_scores(panel), ALLOCATORS[name](getattr(config, name), len(panel.symbols)))
        for name in ("top", "buffer", "dropout")
    }
    for portfolio in portfolios.values():
        assert np.median(portfolio.track.cash / portfolio.track.value) < 0.03
    top, buffer, dropout = (turnover(portfolio).mean() for portfolio in portfolios.values())
    assert buffer < top / 2 and dropout < 0.26
