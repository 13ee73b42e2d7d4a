import numpy as np
import pytest
from polars.testing import assert_frame_equal

from resgat.data import SimulationSettings, build_panel, simulate
from resgat.data.validation import check_bars
from resgat.factors.statistics import daily_ic
from tests.build import exchange_of


def test_the_same_seed_gives_the_same_valid_market(market):
    assert_frame_equal(check_bars(simulate(SimulationSettings(stocks=40, days=330, seed=1)).data.bars), market.bars)
    assert not simulate(SimulationSettings(stocks=40, days=330, seed=2)).data.bars.equals(market.bars)


def test_it_has_every_awkward_event_and_keeps_the_limits():
    panel = build_panel(simulate(SimulationSettings(days=1000)).data)
    quotes = exchange_of(panel).quotes
    assert (quotes.split_ratio > 1.9).any()
    assert (~panel.traded[0] & panel.traded[-1]).any()
    assert (panel.days_missing[-1] > 120).any()
    assert (panel.traded[1:] & (panel.days_missing[:-1] > 0) & panel.member[:-1]).any()
    assert (panel.member[:-1] & ~panel.member[1:]).any()
    assert (panel.open == quotes.upper).any() and (panel.open == quotes.lower).any()
    assert not (panel.high > quotes.upper).any() and not (panel.low < quotes.lower).any()


@pytest.mark.parametrize("part", ["own", "neighbours"])
@pytest.mark.parametrize(("strength", "low", "high"), [(0.03, 0.02, 0.07), (0.0, -0.015, 0.015)])
def test_the_planted_signals_have_a_realistic_ic_or_none(part, strength, low, high):
    simulation = simulate(SimulationSettings(own_signal=strength, neighbour_signal=strength))
    panel = build_panel(simulation.data)
    rows, day, stock = panel.locate(simulation.truth)
    signal = np.full(panel.close.shape, np.nan)
    signal[day, stock] = rows[part]
    assert low < np.nanmean(daily_ic(signal, panel.forward_returns(5))[1]) < high
