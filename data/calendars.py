"""When the exchanges are open."""

from datetime import UTC, date, datetime, timedelta
from functools import cache
from typing import Any

import numpy as np

EXCHANGES = {"cn": "XSHG", "us": "XNYS"}
FIRST_DAY = "1991-01-02"


class Calendar:
    def __init__(self, market: str) -> None:
        import exchange_calendars

        self.exchange: Any = exchange_calendars.get_calendar(EXCHANGES[market], start=FIRST_DAY)
        self.sessions: np.ndarray = self.exchange.sessions.to_numpy().astype("datetime64[D]")
        self.last_day: date = self.exchange.last_session.date()
        """The library knows no holidays beyond it."""

    def is_closed(self, dates: np.ndarray) -> np.ndarray:
        """Outside the calendar's span, only weekends are known to be."""
        covered = (dates >= self.sessions[0]) & (dates <= self.sessions[-1])
        return np.where(covered, ~np.isin(dates, self.sessions), ~np.is_busday(dates))

    def is_open(self, day: date) -> bool:
        return bool(self.between(day, day))

    def between(self, first: date, last: date) -> list[date]:
        days = np.arange(np.datetime64(first), np.datetime64(last) + 1)
        return days[~self.is_closed(days)].tolist()

    def after(self, day: date) -> date:
        return self.between(day + timedelta(1), day + timedelta(30))[0]

    def opens(self, session: date) -> datetime:
        return datetime.combine(session, self.exchange.open_times[-1][1], self.exchange.tz)

    def today(self, now: datetime) -> date:
        return now.astimezone(self.exchange.tz).date()

    def last_closed(self, now: datetime, wait: timedelta = timedelta()) -> date:
        """The latest session that closed at least `wait` ago, by the exchange's clock."""
        today = self.today(now - wait)
        ended = datetime.combine(today, self.exchange.close_times[-1][1], self.exchange.tz) <= now - wait
        return self.between(today - timedelta(30), today if ended else today - timedelta(1))[-1]


@cache
def calendar_of(market: str) -> Calendar:
    return Calendar(market)


def now() -> datetime:
    return datetime.now(UTC)
