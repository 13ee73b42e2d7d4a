"""Turn a CSV file, a Parquet file or a frame into typed columns, or say which cell is wrong."""

import io
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import charset_normalizer
import polars as pl

from resgat.data.errors import InputError

Schema = Mapping[str, type[pl.DataType]]

ENCODINGS = ["utf_8", "utf_16", "gb18030", "cp1252"]
MISSING = ["", "na", "n/a", "#n/a", "nan", "null", "none", "--"]
TRUTH = {"true": True, "1": True, "1.0": True, "false": False, "0": False, "0.0": False}
# Only year-first dates are read: 01/02/2024 means two different days.
YEAR_FIRST = r"^(\d{4})(?:[-/.](\d{1,2})[-/.](\d{1,2})|(\d{2})(\d{2}))(?:[ T].*)?$"
EXPECTED: dict[type[pl.DataType], str] = {
    pl.Date: "a date; write it year first, as 2024-01-31",
    pl.Float64: "a number; write it as 1234.5",
    pl.Boolean: "true or false",
}


def read_text(path: Path) -> str:
    try:
        decoded = charset_normalizer.from_bytes(path.read_bytes(), cp_isolation=ENCODINGS).best()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Check the path.") from error
    if decoded is None:
        raise InputError(f"{path} is not a text file. Save it as UTF-8.")
    return str(decoded)


def read_table(path: Path) -> pl.DataFrame:
    """A file's cells. Those of a CSV file stay text, so that a symbol keeps its leading zeros."""
    try:
        if path.suffix.lower() == ".parquet":
            return pl.read_parquet(path, glob=False)
        text = io.StringIO(read_text(path).lstrip(), newline=None).read()
        separator = max(",;\t", key=text.partition("\n")[0].count)
        return pl.read_csv(io.StringIO(text), separator=separator, infer_schema=False)
    except (pl.exceptions.PolarsError, OSError) as error:
        reason = str(error).splitlines()[0]
        raise InputError(
            f"{path} cannot be read ({reason}). Save it as Parquet, or CSV with one header row."
        ) from error


def as_polars(frame: Any) -> pl.DataFrame:
    """A polars or pandas frame as a polars one."""
    return frame if isinstance(frame, pl.DataFrame) else pl.from_pandas(frame, include_index=any(frame.index.names))


def conform(
    table: pl.DataFrame, schema: Schema, required: Collection[str], source: str, keep_numbers: bool = False
) -> pl.DataFrame:
    """The schema's columns in their types, without empty rows. `keep_numbers` keeps other numeric columns too."""
    names = [re.sub(r"[\s-]+", "_", name.strip().lower()) for name in table.columns]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InputError(f"{source} has the column '{repeated[0]}' twice. Remove one.")
    table = table.rename(dict(zip(table.columns, names, strict=True)))
    if absent := [name for name in required if name not in names]:
        raise InputError(
            f"{source} lacks the column '{absent[0]}'. It needs {', '.join(required)}; it has {', '.join(names)}."
        )
    cells = [_blank_to_null(column) for column in table]
    columns = [_cast(column, schema[column.name], source) for column in cells if column.name in schema]
    if keep_numbers:
        others = [column for column in cells if column.name not in schema and _is_numeric(column)]
        columns += [_cast(column, pl.Float64, source) for column in others]
    return pl.DataFrame(columns).filter(pl.any_horizontal(pl.all().is_not_null()))


def refuse_rows(table: pl.DataFrame, wrong: pl.Expr, source: str, problem: str) -> None:
    """Raise if any row is wrong, naming the first by its symbol and date."""
    rows = table.filter(wrong)
    if rows.height:
        first = rows.row(0, named=True)
        place = " ".join(str(first[key]) for key in ("symbol", "date", "start") if first.get(key) is not None)
        count = f" and {rows.height - 1:,} more rows" if rows.height > 1 else ""
        raise InputError(f"{source}, {place or 'a row'}{count}: {problem}")


def one_row_each(table: pl.DataFrame, keys: list[str], source: str) -> pl.DataFrame:
    """Sort by the keys and drop exact repeats. Rows that share their keys but disagree are an error."""
    for key in keys:
        refuse_rows(table, pl.col(key).is_null(), source, f"the {key} is empty. Fill it in or remove the row.")
    table = table.sort(keys)
    repeat = pl.all_horizontal(pl.col(key) == pl.col(key).shift() for key in keys)
    if table.select(repeat.any()).item():
        table = table.unique(maintain_order=True)
        refuse_rows(table, repeat, source, "it appears twice with different values. Keep one row.")
    return table


def _blank_to_null(column: pl.Series) -> pl.Series:
    if column.dtype.is_float():
        return column.fill_nan(None)
    return column.str.strip_chars().replace("", None) if column.dtype == pl.String else column


def _is_numeric(column: pl.Series) -> bool:
    """Whether a column is meant to hold numbers: typed so, or mostly readable as such. A blank header is an index."""
    if not column.name or column.name.startswith("unnamed:"):
        return False
    if column.dtype != pl.String:
        return column.dtype.is_numeric() or column.dtype == pl.Boolean
    text = column.filter(~column.str.to_lowercase().is_in(MISSING))
    return 2 * text.cast(pl.Float64, strict=False).count() > text.count()


def _cast(column: pl.Series, kind: type[pl.DataType], source: str) -> pl.Series:
    if column.dtype == kind:
        return column
    if kind is pl.Date and column.dtype == pl.Datetime:
        return column.dt.date()
    if kind is pl.Float64 and (column.dtype.is_numeric() or column.dtype == pl.Boolean):
        return column.cast(kind)
    text = column.cast(pl.String)
    if kind is pl.String:
        return text
    if kind is pl.Date:
        typed = text.str.replace(YEAR_FIRST, "$1-$2$4-$3$5").str.to_date("%Y-%m-%d", strict=False)
        typed = typed.set(~text.str.contains(YEAR_FIRST).fill_null(True), None)
    elif kind is pl.Boolean:
        typed = text.str.to_lowercase().replace_strict(TRUTH, default=None, return_dtype=pl.Boolean)
    else:
        typed = text.cast(pl.Float64, strict=False).fill_nan(None)
    unread = (typed.is_null() & text.is_not_null()).arg_true()
    unread = unread.filter(~text.gather(unread).str.to_lowercase().is_in(MISSING))
    if len(unread):
        row = unread[0]
        raise InputError(
            f"{source}, data row {row + 1}, column '{column.name}': '{text[row]}' is not {EXPECTED[kind]}."
        )
    return typed
