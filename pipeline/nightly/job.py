"""Decide which nights are due, and see them through under a lock."""

import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import date, datetime
from pathlib import Path

import numpy as np
import polars as pl
from filelock import FileLock, Timeout

from resgat.backtest.tape import market_for
from resgat.data import calendars
from resgat.data.errors import ImpossibleBars, InputError
from resgat.data.holdings import Holdings, read_holdings
from resgat.data.markets import market_of
from resgat.data.notes import Note
from resgat.data.panel import Panel, build_panel
from resgat.data.reading import read_folder, symbols_in
from resgat.models.splits import scored_days
from resgat.pipeline.cache import Cache, key_of
from resgat.pipeline.config import Config
from resgat.pipeline.inputs import data_key, require_room
from resgat.pipeline.loading import Source, load_config
from resgat.pipeline.nightly import guards, outputs, window
from resgat.pipeline.nightly.headline import fingerprint, headline_only
from resgat.pipeline.nightly.issuing import PAPER, Issuer
from resgat.pipeline.nightly.signals import Signals, fold_number
from resgat.pipeline.nightly.state import DRAFT, OUTBOX, ROOT, State, commit, flush, is_issued, publish, recover
from resgat.pipeline.nightly.status import Flags, Night, NoOrders
from resgat.pipeline.nightly.strategy import Strategy
from resgat.pipeline.progress import say, stage, track
from resgat.pipeline.scoring import OwnModels

PAPER_STATE = [PAPER, "limits", "paper_nav", "ic"]


def run_nightly(
    config: Source,
    data: str | Path | None,
    out: str | Path,
    *,
    date: date | str | None = None,
    holdings: str | Path | None = None,
    cash: float | None = None,
    overrides: Sequence[str] = (),
    predictors: OwnModels | None = None,
) -> Night:
    """Issue the orders for the session after the last close, or after `date`, and catch up any nights before it.

    It returns how the night ended, as `<out>/status.json` records it. Bad input is recorded there too, and raised.
    """
    out = Path(out).expanduser()
    outputs.claim(out)
    try:
        lock = FileLock(out / ".lock").acquire(timeout=0)
    except Timeout:
        return Night(None, "locked", f"Another nightly job is working in {out}.")
    with lock:
        job = None
        try:
            settings = headline_only(load_config(config, data, overrides, list(predictors or {})))
            job = _Job(settings, out, _day(date), read_holdings(holdings, cash), predictors or {})
            night = job.run()
        except (NoOrders, ImpossibleBars) as refusal:
            night = Night(job.session if job else None, getattr(refusal, "status", "implausible"), str(refusal))
        except Exception as error:
            with suppress(OSError):
                outputs.record(out, Night(job.session if job else None, "error", str(error)))
            raise
        finally:
            shutil.rmtree(out / ROOT / DRAFT, ignore_errors=True)
        outputs.record(out, night, also_dated=night.status != "holiday" or date is not None)
        return night


