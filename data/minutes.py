"""Minute bars, through the same sheets, names and cells as daily ones."""

from pathlib import Path

import polars as pl

from resgat.core.errors import InputError
from resgat.data.io.sheets import Sheet, cells, open_sheets
from resgat.data.io.tables import Schema, conform, one_row_each, refuse_rows
from resgat.data.symbols import spellings, symbol_in
from resgat.data.vendors.layouts import ALIASES, KNOWN, split_unit

COLUMNS: Schema = {"datetime": pl.Datetime, "symbol": pl.String, "segment": pl.String, "close": pl.Float64}
TIMES = ["datetime", "trade_time", "timestamp", "time", "时间", "day", "date", "日期", ""]


def read_minutes(path: Path) -> pl.DataFrame:
    """`datetime, symbol, close` and, if the file has it, `segment`; sorted by symbol and time."""
    sheets, source = open_sheets(path, {*KNOWN, *TIMES[:-1], "segment"}), str(path)
    minutes = pl.concat(map(_typed, sheets), how="diagonal")
    symbols = pl.col("symbol").replace(spellings(minutes["symbol"].drop_nulls().unique().to_list(), chinese=False))
    minutes = one_row_each(minutes.with_columns(symbols), ["symbol", "datetime"], source).drop_nulls("close")
    wrong = (pl.col("close") <= 0) | pl.col("close").is_infinite()
    refuse_rows(minutes, wrong, source, "close must be a number above 0. Correct or remove the row.")
    return minutes


def _typed(sheet: Sheet) -> pl.DataFrame:
    source = sheet.source
    if not sheet.header:
        raise InputError(f"{source} has no header row. It needs the columns datetime and close.")
    names, table = [split_unit(name)[0] for name in sheet.header], cells(sheet)
    given = {ALIASES.get(name, name): table[str(n)] for n, name in enumerate(names)}
    columns: dict[str, pl.Series] = {name: given[name] for name in ("symbol", "segment", "close") if name in given}
    if times := [table[str(names.index(name))] for name in TIMES if name in names]:
        clock = times[0].cast(pl.String).str.strip_chars()
        apart = len(times) > 1 and clock.str.contains(r"^(\d{1,2}:\d\d.*|\d{3,6})$").all()
        clock = pl.select(pl.when(clock.str.len_chars() % 2 == 1).then("0" + clock).otherwise(clock)).to_series()
        columns["datetime"] = times[1].cast(pl.String) + " " + clock if apart else times[0]
    table = pl.DataFrame(columns or given)
    if "symbol" not in table.columns and (symbol := next(filter(None, map(symbol_in, sheet.stems)), None)):
        table = table.with_columns(symbol=pl.when(pl.any_horizontal(pl.all().is_not_null())).then(pl.lit(symbol)))
    minutes = conform(table, COLUMNS, ["datetime", "close"], source)
    return minutes if "symbol" in minutes.columns else minutes.with_columns(symbol=pl.lit(sheet.stems[0]))
