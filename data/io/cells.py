"""Text as people and spreadsheets write it, turned into dates, numbers and truth values. Nothing is guessed."""

import re
import unicodedata
from collections.abc import Callable
from datetime import UTC, date, datetime, time, timedelta, timezone
from functools import lru_cache
from zoneinfo import ZoneInfo

import polars as pl

MISSING = ["", "na", "n/a", "#n/a", "nan", "null", "none", "-", "--", "\u2014", "\u2212", "nat"]
TRUTH = dict.fromkeys(["true", "1", "1.0", "是"], True) | dict.fromkeys(["false", "0", "0.0", "否"], False)
MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
TIME = r"(?:[ t]+(\d{1,2}):(\d\d)(?::(\d\d))?.*)?"
ZONED = re.compile(
    r"[ t](\d{1,2}):(\d\d)(?::(\d\d)(?:[.,]\d+)?)? ?([ap]m)? ?(?:z|utc|gmt|(?:utc|gmt)?([-+])(\d\d?):?(\d\d)?)$"
)
COMPACT_TIME = re.compile(r"((?:19|20)\d{6})(?:[01]\d|2[0-3])[0-5]\d(?:[0-5]\d(?:\d{3})?)?")
# Seconds since 1970, or their thousandths, millionths or billionths, from 1989 to 2036.
EPOCH = re.compile(r"((?:[6-9]|1\d|20)\d{8})(?:\d{3}){0,3}(?:\.\d+)?")
ZONES = {"cn": "Asia/Shanghai", "us": "America/New_York"}
YEAR_FIRST = re.compile(r"((?:19|2[01])\d\d)(?:[-/.年](\d{1,2})[-/.月](\d{1,2})日?|(\d\d)(\d\d)(?:\.0+)?)" + TIME)
YEAR_LAST = re.compile(r"(\d{1,2})[-/.](\d{1,2})[-/.](\d{4})" + TIME)
NAMED = re.compile(r"(?:(\d{1,2})[- ]([a-z]{3,9})\.?|([a-z]{3,9})\.? (\d{1,2})),?[- ](\d{4})" + TIME)
# A spreadsheet's count of days, between 1970 and 2079.
SERIAL, SERIAL_DAYS, SERIAL_ZERO = re.compile(r"\d{5}(\.0+)?"), range(25_569, 65_536), date(1899, 12, 30)
# What shows that {d} marks decimals and {t} thousands: 1.5, 0.125, 1234.567, 1,234.5 or 1,234,567.
SHOWS_DECIMAL = r"^[-+]?(\d*{d}(\d{{1,2}}|\d{{4,}}|\d+[eE].*)|(0|\d{{4,}})?{d}\d+|[\d{t}]+{t}\d{{3}}[{d}{t}]\d+)$"
GROUPED = r"^[-+]?\d{{1,3}}({t}\d{{3}})+({d}\d*)?$"


class Unreadable(Exception):
    """`args` are the row, and what is wrong with its cell."""


class BadCells(Unreadable):
    """Cells that are wrong by themselves. Further `args` are all their rows, and the column without them."""


def to_dates(text: pl.Series, order: str | None = None, one_file: bool = True, zone: str | None = None) -> pl.Series:
    """A year-last date needs `order`, or a day above 12 in the same file to show it.

    A moment, which is a time with an offset or an epoch number, gets its date in the exchange's time `zone`.
    """
    distinct, codes = text.unique().drop_nulls(), text.to_physical()
    cells = [_plain(cell) for cell in distinct.cast(pl.String)]
    year_last = {
        cell: match for cell, plain in zip(distinct, cells, strict=True) if (match := YEAR_LAST.fullmatch(plain))
    }
    shown: list[str] = [
        name for name, day in (("dmy", 1), ("mdy", 2)) if any(int(match[day]) > 12 for match in year_last.values())
    ]
    if year_last and not order:
        if len(shown) != 1 or not one_file:
            row = text.cast(pl.String).is_in(list(year_last)).arg_true()[0]
            raise Unreadable(
                row,
                "could be day-first or month-first. Write dates year first, as 2024-01-31, or import with "
                "--date-order dmy or mdy",
            )
        order = shown[0]
    days = pl.Series(text.name, [_exchange_date(plain, order, zone) for plain in cells], pl.Date)
    typed = _looked_up(codes, distinct.to_physical(), days)
    if days.has_nulls():
        _refuse_unread(text, typed, "is not a date; write the exchange's date year first, as 2024-01-31")
    return typed


