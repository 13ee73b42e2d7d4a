"""The daily loop, where an allocator meets the holdings that its orders really left."""

from dataclasses import dataclass
from typing import Protocol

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


class Allocator(Protocol):
    def step(self, day: int, scores: np.ndarray, account: Account) -> np.ndarray:
        """Target weights by stock. `day` is a position in the panel; a stock without a score has NaN."""


def thin_days(venue: Venue) -> np.ndarray:
    """Days on which hardly any member has a bar. A stray row must not put the whole account into one stock."""
    peers = venue.panel.peers[venue.days.start : venue.days.stop].sum(axis=1)
    return peers < THIN_SHARE * (venue.tape.member & ~venue.tape.written_down).sum(axis=1)


def rebalance_days(venue: Venue, scores: np.ndarray) -> np.ndarray:
    """True on each period's first day that has scores. That a period has begun is known on the day; its end is not."""
    schedule = venue.trading.rebalance
    if schedule == "monthly":
        period = venue.dates.astype("datetime64[M]").astype(int)
    elif schedule == "weekly":
        period = (venue.dates.astype(int) + 3) // 7  # Day 0 of the epoch is a Thursday.
    else:
        period = np.arange(len(scores)) // schedule
    scored = np.flatnonzero(~np.isnan(scores).all(axis=1) & ~thin_days(venue))
    due = np.zeros(len(scores), bool)
    due[scored[np.unique(period[scored], return_index=True)[1]]] = True
    return due


def trade(venue: Venue, scores: np.ndarray, allocator: Allocator) -> Portfolio:
    """Run an allocator over the venue's days. `scores` is `[day, stock]` over the same days."""
    tape, terms, due = venue.tape, venue.terms, rebalance_days(venue, scores)
    book, journal = ledger.open_account(scores.shape[1], terms.capital)
    targets, standing = np.zeros(scores.shape), np.zeros(scores.shape[1])
    for day, panel_day in enumerate(venue.days):
        if due[day]:
            standing = targets[day]
            standing[:] = allocator.step(panel_day, scores[day], _account(venue, day, book))
            if not np.isfinite(standing).all():
                raise InputError(f"The allocator gave a weight that is not a number on {venue.dates[day]}.")
            if standing.min() < 0 and not venue.market.shorts:
                raise InputError(
                    f"The market '{venue.market.name}' allows no short positions. Use a long-only allocator."
                )
        if day + 1 < len(scores):
            orders = ledger.size_orders(tape, terms, day, book, standing, bool(due[day]))
            ledger.step(tape, terms, day + 1, book, orders, journal)
    return Portfolio(venue, csr_array(targets), due)


def _account(venue: Venue, day: int, book: ledger.Book) -> Account:
    tape, shares = venue.tape, book.shares.copy()
    value = ledger.net_value(tape, day, book)
    weights = ledger.position_values(shares, tape.close[day], tape.written_down[day]) / (value if value > 0 else np.inf)
    return Account(value, shares, weights, (shares != 0) & ~venue.panel.traded[venue.days[day]], tape.member[day])