class _Job:
    def __init__(self, config: Config, out: Path, day: date | None, holdings: Holdings | None, own: OwnModels) -> None:
        assert config.data
        self.config, self.data, self.out, self.holdings = config, config.data, out, holdings
        if idle := sorted(set(own) - set(config.models)):
            raise InputError(f"Your model '{idle[0]}' is not part of the headline. Put it first in models.")
        self.own = own
        self.session, self.live, self.now = day, day is None, calendars.now()
        self.draft, self.state = out / ROOT / DRAFT, recover(out)
        self.fingerprint = fingerprint(config, self.own)
        self.matches = self.state.values.get("fingerprint") == self.fingerprint
        self.changed = bool(self.state.last) and not self.matches
        self.whole = False
        """Whether the panel has the whole history."""

    def run(self) -> Night:
        state = self.state
        if self.live and self.config.nightly.source:
            self._fetch()
        market = state.values["market"] if self.matches else self._market()
        self.calendar = calendar = calendars.calendar_of(market)
        closed = calendar.last_closed(self.now)
        self.session = session = self.session or closed
        if session > calendar.today(self.now) or calendar.after(closed) <= session:
            raise InputError(f"--date {session}: that session has not closed yet. The last was {closed}.")
        if is_issued(folder := self.out / str(session)):
            return self._again(folder)
        replay = bool(state.last and session <= state.last)
        if replay or not self.matches:
            self._start_over(keep_paper=not replay)
        with stage("Data"):
            panel = self._panel(session)
        last = panel.dates[-1].item()
        if last < session and not calendar.is_open(session):
            return Night(session, "holiday", f"The exchange was closed on {session}.")
        if last < session and session > calendar.last_day:
            raise NoOrders(
                "calendar_ended",
                f"There are no bars for {session}, and the exchange calendar ended on {calendar.last_day}, so it may "
                "be a holiday or stale data. Upgrade the package exchange-calendars.",
            )
        if last < session:
            raise NoOrders("stale", f"The data ends on {last}, before the session of {session}. Update it.")
        self._advance(panel, replay)
        return self._result(folder)

    def _advance(self, panel: Panel, replay: bool) -> None:
        config, state, session = self.config, self.state, panel.dates[-1].item()
        setting_up, nights = not state.last, self._nights(panel)
        refused = self._refusals(panel, nights)
        tested = self._tested(panel) if self.whole else range(0)
        days = tested if setting_up else nights
        nights = range(max(nights.start, days.start), days.stop)
        scratch, commitment = self.draft / "scratch", self.draft / "state"
        scratch.mkdir(parents=True)
        signals, unscored = Signals(config, panel, days, state), days
        if self.whole:  # Setting up shares the backtest's cache. A later fold is of no use to anything else.
            cache = Cache(config.cache if setting_up else scratch)
            unscored = signals.train(
                key_of(data_key(config), self.cut) if self.cut else data_key(config), cache, self.own, tested
            )
        with stage("Scores"):
            signals.score(unscored, nights)
        with stage("Orders"):
            targets, due = Strategy(config, signals, state, scratch).run(refused)
            self._issuer(panel, replay, refused).issue(signals, targets, due, nights, state, commitment / OUTBOX)
        signals.remember()
        state.values |= {"fingerprint": self.fingerprint, "last": str(session), "capital": config.trading.capital}
        state.values |= {"market": market_for(panel, config.trading).name}
        if replay:
            flush(commitment)
            publish(commitment / OUTBOX / str(session), self.out)
        else:
            commit(state, commitment, self.out)
        outputs.prune(self.out, config.nightly.keep_reports, str(session))
        if setting_up:
            cache.prune(config.cache_gb)

    def _nights(self, panel: Panel) -> range:
        """Those since the paper account's last, or else tonight."""
        last = self.state.values.get(PAPER, {}).get("date")
        return range(_after(panel, last) if last else len(panel.dates) - 1, len(panel.dates))

    def _refusals(self, panel: Panel, nights: range) -> dict[int, NoOrders]:
        """Those of the missed nights. Tonight's is raised."""
        settings, paper = self.config.nightly, self.state.tables.get(PAPER)
        if panel.is_adjusted.any() and market_for(panel, self.config.trading).limits:
            raise InputError("Orders for A-shares need prices as traded. Import unadjusted bars with their factors.")
        refused = guards.refusals(panel, nights, max(nights.start - 1, 0), settings)
        if nights[-1] in refused:
            raise refused[nights[-1]]
        gone = set() if paper is None else set(paper.filter(pl.col("shares") != 0)["symbol"]) - set(panel.symbols)
        if gone and self.session not in settings.accept:
            remedy = f"Restore its bars, or add {self.session} to nightly.accept to write it off."
            raise NoOrders("partial", f"The paper account holds {min(gone)}, which has left the data. {remedy}")
        return refused

    def _again(self, folder: Path) -> Night:
        """Nothing issued is worked out anew. Only orders for the user's holdings can be."""
        status, today = outputs.read_status(folder), self.calendar.today(self.now)
        if self.live and not self.holdings and not self.calendar.is_open(today):
            return Night(today, "holiday", f"The exchange is closed on {today}. The orders of {self.session} stand.")
        if status["config_hash"] != self.fingerprint:
            raise InputError(
                f"{folder} was issued under another config, and is never rewritten. The new one applies from the next "
                "night; to see it now, give another --out."
            )
        if self.holdings:
            assert self.session
            panel = (self.matches and window.read_window(self.state, self.data, self.session)) or self._read(
                self.session
            )
            if panel.dates[-1].item() != self.session:
                raise NoOrders("stale", f"The data has no bars for {self.session} any more. Restore them.")
            self.draft.mkdir(parents=True)
            self._issuer(panel, status["replay"], {}).reissue(folder, self.draft / folder.name)
        return self._result(folder)

    def _panel(self, session: date) -> Panel:
        """Only the latest days, unless something has to be trained."""
        values = self.state.values
        if self.state.last and not self.own:
            first_fill = date.fromisoformat(values["first_fill"])
            same_fold = len({fold_number(self.config, first_fill, day) for day in (self.state.last, session)}) == 1
            if same_fold and (panel := window.read_window(self.state, self.data, session)) and self._fits(panel):
                return panel
        panel = self._read(session)
        if not self._fits(panel):
            say("The data is not what the state was made from. Setting up again.")
            self._start_over(keep_paper=True)
        window.keep_window(self.state, self.market_data, panel, self.config)
        del self.market_data
        return panel

    def _read(self, session: date) -> Panel:
        data = read_folder(self.data)
        self.cut, self.whole = (session if data.bars["date"][-1] > session else None), True
        self.market_data = replace(data, bars=data.bars.filter(pl.col("date") <= session))
        if self.market_data.bars.is_empty():
            raise InputError(f"{self.data} has no bars by {session}. Give a later --date.")
        require_room(self.config, self.market_data)
        return build_panel(self.market_data)

    def _fits(self, panel: Panel) -> bool:
        """Whether the stocks that were last scored are, by and large, this data's members of that day."""
        if not self.state.last or panel.dates[-1].item() < self.state.last:
            return True
        scored = set(self.state.tables["history"].filter(date=self.state.last)["symbol"])
        peers = {panel.symbols[stock] for stock in np.flatnonzero(panel.peers[_after(panel, self.state.last) - 1])}
        return len(scored & peers) >= 0.8 * len(scored | peers)

    def _tested(self, panel: Panel) -> range:
        """The backtest's days so far. The next session joins the dates, so that the test can begin with it."""
        dates = np.append(panel.dates, np.datetime64(self.calendar.after(panel.dates[-1].item())))
        split = self.config.split.changed(test_start=self.state.values.get("first_fill", self.config.split.test_start))
        if split.test_start and dates[-1] < np.datetime64(split.test_start):
            raise InputError(f"The night of {self.session} is before split.test_start. Give a later --date.")
        start = scored_days(dates, panel.first_day, split).start
        self.state.values |= {"first_fill": str(dates[start + 1]), "first_score": start}
        return range(start, len(panel.dates))

    def _start_over(self, keep_paper: bool) -> None:
        """The paper account outlives a change of strategy, as a real one would, but not a change of its capital."""
        same_account = self.state.values.get("capital") == self.config.trading.capital
        self.state = self.state.only(*PAPER_STATE) if keep_paper and same_account else State()
        if "ic" in self.state.tables:  # What was issued keeps its record.
            self.state.tables["ic"] = self.state.tables["ic"].filter("issued")

    def _issuer(self, panel: Panel, replay: bool, refused: dict[int, NoOrders]) -> Issuer:
        flags, session = self._lateness(), panel.dates[-1].item()
        if self.live and self.holdings and self.holdings.saved and self.holdings.saved < self.calendar.opens(session):
            flags["old_holdings"] = Note("The holdings were saved before the session of {date}.", date=session)
        if self.changed and not replay:
            flags["config_changed"] = Note("The config has changed since the last night, and the strategy with it.")
        if panel.is_adjusted.any():
            flags["adjusted"] = Note("The prices are adjusted. They are right only if adjusted to the latest day.")
        about = {"portfolio": self.config.headline_name, "config_hash": self.fingerprint, "replay": replay}
        return Issuer(self.config, panel, self.calendar, self.holdings, about, flags, refused)

    def _lateness(self) -> Flags:
        assert self.session
        late = self.live and self.now > self.calendar.opens(following := self.calendar.after(self.session))
        return {"late": Note("The session of {date} has already opened.", date=following)} if late else {}

    def _result(self, folder: Path) -> Night:
        status = outputs.read_status(folder)
        flags = status["flags"] | self._lateness()
        return Night(self.session, "ok", status["message"], folder, flags, self.config.nightly.fail_on_flags)

    def _fetch(self) -> None:
        from resgat.data.download.job import fetch
        from resgat.data.download.source import FetchError

        try:
            fetch(str(self.config.nightly.source), self.data, self.config.nightly.universe, track=track)
        except FetchError as error:
            raise NoOrders("fetch_failed", str(error)) from None

    def _market(self) -> str:
        trading = self.config.trading
        return trading.market if trading.market != "auto" else market_of(symbols_in(self.data)).name


def _after(panel: Panel, day: object) -> int:
    return int(np.searchsorted(panel.dates, np.datetime64(str(day)), side="right"))


def _day(given: date | str | None) -> date | None:
    try:
        return given.date() if isinstance(given, datetime) else (given and date.fromisoformat(str(given))) or None
    except ValueError:
        raise InputError(f"'{given}' is not a date. Write it as 2024-01-31.") from None
