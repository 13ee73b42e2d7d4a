"""Each day, the long-only portfolio with the best expected return net of active risk and of what trading costs."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from pydantic import Field

from resgat.allocation.forecast import HORIZONS, Forecast
from resgat.allocation.lots import Lots, round_to_lots
from resgat.allocation.solver import SALES_PRICE_CAP, TOLERANCE, Problem, Solution, Stocks, solve
from resgat.backtest.account import Positions
from resgat.backtest.allocator import Allocator, AllocatorSettings, Close
from resgat.backtest.ledger import at_limits, impact_costs
from resgat.core.arrays import centred_ranks

TRADING_DAYS = 250
MIN_HOLDING_DAYS, TURNOVER_MEMORY_DAYS = 5, 120
OUTCOMES = ["solved", "turnover_lifted", "bounds_missed", "held"]


class OptimizerSettings(AllocatorSettings):
    horizon: int = Field(20, ge=1, le=250)
    """The most days of return that a trade is credited with. It is fewer where the account holds for less long."""
    risk_aversion: float = Field(2.0, gt=0)
    """On active variance."""
    cost_multiple: float = Field(2.0, ge=0)
    """On every cost of a trade. What is bought has to be sold again, and what waits a day may cost less."""
    max_active_weight: float = Field(0.015, gt=0, le=1)
    """Above a stock's weight in the universe."""
    max_outside: float = Field(0.2, ge=0, le=1)
    """The share of the account that may be in stocks outside the benchmark, where `universe.trade` offers any."""
    max_industry: float = Field(0.05, ge=0)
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


class Outlook(NamedTuple):
    """What is expected of the day's members."""

    signal: np.ndarray
    """Missing for one without a score."""
    strength: float
    """The return of a unit of signal over the horizon."""
    horizon: float
    settings: OptimizerSettings


class Optimizer(Allocator):
    Settings = OptimizerSettings
    settings: OptimizerSettings
    state: OptimizerState

    def new_state(self, stocks: int) -> OptimizerState:
        return OptimizerState(Forecast.empty(stocks))

    @property
    def outcomes(self) -> dict[str, int]:
        return self.state.outcomes

    def observe(self, close: Close) -> None:
        quotes, members = close.quotes, close.members
        price = quotes.price[members]
        blocked = np.logical_or(*at_limits(price, quotes.upper[members], quotes.lower[members]))
        since_fill = np.where(blocked, np.nan, quotes.close[members] / price - 1)
        self.state.forecast.learn(members, close.panel.returns[-1, members], since_fill, self.settings.half_life_days)
        self.state.replaced *= 1 - 1 / TURNOVER_MEMORY_DAYS

    def step(self, close: Close, positions: Positions) -> np.ndarray:
        if positions.value <= 0:
            return np.zeros(len(close.scores))
        return self.rebalance(close, daily_problem(close, self.outlook(close), positions), positions)

    def outlook(self, close: Close) -> Outlook:
        """To be asked once at each rebalance: the forecast then follows today's signal."""
        settings, forecast, signal = self.settings, self.state.forecast, signal_of(close)
        day = close.members, np.nan_to_num(signal), close.risk
        curve = forecast.expected_returns(*day, settings.prior_ic, settings.prior_days)
        forecast.follow(*day)
        horizon = min(settings.horizon, max(1 / max(self.state.replaced, TOLERANCE), MIN_HOLDING_DAYS))
        return Outlook(signal, float(np.interp(horizon, HORIZONS, curve)), horizon, settings)

    def rebalance(self, close: Close, problem: Problem, positions: Positions) -> np.ndarray:
        (targets, solution), stocks = best_targets(close, problem, positions), problem.stocks
        self.state.outcomes[_outcome(problem, solution)] += 1
        sold, active = (np.maximum(stocks.held - to, 0.0).sum() for to in (targets[close.members], stocks.benchmark))
        self.state.replaced += sold / max(active, sold, TOLERANCE) / TURNOVER_MEMORY_DAYS
        return targets


