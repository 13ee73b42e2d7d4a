"""Text as people and spreadsheets write it, turned into dates, numbers and truth values. Nothing is guessed."""

import re
import unicodedata
from collections.abc import Callable
from datetime import date, timedelta
from functools import lru_cache

import polars as pl

MISSING = ["", "na", "n/a", "#n/a", "nan", "null", "none", "-", "--"]
TRUTH = dict.fromkeys(["true", "1", "1.0", "是"], True) | dict.fromkeys(["false", "0", "0.0", "否"], False)
MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
TIME = r"(?:[ t]+(\d{1,2}):(\d\d)(?::(\d\d))?.*)?"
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


def to_dates(text: pl.Series, order: str | None = None, one_file: bool = True) -> pl.Series:
    """A year-last date needs `order`, or a day above 12 in the same file to show it."""
    distinct, codes = text.unique().drop_nulls(), text.to_physical()
    cells = [_plain(cell) for cell in distinct]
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
    days = pl.Series(text.name, [_date(plain, order) for plain in cells], pl.Date)
    typed = codes.replace_strict(distinct.to_physical(), days, default=None, return_dtype=pl.Date)
    if days.has_nulls():
        _refuse_unread(text, typed, "is not a date; write it year first, as 2024-01-31")
    return typed


def to_times(text: pl.Series, order: str | None = None) -> pl.Series:
    """The time on the clock as written. An offset is dropped."""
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
    return text.str.normalize("NFKC").str.replace_all(r"[ '](\d{3})\b", "$1")


def _plain(cell: str) -> str:
    return unicodedata.normalize("NFKC", cell).strip().lower()


@lru_cache(maxsize=1 << 15)
def _date(text: str, order: str | None) -> date | None:
    try:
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
        raise Unreadable(unread[0], problem)
