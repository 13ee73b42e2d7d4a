"""baostock: free, without an account. Its client returns its errors, prints to stdout, and can wait for ever."""

import io
import socket
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import redirect_stdout, suppress
from datetime import date, timedelta
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import polars as pl
from filelock import FileLock, Timeout

from resgat.data.calendars import calendar_of
from resgat.data.download import source
from resgat.data.download.source import SIZES, FetchError, Request, Source, Unreliable, by_day

FIELDS = "date,code,open,high,low,close,preclose,volume,amount,turn,tradestatus,isST"
LISTS = {"csi500": "query_zz500_stocks", "csi300": "query_hs300_stocks", "sse50": "query_sz50_stocks"}
PAGE, LOCK_SECONDS = 2000, 600
LOCK = Path(tempfile.gettempdir(), "resgat-baostock.lock")
# Error codes that no second try will pass.
FINAL = {
    "10001004": "baostock no longer serves this version of its client. Run: pip install --upgrade baostock.",
    "10001005": "baostock counts too many logins from this address. End its other clients, and wait some minutes.",
    "10001011": "baostock has blacklisted this address. Wait a day.",
}
INDUSTRY_WEEKS, STOCK = 13, "1"
QUARTER_ENDS = [(3, 31), (6, 30), (9, 30), (12, 31)]


class _Refused(FetchError):
    """The server will answer no call of any kind."""


class _Socket(socket.socket):
    """Gives each reply a deadline, and ends the client's read loop when the server has hung up."""

    def connect(self, address: Any) -> None:
        self.settimeout(source.DEADLINE_SECONDS)
        super().connect(address)

    def send(self, data: Any, flags: int = 0) -> int:
        self.deadline = time.monotonic() + source.DEADLINE_SECONDS
        self.sendall(data, flags)
        return len(data)

    def recv(self, size: int, flags: int = 0) -> bytes:
        self.settimeout(max(self.deadline - time.monotonic(), 1e-3))
        if not (data := super().recv(size, flags)):
            raise ConnectionError("the server closed the connection")
        return data


