"""Decide which nights are due, and see them through under a lock."""

import shutil
from collections.abc import Sequence
from contextlib import suppress
from datetime import date, datetime
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from resgat.backtest.exchange import Exchange, market_for, open_exchange
from resgat.core.errors import ImpossibleBars, InputError
from resgat.core.notes import Note
from resgat.data import calendars
from resgat.data.markets import MARKETS, market_of
from resgat.data.panel import Panel
from resgat.data.reading import symbols_in
from resgat.pipeline.cache import versions
from resgat.pipeline.config.loading import Source, load_config
from resgat.pipeline.config.schema import Config
from resgat.pipeline.engine.training import OwnModels
from resgat.pipeline.nightly import guards, outputs
from resgat.pipeline.nightly.account_record import Records, account_names
from resgat.pipeline.nightly.accounts import issue_orders
from resgat.pipeline.nightly.checking import CheckedAccount
from resgat.pipeline.nightly.headline import config_hash, engine_hash, headline_only
from resgat.pipeline.nightly.issuing import SHARED_FILES, Issue, Issuer
from resgat.pipeline.nightly.outbox import DRAFT, ROOT, Outbox
from resgat.pipeline.nightly.request import Options, read_request
from resgat.pipeline.nightly.resuming import Resumed
from resgat.pipeline.nightly.state import EVE, Header, Record, Saved, add_state, recover
from resgat.pipeline.nightly.status import STATUS, UNNAMED, Flags, Night, NoOrders, is_issued, read_status, write_status
from resgat.pipeline.progress import stage, track


