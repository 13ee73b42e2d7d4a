"""Live through the new days, and write each night's folder into a draft."""

import shutil
from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from resgat.allocation.orders import OrderSheet, account_of, fill_on_paper, order_sheet, with_unknown_symbols
from resgat.backtest.account import Account
from resgat.backtest.benchmarks import universe_returns
from resgat.backtest.exchange import Exchange, open_exchange
from resgat.core.errors import InputError
from resgat.core.notes import Note
from resgat.data.calendars import Calendar
from resgat.data.io.holdings import Holdings
from resgat.data.panel import Panel
from resgat.pipeline.config.schema import Config
from resgat.pipeline.engine.engine import Advanced
from resgat.pipeline.nightly import outputs
from resgat.pipeline.nightly.monitor import Monitor, ic_summary
from resgat.pipeline.nightly.state import NAV_COLUMNS, Record, by_stock
from resgat.pipeline.nightly.status import STATUS, Flags, Night, NoOrders
from resgat.reports.nightly.pages import write_nightly_report

PAPER = "paper"
CALENDAR_WARNING = timedelta(30)
ACCOUNT_FLAGS = ["no_cash", "old_holdings", "unknown_holdings"]


@dataclass(frozen=True)
class Issuer:
    config: Config
    panel: Panel
    calendar: Calendar
    holdings: Holdings | None
    """For the last night. Any before it are the paper account's."""
    about: dict[str, Any]
    """What every status says."""
    flags: Flags
    """The last night's own."""
    refused: dict[int, NoOrders]
    """Missed nights whose bars never came right."""

    def issue(self, advanced: Advanced, nights: range, monitor: Monitor, record: Record, outbox: Path) -> None:
        """Trade the paper account through the nights, which are the last of the days that the engine advanced."""
        first = nights.start - 1 if record.nav.height else nights.start
        exchange, account = self._exchange(range(first, nights.stop)), record.account
        account.resume(exchange)
        limits, growth = record.limits * exchange.quotes.close[0], np.append(1.0, 1 + universe_returns(exchange))
        for night in nights:
            day, row, today = night - first, night - advanced.days.start, self.panel.dates[night].item()
            if day:
                fill_on_paper(exchange, day, account, limits)
            targets, due = advanced.targets.weights[row], bool(advanced.targets.due[row])
            sheet = self._order_sheet(exchange, day, account, targets, due)
            universe = (record.nav["universe"][-1] if record.nav.height else 1.0) * float(growth[day])
            record.nav = record.nav.vstack(pl.DataFrame([(today, sheet.value, universe)], NAV_COLUMNS, orient="row"))
            limits, known = sheet.limits, record.ic.filter(pl.col("known") <= today)
            (folder := outbox / str(today)).mkdir(parents=True)
            if refused := self.refused.get(night):
                account.orders[:] = 0.0
                outputs.write_status(folder / STATUS, Night(today, refused.status, str(refused)).stored())
                continue
            tables = outputs.signal_tables(exchange, day, advanced.scores[row], targets, self.config.headline_name)
            for name, table in (tables | {"ic": known.tail(500), PAPER: record.nav.rechunk()}).items():
                table.write_parquet(folder / f"{name}.parquet")
            status: dict[str, Any] = self.about | {
                "next_session": str(self.calendar.after(today)),
                "rebalance": due,
                "retrained": night in advanced.trained_on,
                "ic": ic_summary(known),
            }
            flags = monitor.flags(today, status["ic"]) | self._calendar_flags(night)
            if night == nights[-1]:
                self._finish(folder, exchange, sheet, targets, status, flags | self.flags)
            else:
                self._write(folder, today, sheet, status | {"account": PAPER}, flags | {"late": Note("caught_up")})
        record.limits = np.where(account.orders != 0, limits / self.panel.last_close[-1], 0.0)

    def reissue(self, folder: Path, draft: Path) -> None:
        """The issued targets of the panel's last day, as orders for the user's holdings."""
        if not (folder / "report.pdf").exists():
            raise InputError(f"{folder} is older than nightly.keep_reports. To replay that night, give another --out.")
        shutil.copytree(folder, draft)
        status, weights = outputs.read_status(folder), pl.read_parquet(folder / "weights.parquet", glob=False)
        flags = {name: Note.restored(note) for name, note in status["notes"].items() if name not in ACCOUNT_FLAGS}
        exchange = self._exchange(range(len(self.panel.dates) - 1, len(self.panel.dates)))
        self._finish(draft, exchange, None, by_stock(weights, "weight", self.panel.symbols), status, flags | self.flags)
        outputs.replace_orders(draft, folder)

    def _finish(
        self,
        folder: Path,
        exchange: Exchange,
        paper: OrderSheet | None,
        targets: np.ndarray,
        status: dict[str, Any],
        flags: Flags,
    ) -> None:
        date, holdings = exchange.dates[-1].item(), self.holdings
        if holdings is None:
            assert paper
            return self._write(folder, date, paper, status | {"account": PAPER}, flags)
        account, unknown_symbols = account_of(holdings, exchange)
        if not exchange.market.shorts and ((account.book.shares < 0) | (account.book.shares % 1 != 0)).any():
            raise InputError(
                f"{holdings.source} has a negative or fractional holding of an A-share. Give whole shares."
            )
        sheet = self._order_sheet(exchange, len(exchange.days) - 1, account, targets, status["rebalance"])
        if sheet.value <= 0:
            raise InputError(f"{holdings.source} holds no cash and no stock of the data. Add a row: CASH,1000000")
        if holdings.cash is None:
            flags["no_cash"] = Note("no_cash")
        if unknown_symbols.height:
            flags["unknown_holdings"] = Note(
                "unknown_holdings", count=unknown_symbols.height, symbol=unknown_symbols["symbol"][0]
            )
        return self._write(
            folder, date, with_unknown_symbols(sheet, unknown_symbols), status | {"account": "holdings"}, flags
        )

    def _write(self, folder: Path, day: date, sheet: OrderSheet, status: dict[str, Any], flags: Flags) -> None:
        message = f"Orders for {status['next_session']}: {sheet.orders.height}. Account: {status['account']}."
        night = Night(day, "ok", message, flags=dict(flags), fail_on_flags=self.config.nightly.fail_on_flags)
        figures = outputs.write_order_files(folder, sheet) | {"notes": {name: flags[name].stored() for name in flags}}
        outputs.write_status(folder / STATUS, night.stored() | status | night.stored() | figures)
        write_nightly_report(folder, self.config.report.language)

    def _order_sheet(
        self, exchange: Exchange, day: int, account: Account, targets: np.ndarray, due: bool
    ) -> OrderSheet:
        following = np.datetime64(self.calendar.after(exchange.dates[day].item()))
        return order_sheet(exchange, day, account, targets, due, self.config.nightly.price_band, following)

    def _exchange(self, days: range) -> Exchange:
        return open_exchange(self.panel, days, self.config.trading, self.config.costs)

    def _calendar_flags(self, night: int) -> Flags:
        eve, day = self.panel.dates[night - 1 : night + 1].tolist()
        flags = {}
        if day > self.calendar.last_day - CALENDAR_WARNING:
            flags["calendar_ending"] = Note("calendar_ending", date=self.calendar.last_day)
        elif (following := self.calendar.after(eve)) < day:
            flags["missing_day"] = Note("missing_session", date=following)
        return flags
