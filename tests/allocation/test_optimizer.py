import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize

from resgat.allocation.optimizer import TRADING_DAYS, Optimizer, OptimizerSettings
from resgat.backtest.analysis import turnover
from resgat.backtest.benchmarks import universe_returns, universe_weights
from resgat.backtest.loop import trade
from resgat.backtest.risk import STYLES, estimate_risk
from resgat.data.arrays import centred_ranks
from tests.build import random_scores, venue_of

DAYS = range(150, 260)
LOOSE = {"max_active_weight": 1, "max_industry": 1, "max_style": 9, "max_tracking_error": 9, "max_turnover": 1}


class Watched(Optimizer):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.seen = []

    def step(self, day, scores, account):
        self.seen.append((day, account, super().step(day, scores, account)))
        return self.seen[-1][2]


def optimise(panel, scores=None, costs=None, days=DAYS, **settings):
    venue = venue_of(panel, costs or {}, days, capital=1e8)
    allocator = Watched(venue, OptimizerSettings(**settings))
    scores = random_scores(panel) if scores is None else scores
    return trade(venue, scores[days.start : days.stop], allocator), allocator


def active_risk(panel, portfolio, day, account, targets):
    universe = universe_weights(portfolio.venue)[day - portfolio.venue.days.start]
    stocks = np.flatnonzero((universe > 0) | (account.weights > 0))
    risk = estimate_risk(panel, day, stocks)
    covariance = risk.exposures @ risk.covariance @ risk.exposures.T + np.diag(risk.specific)
    return stocks, (targets - universe)[stocks], risk, covariance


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
    portfolio, allocator = optimise(panel, days=range(150, 170), **LOOSE | {name: bound, "prior_ic": 0.3})
    reached = []
    for day, account, targets in allocator.seen:
        _, active, risk, covariance = active_risk(panel, portfolio, day, account, targets)
        exposures = np.abs(active @ risk.exposures)
        figures = {
            "max_active_weight": active[~account.halted[_]].max(),
            "max_industry": exposures[len(STYLES) :].max(),
            "max_style": exposures[: len(STYLES)].max(),
            "max_tracking_error": np.sqrt(active @ covariance @ active * TRADING_DAYS),
            "max_turnover": np.maximum(account.weights - targets, 0).sum(),
        }
        reached.append(figures[name])
        assert targets.min() >= 0 and targets.sum() == pytest.approx(1, abs=2e-3)
    assert max(reached) == pytest.approx(bound, rel=0.03)
    assert allocator.outcomes["solved"] == 20


def test_the_solution_agrees_with_a_general_solver(panel):
    portfolio, allocator = optimise(panel, days=range(150, 153), **LOOSE)
    settings, (day, account, targets) = allocator.settings, allocator.seen[-1]
    stocks, active, risk, covariance = active_risk(panel, portfolio, day, account, targets)
    signal = centred_ranks(random_scores(panel)[day, stocks]) * np.sqrt(12)
    expected = settings.prior_ic * np.sqrt(risk.specific.mean() * settings.horizon) * np.nan_to_num(signal)
    held, universe, count = account.weights[stocks], targets[stocks] - active, len(stocks)

    def loss(trades):
        weights = held + trades[:count] - trades[count:]
        variance = (weights - universe) @ covariance @ (weights - universe)
        cost = settings.cost_multiple * 13.2e-4 * trades.sum()
        return 1e3 * (settings.risk_aversion * settings.horizon * variance - expected @ weights + cost)

    most = np.concatenate([np.ones(count), held]) * np.tile(~np.isnan(signal), 2)
    budget = {"type": "eq", "fun": lambda trades: held.sum() + trades[:count].sum() - trades[count:].sum() - 1}
    best = minimize(loss, most * 0, bounds=[(0, top) for top in most], constraints=budget, tol=1e-10, method="SLSQP").x
    assert np.abs(targets[stocks] - held).sum() > 0.01
    assert_allclose(targets[stocks], held + best[:count] - best[count:], atol=5e-4)


def test_halted_holdings_stay_fixed(panel):
    _, allocator = optimise(panel)
    stuck = [
        (account.weights[fixed], targets[fixed])
        for _, account, targets in allocator.seen
        if (fixed := account.halted & account.member).any()
    ]
    assert stuck and all(np.array_equal(*pair) for pair in stuck)


def test_infeasible_days_are_counted(panel):
    _, allocator = optimise(panel, max_turnover=1e-4, max_style=0.02)
    assert allocator.outcomes["turnover_lifted"] > 0 and allocator.outcomes.total() == len(DAYS)
    _, allocator = optimise(panel, max_tracking_error=1e-4)
    kept = sum(np.array_equal(targets, account.weights * account.member) for _, account, targets in allocator.seen)
    assert 0 < allocator.outcomes["held"] <= kept


def test_turnover_falls_as_costs_rise(panel):
    cheap, dear = (turnover(optimise(panel, costs={"commission_bp": fee})[0])[1:].mean() for fee in (0, 50))
    assert dear < cheap / 2


def test_the_scale_follows_the_record_of_the_scores(panel):
    foresight = np.where(panel.peers, np.nan_to_num(panel.forward_returns(10)), np.nan)
    right, wrong = (optimise(panel, scores, prior_days=5)[0] for scores in (foresight, -foresight))
    universe = universe_returns(right.venue)
    assert (right.returns - universe)[40:].mean() > 0.001
    assert (wrong.returns - universe)[40:].std() < (right.returns - universe)[40:].std() / 2


def test_the_risk_model_predicts_realised_risk(panel):
    rng, stocks = np.random.default_rng(0), np.flatnonzero(panel.peers[200])
    risk = estimate_risk(panel, 200, stocks)
    bets = rng.standard_normal((200, len(stocks)))
    predicted = (
        np.einsum("pi,ij,pj->p", bets @ risk.exposures, risk.covariance, bets @ risk.exposures)
        + bets**2 @ risk.specific
    )
    assert 0.85 < np.mean((panel.returns[201:, stocks] @ bets.T).std(axis=0) / np.sqrt(predicted)) < 1.15


def test_a_signal_on_part_of_the_universe_is_still_invested(panel):
    scores = random_scores(panel)
    portfolio, allocator = optimise(panel, np.where(scores > 1, scores, np.nan), days=range(150, 170))
    assert allocator.outcomes["held"] == 0 and (portfolio.track.cash / portfolio.track.value)[1:].max() < 0.05