def run_nightly(
    config: Source,
    data: str | Path | None,
    out: str | Path,
    *,
    date: date | str | None = None,
    holdings: str | Path | None = None,
    cash: float | None = None,
    fills: str | Path | None = None,
    account: str | None = None,
    accept: date | str | None = None,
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
        fills: A file of the broker's executions since the last night.
        account: A name, where several accounts share the job. Call this once for each.
        accept: On the night of this date, take the account as given, whatever cannot be explained.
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
            job = _Job(settings, out, _day(date), predictors or {})
            night = job.run(Options(holdings, cash, fills, account, _day(accept)))
        except (NoOrders, ImpossibleBars) as refusal:
            night = _refused(job.session if job else None, refusal)
        except Exception as error:
            with suppress(OSError, InputError):
                outputs.record(out, Night(job.session if job else None, "error", str(error)))
            raise
        finally:
            shutil.rmtree(out / ROOT / DRAFT, ignore_errors=True)
        outputs.record(out, night, also_dated=night.status != "holiday" or date is not None)
        return night


class _Job:
    def __init__(self, config: Config, out: Path, day: date | None, own: OwnModels) -> None:
        assert config.data
        self.config, self.data, self.out, self.own = config, config.data, out, own
        if idle := sorted(set(own) - set(config.models)):
            raise InputError(f"Your model '{idle[0]}' is not part of the headline. Put it first in models.")
        self.session, self.live, self.now = day, day is None, calendars.now()
        self.saved, self.hashes = recover(out), (config_hash(config, own), engine_hash(config, own))
        self.flags: Flags = {}
        """Those of this run, whatever the night's folder says."""

    def run(self, options: Options) -> Night:
        if self.live and self.config.nightly.source:
            self._fetch()
        market = current.header.market if (current := self._if_unchanged(self.saved)) else self._market()
        self.calendar = calendar = calendars.calendar_of(market)
        closed = calendar.last_closed(self.now)
        self.session = session = self.session or closed
        if session > calendar.today(self.now) or calendar.after(closed) <= session:
            raise InputError(f"--date {session}: that session has not closed yet. The last was {closed}.")
        if self.live and self.now > calendar.opens(following := calendar.after(session)):
            self.flags["late"] = Note("late", date=following)
        self.request = read_request(options, self.config.nightly, MARKETS[market])
        self.folder, self.outbox = self.out / str(session), Outbox(self.out, self.request.files if self.request else [])
        if is_issued(self.folder):
            return self._already_issued(session)
        if self.saved and session == self.saved.header.last and (self.saved.folder / EVE).exists():
            return self._live(session, self.saved.before)  # Its orders were taken back, or its folder is lost.
        return self._live(session, self.saved)

    def _live(self, session: date, saved: Saved | None, flags: Flags | None = None) -> Night:
        """The nights after `saved`. One that is not after it is a replay, which leaves the state alone."""
        config, replay = self.config, bool(saved and session <= saved.header.last)
        with stage("Data"):
            resumed = Resumed(config, self.own, None if replay else self._if_unchanged(saved), session)
        panel, last = resumed.panel, resumed.panel.dates[-1].item()
        if last < session and not self.calendar.is_open(session):
            return Night(session, "holiday", f"The exchange was closed on {session}.")
        guards.require_bars(panel, session, self.calendar)
        if session not in config.nightly.accept:
            guards.require_closed(self.data, session, self.calendar)
        # The paper account outlives a change of strategy, but not one of its capital.
        paper = saved if saved and not replay and saved.header.capital == config.trading.capital else None
        record = (
            paper.record(paper.as_saved(panel)) if paper else Record.opened(len(panel.symbols), config.trading.capital)
        )
        nights = range(panel.day_after(paper.header.last) if paper else len(panel.dates) - 1, len(panel.dates))
        refused = self._refusals(
            resumed.panels.research, nights, paper.held - set(paper.as_saved(panel)) if paper else set()
        )
        draft, state = self.outbox.draft, self.outbox.draft / ROOT
        with stage("Scores"):
            advanced, nights = resumed.advance(
                nights, refused, self.calendar.after(session), record, draft, state / EVE
            )

        flags = (flags or {}) | self.flags
        if saved and not self._if_unchanged(saved) and not replay:
            flags["config_changed"] = Note("config_changed")
        if _has_adjusted_prices(panel):
            flags["adjusted"] = Note("adjusted_orders")
        about = {"portfolio": config.headline_name, "config_hash": self.hashes[0], "replay": replay}
        about["release"] = versions()["resgat"]
        accounts = account_names(self.out, saved.header.last if saved else None) | (
            {self.request.name} if self.request else set()
        )
        with stage("Orders"):
            issuer = Issuer(config, panel, self.calendar, accounts, about, flags, refused)
            issue = issuer.issue(advanced, nights, resumed.monitor, record, draft / "nights")
            if not replay:
                header = Header(session, market_for(panel, config.trading).name, config.trading.capital, *self.hashes)
                add_state(self.outbox, state, header, record, resumed.state, panel.symbols, saved)
            self._take_back(
                Night(session, "no_holdings", "The data has changed. Run again with this account's holdings.")
            )
            for night in sorted((draft / "nights").iterdir()):
                if night.name == self.folder.name:
                    self._add_tonight(night, issue, advanced.exchange, state / EVE, panel.symbols)
                elif not is_issued(self.out / night.name):
                    self.outbox.add_folder(night, self.out / night.name)
        return self._commit()

    def _already_issued(self, session: date) -> Night:
        """The scores stand, and accounts can be given orders from them, unless the last night's data has changed."""
        status, today = read_status(self.folder), self.calendar.today(self.now)
        # Another release hashes the same config otherwise, so only a night of this one can be compared.
        is_other = status.get("release") == versions()["resgat"] and status["config_hash"] != self.hashes[0]
        is_idle = self.live and not self.request and not self.calendar.is_open(today)
        holiday = Night(today, "holiday", f"The exchange is closed on {today}. The orders of {session} stand.")
        if is_other and is_idle:
            return holiday
        if is_other:
            raise InputError(
                f"{self.folder} was issued under another config, and is never rewritten. The new one applies from the "
                "next night; to see it now, give another --out."
            )
        latest = self.saved if self.saved and self.saved.header.last == session and not status["replay"] else None
        try:
            panel = Resumed(self.config, self.own, self._if_unchanged(latest), session).panel
            guards.require_bars(panel, session, self.calendar)
            found = guards.fingerprint(panel, len(panel.dates) - 1, date.fromisoformat(status["next_session"]))
            if status.get("data", found) != found and latest:
                return self._live(session, latest.before, {"corrected": Note("corrected")})
        except (NoOrders, ImpossibleBars) as refusal:
            if latest:
                self._take_back(_refused(session, refusal), also_scores=True)
                self.outbox.commit()
            raise
        if status.get("data", found) != found:
            self.flags["data_changed"] = Note("data_changed")
        if is_idle:
            return holiday
        if self.request:
            self._add_account(panel, status, self._if_unchanged(latest))
        return self._commit()

    def _add_account(self, panel: Panel, status: dict[str, Any], latest: Saved | None) -> None:
        """To a night that is issued. Only the latest has kept its allocator: for any other it is set up again."""
        session, draft, stocks = panel.dates[-1].item(), self.outbox.draft, len(panel.symbols)
        record = self.saved.record(self.saved.symbols) if self.saved else Record.opened(stocks, 0.0)
        eve, symbols = (latest.folder / EVE, latest.as_saved(panel)) if latest else (draft / EVE, panel.symbols)
        if not latest:
            tonight, following = range(len(panel.dates) - 1, len(panel.dates)), self.calendar.after(session)
            resumed = Resumed(self.config, self.own, None, session)
            resumed.advance(tonight, (), following, Record.opened(stocks, 0.0), draft, eve)
        exchange = open_exchange(panel, range(len(panel.dates))[-2:], self.config.trading, self.config.costs)
        self._add_tonight(None, Issue.of(self.config, status, record).flagged(self.flags), exchange, eve, symbols)

    def _add_tonight(
        self, shared: Path | None, issue: Issue, exchange: Exchange, eve: Path, symbols: list[str]
    ) -> None:
        """`shared` is the draft of the night's own folder, if that is new. An account without a name joins it there."""
        request, outbox = self.request, self.outbox
        is_apart = not request or request.name != UNNAMED
        if shared and is_apart:
            outbox.add_folder(shared, self.folder, to_send=not request)
        if request:
            (draft := shared if shared and not is_apart else outbox.draft / "account").mkdir(exist_ok=True)
            records = Records(self.out, request.name)
            checked = CheckedAccount(request, records.before(issue.date), exchange, self.calendar)
            if record := issue_orders(checked, issue, eve, symbols, records.of(issue.date), draft):
                records.add(record, outbox)
            outbox.add_folder(draft, self._own_folder, kept=() if shared else SHARED_FILES, to_send=True)

    def _take_back(self, night: Night, also_scores: bool = False) -> None:
        """The orders that tonight's other accounts have had. With `also_scores`, all that the night has issued."""
        for n, folder in enumerate(outputs.folders_of(self.folder)):
            if also_scores or folder not in (self.folder, self._own_folder):
                (draft := self.outbox.draft / f"taken-back-{n}").mkdir()
                write_status(draft / STATUS, night.stored())
                self.outbox.add_folder(draft, folder)

    @property
    def _own_folder(self) -> Path:
        return self.folder / self.request.name if self.request and self.request.name != UNNAMED else self.folder

    def _commit(self) -> Night:
        self.outbox.commit()
        if self.request:
            Records(self.out, self.request.name).root.mkdir(parents=True, exist_ok=True)  # Known, even if refused.
        recover(self.out)
        outputs.prune(self.out, self.config.nightly.keep_reports, self.folder.name)
        status = read_status(self._own_folder)
        folder, flags = self._own_folder if status["status"] == "ok" else None, status["flags"] | self.flags
        return Night(
            self.session, status["status"], status["message"], folder, flags, self.config.nightly.fail_on_flags
        )

    def _if_unchanged(self, saved: Saved | None) -> Saved | None:
        """The state, if the strategy that wrote it is still ours."""
        return saved if saved and (saved.header.config_hash, saved.header.engine_hash) == self.hashes else None

    def _refusals(self, panel: Panel, nights: range, gone: set[str]) -> dict[int, NoOrders]:
        """Why each missed night gets no orders, if it does not. A reason against tonight's is raised instead."""
        settings = self.config.nightly
        if _has_adjusted_prices(panel) and market_for(panel, self.config.trading).limits:
            raise InputError("Orders for A-shares need prices as traded. Import unadjusted bars with their factors.")
        refused = guards.refusals(panel, nights, max(nights.start - 1, 0), settings)
        if nights[-1] in refused:
            raise refused[nights[-1]]
        if gone and self.session not in settings.accept:
            remedy = f"Restore its bars, or add {self.session} to nightly.accept to write it off."
            raise NoOrders("partial", f"The paper account holds {min(gone)}, which has left the data. {remedy}")
        return refused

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


def _refused(session: date | None, refusal: Exception) -> Night:
    return Night(session, getattr(refusal, "status", "implausible"), str(refusal))


def _has_adjusted_prices(panel: Panel) -> bool:
    return bool((panel.is_adjusted[-1] & panel.traded[-1]).any())


def _day(given: date | str | None) -> date | None:
    try:
        return given.date() if isinstance(given, datetime) else (given and date.fromisoformat(str(given))) or None
    except ValueError:
        raise InputError(f"'{given}' is not a date. Write it as 2024-01-31.") from None
