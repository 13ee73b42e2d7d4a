"""An account between two closes, and what an allocator is shown of it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from resgat.backtest import ledger
from resgat.backtest.exchange import Exchange
from resgat.core.state import ByStock, ScoresByStock


@dataclass(frozen=True)
class Positions:
    """An account at a close, with each array by stock."""

    value: float
    shares: np.ndarray
    weights: np.ndarray
    halted: np.ndarray
    """Held, and without a bar today."""
    member: np.ndarray


@dataclass
class Account:
    """Days are counted from the exchange's first."""

    shares: ByStock
    years_held: ByStock
    cash: np.ndarray
    """As in the ledger's `Book`."""
    targets: ByStock
    """The weights of the last rebalance."""
    orders: ByStock
    """In shares, for the next day."""
    closes: ScoresByStock
    """The prices at which those shares were last counted."""

    @classmethod
    def opened(cls, stocks: int, capital: float) -> "Account":
        shares, years_held, targets, orders = np.zeros((4, stocks))
        return cls(shares, years_held, np.array([capital, 0.0]), targets, orders, np.full(stocks, np.nan))

    @property
    def book(self) -> ledger.Book:
        return ledger.Book(self.shares, self.cash, self.years_held)

    @cached_property
    def journal(self) -> ledger.Journal:
        """Of the last `fill`."""
        return ledger.open_account(len(self.shares), 0.0)[1]

    def fill(self, exchange: Exchange, day: int) -> None:
        """Trade the orders on this day."""
        ledger.step(exchange.quotes, exchange.terms, day, self.book, self.orders, self.journal)
        self.closes = exchange.quotes.close[day]

    def resume(self, exchange: Exchange) -> None:
        """At the close on which it was saved. Adjusted prices are restated after a split, and shares must follow."""
        close, is_adjusted = exchange.quotes.close[0], exchange.panel.is_adjusted[exchange.days[0]]
        restated = is_adjusted & (self.closes > 0) & (close > 0)
        for counts in (self.shares, self.orders):
            counts[restated] *= self.closes[restated] / close[restated]
        self.closes = close

    def positions(self, exchange: Exchange, day: int) -> Positions:
        quotes, shares = exchange.quotes, self.shares.copy()
        value = ledger.net_value(quotes, day, self.book)
        held = ledger.position_values(shares, quotes.close[day], quotes.written_down[day])
        halted = (shares != 0) & ~exchange.panel.traded[exchange.days[day]]
        return Positions(value, shares, held / (value if value > 0 else np.inf), halted, quotes.member[day].copy())
