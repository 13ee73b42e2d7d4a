"""Minute bars."""

from pathlib import Path

import polars as pl

from resgat.data.tables import Schema, conform, one_row_each, read_table

COLUMNS: Schema = {"datetime": pl.Datetime, "symbol": pl.String, "segment": pl.String, "close": pl.Float64}


def read_minutes(path: Path) -> pl.DataFrame:
    """`datetime, symbol, close` and, if the file has it, `segment`; sorted by symbol and time."""
    minutes = conform(read_table(path), COLUMNS, ["datetime", "symbol", "close"], str(path))
    return one_row_each(minutes, ["symbol", "datetime"], str(path))
