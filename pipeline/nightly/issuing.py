"""Trade the paper account through the new days, and draft each night's folder."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from resgat.allocation.orders import OrderSheet, fill_on_paper, order_sheet
from resgat.backtest.benchmarks import universe_returns
from resgat.backtest.exchange import Exchange
from resgat.core.notes import Note
from resgat.data.calendars import Calendar
from resgat.data.panel import Panel
from resgat.pipeline.config.schema import Config
from resgat.pipeline.engine.engine import Advanced, over
from resgat.pipeline.nightly import guards, outputs
from resgat.pipeline.nightly.monitor import Monitor, ic_summary
from resgat.pipeline.nightly.state import NAV_COLUMNS, Record
from resgat.pipeline.nightly.status import NOBODY, PAPER, STATUS, UNNAMED, Flags, Night, NoOrders, write_status
from resgat.reports.nightly.pages import write_nightly_report

PAPER_ORDERS = "paper_orders.csv"
SHARED_FILES = ["scores.parquet", "weights.parquet", PAPER_ORDERS]
SHARED_KEYS = ["portfolio", "config_hash", "release", "replay", "next_session", "retrained", "ic", "data"]
SHARED_FLAGS = ["drift", "ic_decay", "calendar_ending", "missing_day", "config_changed", "adjusted", "corrected"]
"""What is the same for every account."""


@dataclass(frozen=True)
class Issue:
    """What a night's folder says besides an account's own orders."""

    config: Config
    date: date
    about: dict[str, Any]
    flags: Flags
    record: Record

    @classmethod
    def of(cls, config: Config, status: dict[str, Any], record: Record) -> "Issue":
        """From the status of a night that was issued."""
        flags = {name: Note.restored(note) for name, note in status["notes"].items() if name in SHARED_FLAGS}
        about = {key: status[key] for key in SHARED_KEYS if key in status}
        return cls(config, date.fromisoformat(status["date"]), about, flags, record)

    def flagged(self, flags: Flags) -> "Issue":
        return replace(self, flags=self.flags | flags)

    def write_status(self, folder: Path, status: str, message: str, **figures: Any) -> None:
        night = Night(
            self.date, status, message, flags=dict(self.flags), fail_on_flags=self.config.nightly.fail_on_flags
        )
        notes = {name: note.stored() for name, note in self.flags.items()}
        write_status(folder / STATUS, night.stored() | self.about | figures | {"notes": notes})

    def write_orders(
        self, folder: Path, account: str, sheet: OrderSheet, exposures: pl.DataFrame, **figures: Any
    ) -> None:
        """With the report."""
        nav, ic = (
            self.record.nav.filter(pl.col("date") <= self.date),
            self.record.ic.filter(pl.col("known") <= self.date),
        )
        for name, table in {"exposures": exposures, "ic": ic.tail(500), PAPER: nav}.items():
            table.rechunk().write_parquet(folder / f"{name}.parquet")
        message = f"Orders for {self.about['next_session']}: {sheet.orders.height}. Account: {account}."
        self.write_status(folder, "ok", message, **outputs.write_order_files(folder, sheet, account), **figures)
        write_nightly_report(folder, self.config.report.language)


@dataclass(frozen=True)
class Issuer:
    config: Config
    panel: Panel
    calendar: Calendar
    accounts: Collection[str]
    """The real accounts that the job has served. With any, the paper account's orders go by another name."""
    about: dict[str, Any]
    """What every status says."""
    flags: Flags
    """The last night's own."""
    refused: dict[int, NoOrders]
    """Missed nights whose bars never came right."""

    def issue(self, advanced: Advanced, nights: range, monitor: Monitor, record: Record, draft: Path) -> Issue:
        """The nights are the last of the days that the engine advanced. Returns the last one's issue."""
        config, panel, account = self.config, self.panel, record.account
        first = nights.start - 1 if record.nav.height else nights.start
        exchange = over(advanced.exchange, range(first, nights.stop))
        account.resume(exchange)
        limits, growth = record.limits * exchange.quotes.close[0], np.append(1.0, 1 + universe_returns(exchange))
        for night in nights:
            day, row, today = night - first, night - advanced.days.start, panel.dates[night].item()
            if day:
                fill_on_paper(exchange, day, account, limits)
            account.targets, due = advanced.targets.weights[row], bool(advanced.targets.due[row])
            sheet = order_sheet(exchange, day, account, due, config.nightly.price_band, self.calendar.after(today))
            universe = (record.nav["universe"][-1] if record.nav.height else 1.0) * float(growth[day])
            record.nav = record.nav.vstack(pl.DataFrame([(today, sheet.value, universe)], NAV_COLUMNS, orient="row"))
            limits = sheet.limits
            (folder := draft / str(today)).mkdir(parents=True)
            if refused := self.refused.get(night):
                account.orders[:] = 0.0
                write_status(folder / STATUS, Night(today, refused.status, str(refused)).stored())
                continue
            tables = outputs.signal_tables(exchange, day, advanced.scores[row], account.targets, config.headline_name)
            for name, table in tables.items():
                table.write_parquet(folder / f"{name}.parquet")
            issue = self._issue_of(night, night in advanced.trained_on, monitor, record)
            issue = issue.flagged(self.flags if night == nights[-1] else {"late": Note("caught_up")})
            self._write_paper(folder, issue, sheet, exchange, day, due)
        record.limits = np.where(account.orders != 0, limits / panel.last_close[-1], 0.0)
        return issue

    def _issue_of(self, night: int, retrained: bool, monitor: Monitor, record: Record) -> Issue:
        eve, today = self.panel.dates[night - 1 : night + 1].tolist()
        following, ic = self.calendar.after(today), ic_summary(record.ic.filter(pl.col("known") <= today))
        about = {"next_session": str(following), "retrained": retrained, "ic": ic}
        about["data"] = guards.fingerprint(self.panel, night, following)
        flags = monitor.flags(today, ic)
        # The exchanges publish next year's holidays as late as the last week of December.
        if following > self.calendar.last_day:
            flags["calendar_ending"] = Note("calendar_ending", date=self.calendar.last_day)
        if (missed := self.calendar.after(eve)) < today:
            flags["missing_day"] = Note("missing_session", date=missed)
        return Issue(self.config, today, self.about | about, flags, record)

    def _write_paper(
        self, folder: Path, issue: Issue, sheet: OrderSheet, exchange: Exchange, day: int, due: bool
    ) -> None:
        if not self.accounts:
            exposures = outputs.exposures(exchange, day, issue.record.account.targets)
            return issue.write_orders(folder, PAPER, sheet, exposures, rebalance=due)
        outputs.write_csv(outputs.with_account(sheet.orders, PAPER), folder / PAPER_ORDERS)
        status, message = "ok", "The scores are issued. For an account's orders, give its holdings."
        if UNNAMED in self.accounts and day == len(exchange.days) - 1:
            status, message = "no_holdings", "This folder serves a real account. Run again with its --holdings."
        return issue.write_status(folder, status, message, account=NOBODY, rebalance=due)
