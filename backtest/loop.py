"""The daily loop, where an allocator meets the holdings that its orders really left.

A backtest advances a `Strategy` from nothing, and a night advances it from its saved state.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from resgat.backtest import ledger
from resgat.backtest.account import Account
from resgat.backtest.allocator import Allocator, Close
from resgat.backtest.exchange import Exchange
from resgat.backtest.portfolio import Portfolio
from resgat.core.arrays import previous
from resgat.core.errors import InputError

THIN_SHARE = 0.1


class Targets(NamedTuple):
    weights: np.ndarray
    """`[day, stock]`: those in force after each close."""
    due: np.ndarray
    """By day: whether they were set on it."""

    @classmethod
    def of(cls, portfolio: Portfolio) -> "Targets":
        latest = np.maximum.accumulate(np.where(portfolio.due, np.arange(len(portfolio.due)), 0))
        return cls(portfolio.targets.toarray()[latest], portfolio.due)

    def sparse(self) -> csr_array:
        """Only the days on which they were set."""
        return csr_array(self.weights * self.due[:, None])


@dataclass
class StrategyState:
    account: Account
    allocator: Any
    closes: int = 0
    """How many it has lived through."""
    period: int | None = None
    """That of its last rebalance."""


class Strategy:
    """An allocator with the account that it trades."""

    def __init__(self, allocator: Allocator, stocks: int, capital: float) -> None:
        self.allocator = allocator
        self.state = StrategyState(Account.opened(stocks, capital), allocator.state)

    def advance(self, exchange: Exchange, scores: np.ndarray, base: np.ndarray | None = None) -> Targets:
        """Live through the days of `scores`, which end with the exchange's. `base` is over the same days.

        Once a strategy has begun, the exchange starts a day earlier: with the close at which it last stopped.
        """
        state, account, first = self.state, self.state.account, len(exchange.days) - len(scores)
        periods = _periods(exchange, state.closes - first)[first:]
        usable = ~np.isnan(scores).all(axis=1) & ~thin_days(exchange)[first:] & (periods != state.period)
        targets = Targets(np.zeros(scores.shape), _first_of_each(periods, usable))
        account.resume(exchange)
        for row, due in enumerate(targets.due.tolist()):
            day = first + row
            if day:
                account.fill(exchange, day)
            # A stock that may not be bought is no candidate. One that is held already keeps its score.
            buyable = exchange.quotes.buyable[day]
            offered = np.where(buyable | (account.shares != 0), scores[row], np.nan)
            close = Close(exchange, day, offered, due, None if base is None else base[row])
            self.allocator.observe(close)
            if due:
                positions = account.positions(exchange, day)
                wanted = _checked(self.allocator.step(close, positions), exchange, day)
                most = np.where(buyable, np.inf, np.maximum(positions.weights, 0.0))
                account.targets = np.where(positions.member, np.minimum(wanted, most), 0.0)
                state.period = int(periods[row])
            account.orders = ledger.size_orders(
                exchange.quotes, exchange.terms, day, account.book, account.targets, due
            )
            targets.weights[row] = account.targets
        state.closes += len(scores)
        return targets


def trade(exchange: Exchange, scores: np.ndarray, allocator: Allocator) -> Portfolio:
    """Run an allocator over the exchange's days. `scores` is `[day, stock]` over the same days."""
    targets = Strategy(allocator, scores.shape[1], exchange.terms.capital).advance(exchange, scores)
    return Portfolio(exchange, targets.sparse(), targets.due)


def a_day_late(exchange: Exchange, scores: np.ndarray) -> np.ndarray:
    """The first scores are on time as well, or a day in cash would pass as the cost of lateness."""
    late = np.where(exchange.panel.in_universe[exchange.days], previous(scores), np.nan)
    late[0] = scores[0]
    return late


def thin_days(exchange: Exchange) -> np.ndarray:
    """Days on which hardly any member has a bar. A stray row must not put the whole account into one stock."""
    traded = exchange.panel.in_universe[exchange.days.start : exchange.days.stop].sum(axis=1)
    return traded < THIN_SHARE * (exchange.quotes.member & ~exchange.quotes.written_down).sum(axis=1)


def rebalance_days(exchange: Exchange, scores: np.ndarray) -> np.ndarray:
    """True on each period's first day that has scores. That a period has begun is known on the day; its end is not."""
    return _first_of_each(_periods(exchange, 0), ~np.isnan(scores).all(axis=1) & ~thin_days(exchange))


def _periods(exchange: Exchange, elapsed: int) -> np.ndarray:
    """Each day's rebalancing period. `elapsed` days of the test lie before the exchange's first."""
    schedule = exchange.trading.rebalance
    if schedule == "monthly":
        return exchange.dates.astype("datetime64[M]").astype(int)
    if schedule == "weekly":
        return (exchange.dates.astype(int) + 3) // 7  # Day 0 of the epoch is a Thursday.
    return (np.arange(len(exchange.days)) + elapsed) // schedule


def _first_of_each(periods: np.ndarray, usable: np.ndarray) -> np.ndarray:
    days, due = np.flatnonzero(usable), np.zeros(len(usable), bool)
    due[days[np.unique(periods[days], return_index=True)[1]]] = True
    return due


def _checked(targets: np.ndarray, exchange: Exchange, day: int) -> np.ndarray:
    if not np.isfinite(targets).all():
        raise InputError(f"The allocator gave a weight that is not a number on {exchange.dates[day]}.")
    if targets.min() < 0 and not exchange.market.shorts:
        raise InputError(f"The market '{exchange.market.name}' allows no short positions. Use a long-only allocator.")
    return np.array(targets, float)
