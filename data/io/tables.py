"""Turn a file or a frame into typed columns, or say which cell is wrong."""

from collections.abc import Collection, Mapping
from datetime import date
from pathlib import Path
from typing import Any

import polars as pl

from resgat.core.errors import InputError
from resgat.data.io.cells import ZONES, BadCells, Unreadable, holds_numbers, number_reader, to_dates, to_times, to_truth
from resgat.data.io.sheets import Sheet, Source, cells, column_name, open_sheets
from resgat.data.io.sheets import as_polars as as_polars

Schema = Mapping[str, type[pl.DataType]]
BAD_CELL = "_bad_cell"


def read_table(source: Source, names: Collection[str], between: tuple[date, date] | None = None) -> pl.DataFrame:
    """The table of a CSV, Excel or Parquet file or of a frame, found by its column `names`, and not yet typed.

    A workbook's sheets are read as one table. One with at most half of the best one's `names` holds something else.
    """
    tables = [named_cells(sheet, names) for sheet in open_sheets(source, names, between)]
    found = [{*table.columns} & {*names} for table in tables]
    best = max(found, key=len)
    return pl.concat(
        [table for table, has in zip(tables, found, strict=True) if 2 * len(has) > len(best) or not best],
        how="diagonal",
    )


def named_cells(sheet: Sheet, expected: Collection[str]) -> pl.DataFrame:
    if not sheet.header:
        raise InputError(f"{sheet.source} has no header row. It needs the columns {', '.join(expected)}.")
    names = [column_name(name) for name in sheet.header]
    refuse_repeats([name for name in names if name], sheet.source)
    return cells(sheet).select(pl.col(str(n)).alias(name) for n, name in enumerate(names) if name)


def write_for_excel(table: pl.DataFrame, path: Path) -> None:
    """A CSV file with the mark by which Excel knows UTF-8, and no text that it would run as a formula."""
    inert(table).write_csv(path, include_bom=True, line_terminator="\r\n", float_scientific=False)


def inert(table: pl.DataFrame) -> pl.DataFrame:
    """With an apostrophe before any text that a spreadsheet would run as a formula."""
    return table.with_columns(pl.col(pl.String).str.replace(r"^('*[=+\-@\t\r])", "'$1"))


def as_written(table: pl.DataFrame) -> pl.DataFrame:
    """The reverse of `inert`."""
    return table.with_columns(pl.col(pl.String).str.replace(r"^'('*[=+\-@\t\r])", "$1"))


def conform(
    table: pl.DataFrame,
    schema: Schema,
    required: Collection[str],
    source: str,
    keep_numbers: bool = False,
    date_order: str | None = None,
    mark_bad_cells: bool = False,
) -> pl.DataFrame:
    """The schema's columns in their types, without empty rows. `keep_numbers` keeps other numeric columns too.

    With `mark_bad_cells`, a cell that cannot be read is left empty, and the column BAD_CELL says so.
    """
    names = [column_name(name) for name in table.columns]
    refuse_repeats(names, source)
    table = table.rename(dict(zip(table.columns, names, strict=True)))
    if absent := [name for name in required if name not in names]:
        raise InputError(
            f"{source} lacks the column '{absent[0]}'. It needs {', '.join(required)}; it has {', '.join(names)}."
        )
    given = {column.name: _blank_to_null(column) for column in table}
    kinds = {name: schema[name] for name in names if name in schema}
    if keep_numbers:
        commas = any(
            given[name].dtype == pl.String and given[name].str.contains(",").any()
            for name in kinds
            if kinds[name] is pl.Float64
        )
        kinds |= {name: pl.Float64 for name in names if name not in schema and _is_numeric(given[name], commas)}
    numbers = number_reader(
        [given[name] for name in kinds if kinds[name] is pl.Float64 and table[name].dtype == pl.String]
    )
    columns, bad_cells = [], []
    zone = zone_of(given["symbol"]) if "symbol" in given else None
    for name, kind in kinds.items():
        column = given[name]
        try:
            if kind is pl.Float64 and column.dtype == pl.String:
                column = numbers(column)
            columns.append(_cast(column, kind, date_order, zone))
        except Unreadable as error:
            row, problem, *others = error.args
            if not (mark_bad_cells and isinstance(error, BadCells)) or 2 * len(others[0]) > len(column):
                raise InputError(f"{source}, data row {row + 1}, column '{name}': '{column[row]}' {problem}.") from None
            columns.append(others[1])
            is_bad = pl.int_range(len(column)).is_in(others[0].implode())
            bad_cells.append(pl.when(is_bad).then(f"column '{name}': '" + column.cast(pl.String) + f"' {problem}"))
    typed = pl.DataFrame(columns)
    if bad_cells:
        typed = typed.with_columns(pl.coalesce(bad_cells).alias(BAD_CELL))
    return typed.filter(pl.any_horizontal(pl.all().is_not_null())) if all(c.has_nulls() for c in typed) else typed


def zone_of(symbols: pl.Series) -> str | None:
    """The time zone of the exchange: codes are China's, and tickers America's."""
    if symbols.dtype.is_nested() or (some := symbols.head(1000).cast(pl.String).drop_nulls()).is_empty():
        return None
    return ZONES["cn" if 2 * some.str.contains(r"\d{6}|^\d+$").sum() > len(some) else "us"]


def filtered(table: pl.DataFrame, kept: pl.Expr) -> pl.DataFrame:
    """A column at a time, so that a large table is never held twice. It empties `table`."""
    mask = table.select(kept).to_series()
    return pl.DataFrame([table.drop_in_place(name).filter(mask) for name in table.columns])


