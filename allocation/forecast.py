"""What a unit of signal is expected to earn over each holding time, learnt from what earlier scores earned.

A position that is closed with probability 1 / h each day is held for h days on average. A paper portfolio that keeps
each day's signal in that way earns, every day, one fresh observation of the return over h days. The observations do
not overlap, so their standard error is honest, and the curve over h shows how fast the signal decays.
"""

from dataclasses import dataclass, field
from functools import partial

import numpy as np

from resgat.backtest.risk import MAX_MOVE, Risk
from resgat.core.state import ByStock

HORIZONS = np.array([1.0, 2, 5, 10, 20, 40, 80, 250])
SURVIVAL = 1 - 1 / HORIZONS
RECENT_HALF_LIFE, BREAK_ERRORS = 20, 4.0
"""Recent returns this many standard errors below the record mean that the signal has changed."""
MIN_DAYS = 20
"""With fewer, the standard error is unknown."""
TINY = 1e-12

_by_horizon = partial(np.zeros, len(HORIZONS))


@dataclass
class Average:
    """An exponentially weighted mean for each horizon."""

    total: np.ndarray = field(default_factory=_by_horizon)
    weight: np.ndarray = field(default_factory=_by_horizon)
    squared_weight: np.ndarray = field(default_factory=_by_horizon)

    def add(self, values: np.ndarray, half_life: float) -> None:
        kept = 0.5 ** (1 / half_life)
        self.total = kept * self.total + values
        self.weight = kept * self.weight + 1
        self.squared_weight = kept**2 * self.squared_weight + 1

    def replace(self, other: "Average", where: np.ndarray) -> None:
        self.total = np.where(where, other.total, self.total)
        self.weight = np.where(where, other.weight, self.weight)
        self.squared_weight = np.where(where, other.squared_weight, self.squared_weight)

    @property
    def mean(self) -> np.ndarray:
        return self.total / self.weight


@dataclass
class Forecast:
    """Signals and returns are given for `members`, the day's positions among all the stocks."""

    signals: ByStock
    positions: ByStock
    """`[horizon, stock]`: the decayed sums of earlier signals, and of their filled paper orders."""
    orders: ByStock
    """The latest signal's paper portfolio, until the next day fills it."""
    signal_count: np.ndarray = field(default_factory=_by_horizon)
    """How many days' signals each of those sums still holds."""
    record: Average = field(default_factory=Average)
    recent: Average = field(default_factory=Average)
    squares: Average = field(default_factory=Average)
    prior_share: np.ndarray = field(default_factory=partial(np.ones, len(HORIZONS)))
    """What forgetting has left of the prior's weight."""
    days: int = 0

    @classmethod
    def empty(cls, stocks: int) -> "Forecast":
        return cls(np.zeros((len(HORIZONS), stocks)), np.zeros((len(HORIZONS), stocks)), np.zeros(stocks))

    def learn(self, members: np.ndarray, since_close: np.ndarray, since_fill: np.ndarray, half_life: float) -> None:
        """Record a day's returns, from the last close and from the fill price. The latter is missing without a fill."""
        if not self.signal_count[-1]:
            return
        filled = np.where(np.isnan(since_fill), 0.0, self.orders[members])
        self.orders[:] = 0.0
        earned = self.positions[:, members] @ _active(since_close) + filled @ _active(since_fill)
        returns = HORIZONS * earned / np.maximum(self.signal_count, TINY)
        self.positions[:, members] += filled
        self.positions *= SURVIVAL[:, None]
        self.signals *= SURVIVAL[:, None]
        self.signal_count = SURVIVAL * self.signal_count

        self.record.add(returns, half_life)
        self.recent.add(returns, RECENT_HALF_LIFE)
        self.squares.add(np.square(returns), half_life)
        self.prior_share = self.prior_share * 0.5 ** (1 / half_life)
        self.days += 1
        if self.days >= MIN_DAYS:
            error = np.sqrt(self._variance() * self.recent.squared_weight) / self.recent.weight
            broken = self.recent.mean + BREAK_ERRORS * error < self.record.mean
            self.record.replace(self.recent, broken)
            self.prior_share = np.where(broken, 0.0, self.prior_share)

    def expected_returns(
        self, members: np.ndarray, signal: np.ndarray, risk: Risk, prior_ic: float, prior_days: float
    ) -> np.ndarray:
        """By horizon, for each unit of today's signal, which has unit variance."""
        persistence = np.ones(len(HORIZONS))
        if self.days:  # An untested signal is trusted to last only as long as the scores themselves do.
            persistence = self.signals[:, members] @ signal / np.maximum(self.signal_count * (signal @ signal), TINY)
        prior = prior_ic * np.sqrt(risk.specific.mean() * HORIZONS) * persistence
        prior_weight = prior_days * self.prior_share
        weight = prior_weight + self.record.weight
        estimate = (prior * prior_weight + self.record.total) / weight
        if self.days >= MIN_DAYS:  # James and Stein's shrinkage: within one standard error of 0, nothing is left.
            squared_error = self._variance() * self.record.squared_weight / np.square(weight)
            estimate = estimate - squared_error / np.maximum(estimate, TINY)
        return np.maximum(estimate, 0.0)

    def follow(self, members: np.ndarray, signal: np.ndarray, risk: Risk) -> None:
        """Order on paper the portfolio that would be held without costs or bounds, scaled to one unit of the signal.

        It bets on the better half of the scores: a long-only account gains little from knowing the worst stocks.
        """
        better = np.maximum(signal, 0.0)
        portfolio = risk.solve(better - better.mean())
        if (units := portfolio @ signal) > 0:
            self.orders[members] = portfolio / units
            self.signals[:, members] += signal
            self.signal_count = self.signal_count + 1

    def _variance(self) -> np.ndarray:
        return np.maximum(self.squares.mean - np.square(self.record.mean), 0.0)


def _active(returns: np.ndarray) -> np.ndarray:
    """Over the day's mean, and 0 where missing."""
    known = ~np.isnan(returns)
    returns = np.where(known, returns, 0.0).clip(-MAX_MOVE, MAX_MOVE)
    return (returns - returns.sum() / max(known.sum(), 1)) * known
