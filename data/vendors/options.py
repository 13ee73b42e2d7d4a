"""What the user says of an import."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date

import polars as pl

from resgat.core.errors import InputError, suggest
from resgat.data.io.cells import Unreadable, to_dates
from resgat.data.symbols import standard
from resgat.data.universes import ALL
from resgat.data.vendors.layouts import COLUMNS

OWN_NAMES = [name for name in COLUMNS if not name.startswith("_")]


@dataclass(frozen=True)
class Options:
    """What a file cannot say about itself."""

    columns: Mapping[str, str] = field(default_factory=dict)
    """For each of our columns, the file's name for it, with any multiplier: `{"volume": "Lots*100"}`."""
    date_order: str | None = None
    universe: str | None = None
    """Which list of members, where the files hold several."""
    benchmark: str | None = None
    """Which index, where the files hold several."""
    as_universe: str | None = None
    """The universe that lists go into."""
    start: date | None = None
    end: date | None = None
    """Dated rows outside these are left out."""
    prices: str | None = None
    """`traded` or `adjusted`, whatever the files look like."""
    accept: Sequence[str] = ()
    """Doubts to waive, as `SYMBOL` or `SYMBOL:DATE`."""
    remove: bool = False
    partial: bool = False

    def __post_init__(self) -> None:
        for ours, theirs in self.columns.items():
            if ours not in OWN_NAMES:
                raise InputError(f"'{ours}' is not a column of ours. {suggest(ours, OWN_NAMES)}")
            if not re.fullmatch(r"[^*]+(\*\s*[1-9]\d*(e\d)?|\*\s*0?\.0*[1-9]\d*)?", theirs):
                raise InputError(f"Write the mapping of {ours} as THEIRS or THEIRS*100, not '{theirs}'.")
        if self.as_universe is not None and not re.fullmatch(rf"(?!{ALL}$)\w[\w-]{{0,60}}", self.as_universe):
            raise InputError(f"A universe cannot be named '{self.as_universe}'. Use letters and digits, as in csi300.")
        if self.date_order not in (None, "dmy", "mdy"):
            raise InputError(f"The date order is dmy or mdy, not '{self.date_order}'.")
        if self.prices not in (None, "traded", "adjusted"):
            raise InputError(f"The prices are traded or adjusted, not '{self.prices}'.")
        if self.start and self.end and self.start > self.end:
            raise InputError(f"The start, {self.start}, is after the end, {self.end}.")

    @property
    def accepted(self) -> list[tuple[str, date | None]]:
        parts = [text.partition(":") for text in self.accept]
        return [(standard(symbol.strip(), bare=True), as_date(day or None, "--accept")) for symbol, _, day in parts]


def as_date(day: object, option: str) -> date | None:
    try:
        return None if day is None else to_dates(pl.Series([str(day)])).item()
    except Unreadable as error:
        raise InputError(f"{option}: '{day}' {error.args[1]}.") from None
