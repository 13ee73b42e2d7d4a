import numpy as np
import pytest

from resgat.allocation.optimizer import TRADING_DAYS, Optimizer, OptimizerSettings
from resgat.backtest import ledger
from resgat.backtest.analysis import turnover
from resgat.backtest.benchmarks import universe_returns
from resgat.backtest.loop import trade
from resgat.backtest.risk import STYLES
from resgat.data import SimulationSettings, build_panel, simulate
from tests.build import exchange_of, random_scores

DAYS = range(150, 260)
LOOSE = {"max_active_weight": 1, "max_industry": 1, "max_style": 9, "max_tracking_error": 9, "max_turnover": 1}
EAGER = {"prior_ic": 0.5, "prior_days": 10_000}


class Watched(Optimizer):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.seen = []

    def step(self, close, positions):
        self.seen.append((close.day, positions, super().step(close, positions)))
        return self.seen[-1][2]


def optimise(panel, scores=None, costs=None, days=DAYS, capital=1e7, **settings):
    exchange = exchange_of(panel, costs or {}, days, capital=capital, fill="vwap")
    allocator = Watched(OptimizerSettings(**settings), len(panel.symbols))
    scores = random_scores(panel) if scores is None else scores
    return trade(exchange, scores[days.start : days.stop], allocator), allocator


@pytest.mark.parametrize(
    ("name", "bound"),
    [
        ("max_active_weight", 0.02),
        ("max_industry", 0.02),
        ("max_style", 0.1),
        ("max_tracking_error", 0.04),
        ("max_turnover", 0.05),
    ],
)
def test_each_bound_holds_and_binds(panel, name, bound):
    portfolio, allocator = optimise(panel, days=range(150, 158), **LOOSE | EAGER | {name: bound})
    models, reached = portfolio.exchange.risk, []
    for day, positions, targets in allocator.seen:
        members, risk = models.members(day), models.on(day)
        active = targets[members] - models.benchmark(day)
        exposures = np.abs(active @ risk.exposures)
        covariance = risk.exposures @ risk.covariance @ risk.exposures.T + np.diag(risk.specific)
        figures = {
            "max_active_weight": active[~positions.halted[members]].max(),
            "max_industry": exposures[len(STYLES) :].max(),
            "max_style": exposures[: len(STYLES)].max(),
            "max_tracking_error": np.sqrt(active @ covariance @ active * TRADING_DAYS),
            "max_turnover": np.maximum(positions.weights - targets, 0).sum(),
        }
        reached.append(figures[name])
        assert targets.min() >= 0 and targets.sum() == pytest.approx(1, abs=2e-3)
    assert max(reached) == pytest.approx(bound, rel=0.05)
    assert allocator.outcomes["solved"] == 8


def test_halted_holdings_stay_fixed(panel):
    _, allocator = optimise(panel, **EAGER)
    stuck = [
        (positions.weights[fixed], targets[fixed])
        for _, positions, targets in allocator.seen
        if (fixed := positions.halted & positions.member).any()
    ]
    assert stuck and all(np.array_equal(*pair) for pair in stuck)


def test_days_on_which_the_bounds_cannot_all_hold_are_counted(panel):
    outcomes = optimise(panel, max_turnover=1e-4, max_style=0.02)[1].outcomes
    assert outcomes["turnover_lifted"] > 0 and sum(outcomes.values()) == len(DAYS)
    assert optimise(panel, max_tracking_error=1e-4)[1].outcomes["bounds_missed"] > 0


@pytest.mark.parametrize("dearer", [{"costs": {"commission_bp": 100}}, {"costs": {"impact": 10}}, {"capital": 3e9}])
def test_turnover_falls_as_any_cost_rises(panel, dearer):
    cheap, dear = (turnover(optimise(panel, **EAGER | changes)[0])[30:].mean() for changes in ({}, dearer))
    assert dear < cheap / 2


def test_its_orders_are_within_the_volume_cap(panel):
    portfolio, allocator = optimise(panel, capital=1e10, costs={"impact": 0}, **EAGER)
    assert portfolio.track.blocked[:, ledger.VOLUME].sum() < 0.02 * np.count_nonzero(portfolio.details()["ordered"])
    assert allocator.seen[0][2].sum() < 0.5  # The cap binds: the account takes days to be invested.


def test_a_small_account_is_given_whole_lots_that_are_worth_their_commission(panel):
    portfolio, allocator = optimise(panel, capital=3e5, **EAGER)
    for day, positions, targets in allocator.seen:
        shares = ((targets - positions.weights) * positions.value / panel.last_close[day])[targets > positions.weights]
        assert np.abs(shares - np.rint(shares)).max(initial=0) < 1e-4 and shares.min(initial=100) > 99.9
    free = optimise(panel, capital=3e5, costs={"min_commission": 0}, **EAGER)[0]
    assert portfolio.statements()["fills"].height < 0.9 * free.statements()["fills"].height


def test_the_scale_follows_the_record_of_the_scores(panel):
    foresight = np.where(panel.in_universe, np.nan_to_num(panel.forward_returns(10)), np.nan)
    right, wrong = (optimise(panel, scores, prior_days=5)[0] for scores in (foresight, -foresight))
    assert (right.returns - universe_returns(right.exchange))[40:].mean() > 0.001
    assert turnover(wrong)[40:].mean() < turnover(right)[40:].mean() / 5


def test_trading_stops_on_noise_and_once_a_signal_has_died():
    panel = build_panel(simulate(SimulationSettings(stocks=100, days=700, own_signal=0, neighbour_signal=0)).data)
    noise, days = random_scores(panel, memory=0.9), range(60, 700)
    dying = noise + 8 * np.nan_to_num(panel.forward_returns(20)) * (np.arange(700) < 350)[:, None]
    idle, stopped = (optimise(panel, scores, days=days, capital=1e8)[0] for scores in (noise, dying))
    assert turnover(stopped)[150:280].mean() > 0.02
    for portfolio in (idle, stopped):
        assert turnover(portfolio)[-150:].mean() < 0.01
        assert (portfolio.gross_returns - portfolio.returns)[-150:].mean() * TRADING_DAYS < 0.01


def test_a_signal_on_part_of_the_universe_is_still_invested(panel):
    scores = random_scores(panel)
    portfolio, allocator = optimise(panel, np.where(scores > 1, scores, np.nan), days=range(150, 170))
    assert allocator.outcomes["held"] == 0 and (portfolio.track.cash / portfolio.track.value)[1:].max() < 0.05
