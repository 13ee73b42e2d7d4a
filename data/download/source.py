"""What a vendor must offer, and how patiently it is asked."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import date, timedelta
from importlib import import_module
from typing import Any, NamedTuple, TypeVar

import polars as pl
from tenacity import RetryCallState, Retrying, retry_if_exception_type, stop_after_attempt

from resgat.core.errors import InputError, needing
from resgat.data.symbols import INDICES

T = TypeVar("T")
ATTEMPTS, DEADLINE_SECONDS = 4, 60.0
SIZES = {"csi500": 500, "csi300": 300, "sse50": 50, "csi1000": 1000}


class FetchError(InputError):
    """The vendor did not deliver. What had arrived is kept for the next try."""


class Unreliable(Exception):
    """A reply that may come right when asked for again, after at least `seconds`."""

    def __init__(self, problem: str, seconds: float = 0.0) -> None:
        super().__init__(problem)
        self.seconds = seconds


class Request(NamedTuple):
    """One step of a download. Its reply has the vendor's own columns, and is kept under `key`."""

    key: str
    send: Callable[[], pl.DataFrame]


def by_day(firsts: Mapping[str, date], sessions: Sequence[date]) -> tuple[list[str], list[date]]:
    """The stocks that lack so few days that it takes fewer calls to ask for the whole market's; and those days."""
    recent = {
        symbol: day
        for symbol, day in firsts.items()
        if day >= sessions[0] and (sessions[-1] - day).days < len(firsts) / 4
    }
    return list(recent), [day for day in sessions if day >= min(recent.values(), default=date.max)]


class Source:
    name: str
    market = "cn"
    lands_after: timedelta
    """How long after the close a day is complete."""
    interval: float
    """Seconds from one call to the next."""
    may_lack = 0.15
    """The share of yesterday's stocks that may have no row today."""
    universes: tuple[str, ...] = ()
    default_index = INDICES["csi500"]

    def __init__(self) -> None:
        self.last_call = -self.interval

    def index(self, symbol: str, first: date, last: date) -> Request:
        raise NotImplementedError

    def members(self, universe: str, first: date, last: date) -> Iterator[Request]:
        raise NotImplementedError

    def industries(self, first: date, last: date) -> Iterator[Request]:
        return iter(())

    def listing(self) -> Iterator[Request]:
        """Every stock that was ever listed, as `symbol` and the `end` of its listing, if it has ended."""
        raise InputError(f"{self.name} has no list of the whole market. Give symbols, or a file of members.")

    def statements(self, periods: Mapping[str, date], last: date) -> Iterator[Request]:
        """`periods` has the day after which each stock's periods are wanted."""
        return iter(())

    def bars(self, firsts: Mapping[str, date], sessions: Sequence[date]) -> Iterator[Request]:
        """`firsts` has each stock's first wanted day. `sessions` are the latest of the vendor's index."""
        raise NotImplementedError

    def close(self) -> None:
        pass

    def client(self) -> Any:
        with needing(self.name, "This source"):
            return import_module(self.name)

    def ask(self, call: Callable[[], T], what: str) -> T:
        """Within the rate limit, and again after a growing pause if the reply is unreliable."""

        def paced() -> T:
            time.sleep(max(self.last_call + self.interval - time.monotonic(), 0))
            self.last_call = time.monotonic()
            return call()

        def pause(state: RetryCallState) -> float:
            return max(2.0**state.attempt_number, state.outcome.exception().seconds)  # type: ignore[union-attr]

        again = retry_if_exception_type(Unreliable)
        try:
            return Retrying(time.sleep, stop_after_attempt(ATTEMPTS), pause, again, reraise=True)(paced)
        except Unreliable as error:
            raise FetchError(f"{self.name} failed {ATTEMPTS} times on {what}: {error}.") from None
