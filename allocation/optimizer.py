"""Each day, the long-only portfolio with the best expected return net of active risk and trading cost."""

from collections import Counter, deque

import numpy as np
import polars as pl
from pydantic import Field

from resgat.allocation.programme import Programme
from resgat.allocation.risk import STYLES, Risk, estimate_risk
from resgat.backtest.benchmarks import universe_weights
from resgat.backtest.loop import Account
from resgat.backtest.tape import Venue
from resgat.data.arrays import centred_ranks
from resgat.data.settings import Settings

TRADING_DAYS = 250
SMALLEST_TRADE = 1e-4
"""As a weight. Smaller differences are the solver's noise."""


class OptimizerSettings(Settings):
    horizon: int = Field(20, ge=1, le=250)
    """Days over which return and risk are set against the cost of trading."""
    risk_aversion: float = Field(10.0, gt=0)
    """On active variance."""
    cost_multiple: float = Field(1.0, ge=0)
    """On the cost of replacing one holding by another."""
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
    prior_ic: float = Field(0.05, ge=0, le=1)
    prior_days: int = Field(120, ge=1)
    """The scale of expected returns starts from `prior_ic`, which weighs as much as this many observed days."""


class Optimizer:
    """An infeasible day is solved without the turnover bound, or else held. `outcomes` counts the days."""

    def __init__(self, venue: Venue, settings: OptimizerSettings) -> None:
        self.venue, self.settings, self.universe = venue, settings, universe_weights(venue)
        self.waiting: deque[tuple[int, np.ndarray, np.ndarray]] = deque()
        self.slopes: list[float] = []
        self.outcomes = Counter(dict.fromkeys(["solved", "turnover_lifted", "held"], 0))

    def step(self, day: int, scores: np.ndarray, account: Account) -> np.ndarray:
        panel, tape, terms, today = self.venue.panel, self.venue.tape, self.venue.terms, day - self.venue.days.start
        stocks = np.flatnonzero((self.universe[today] > 0) | (account.weights > 0))
        risk = estimate_risk(panel, day, stocks)
        signal = np.nan_to_num(centred_ranks(scores[stocks])) * np.sqrt(12)
        self.waiting.append((day, stocks, signal))
        settings, universe, held = self.settings, self.universe[today, stocks], account.weights[stocks]
        round_trip = 2 * (terms.commission + terms.slippage + tape.transfer_fee[today]) + tape.duty[today]
        is_style = np.arange(len(risk.covariance)) < len(STYLES)
        programme = Programme(
            expected=self._scale(day, risk) * signal,
            risk=risk,
            aversion=settings.risk_aversion * settings.horizon,
            sale_cost=round_trip * settings.cost_multiple,
            universe=universe,
            held=held,
            fixed=account.halted[stocks],
            ceiling=(universe + settings.max_active_weight * ~np.isnan(scores[stocks])) * panel.peers[day, stocks],
            max_exposure=np.where(is_style, settings.max_style, settings.max_industry),
            max_deviation=settings.max_tracking_error / np.sqrt(TRADING_DAYS),
        )
        weights, outcome = programme.solve(settings.max_turnover), "solved"
        if weights is None:
            weights, outcome = programme.solve(1.0), "turnover_lifted"
        if weights is None:
            weights, outcome = held, "held"
        weights = np.where(np.abs(weights - held) < SMALLEST_TRADE, held, weights)
        weights[(weights < SMALLEST_TRADE) & ~programme.fixed] = 0.0
        self.outcomes[outcome] += 1
        targets = np.zeros(len(scores))
        targets[stocks] = weights
        return targets * account.member

    def memory(self) -> tuple[list[float], pl.DataFrame]:
        """What it has learnt, and the signals that still wait for their returns, for `recall` on a later panel."""
        panel, empty = self.venue.panel, (0, np.zeros(0, int), np.zeros(0))
        waiting = [panel.table(np.full(len(s), day), s, signal=signal) for day, s, signal in [empty, *self.waiting]]
        return list(map(float, self.slopes)), pl.concat(waiting)

    def recall(self, slopes: list[float], waiting: pl.DataFrame) -> None:
        rows, days, stocks = self.venue.panel.locate(waiting)
        self.slopes, signal = list(slopes), rows["signal"].to_numpy()
        self.waiting = deque((int(day), stocks[days == day], signal[days == day]) for day in np.unique(days))

    def _scale(self, day: int, risk: Risk) -> float:
        """Return over the horizon for each unit of signal, from the scores whose returns are complete by today."""
        settings = self.settings
        while self.waiting[0][0] + 1 + settings.horizon <= day:
            then, stocks, signal = self.waiting.popleft()
            returns = self.venue.panel.part(range(then, then + settings.horizon + 2)).forward_returns(settings.horizon)
            returns = returns[0, stocks]
            known = ~np.isnan(returns)
            if signal[known].any():
                self.slopes.append(
                    signal[known] @ (returns[known] - returns[known].mean()) / np.sum(signal[known] ** 2)
                )
        prior = settings.prior_ic * np.sqrt(risk.specific.mean() * settings.horizon)
        return max((prior * settings.prior_days + sum(self.slopes)) / (settings.prior_days + len(self.slopes)), 0.0)
