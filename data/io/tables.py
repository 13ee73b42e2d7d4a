"""Turn a file or a frame into typed columns, or say which cell is wrong."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import polars as pl

from resgat.core.errors import InputError
from resgat.data.io.cells import Unreadable, holds_numbers, number_reader, to_dates, to_times, to_truth
from resgat.data.io.sheets import Sheet, cells, column_name, open_sheets

Schema = Mapping[str, type[pl.DataType]]


def read_table(path: Path, names: Collection[str]) -> pl.DataFrame:
    """The first table of a CSV, Excel or Parquet file, found by its column `names`, and not yet typed."""
    return named_cells(open_sheets(path, names)[0], names)


def named_cells(sheet: Sheet, expected: Collection[str]) -> pl.DataFrame:
    if not sheet.header:
        raise InputError(f"{sheet.source} has no header row. It needs the columns {', '.join(expected)}.")
    names = [column_name(name) for name in sheet.header]
    refuse_repeats([name for name in names if name], sheet.source)
    return cells(sheet).select(pl.col(str(n)).alias(name) for n, name in enumerate(names) if name)


def write_for_excel(table: pl.DataFrame, path: Path) -> None:
    """A CSV file with the mark by which Excel knows UTF-8, and no text that it would run as a formula."""
    inert = pl.col(pl.String).str.replace(r"^([=+\-@\t\r])", "'$1")
    table.with_columns(inert).write_csv(path, include_bom=True, line_terminator="\r\n", float_scientific=False)


def as_polars(frame: Any) -> pl.DataFrame:
    """A polars or pandas frame as a polars one."""
    return frame if isinstance(frame, pl.DataFrame) else pl.from_pandas(frame, include_index=any(frame.index.names))


def conform(
    table: pl.DataFrame,
    schema: Schema,
    required: Collection[str],
    source: str,
    keep_numbers: bool = False,
    date_order: str | None = None,
) -> pl.DataFrame:
    """The schema's columns in their types, without empty rows. `keep_numbers` keeps other numeric columns too."""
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
    columns = []
    for name, kind in kinds.items():
        column = given[name]
        try:
            if kind is pl.Float64 and column.dtype == pl.String:
                column = numbers(column)
            columns.append(_cast(column, kind, date_order))
        except Unreadable as error:
            row, problem = error.args
            raise InputError(f"{source}, data row {row + 1}, column '{name}': '{column[row]}' {problem}.") from None
    typed = pl.DataFrame(columns)
    return typed.filter(pl.any_horizontal(pl.all().is_not_null())) if all(c.has_nulls() for c in columns) else typed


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
    if column.dtype != pl.String:
        return column
    values = distinct(column)  # A long column repeats a few values, and most need no change.
    clean = values.str.strip_chars().str.normalize("NFC").replace("", None)
    changed = values.ne_missing(clean)
    return column.replace(values.filter(changed), clean.filter(changed)) if changed.any() else column


def _is_numeric(column: pl.Series, commas: bool) -> bool:
    """Whether a column is meant to hold numbers. One without a header is a frame's index."""
    if not column.name or column.name.startswith(("unnamed:", "__index")):
        return False
    return (
        holds_numbers(column, commas)
        if column.dtype == pl.String
        else column.dtype.is_numeric() or column.dtype == pl.Boolean
    )


def _cast(column: pl.Series, kind: type[pl.DataType], date_order: str | None) -> pl.Series:
    if column.dtype == pl.Datetime and kind in (pl.Date, pl.Datetime):
        return column.dt.replace_time_zone(None).cast(kind)
    if column.dtype == kind:
        return column
    if kind is pl.Float64 and (column.dtype.is_numeric() or column.dtype in (pl.Boolean, pl.Null)):
        return column.cast(kind)
    if column.dtype.is_nested() or column.dtype in (pl.Binary, pl.Object):
        raise Unreadable(0, "is not a single value")
    text = column.cast(pl.String)
    if kind is pl.Date:
        return to_dates(text, date_order)
    if kind is pl.Datetime:
        return to_times(text, date_order)
    if kind is pl.Float64:
        return number_reader([text])(text)
    return to_truth(text) if kind is pl.Boolean else text
