"""Decide which nights are due, and see them through under a lock."""

import shutil
from collections.abc import Sequence
from contextlib import suppress
from datetime import date, datetime
from pathlib import Path

from filelock import FileLock, Timeout

from resgat.backtest.exchange import market_for
from resgat.core.errors import ImpossibleBars, InputError
from resgat.core.notes import Note
from resgat.data import calendars
from resgat.data.io.holdings import Holdings, read_holdings
from resgat.data.markets import market_of
from resgat.data.panel import Panel
from resgat.data.reading import symbols_in
from resgat.pipeline.cache import versions
from resgat.pipeline.config.loading import Source, load_config
from resgat.pipeline.config.schema import Config
from resgat.pipeline.engine.training import OwnModels
from resgat.pipeline.nightly import guards, outputs
from resgat.pipeline.nightly.headline import config_hash, engine_hash, headline_only
from resgat.pipeline.nightly.issuing import Issuer
from resgat.pipeline.nightly.resuming import Resumed
from resgat.pipeline.nightly.state import DRAFT, OUTBOX, ROOT, Header, Record, commit, is_issued, publish, recover
from resgat.pipeline.nightly.status import Flags, Night, NoOrders
from resgat.pipeline.progress import stage, track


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

    Args:
        config: A preset's name, a TOML file or a mapping. Its headline portfolio is traded.
        data: The data folder.
        out: The job's own folder, the same every night.
        date: Replay this night, with the data cut there.
        holdings: A file of your positions and cash. By default a paper account is traded.
        cash: Your cash, if that file does not give it.
        overrides: Settings, each as `--set` takes it.
        predictors: Your own models, as for `run`.

    Example:
        night = run_nightly("default", "my_data", "orders", holdings="holdings.csv")
        print(night.status, night.flags, night.folder)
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
        self.draft, self.saved = out / ROOT / DRAFT, recover(out)
        self.hashes = config_hash(config, own), engine_hash(config, own)
        header = self.saved.header if self.saved else None
        self.unchanged = self.saved if header and (header.config_hash, header.engine_hash) == self.hashes else None
        """The saved state, if the strategy that wrote it is still ours."""

    def run(self) -> Night:
        if self.live and self.config.nightly.source:
            self._fetch()
        market = self.unchanged.header.market if self.unchanged else self._market()
        self.calendar = calendar = calendars.calendar_of(market)
        closed = calendar.last_closed(self.now)
        self.session = session = self.session or closed
        if session > calendar.today(self.now) or calendar.after(closed) <= session:
            raise InputError(f"--date {session}: that session has not closed yet. The last was {closed}.")
        if is_issued(folder := self.out / str(session)):
            return self._already_issued(folder, session)
        replay = bool(self.saved and session <= self.saved.header.last)
        with stage("Data"):
            resumed = Resumed(self.config, self.own, None if replay else self.unchanged, session)
        last = resumed.panel.dates[-1].item()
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
        self._issue(resumed, session, replay)
        return self._result(folder)

    def _issue(self, resumed: Resumed, session: date, replay: bool) -> None:
        """The nights since the paper account's last. It outlives a change of strategy, but not one of its capital."""
        config, panel = self.config, resumed.panel
        paper = (
            self.saved if self.saved and not replay and self.saved.header.capital == config.trading.capital else None
        )
        record = paper.record(panel.symbols) if paper else Record.opened(len(panel.symbols), config.trading.capital)
        nights = range(panel.day_after(paper.header.last) if paper else len(panel.dates) - 1, len(panel.dates))
        refused = self._refusals(resumed.panels.research, nights, paper.held if paper else set())
        (draft := self.draft / "state").mkdir(parents=True)
        with stage("Scores"):
            advanced, nights = resumed.advance(nights, refused, self.calendar.after(session), record, self.draft)
        with stage("Orders"):
            self._issuer(panel, replay, refused).issue(advanced, nights, resumed.monitor, record, draft / OUTBOX)
        if replay:
            publish(draft / OUTBOX / str(session), self.out)
        else:
            header = Header(session, market_for(panel, config.trading).name, config.trading.capital, *self.hashes)
            commit(header, record, resumed.state, panel.symbols, draft, self.out)
        outputs.prune(self.out, config.nightly.keep_reports, str(session))

    def _refusals(self, panel: Panel, nights: range, held: set[str]) -> dict[int, NoOrders]:
        """Why each missed night gets no orders, if it does not. A reason against tonight's is raised instead."""
        settings = self.config.nightly
        if _has_adjusted_prices(panel) and market_for(panel, self.config.trading).limits:
            raise InputError("Orders for A-shares need prices as traded. Import unadjusted bars with their factors.")
        refused = guards.refusals(panel, nights, max(nights.start - 1, 0), settings)
        if nights[-1] in refused:
            raise refused[nights[-1]]
        if (gone := held - set(panel.symbols)) and self.session not in settings.accept:
            remedy = f"Restore its bars, or add {self.session} to nightly.accept to write it off."
            raise NoOrders("partial", f"The paper account holds {min(gone)}, which has left the data. {remedy}")
        return refused

    def _already_issued(self, folder: Path, session: date) -> Night:
        """Nothing issued is worked out anew. Only orders for the user's holdings can be."""
        status, today = outputs.read_status(folder), self.calendar.today(self.now)
        if self.live and not self.holdings and not self.calendar.is_open(today):
            return Night(today, "holiday", f"The exchange is closed on {today}. The orders of {session} stand.")
        # Another release hashes the same config otherwise, so only a night of this one can be compared.
        if status.get("release") == versions()["resgat"] and status["config_hash"] != self.hashes[0]:
            raise InputError(
                f"{folder} was issued under another config, and is never rewritten. The new one applies from the next "
                "night; to see it now, give another --out."
            )
        if self.holdings:
            panel = Resumed(self.config, self.own, self.unchanged, session).panel
            if panel.dates[-1].item() != session:
                raise NoOrders("stale", f"The data has no bars for {session} any more. Restore them.")
            self.draft.mkdir(parents=True)
            self._issuer(panel, status["replay"], {}).reissue(folder, self.draft / folder.name)
        return self._result(folder)

    def _issuer(self, panel: Panel, replay: bool, refused: dict[int, NoOrders]) -> Issuer:
        flags, session = self._lateness(), panel.dates[-1].item()
        if self.live and self.holdings and self.holdings.saved and self.holdings.saved < self.calendar.opens(session):
            flags["old_holdings"] = Note("old_holdings", date=session)
        if self.saved and not self.unchanged and not replay:
            flags["config_changed"] = Note("config_changed")
        if _has_adjusted_prices(panel):
            flags["adjusted"] = Note("adjusted_orders")
        about = {"portfolio": self.config.headline_name, "config_hash": self.hashes[0], "replay": replay}
        about["release"] = versions()["resgat"]
        return Issuer(self.config, panel, self.calendar, self.holdings, about, flags, refused)

    def _lateness(self) -> Flags:
        assert self.session
        late = self.live and self.now > self.calendar.opens(following := self.calendar.after(self.session))
        return {"late": Note("late", date=following)} if late else {}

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


def _has_adjusted_prices(panel: Panel) -> bool:
    return bool((panel.is_adjusted[-1] & panel.traded[-1]).any())


def _day(given: date | str | None) -> date | None:
    try:
        return given.date() if isinstance(given, datetime) else (given and date.fromisoformat(str(given))) or None
    except ValueError:
        raise InputError(f"'{given}' is not a date. Write it as 2024-01-31.") from None