def signal_of(close: Close) -> np.ndarray:
    """The members' ranks, with unit variance."""
    return centred_ranks(close.scores[close.members]) * np.sqrt(12)


def best_targets(close: Close, problem: Problem, positions: Positions) -> tuple[np.ndarray, Solution]:
    """By stock and in whole lots; and the solution that they round."""
    stocks, solution, targets = problem.stocks, solve(problem), np.zeros(len(close.scores))
    weights = round_to_lots(stocks, solution, _lots(close, positions)) if solution.converged else stocks.held
    targets[close.members] = np.where(weights > TOLERANCE, weights, 0.0)
    return targets, solution


def trading_costs(close: Close, value: float) -> tuple[np.ndarray, float, float]:
    """For an account of this value: each member's impact coefficient, and the rates for buying and for selling."""
    quotes, terms, members = close.quotes, close.terms, close.members
    amount = quotes.volume[members] * quotes.close[members]
    buying = terms.commission + terms.slippage + float(quotes.transfer_fee)
    return impact_costs(quotes.volatility[members], amount, terms.impact, value), buying, buying + float(quotes.duty)


def daily_problem(close: Close, outlook: Outlook, positions: Positions) -> Problem:
    settings, quotes, terms, members, risk = outlook.settings, close.quotes, close.terms, close.members, close.risk
    held, benchmark = positions.weights[members], close.benchmark
    amount = quotes.volume[members] * quotes.close[members]
    most = terms.volume_share * amount / positions.value if terms.volume_share else np.ones(len(members))
    most = np.where(close.panel.traded[-1, members], most, 0.0)
    lowest = np.maximum(held - most, 0.0)
    ceiling = benchmark + np.where(np.isnan(outlook.signal), 0.0, settings.max_active_weight)
    ceiling = np.where(quotes.buyable[members], ceiling, np.minimum(ceiling, held)) * quotes.member[members]
    highest = np.maximum(np.minimum(ceiling, held + most), lowest)

    (impact, buying, selling), multiple = trading_costs(close, positions.value), settings.cost_multiple
    costs = multiple * impact, multiple * buying, multiple * selling
    leaving = positions.weights.copy()
    leaving[members] = 0.0
    stuck, sold = leaving[positions.halted & (leaving > 0)].sum(), leaving[~positions.halted & (leaving > 0)].sum()
    max_exposure = np.full(len(risk.covariance_root), settings.max_industry)
    max_exposure[: risk.styles.shape[1]] = settings.max_style
    if (outside := benchmark == 0).any():
        risk, max_exposure = risk.with_riskless_style(outside), np.append(settings.max_outside, max_exposure)
    return Problem(
        stocks=Stocks(outlook.strength * np.nan_to_num(outlook.signal), held, benchmark, lowest, highest, *costs),
        risk=risk,
        risk_aversion=settings.risk_aversion * outlook.horizon,
        budget=1 - stuck,
        max_exposure=max_exposure,
        max_sales=max(settings.max_turnover - sold, 0.0),
        max_tracking_error=settings.max_tracking_error / TRADING_DAYS**0.5,
    )


def _lots(close: Close, positions: Positions) -> Lots:
    quotes, terms, members = close.quotes, close.terms, close.members
    in_lots = terms.whole_lots & ~quotes.is_adjusted[members]
    share = np.where(in_lots, quotes.close[members] / positions.value, 0.0)
    smallest, step = quotes.min_lot[members] * share, quotes.lot_step[members] * share
    return Lots(smallest, step, terms.commission, terms.min_commission / positions.value)


def _outcome(problem: Problem, solution: Solution) -> str:
    if not solution.converged:
        return "held"
    active, slack = solution.weights - problem.stocks.benchmark, 1e3 * TOLERANCE
    if (np.abs(problem.risk.exposures_of(active)) > problem.max_exposure + slack).any() or problem.risk.deviation(
        active
    ) > problem.max_tracking_error + slack:
        return "bounds_missed"
    return "turnover_lifted" if solution.sales_price >= SALES_PRICE_CAP else "solved"
