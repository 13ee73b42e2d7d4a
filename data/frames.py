"""A market's tables as a Python caller hands them over: frames, paths, or both."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import polars as pl

from resgat.core.errors import InputError, suggest
from resgat.data.io.tables import as_polars, read_table
from resgat.data.reading import read_folder
from resgat.data.schema import UNIVERSES, MarketData
from resgat.data.store import TABLES, declared
from resgat.data.symbols import spelt_as
from resgat.data.validation import check_bars

GIVEN = [name for name, table in TABLES.items() if table.by_hand and name != UNIVERSES]


def is_frame(value: object) -> bool:
    return isinstance(value, pl.DataFrame | pl.LazyFrame) or type(value).__module__.partition(".")[0] == "pandas"


def frames_of(data: Any) -> dict[str, pl.DataFrame]:
    """A frame of bars, a `MarketData`, or frames by their tables' names, under the names of a data folder's files."""
    if isinstance(data, MarketData):
        return data.tables()
    if is_frame(data):
        return {"bars": as_polars(data)}
    if not isinstance(data, Mapping):
        raise InputError(f"The data must be a folder, a frame of bars, or frames by name, not a {type(data).__name__}.")
    for name, table in data.items():
        folder, _, universe = str(name).partition("/")
        if name not in GIVEN and not (folder == UNIVERSES and universe.replace("-", "_").isidentifier()):
            raise InputError(f"'{name}' is not a table of the data. {suggest(str(name), [*GIVEN, 'universes/NAME'])}")
        if table is not None and not is_frame(table):
            raise InputError(f"The table '{name}' must be a pandas or polars frame, not a {type(table).__name__}.")
    if data.get("bars") is None:
        raise InputError("The data has no bars. Give them under the name 'bars'.")
    return {name: as_polars(table) for name, table in data.items() if table is not None}


def market_data(source: Any, **others: Any) -> MarketData:
    """A folder, or what `frames_of` takes, with `others` in place of its tables. A frame keeps its own symbols."""
    if isinstance(source, str | Path):
        data, tables = read_folder(source), {}
    else:
        tables = frames_of(source)
        data = MarketData(check_bars(tables.pop("bars")))
    for name, given in (tables | {name: table for name, table in others.items() if table is not None}).items():
        stored = declared(name)
        table = stored.check(read_table(given, stored.columns), name)
        if "symbol" in stored.columns:
            table = table.with_columns(spelt_as(table["symbol"], data.bars["symbol"].unique().to_list()))
        data = data.with_table(name, table)
    return data
