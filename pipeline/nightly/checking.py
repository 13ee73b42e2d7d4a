"""Check a real account before any order is made for it: its files, their age, and its way from the last night."""

from collections.abc import Iterator
from datetime import date

import numpy as np
import polars as pl

from resgat.backtest.exchange import HALF_CENT, Exchange
from resgat.backtest.live.execution import EXECUTION_COLUMNS, executions, trades_of
from resgat.backtest.live.reconciliation import Reconciled, locked_shares, reconcile, roll_forward
from resgat.backtest.live.statement import (
    LEFT_ALONE,
    OTHER_MARKET,
    are_closing_prices,
    doubts_in,
    misspelt,
    statement_of,
)
from resgat.core.errors import InputError
from resgat.core.notes import Note
from resgat.data.brokers.holdings import Holdings, Position
from resgat.data.brokers.securities import Security
from resgat.data.calendars import Calendar
from resgat.pipeline.engine.engine import over
from resgat.pipeline.nightly.account_record import AccountRecord
from resgat.pipeline.nightly.request import Request
from resgat.pipeline.nightly.status import Flags


class CheckedAccount:
    """`doubts` stop the orders until they are accepted. `flags` only tell."""

    def __init__(self, request: Request, before: AccountRecord, exchange: Exchange, calendar: Calendar) -> None:
        """The exchange's panel ends with tonight."""
        panel = exchange.panel
        self.request, self.before, self.panel, self.was = request, before, panel, before.by_stock(panel)
        self.session: date = panel.dates[-1].item()
        self.doubts: list[Note] = []
        self.flags: Flags = {}
        self.reconciled: Reconciled | None = None
        first = panel.day_after(before.night) - 1 if before.night else 0
        self.is_continued = first > 0
        if before.night and not self.is_continued:
            self.doubts.append(Note("record_too_old", date=before.night))
        self.exchange = over(exchange, range(first or len(panel.dates) - 2, len(panel.dates)))

        self.statement = statement_of(request.holdings, self.exchange, request.settings.leave_alone)
        self.trades, self.executions = self._read_fills()
        self.holdings = self._derived_holdings() if request.is_derived else request.holdings
        if request.is_derived:
            self.statement = statement_of(self.holdings, self.exchange, request.settings.leave_alone)
        self.doubts += misspelt(request.settings.leave_alone, self.statement, panel)
        self.doubts += doubts_in(
            self.holdings, self.statement, panel, (self.was["held"] != 0) | (self.was["order"] != 0)
        )
        self.doubts += self._doubts_of_origin(calendar)
        if self.is_continued:
            last = before.last_night(self.exchange, self.statement.spared)
            self.reconciled = reconcile(last, self.statement, self.exchange, self.trades)
            self.doubts += self.reconciled.doubts
        self.locked = locked_shares(self.statement, self._bought_today(), self.was["locked"])
        self.flags |= dict(self._notices())

    def _read_fills(self) -> tuple[pl.DataFrame | None, pl.DataFrame]:
        if self.request.fills is None:
            return None, EXECUTION_COLUMNS.to_frame()
        trades, doubts = trades_of(self.request.fills, self.exchange, self.statement.spared)
        self.doubts += doubts
        return trades, executions(trades, self.was["order"] * self.is_continued, self.was["limit"], self.exchange)

    def _derived_holdings(self) -> Holdings:
        if not self.is_continued:
            raise InputError("--fills needs --holdings too, since the job has no recent holdings of this account.")
        last, symbols = self.before.last_night(self.exchange, self.statement.spared), self.panel.symbols
        expected, source = roll_forward(last, self.exchange, self.trades), "The last holdings with the fills"
        self.doubts += [Note("ex_date_unknown", symbol=symbols[stock]) for stock in np.flatnonzero(expected.spare > 1)]
        positions = [
            Position(source, Security(symbols[stock]), expected.shares[stock], unavailable=self.was["locked"][stock])
            for stock in np.flatnonzero(expected.shares)
        ]
        for symbol, name, held, value, reason in last.alone.rows():
            positions.append(Position(source, Security(symbol, reason == OTHER_MARKET), held, name, value=value))
        cash = round(expected.cash, 2) if self.request.holdings.cash is None else self.request.holdings.cash
        if cash < 0:
            raise InputError(f"{source} leave a cash of {cash:,.2f}. Give --holdings.")
        self.flags["holdings_derived"] = Note("holdings_derived")
        return Holdings(source, positions, cash)

    def _doubts_of_origin(self, calendar: Calendar) -> Iterator[Note]:
        holdings, session = self.holdings, self.session
        if holdings.dated and not session <= holdings.dated <= calendar.after(session):
            yield Note("holdings_dated", date=holdings.dated, session=session)
        if holdings.saved and calendar.last_closed(holdings.saved) < session:
            if self.is_continued and not (self.was["most_bought"].any() or self.was["most_sold"].any()):
                self.flags["old_holdings"] = Note("old_holdings", date=session)
            else:
                yield Note("holdings_early", date=session)
        for known in {self.before.number, self.request.settings.broker_account.lstrip("0")}:
            if holdings.account and known.isalnum() and known != holdings.account:
                yield Note("other_account", account=holdings.account, before=known)

    def _bought_today(self) -> np.ndarray:
        bought, today = np.zeros(len(self.panel.symbols)), len(self.exchange.days) - 1
        if self.trades is not None:
            purchases = self.trades.filter(day=today, side=1)
            bought[purchases["stock"].to_numpy()] = purchases["shares"].to_numpy()
        elif self.reconciled and today == 1:
            bought = self.reconciled.traded.clip(0, self.was["most_bought"])
        return bought

    def _notices(self) -> Iterator[tuple[str, Note]]:
        statement, symbols, fills = self.statement, self.panel.symbols, self.executions
        if statement.cash is None:
            yield "no_cash", Note("no_cash")
        if len(unknown := statement.alone.filter(pl.col("reason") != LEFT_ALONE)["symbol"]):
            yield "unknown_holdings", Note("unknown_holdings", count=len(unknown), symbol=unknown[0])
        if len(locked := np.flatnonzero(self.locked)):
            yield "locked_shares", Note("locked_shares", count=len(locked), symbol=symbols[locked[0]])
        if not are_closing_prices(statement, self.panel):
            yield "prices_differ", Note("prices_differ")
        if not self.reconciled:
            return
        if self.was["order"].any() and not (self.reconciled.traded.any() or fills["filled"].sum()):
            yield "nothing_filled", Note("nothing_filled")
        beyond = (pl.col("price") - pl.col("limit_price")) * pl.when(side="buy").then(1).otherwise(-1) > HALF_CENT
        if len(unordered := fills.filter((pl.col("filled") > pl.col("ordered")) | beyond)["symbol"]):
            yield "unordered_fills", Note("unordered_fills", count=len(unordered), symbol=unordered[0])
