import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from resgat.backtest import analysis
from resgat.backtest.allocator import Allocator
from resgat.backtest.benchmarks import universe_returns
from resgat.backtest.loop import trade
from resgat.core.arrays import previous
from resgat.data import build_panel
from tests.backtest.rules import assert_no_forbidden_fill
from tests.build import FREE, Scripted, cut, exchange_of, random_scores

COSTS = st.fixed_dictionaries(
    {
        "commission_bp": st.sampled_from([0, 3, 200]),
        "min_commission": st.sampled_from([0, 5, 400]),
        "slippage_bp": st.sampled_from([0, 5, 100]),
        "impact": st.sampled_from([0, 1]),
    }
)
TRADING = {"capital": st.sampled_from([3e3, 1e5, 1e8, 1e11]), "rebalance": st.sampled_from([1, 3, "weekly"])}


class Erratic(Allocator):
    """Random targets, which often ask for more than the account has. It notes what it is shown."""

    def __init__(self, seed, lowest=0.0):
        super().__init__(None, 0)
        self.rng, self.lowest, self.values = np.random.default_rng(seed), lowest, {}

    def step(self, close, positions):
        self.values[close.day], scores = positions.value, close.scores
        return self.rng.uniform(self.lowest, 0.25, len(scores)) * (self.rng.random(len(scores)) < 0.3)


def erratic(panel, seed=0, costs=None, **trading):
    allocator = Erratic(seed, -0.1 if trading.get("market") == "us" else 0.0)
    exchange = exchange_of(panel, costs or {}, **{"write_down_days": 5} | trading)
    return trade(exchange, random_scores(panel), allocator), allocator


@given(st.integers(0, 99), COSTS, st.fixed_dictionaries(TRADING | {"market": st.sampled_from(["cn", "us"])}))
def test_value_is_conserved_apart_from_fees_and_price_moves(panel, seed, costs, trading):
    portfolio, allocator = erratic(panel, seed, costs, **trading)
    details, track = portfolio.details(), portfolio.track
    last, held, filled = np.nan_to_num(panel.last_close), previous(details["shares"], 0.0), details["filled"]
    ratio = panel.adjustment / previous(panel.adjustment, 1.0)
    moves = (details["shares"] - filled) * (last - previous(last, 0.0) / ratio) + filled * (last - details["price"])
    written_off = (np.maximum(details["shares"], 0) * last * (panel.days_missing >= 5)).sum(axis=1)
    gains = moves.sum(axis=1) - details["fees"].sum(axis=1) - details["tax"].sum(axis=1) - track.costs[:, -1]
    assert_allclose(track.value + written_off, trading["capital"] + gains.cumsum(), atol=trading["capital"] * 1e-9)
    assert track.cash.min() >= 0
    assert [track.value[day] for day in allocator.values] == list(allocator.values.values())
    if trading["market"] == "cn":
        assert (-filled <= held * ratio + 1e-6).all()  # Nothing is sold that was not held the night before.


@given(st.integers(0, 99), COSTS, st.fixed_dictionaries(TRADING))
def test_no_forbidden_fill_ever_occurs(market, panel, seed, costs, trading):
    assert_no_forbidden_fill(erratic(panel, seed, costs, **trading)[0].statements()["fills"], market.bars)


def test_those_markets_do_block_orders(panel):
    assert erratic(panel, capital=1e8)[0].track.blocked.sum(axis=0)[:-1].all()  # This market restricts no stock.


@pytest.mark.parametrize("market_name", ["cn", "us"])
def test_vectorbt_replays_our_fills_to_our_nav(panel, market_name):
    portfolio, _ = erratic(panel, market=market_name, capital=1e6)
    assert {"ex_rights", "write_down", "restoration"} <= set(portfolio.statements()["events"]["event"])
    assert_allclose(portfolio.to_vectorbt().value(), portfolio.track.value, rtol=1e-8)


def test_cutting_the_data_inside_a_long_halt_changes_no_earlier_nav(market, panel):
    day, stock = np.argwhere((panel.days_missing == 8) & panel.member & panel.traded[-1])[0]
    navs = []
    for known in (panel, build_panel(cut(market, panel.dates[day].item()))):
        script = Scripted(known, {day - 10: {panel.symbols[stock]: 0.9}})
        navs.append(trade(exchange_of(known, {}, write_down_days=6), np.zeros(known.close.shape), script).nav)
    assert navs[0][day] < 0.2 < navs[0][-1]
    assert_array_equal(navs[0][: day + 1], navs[1])


def test_the_cost_attribution_adds_up(panel):
    portfolio, _ = erratic(panel, costs={"impact": 0.5}, capital=1e7)
    universe = universe_returns(portfolio.exchange)
    *parts, net = (cost_attribution := analysis.cost_attribution(portfolio, universe)).values()
    assert sum(parts) == pytest.approx(net) == analysis.summary(portfolio, universe)["annual_excess"]
    assert all(cost_attribution[cost] < 0 for cost in ("commission", "duty", "slippage", "impact", "dividend_tax"))


def test_paying_the_break_even_cost_leaves_no_excess(panel):
    portfolio, _ = erratic(panel, costs=FREE, capital=1e7, write_down_days=120)
    hurdle = portfolio.returns - 0.001
    charged, _ = erratic(
        panel,
        costs=FREE | {"commission_bp": analysis.break_even_bp(portfolio, hurdle)},
        capital=1e7,
        write_down_days=120,
    )
    assert abs(np.mean(charged.returns - hurdle)) < 3e-5
