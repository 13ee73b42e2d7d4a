"""Each day, the long-only portfolio with the best expected return net of active risk and of what trading costs."""

from dataclasses import dataclass, field

import numpy as np
from pydantic import Field

from resgat.allocation.forecast import HORIZONS, Forecast
from resgat.allocation.lots import Lots, round_to_lots
from resgat.allocation.solver import SALES_PRICE_CAP, TOLERANCE, Problem, Solution, Stocks, solve
from resgat.backtest.ledger import at_limits, impact_costs
from resgat.backtest.loop import Account, Allocator
from resgat.backtest.risk import STYLES, Risk
from resgat.backtest.tape import Venue
from resgat.data.arrays import centred_ranks
from resgat.data.settings import Settings

TRADING_DAYS = 250
MIN_HOLDING_DAYS, TURNOVER_MEMORY_DAYS = 5, 120
OUTCOMES = ["solved", "turnover_lifted", "bounds_missed", "held"]


class OptimizerSettings(Settings):
    horizon: int = Field(20, ge=1, le=250)
    """The most days of return that a trade is credited with. It is fewer where the account holds for less long."""
    risk_aversion: float = Field(2.0, gt=0)
    """On active variance."""
    cost_multiple: float = Field(2.5, ge=0)
    """On every cost of a trade. What is bought has to be sold again, and what waits a day may cost less."""
    max_active_weight: float = Field(0.015, gt=0, le=1)
    """Above a stock's weight in the universe."""
    max_industry: float = Field(0.02, ge=0)
    """Active weight in any industry, either way."""
    max_style: float = Field(0.3, ge=0)
    """Active exposure to any style, in standard deviations."""
    max_tracking_error: float = Field(0.08, gt=0)
    """Predicted, a year."""
    max_turnover: float = Field(0.2, gt=0)
    """One way, at each rebalance. Putting cash to work does not count."""
    prior_ic: float = Field(0.1, ge=0, le=1)
    prior_days: int = Field(120, ge=1)
    """Expected returns start from `prior_ic`, which at first weighs as much as this many observed days."""
    half_life_days: int = Field(250, ge=20)
    """What the scores earned this long ago counts half."""


@dataclass
class OptimizerState:
    forecast: Forecast
    replaced: float = 0.0
    """The recent share of the active positions that is sold in a day."""
    outcomes: dict[str, int] = field(default_factory=lambda: dict.fromkeys(OUTCOMES, 0))


class Optimizer(Allocator):
    def __init__(self, venue: Venue, settings: OptimizerSettings) -> None:
        self.venue, self.settings = venue, settings
        self.state = OptimizerState(Forecast.empty(len(venue.panel.symbols)))

    @property
    def outcomes(self) -> dict[str, int]:
        return self.state.outcomes

    def observe(self, day: int) -> None:
        tape, today, members = self.venue.tape, day - self.venue.days.start, self.venue.risk.members(day)
        price = tape.price[today, members]
        blocked = np.logical_or(*at_limits(price, tape.upper[today, members], tape.lower[today, members]))
        since_fill = np.where(blocked, np.nan, tape.close[today, members] / price - 1)
        since_close = self.venue.panel.returns[day, members]
        self.state.forecast.learn(members, since_close, since_fill, self.settings.half_life_days)
        self.state.replaced *= 1 - 1 / TURNOVER_MEMORY_DAYS

    def step(self, day: int, scores: np.ndarray, account: Account) -> np.ndarray:
        settings, state, targets = self.settings, self.state, np.zeros(len(scores))
        if account.value <= 0:
            return targets
        members, risk = self.venue.risk.members(day), self.venue.risk.on(day)
        ranks = centred_ranks(scores[members]) * np.sqrt(12)
        signal = np.nan_to_num(ranks)
        curve = state.forecast.expected_returns(members, signal, risk, settings.prior_ic, settings.prior_days)
        state.forecast.follow(members, signal, risk)
        horizon = min(settings.horizon, max(1 / max(state.replaced, TOLERANCE), MIN_HOLDING_DAYS))

        problem = self._problem(day, members, risk, np.interp(horizon, HORIZONS, curve) * ranks, horizon, account)
        stocks, solution = problem.stocks, solve(problem)
        state.outcomes[_outcome(problem, solution)] += 1
        lots = self._lots(day - self.venue.days.start, members, account)
        weights = round_to_lots(stocks, solution, lots) if solution.converged else stocks.held
        targets[members] = np.where(weights > TOLERANCE, weights, 0.0)

        sold, active = (np.maximum(stocks.held - other, 0.0).sum() for other in (weights, stocks.benchmark))
        state.replaced += sold / max(active, sold, TOLERANCE) / TURNOVER_MEMORY_DAYS
        return targets

    def _problem(
        self, day: int, members: np.ndarray, risk: Risk, expected: np.ndarray, horizon: float, account: Account
    ) -> Problem:
        """`expected` is missing for a member without a score."""
        settings, tape, terms, today = self.settings, self.venue.tape, self.venue.terms, day - self.venue.days.start
        held, benchmark = account.weights[members], self.venue.risk.benchmark(day)
        amount = tape.volume[today, members] * tape.close[today, members]
        most = terms.volume_share * amount / account.value if terms.volume_share else np.ones(len(members))
        most = np.where(self.venue.panel.traded[day, members], most, 0.0)
        lowest = np.maximum(held - most, 0.0)
        ceiling = benchmark + np.where(np.isnan(expected), 0.0, settings.max_active_weight)
        highest = np.maximum(np.minimum(ceiling, held + most), lowest)

        impact = impact_costs(tape.volatility[today, members], amount, terms.impact, account.value)
        buying = terms.commission + terms.slippage + tape.transfer_fee[today]
        costs = (settings.cost_multiple * cost for cost in (impact, buying, buying + tape.duty[today]))
        leaving = account.weights.copy()
        leaving[members] = 0.0
        stuck, sold = leaving[account.halted & (leaving > 0)].sum(), leaving[~account.halted & (leaving > 0)].sum()
        max_exposure = np.full(len(risk.covariance_root), settings.max_industry)
        max_exposure[: len(STYLES)] = settings.max_style
        return Problem(
            stocks=Stocks(np.nan_to_num(expected), held, benchmark, lowest, highest, *costs),
            risk=risk,
            risk_aversion=settings.risk_aversion * horizon,
            budget=1 - stuck,
            max_exposure=max_exposure,
            max_sales=max(settings.max_turnover - sold, 0.0),
            max_tracking_error=settings.max_tracking_error / TRADING_DAYS**0.5,
        )

    def _lots(self, today: int, members: np.ndarray, account: Account) -> Lots:
        tape, terms = self.venue.tape, self.venue.terms
        share = tape.close[today, members] / account.value * terms.whole_lots
        smallest, step = tape.min_lot[members] * share, tape.lot_step[members] * share
        return Lots(smallest, step, terms.commission, terms.min_commission / account.value)


def _outcome(problem: Problem, solution: Solution) -> str:
    if not solution.converged:
        return "held"
    active, slack = solution.weights - problem.stocks.benchmark, 1e3 * TOLERANCE
    if (np.abs(problem.risk.exposures_of(active)) > problem.max_exposure + slack).any() or problem.risk.deviation(
        active
    ) > problem.max_tracking_error + slack:
        return "bounds_missed"
    return "turnover_lifted" if solution.sales_price >= SALES_PRICE_CAP else "solved"
