"""Target weights, and everything that follows from sending them through the ledger."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from resgat.backtest import ledger
from resgat.backtest.exchange import Exchange, Quotes, Terms
from resgat.core.kernels import kernel

DETAILS = ["shares", "ordered", "filled", "price", "fees", "reason", "fraction", "tax"]


class Track(NamedTuple):
    """By day, in currency. `costs` and `blocked` have a column for each of the ledger's COSTS and REASONS."""

    value: np.ndarray
    cash: np.ndarray
    """Less what is owed on credit."""
    traded: np.ndarray
    costs: np.ndarray
    blocked: np.ndarray


@dataclass
class Portfolio:
    exchange: Exchange
    targets: csr_array
    """`[day, stock]`, set on the days that are `due`."""
    due: np.ndarray
    track: Track = field(init=False)

    def __post_init__(self) -> None:
        self.track = self._replay(np.empty((len(DETAILS), 0, 0)))

    @property
    def nav(self) -> np.ndarray:
        """An account that has lost everything, as one with shorts can, stays at 0."""
        return np.where(
            np.minimum.accumulate(self.track.value) > 0, self.track.value / self.exchange.terms.capital, 0.0
        )

    @property
    def returns(self) -> np.ndarray:
        """Net of costs, from the first day of fills."""
        return self.share_of_value(np.diff(self.nav, prepend=np.nan) * self.exchange.terms.capital)

    @property
    def gross_returns(self) -> np.ndarray:
        """With the costs that were paid added back."""
        return self.returns + self.share_of_value(self.track.costs.sum(axis=1))

    def share_of_value(self, amounts: np.ndarray) -> np.ndarray:
        """Each day's amount over the account's value on the close before. An emptied account has no returns."""
        before = self.nav[:-1] * self.exchange.terms.capital
        return amounts[1:] / np.where(before > 0, before, np.inf)

    def details(self) -> dict[str, np.ndarray]:
        """Holdings at each close and the ledger's journal, as `[day, stock]`."""
        details = np.zeros((len(DETAILS), *self.targets.shape))
        details[DETAILS.index("reason")] = ledger.FILLED
        self._replay(details)
        return dict(zip(DETAILS, details, strict=True))

    def weights(self) -> pl.DataFrame:
        targets = self.targets.sorted_indices().tocoo()
        return self._table(*targets.coords, weight=targets.data)

    def statements(self) -> dict[str, pl.DataFrame]:
        """The tables `fills`, `blocked`, `holdings` and `events`."""
        details, quotes = self.details(), self.exchange.quotes
        shares, filled, reason = details["shares"], details["filled"], details["reason"].astype(np.int8)
        value = ledger.position_values(shares, quotes.close, quotes.written_down)
        blocked = self._rows(reason != ledger.FILLED, ordered=details["ordered"], filled=filled, reason=reason)
        return {
            "fills": self._rows(filled != 0, shares=filled, price=details["price"], fees=details["fees"]),
            "blocked": blocked.with_columns(reason=pl.Series(ledger.REASONS).gather(blocked["reason"])),
            "holdings": self._rows(shares != 0, shares=shares, value=value),
            "events": self._events(details),
        }

    def to_vectorbt(self) -> Any:
        """A `vectorbt.Portfolio` that replays the fills, in adjusted shares and prices.

        Example:
            run.portfolios["resgat/buffer"].to_vectorbt().stats()
        """
        from resgat.backtest.export import to_vectorbt

        charges = self.track.costs[:, [ledger.BORROWING, ledger.DIVIDEND_TAX]].sum(axis=1)
        return to_vectorbt(self.exchange, charges, self.details())

    def _events(self, details: dict[str, np.ndarray]) -> pl.DataFrame:
        quotes, missing = self.exchange.quotes, self.exchange.panel.days_missing[self.exchange.days.start :]
        day, stock = np.nonzero(details["shares"][:-1])
        last, now = (day, stock), (day + 1, stock)
        before, after = details["shares"][last], details["shares"][now] - details["filled"][now]
        was_down, down, close = quotes.written_down[last], quotes.written_down[now], quotes.close[last]
        ratio, nothing = quotes.split_ratio[now], np.zeros(len(day))
        events = {
            "ex_rights": (ratio != 1, details["fraction"][now] * close / ratio - details["tax"][now]),
            "halt": (missing[now] == 1, nothing),
            "resumption": ((missing[now] == 0) & (missing[last] > 0), nothing),
            "write_down": (down & ~was_down & (before > 0), -before * close),
            "restoration": (was_down & ~down & (before > 0), before * close),
        }
        tables = [
            self._table(
                day[when] + 1, stock[when], shares_before=before[when], shares_after=after[when], amount=amount[when]
            ).insert_column(2, pl.lit(event).alias("event"))
            for event, (when, amount) in events.items()
        ]
        return pl.concat(tables).sort("date", "symbol", maintain_order=True)

    def _rows(self, where: np.ndarray, **columns: np.ndarray) -> pl.DataFrame:
        return self._table(*np.nonzero(where), **{name: values[where] for name, values in columns.items()})

    def _table(self, days: np.ndarray, stocks: np.ndarray, **columns: np.ndarray) -> pl.DataFrame:
        return self.exchange.panel.table(days + self.exchange.days.start, stocks, **columns)

    def _replay(self, details: np.ndarray) -> Track:
        starts, stocks = (index.astype(np.int64) for index in (self.targets.indptr, self.targets.indices))
        return _replay(self.exchange.quotes, self.exchange.terms, self.due, starts, stocks, self.targets.data, details)


@kernel
def _replay(
    quotes: Quotes,
    terms: Terms,
    due: np.ndarray,
    starts: np.ndarray,
    stocks: np.ndarray,
    weights: np.ndarray,
    details: np.ndarray,
) -> Track:
    """The daily loop for targets that are already known. It writes `details` unless that is empty."""
    days, width = quotes.close.shape
    value, cash = np.full(days, terms.capital), np.full(days, terms.capital)
    traded = np.zeros(days)
    costs, blocked = np.zeros((days, ledger.BORROWING + 1)), np.zeros((days, ledger.RESTRICTED + 1), np.int64)
    book, journal = ledger.open_account(width, terms.capital)
    targets_in_force, filled, price, reason = np.zeros(width), journal.filled, journal.price, journal.reason
    for day in range(1, days):
        if due[day - 1]:
            targets_in_force[:] = 0.0
            for n in range(starts[day - 1], starts[day]):
                targets_in_force[stocks[n]] = weights[n]
        involved = journal.lists[0][
            : ledger.size_and_step(quotes, terms, day, book, targets_in_force, due[day - 1], journal)
        ]
        value[day] = ledger.value_within(quotes, day, book, involved)
        cash[day] = book.cash[ledger.BALANCE] - (book.cash[ledger.OWED] if terms.credit else 0.0)
        for kind, cost in enumerate(journal.costs):
            costs[day, kind] = cost
        for i in involved:
            if filled[i]:
                traded[day] += abs(filled[i]) * price[i]
            if reason[i] != ledger.FILLED:
                blocked[day, reason[i]] += 1
        for i in range(details.shape[2]):
            row = (
                book.shares[i],
                journal.ordered[i],
                filled[i],
                price[i],
                journal.fees[i],
                float(reason[i]),
                journal.fraction[i],
                journal.tax[i],
            )
            for column, cell in enumerate(row):
                details[column, day, i] = cell
    return Track(value, cash, traded, costs, blocked)