def _looked_up(codes: pl.Series, keys: pl.Series, values: pl.Series) -> pl.Series:
    """Numbers that lie close together need no hashing."""
    keys, values = keys.sort(), values[keys.arg_sort()]
    if not (keys.dtype.is_integer() and len(keys) and keys[-1] - keys[0] < len(codes)):
        return codes.replace_strict(keys, values, default=None, return_dtype=values.dtype)
    return values.clear(keys[-1] - keys[0] + 1).scatter(keys - keys[0], values).gather(codes - keys[0])


def to_times(text: pl.Series, order: str | None = None, zone: str | None = None) -> pl.Series:
    """The time on the exchange's clock. Without its `zone`, that on the clock as written."""
    if zone and len(first := text.drop_nulls().head(1)) and _moment(_plain(first[0]), order):
        moments = pl.Series(
            text.name, [cell and _moment(_plain(cell), order) for cell in text], pl.Datetime("us", "UTC")
        )
        _refuse_unread(text, moments, "has no time zone, unlike the first; write it as 2024-01-31 09:31")
        return moments.dt.convert_time_zone(zone).dt.replace_time_zone(None)
    colon = text.cast(pl.String).str.extract_groups(r"^(.+?)[ T]+(\d{1,2}):(\d\d)(?::(\d\d))?(?:\.\d+)?([+-].*|Z)?$")
    compact = text.cast(pl.String).str.extract_groups(r"^(\d{8}) ?(\d\d)(\d\d)(\d\d)?\d*$")
    parts = pl.select(pl.coalesce(colon.struct[n], compact.struct[n]).alias(str(n)) for n in range(4))
    hours, minutes, seconds = (pl.lit(parts[str(n)].cast(pl.Int64)) for n in (1, 2, 3))
    typed = pl.select(
        to_dates(parts["0"], order).cast(pl.Datetime)
        + pl.duration(hours=hours, minutes=minutes, seconds=seconds.fill_null(0))
    ).to_series()
    _refuse_unread(text, typed, "is not a date and time; write it as 2024-01-31 09:31")
    return typed.alias(text.name)


def number_reader(columns: list[pl.Series], one_file: bool = True) -> Callable[[pl.Series], pl.Series]:
    """Reads any of a file's numeric columns, with the decimal mark that they show together."""
    cells = pl.concat([pl.Series([], dtype=pl.String), *(_unspaced(column) for column in columns)])
    marks = [(".", ","), (",", ".")]
    shown = marks[:1]
    if cells.str.contains(",", literal=True).any():
        shown = [(d, t) for d, t in marks if one_file and cells.str.contains(_with(SHOWS_DECIMAL, d, t)).any()]

    def read(text: pl.Series) -> pl.Series:
        plain = _unspaced(text)
        if len(shown) != 1 and (commas := plain.str.contains(",", literal=True)).any():
            problem = "has a comma that could mark decimals or thousands. Write numbers as 1234.5"
            raise Unreadable(commas.arg_true()[0], problem)
        decimal, thousands = shown[0] if len(shown) == 1 else marks[0]
        grouped = plain.str.contains(_with(GROUPED, decimal, thousands)).fill_null(False)
        plain = plain.str.replace_all(thousands, "", literal=True).zip_with(grouped, plain)
        typed = plain.str.replace(decimal, ".", literal=True).cast(pl.Float64, strict=False).fill_nan(None)
        _refuse_unread(text, typed, "is not a number; write it as 1234.5")
        return typed

    return read


