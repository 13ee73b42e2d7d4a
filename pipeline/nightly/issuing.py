"""Live through the new days, and write each night's folder into a draft."""

import shutil
from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from resgat.backtest.benchmarks import universe_returns
from resgat.backtest.loop import Desk
from resgat.backtest.tape import Venue, open_venue
from resgat.data.calendars import Calendar
from resgat.data.errors import InputError
from resgat.data.holdings import Holdings
from resgat.data.notes import Note
from resgat.data.panel import Panel
from resgat.pipeline.config import Config
from resgat.pipeline.nightly import guards, outputs
from resgat.pipeline.nightly.orders import Ticket, desk_of, fill_on_paper, with_strangers, write_ticket
from resgat.pipeline.nightly.signals import SCORE, Signals
from resgat.pipeline.nightly.state import State, by_stock
from resgat.pipeline.nightly.status import STATUS, Flags, Night, NoOrders
from resgat.reports.nightly import write_nightly_report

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

    def issue(
        self, signals: Signals, targets: np.ndarray, due: np.ndarray, nights: range, state: State, outbox: Path
    ) -> None:
        """`targets` and `due` are over the signals' days, which end with `nights`."""
        config, panel, resumed = self.config, self.panel, PAPER in state.tables
        venue = self._venue(range(nights.start - resumed, nights.stop))
        desk = state.desk(PAPER, panel, config.trading.capital)
        limits = by_stock(state.tables["limits"], "to_close", panel) * venue.tape.close[0] if resumed else np.zeros(0)
        record = state.tables["paper_nav"].rows() if resumed else []
        ic = signals.realised_ic(
            date.fromisoformat(state.values.setdefault("first_issued", str(panel.dates[nights.start])))
        )
        growth = np.append(1.0, 1 + universe_returns(venue))
        for day, night in list(enumerate(venue.days))[resumed:]:
            today, row = panel.dates[night].item(), night - signals.days.start
            if day:
                fill_on_paper(venue, day, desk, limits)
            ticket = self._ticket(venue, day, desk, targets[row], bool(due[row]))
            record.append((today, ticket.value, (record[-1][2] if record else 1.0) * float(growth[day])))
            limits, known = ticket.limits, ic.filter(pl.col("known") <= today)
            status: dict[str, Any] = self.about | {
                "next_session": str(self.calendar.after(today)),
                "rebalance": bool(due[row]),
            }
            status |= {"retrained": night in signals.retrained, "ic": guards.ic_summary(known)}
            (folder := outbox / str(today)).mkdir(parents=True)
            if refused := self.refused.get(night):
                desk.orders[:] = 0.0
                outputs.write_status(folder / STATUS, Night(today, refused.status, str(refused)).stored())
                continue
            scores = signals.of(SCORE, range(night, night + 1))[0]
            tables = outputs.signal_tables(venue, day, scores, targets[row], config.headline_name)
            tables |= {"ic": known.tail(500), PAPER: pl.DataFrame(record, ["date", "value", "universe"], orient="row")}
            for name, table in tables.items():
                table.write_parquet(folder / f"{name}.parquet")
            flags = guards.drift(signals.profile.filter(date=today), state.tables["usual"], config.nightly)
            flags |= guards.decay(status["ic"]) | self._calendar_flags(night)
            if night == nights[-1]:
                self._finish(folder, venue, ticket, targets[row], status, flags | self.flags)
            else:
                late = {"late": Note("This night was caught up later. Its orders are for the record only.")}
                self._write(folder, today, ticket, status | {"account": PAPER}, flags | late)
        state.keep_desk(PAPER, desk, panel)
        state.tables["limits"] = pl.DataFrame(
            {"symbol": panel.symbols, "to_close": limits / panel.last_close[-1]}
        ).filter(desk.orders != 0)
        state.tables["paper_nav"] = pl.DataFrame(record, ["date", "value", "universe"], orient="row")

    def reissue(self, folder: Path, draft: Path) -> None:
        """The issued targets of the panel's last day, as orders for the user's holdings."""
        if not (folder / "report.pdf").exists():
            raise InputError(f"{folder} is older than nightly.keep_reports. To replay that night, give another --out.")
        shutil.copytree(folder, draft)
        status, weights = outputs.read_status(folder), pl.read_parquet(folder / "weights.parquet", glob=False)
        flags = {name: Note.restored(note) for name, note in status["notes"].items() if name not in ACCOUNT_FLAGS}
        venue = self._venue(range(len(self.panel.dates) - 1, len(self.panel.dates)))
        self._finish(draft, venue, None, by_stock(weights, "weight", self.panel), status, flags | self.flags)
        outputs.replace_orders(draft, folder)

    def _finish(
        self,
        folder: Path,
        venue: Venue,
        paper: Ticket | None,
        targets: np.ndarray,
        status: dict[str, Any],
        flags: Flags,
    ) -> None:
        date, holdings = venue.dates[-1].item(), self.holdings
        if holdings is None:
            assert paper
            return self._write(folder, date, paper, status | {"account": PAPER}, flags)
        desk, strangers = desk_of(holdings, venue)
        if not venue.market.shorts and ((desk.book.shares < 0) | (desk.book.shares % 1 != 0)).any():
            raise InputError(
                f"{holdings.source} has a negative or fractional holding of an A-share. Give whole shares."
            )
        ticket = self._ticket(venue, len(venue.days) - 1, desk, targets, status["rebalance"])
        if ticket.value <= 0:
            raise InputError(f"{holdings.source} holds no cash and no stock of the data. Add a row: CASH,1000000")
        if holdings.cash is None:
            flags["no_cash"] = Note("The holdings give no cash, so purchases are paid by sales alone.")
        if strangers.height:
            template = "{count} holdings have no bars and are left alone, such as {symbol}."
            flags["unknown_holdings"] = Note(template, count=strangers.height, symbol=strangers["symbol"][0])
        return self._write(folder, date, with_strangers(ticket, strangers), status | {"account": "holdings"}, flags)

    def _write(self, folder: Path, day: date, ticket: Ticket, status: dict[str, Any], flags: Flags) -> None:
        message = f"Orders for {status['next_session']}: {ticket.orders.height}. Account: {status['account']}."
        night = Night(day, "ok", message, flags=dict(flags), fail_on_flags=self.config.nightly.fail_on_flags)
        figures = outputs.write_ticket_files(folder, ticket) | {"notes": {name: flags[name].stored() for name in flags}}
        outputs.write_status(folder / STATUS, night.stored() | status | night.stored() | figures)
        write_nightly_report(folder, self.config.report.language)

    def _ticket(self, venue: Venue, day: int, desk: Desk, targets: np.ndarray, due: bool) -> Ticket:
        following = np.datetime64(self.calendar.after(venue.dates[day].item()))
        return write_ticket(venue, day, desk, targets, due, self.config.nightly.price_band, following)

    def _venue(self, days: range) -> Venue:
        return open_venue(self.panel, days, self.config.trading, self.config.costs)

    def _calendar_flags(self, night: int) -> Flags:
        eve, day = self.panel.dates[night - 1 : night + 1].tolist()
        flags = {}
        if day > self.calendar.last_day - CALENDAR_WARNING:
            template = "The exchange calendar ends on {date}. Upgrade the package exchange-calendars."
            flags["calendar_ending"] = Note(template, date=self.calendar.last_day)
        elif (following := self.calendar.after(eve)) < day:
            flags["missing_day"] = Note("The data has no bars for the session of {date}.", date=following)
        return flags
