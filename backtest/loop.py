"""The daily loop, where an allocator meets the holdings that its orders really left."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from resgat.backtest import ledger
from resgat.backtest.portfolio import Portfolio
from resgat.backtest.tape import Venue
from resgat.data.errors import InputError

THIN_SHARE = 0.1


@dataclass(frozen=True)
class Account:
    """An account at a close, with each array by stock."""

    value: float
    shares: np.ndarray
    weights: np.ndarray
    halted: np.ndarray
    """Held, and without a bar today."""
    member: np.ndarray


class Allocator:
    """`state` is a dataclass of whatever it remembers, which the nightly job saves and restores."""

    state: Any = None

    @property
    def outcomes(self) -> dict[str, int]:
        """Counts for `metrics.json`."""
        return {}

    def observe(self, day: int) -> None:
        """Called at every close after the first, whether or not `step` follows."""

    def step(self, day: int, scores: np.ndarray, account: Account) -> np.ndarray:
        """Target weights by stock. `day` is a position in the panel; a stock without a score has NaN."""
        raise NotImplementedError


def thin_days(venue: Venue) -> np.ndarray:
    """Days on which hardly any member has a bar. A stray row must not put the whole account into one stock."""
    peers = venue.panel.peers[venue.days.start : venue.days.stop].sum(axis=1)
    return peers < THIN_SHARE * (venue.tape.member & ~venue.tape.written_down).sum(axis=1)


class Desk:
    """An account between two closes: what it holds, its standing targets, and the orders that it has sent."""

    def __init__(self, stocks: int, capital: float) -> None:
        self.book, self.journal = ledger.open_account(stocks, float(capital))
        self.standing, self.orders = np.zeros(stocks), np.zeros(stocks)

    def fill(self, venue: Venue, day: int) -> None:
        ledger.step(venue.tape, venue.terms, day, self.book, self.orders, self.journal)


def periods_of(venue: Venue, elapsed: int = 0) -> np.ndarray:
    """Each day's rebalancing period. `elapsed` days of the test lie before the venue's first."""
    schedule = venue.trading.rebalance
    if schedule == "monthly":
        return venue.dates.astype("datetime64[M]").astype(int)
    if schedule == "weekly":
        return (venue.dates.astype(int) + 3) // 7  # Day 0 of the epoch is a Thursday.
    return (np.arange(len(venue.days)) + elapsed) // schedule


def rebalance_days(venue: Venue, scores: np.ndarray, periods: np.ndarray | None = None) -> np.ndarray:
    """True on each period's first day that has scores. That a period has begun is known on the day; its end is not."""
    periods = periods_of(venue) if periods is None else periods
    scored = np.flatnonzero(~np.isnan(scores).all(axis=1) & ~thin_days(venue))
    due = np.zeros(len(scores), bool)
    due[scored[np.unique(periods[scored], return_index=True)[1]]] = True
    return due


def trade(venue: Venue, scores: np.ndarray, allocator: Allocator) -> Portfolio:
    """Run an allocator over the venue's days. `scores` is `[day, stock]` over the same days."""
    due, desk = rebalance_days(venue, scores), Desk(scores.shape[1], venue.terms.capital)
    return Portfolio(venue, csr_array(carry_on(desk, venue, scores, due, allocator)), due)


def carry_on(
    desk: Desk, venue: Venue, scores: np.ndarray, due: np.ndarray, allocator: Allocator, resumed: bool = False
) -> np.ndarray:
    """The targets of the days that are due. A `resumed` desk has already sent the orders of the first close."""
    targets = np.zeros(scores.shape)
    for day in range(resumed, len(scores)):
        if day:
            desk.fill(venue, day)
            allocator.observe(venue.days[day])
        if due[day]:
            targets[day] = allocator.step(venue.days[day], scores[day], _account(venue, day, desk.book))
            desk.standing = targets[day]
            if not np.isfinite(desk.standing).all():
                raise InputError(f"The allocator gave a weight that is not a number on {venue.dates[day]}.")
            if desk.standing.min() < 0 and not venue.market.shorts:
                raise InputError(
                    f"The market '{venue.market.name}' allows no short positions. Use a long-only allocator."
                )
        desk.orders = ledger.size_orders(venue.tape, venue.terms, day, desk.book, desk.standing, bool(due[day]))
    return targets


def standing_targets(targets: np.ndarray, due: np.ndarray, before: np.ndarray | float = 0.0) -> np.ndarray:
    """The latest targets as of each day."""
    latest = np.maximum.accumulate(np.where(due, np.arange(len(due)), -1))
    return np.where(latest[:, None] >= 0, targets[latest], before)


def _account(venue: Venue, day: int, book: ledger.Book) -> Account:
    tape, shares = venue.tape, book.shares.copy()
    value = ledger.net_value(tape, day, book)
    weights = ledger.position_values(shares, tape.close[day], tape.written_down[day]) / (value if value > 0 else np.inf)
    return Account(value, shares, weights, (shares != 0) & ~venue.panel.traded[venue.days[day]], tape.member[day])