class Baostock(Source):
    name, universes, interval = "baostock", tuple(LISTS), 0.05
    may_lack = 0.01  # A halted stock keeps its rows.
    lands_after = timedelta(hours=3)

    def __init__(self) -> None:
        super().__init__()
        self.api, self.connected = self.client(), False
        self.lock = FileLock(LOCK, timeout=LOCK_SECONDS, mode=0o666)
        self.transport = self.api.util.socketutil
        self.transport.socket = SimpleNamespace(socket=_Socket, AF_INET=socket.AF_INET, SOCK_STREAM=socket.SOCK_STREAM)

    def close(self) -> None:
        if self.connected:
            with redirect_stdout(io.StringIO()), suppress(IndexError, OSError):
                self.api.logout()
        self._disconnect()
        self.transport.socket = socket
        self.lock.release(force=True)

    def index(self, symbol: str, first: date, last: date) -> Request:
        return Request("index", partial(self._history, symbol, "date,code,close", first, last))

    def members(self, universe: str, first: date, last: date) -> Iterator[Request]:
        return (Request(f"members-{day}", partial(self._list, universe, day)) for day in _weekly(first, last))

    def industries(self, first: date, last: date) -> Iterator[Request]:
        days = _weekly(first, last)
        for day in days:
            if (day == days[0] and (last - first).days > 30) or day.toordinal() // 7 % INDUSTRY_WEEKS == 0:
                yield Request(f"industries-{day}", partial(self._query, "query_stock_industry", date=str(day)))

    def listing(self) -> Iterator[Request]:
        yield Request("listing", self._listing)

    def statements(self, periods: Mapping[str, date], last: date) -> Iterator[Request]:
        """One call gives one quarter of one stock."""
        for symbol, after in periods.items():
            for end in _quarter_ends(after, last):
                query = partial(self._query, "query_profit_data", _code(symbol), str(end.year), str(end.month // 3))
                yield Request(f"profit-{symbol}-{end}", query)

    def bars(self, firsts: Mapping[str, date], sessions: Sequence[date]) -> Iterator[Request]:
        """The few latest days take one call each for the whole market, if the server grants this client that call."""
        recent, days = by_day(firsts, sessions)
        if days and (latest := self._day_if_served(days[-1], recent)) is not None:
            for day in days:
                yield Request(
                    f"day-{day}-{len(recent)}", latest.clone if day == days[-1] else partial(self._day, day, recent)
                )
            firsts = {symbol: firsts[symbol] for symbol in sorted({*firsts} - {*recent})}
        for symbol, first in firsts.items():
            yield Request(f"{symbol}-{first}", partial(self._history, symbol, FIELDS, first, sessions[-1]))

    def _day_if_served(self, day: date, symbols: list[str]) -> pl.DataFrame | None:
        try:
            return self._day(day, symbols)
        except _Refused:
            raise
        except FetchError:
            return None

    def _day(self, day: date, symbols: list[str]) -> pl.DataFrame:
        bars = self._query("query_daily_history_k_AStock", date=str(day))
        if bars.is_empty() or not {*FIELDS.split(",")} <= {*bars.columns}:
            raise FetchError(f"baostock has no bars for {day}, a trading day.")
        return bars.select(FIELDS.split(",")).filter(pl.col("code").is_in([*map(_code, symbols)]))

    def _history(self, symbol: str, fields: str, first: date, last: date) -> pl.DataFrame:
        return self._query("query_history_k_data_plus", _code(symbol), fields, str(first), str(last), "d", "3")

    def _listing(self) -> pl.DataFrame:
        return self._query("query_stock_basic").filter(type=STOCK).select(symbol="code", end="outDate")

    def _list(self, universe: str, day: date) -> pl.DataFrame:
        members = self._query(LISTS[universe], date=str(day))
        if members.height < 0.98 * SIZES[universe]:
            raise FetchError(f"baostock lists {members.height} members of {universe} on {day}. Try a later --start.")
        if str(members["updateDate"].max()) > str(day):
            raise FetchError(f"baostock answers {day} with a later list of members. Try a later --start.")
        return members.select("code", updateDate=pl.lit(str(day)))

    def _query(self, method: str, *arguments: str, **options: str) -> pl.DataFrame:
        def call() -> pl.DataFrame:
            try:
                with redirect_stdout(io.StringIO()):
                    if not self.connected:
                        self._log_in()
                    return _rows(getattr(self.api, method)(*arguments, **options))
            except FetchError:
                raise
            except (Unreliable, IndexError, KeyError, ValueError) as error:  # The last three are a garbled reply.
                self._disconnect()
                raise Unreliable(str(error)) from None

        return self.ask(call, " ".join([method, *arguments[:1], *options.values()]))

    def _log_in(self) -> None:
        """Two connections at once get the address blacklisted, so the machine has one."""
        try:
            self.lock.acquire()
        except Timeout:
            raise _Refused("Another fetch on this machine is using baostock. Wait until it has ended.") from None
        _check(self.api.login())
        self.connected = True

    def _disconnect(self) -> None:
        if connection := getattr(self.transport.context, "default_socket", None):
            connection.close()
        self.connected = False


def _code(symbol: str) -> str:
    return f"{symbol[-2:].lower()}.{symbol[:6]}"


def _quarter_ends(after: date, before: date) -> list[date]:
    ends = (date(year, month, day) for year in range(after.year, before.year + 1) for month, day in QUARTER_ENDS)
    return [end for end in ends if after < end < before]


def _weekly(first: date, last: date) -> list[date]:
    """Each week's first session, since the lists are renewed on Mondays, and the very first."""
    sessions = calendar_of("cn").between(first, last)
    weeks = [day.isocalendar()[:2] for day in sessions]
    return [day for n, day in enumerate(sessions) if n == 0 or weeks[n] != weeks[n - 1]]


def _rows(reply: Any) -> pl.DataFrame:
    _check(reply)
    rows = []
    while reply.next():
        rows.append(reply.get_row_data())
    _check(reply)
    if len(reply.data) == PAGE:  # When the next page does not come, the client stops as if that were the end.
        raise Unreliable("the reply broke off between two pages")
    return pl.DataFrame(rows, dict.fromkeys(reply.fields, pl.String), orient="row")


def _check(reply: Any) -> None:
    if reply is not None and reply.error_code in FINAL:
        raise _Refused(FINAL[reply.error_code])
    if reply is None or reply.error_code != "0":
        raise Unreliable("no reply" if reply is None else f"error {reply.error_code}, {reply.error_msg}")