def by_date(table: pl.DataFrame) -> pl.DataFrame:
    """Sorted by date and symbol, a column at a time. It empties `table`, unless that is in order or lacks a key."""
    if table["date"].has_nulls() or table["symbol"].has_nulls():
        return table
    stock = table["symbol"].cast(pl.Enum(distinct(table["symbol"]).sort())).to_physical()
    if (key := table["date"].to_physical().cast(pl.Int64) * (1 << 32) + stock).is_sorted():
        return table
    order = key.arg_sort()
    return pl.DataFrame([table.drop_in_place(name).rechunk().gather(order) for name in table.columns])


def distinct(column: pl.Series) -> pl.Series:
    """Its values, each once. Where they come in runs, comparing neighbours is faster than hashing every one."""
    in_runs = len(column) > 1 and column[0] == column[1]
    return (column.filter(column.ne_missing(column.shift())) if in_runs else column).unique().drop_nulls()


def refuse_repeats(names: list[str], source: str) -> None:
    if len(set(names)) < len(names):
        repeated = next(name for name in names if names.count(name) > 1)
        raise InputError(f"{source} has the column '{repeated}' twice. Remove one.")


def wrong_rows(table: pl.DataFrame, wrong: pl.Expr, source: str, problem: str) -> str | None:
    """A message that names the first wrong row by its symbol and date, if there is one."""
    if not table.lazy().select(wrong.any()).collect().item():
        return None
    rows = table.filter(wrong)
    first = rows.row(0, named=True)
    place = " ".join(
        str(first[key]) for key in ("symbol", "date", "datetime", "start", "period") if first.get(key) is not None
    )
    count = f" and {rows.height - 1:,} more rows" if rows.height > 1 else ""
    return f"{first.get('_source') or source}, {place or 'a row'}{count}: {problem}"


def refuse_rows(table: pl.DataFrame, wrong: pl.Expr, source: str, problem: str) -> None:
    if message := wrong_rows(table, wrong, source, problem):
        raise InputError(message)


def one_row_each(table: pl.DataFrame, keys: list[str], source: str) -> pl.DataFrame:
    """Sort by the keys and drop exact repeats. Rows that share their keys but disagree are an error."""
    for key in keys:
        refuse_rows(table, pl.col(key).is_null(), source, f"the {key} is empty. Fill it in or remove the row.")
    rising: Any = False
    for key in reversed(keys):
        rising = (pl.col(key) > pl.col(key).shift()) | ((pl.col(key) == pl.col(key).shift()) & rising)
    if table.select(rising.all()).item():
        return table
    return without_repeats(table.sort(keys), keys, source)


def without_repeats(ordered: pl.DataFrame, keys: list[str], source: str) -> pl.DataFrame:
    repeat = pl.all_horizontal(pl.col(key) == pl.col(key).shift() for key in keys)
    if ordered.select(repeat.any()).item():
        ordered = ordered.unique([name for name in ordered.columns if name != "_source"], maintain_order=True)
        refuse_rows(ordered, repeat, source, "it appears twice with different values. Keep one row.")
    return ordered


def _blank_to_null(column: pl.Series) -> pl.Series:
    if column.dtype.is_float():
        return column.fill_nan(None) if column.is_nan().any() else column
    if column.dtype not in (pl.String, pl.Categorical):
        return column
    values = distinct(column).cast(pl.String)  # A long column repeats a few values, and most need no change.
    clean = values.str.strip_chars().str.normalize("NFC").replace("", None)
    changed = values.ne_missing(clean)
    return (
        column.cast(pl.String).replace(values.filter(changed), clean.filter(changed)).cast(column.dtype)
        if changed.any()
        else column
    )


def _is_numeric(column: pl.Series, commas: bool) -> bool:
    """Whether a column is meant to hold numbers. One without a header is a frame's index."""
    if not column.name or column.name.startswith(("unnamed:", "__index")):
        return False
    return (
        holds_numbers(column, commas)
        if column.dtype == pl.String
        else column.dtype.is_numeric() or column.dtype == pl.Boolean
    )


def _cast(column: pl.Series, kind: type[pl.DataType], date_order: str | None, zone: str | None) -> pl.Series:
    if isinstance(column.dtype, pl.Datetime) and kind is pl.Date and column.dtype.time_zone:
        moments = column.unique().drop_nulls()
        days = pl.Series(moments.dt.strftime("%Y-%m-%d %H:%M:%S%z"), dtype=pl.Categorical)
        column = column.replace_strict(moments, days, default=None)
        return to_dates(column, zone=zone)
    if isinstance(column.dtype, pl.Datetime) and kind in (pl.Date, pl.Datetime):
        local = column.dt.convert_time_zone(zone) if zone and column.dtype.time_zone else column
        return local.dt.replace_time_zone(None).cast(kind)
    if column.dtype == kind:
        return column
    if kind is pl.Float64 and (column.dtype.is_numeric() or column.dtype in (pl.Boolean, pl.Null)):
        return column.cast(kind)
    if column.dtype.is_nested() or column.dtype in (pl.Binary, pl.Object):
        raise Unreadable(0, "is not a single value")
    text = column.cast(pl.String)
    if kind is pl.Date:
        return to_dates(text, date_order, zone=zone)
    if kind is pl.Datetime:
        return to_times(text, date_order, zone)
    if kind is pl.Float64:
        return number_reader([text])(text)
    return to_truth(text) if kind is pl.Boolean else text