def holds_numbers(text: pl.Series, commas: bool) -> bool:
    """Whether most of a column's cells look like numbers. `1,2` does only if the known numbers have `commas` too."""
    cells = _unspaced(text.filter(~text.str.to_lowercase().is_in(MISSING)))
    number = r"[.,]?\d[\d.,]*" if commas else r"\.?\d(,\d{3}|[\d.])*"
    return 2 * cells.str.contains(rf"(?i)^[-+]?({number}(e[-+]?\d+)?|inf(inity)?)$").sum() > cells.count()


def to_truth(text: pl.Series) -> pl.Series:
    typed = text.str.to_lowercase().replace_strict(TRUTH, default=None, return_dtype=pl.Boolean)
    _refuse_unread(text, typed, "is not true or false")
    return typed


def _with(pattern: str, decimal: str, thousands: str) -> str:
    return pattern.format(d=re.escape(decimal), t=re.escape(thousands))


def _unspaced(text: pl.Series) -> pl.Series:
    """With ordinary digits, and without the spaces that group thousands."""
    signed = text.str.normalize("NFKC").str.replace("^[\u2010-\u2013\u2212]", "-")
    return signed.str.replace_all(r"[ '](\d{3})\b", "$1")


@lru_cache(maxsize=1 << 15)
def _plain(cell: str) -> str:
    return unicodedata.normalize("NFKC", cell).strip().lower()


@lru_cache(maxsize=1 << 15)
def _exchange_date(text: str, order: str | None, zone: str | None) -> date | None:
    """Midnight as written is a date that was given a zone, and stays. Without `zone`, the time of day must tell it."""
    if not (moment := _moment(text, order)):
        return _date(text, order)
    if moment.time() == time():
        return moment.date()
    local = [moment.astimezone(ZoneInfo(name)) for name in ([zone] if zone else ZONES.values())]
    at_midnight = [clock for clock in local if clock.time() == time()]
    days = {clock.date() for clock in at_midnight or [clock for clock in local if 9 <= clock.hour <= 16] or local}
    return days.pop() if len(days) == 1 else None


def _moment(text: str, order: str | None) -> datetime | None:
    if (match := EPOCH.fullmatch(text)) and not _date(text, order):
        return datetime.fromtimestamp(int(match[1]), UTC)
    if not ((match := ZONED.search(text)) and (day := _date(text, order))):
        return None
    hour, minute, second, ahead, minutes_ahead = (int(match[n] or 0) for n in (1, 2, 3, 6, 7))
    if match[4]:
        hour = hour % 12 + (12 if match[4] == "pm" else 0)
    offset = timedelta(hours=ahead % 24, minutes=minutes_ahead % 60) * (-1 if match[5] == "-" else 1)
    return datetime.combine(day, time(), timezone(offset)) + timedelta(hours=hour, minutes=minute, seconds=second)


def _date(text: str, order: str | None) -> date | None:
    try:
        if match := COMPACT_TIME.fullmatch(text):
            return date.fromisoformat(match[1])
        if match := YEAR_FIRST.fullmatch(text):
            return date(int(match[1]), int(match[2] or match[4]), int(match[3] or match[5]))
        if match := YEAR_LAST.fullmatch(text):
            day, month = (match[1], match[2]) if order == "dmy" else (match[2], match[1])
            return date(int(match[3]), int(month), int(day))
        if match := NAMED.fullmatch(text):
            return date(int(match[5]), MONTHS.index((match[2] or match[3])[:3]) + 1, int(match[1] or match[4]))
    except ValueError:
        return None
    return SERIAL_ZERO + timedelta(int(text[:5])) if SERIAL.fullmatch(text) and int(text[:5]) in SERIAL_DAYS else None


def _refuse_unread(text: pl.Series, typed: pl.Series, problem: str) -> None:
    unread = (typed.is_null() & text.is_not_null()).arg_true()
    unread = unread.filter(~text.gather(unread).cast(pl.String).str.to_lowercase().is_in(MISSING))
    if len(unread):
        raise BadCells(unread[0], problem, unread, typed)
