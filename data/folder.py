"""The tables of a data folder: their columns, and what makes each valid."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from resgat.data.errors import InputError
from resgat.data.markets import A_SHARE
from resgat.data.tables import Schema, as_polars, conform, one_row_each, read_table, refuse_rows

PRICES = ["open", "high", "low", "close"]
LEVELS = ["sector", "industry", "subindustry"]
KEYS: Schema = {"date": pl.Date, "symbol": pl.String}
BAR_COLUMNS: Schema = {
    **KEYS,
    **dict.fromkeys([*PRICES, "volume", "amount", "pre_close", "adj_factor", "float_cap", "total_cap"], pl.Float64),
    **dict.fromkeys(["name", *LEVELS], pl.String),
    "is_st": pl.Boolean,
}
# The widest daily limit is 30%, and new listings have none for five days.
UNADJUSTED_GAP, UNLIMITED_BARS = 0.69, 5
VWAP_SLACK = 1.1
SPLIT = 1.25
"""A change of this ratio overnight is a split rather than a dividend or rounding."""


@dataclass(frozen=True)
class MarketData:
    """Validated tables. `extras` holds the user's own numeric columns, dated by when each value was known."""

    bars: pl.DataFrame
    members: pl.DataFrame | None = None
    benchmark: pl.DataFrame | None = None
    extras: pl.DataFrame | None = None


def read_bars(path: str | Path) -> pl.DataFrame:
    """The validated bars of a data folder, or of one CSV or Parquet file, sorted by date and symbol."""
    path = Path(path)
    file = _find(path, "bars") if path.is_dir() else path
    if file is None or not file.exists():
        raise InputError(f"{path}: no bars found. Give a folder that holds bars.parquet or bars.csv.")
    return check_bars(read_table(file), str(file))


def read_folder(folder: str | Path) -> MarketData:
    bars = read_bars(folder)
    checks = {"members": check_members, "benchmark": check_benchmark, "extras": check_extras}
    files = {name: _find(Path(folder), name) for name in checks}
    return MarketData(bars, **{name: checks[name](read_table(file), str(file)) for name, file in files.items() if file})


def files_of(path: Path) -> list[Path]:
    """The files that `read_folder` reads."""
    found = (_find(path, name) for name in ("bars", "members", "benchmark", "extras"))
    return [file for file in found if file] if path.is_dir() else [path]


def read_scores(path: Path) -> pl.DataFrame:
    """Someone else's signal: `date, symbol, score`."""
    scores = conform(read_table(path), {**KEYS, "score": pl.Float64}, [*KEYS, "score"], str(path))
    return one_row_each(scores, [*KEYS], str(path)).filter(pl.col("score").is_finite())


def check_bars(frame: Any, source: str = "bars") -> pl.DataFrame:
    bars = conform(as_polars(frame), BAR_COLUMNS, [*KEYS, *PRICES, "volume"], source, keep_numbers=True)
    bars = one_row_each(bars, [*KEYS], source)
    volume = pl.col("volume")
    refuse_rows(bars, (volume < 0) | volume.is_infinite(), source, "the volume is negative or infinite. Correct it.")
    refuse_rows(
        bars,
        volume.is_null() & (pl.col("high") > pl.col("low")),
        source,
        "the price moved but the volume is empty. Fill it in.",
    )
    bars = bars.filter(volume > 0)
    if bars.is_empty():
        raise InputError(f"{source} has no row with a volume above 0. Export days on which the stocks traded.")
    bars = bars.drop(column.name for column in bars if column.name not in PRICES and not column.count())
    for name in [*PRICES, "adj_factor", "pre_close", "amount", "float_cap", "total_cap"]:
        if name in bars.columns:
            _check_positive(bars, name, source)
    refuse_rows(
        bars,
        (pl.col("high") < pl.col("low")) | ~_near_range(pl.col("open"), 1.02) | ~_near_range(pl.col("close"), 1.02),
        source,
        "the open or close lies outside low to high. Check the column order, and that no price is adjusted.",
    )
    _check_units(bars, source)
    _check_adjustment(bars, source)
    return bars


def check_members(frame: Any, source: str = "members") -> pl.DataFrame:
    schema: Schema = {"symbol": pl.String, "start": pl.Date, "end": pl.Date}
    members = conform(as_polars(frame), schema, schema, source)
    if members.is_empty():
        raise InputError(f"{source} has no rows. Remove it to use every stock.")
    refuse_rows(members, pl.col("symbol").is_null() | pl.col("start").is_null(), source, "give a symbol and a start.")
    refuse_rows(members, pl.col("end") < pl.col("start"), source, "the membership ends before it starts. Correct it.")
    return members


def check_benchmark(frame: Any, source: str = "benchmark") -> pl.DataFrame:
    schema: Schema = {"date": pl.Date, "close": pl.Float64}
    benchmark = one_row_each(conform(as_polars(frame), schema, schema, source), ["date"], source).drop_nulls()
    _check_positive(benchmark, "close", source)
    return benchmark


def check_extras(frame: Any, source: str = "extras") -> pl.DataFrame:
    return one_row_each(conform(as_polars(frame), KEYS, KEYS, source, keep_numbers=True), [*KEYS], source)


def _find(folder: Path, stem: str) -> Path | None:
    files = [file for suffix in (".parquet", ".csv") if (file := folder / f"{stem}{suffix}").is_file()]
    if len(files) > 1:
        raise InputError(f"{folder} holds both {stem}.parquet and {stem}.csv. Remove the one that is out of date.")
    return files[0] if files else None


def _check_positive(table: pl.DataFrame, name: str, source: str) -> None:
    value = pl.col(name)
    wrong = value.is_infinite() | (value < 0)
    if name in [*PRICES, "adj_factor"]:  # In the other columns an empty cell or a 0 means unknown.
        wrong = wrong | value.is_null() | (value == 0)
    refuse_rows(table, wrong, source, f"{name} must be a number above 0. Export prices as traded, with adj_factor.")


def _near_range(price: pl.Expr, slack: float) -> pl.Expr:
    return price.is_between(pl.col("low") / slack, pl.col("high") * slack)


def _check_units(bars: pl.DataFrame, source: str) -> None:
    if "amount" in bars.columns:
        odd = (pl.col("amount") > 0) & ~_near_range(pl.col("amount") / pl.col("volume"), VWAP_SLACK)
        if bars.select(odd.mean()).item() > 0.05:
            problem = "amount / volume is not a price of that day. Give shares, currency units and prices as traded."
            refuse_rows(bars, odd, source, problem)


def _check_adjustment(bars: pl.DataFrame, source: str) -> None:
    gap = pl.col("open") / pl.col("close").shift().over("symbol")
    if "adj_factor" in bars.columns:
        change = pl.col("adj_factor") / pl.col("adj_factor").shift().over("symbol")
        splits = bars.select(*KEYS, change=change, gap=gap).filter(pl.col("change") > SPLIT)
        unmoved = pl.col("gap").is_between(0.89, 1.11)
        if splits.filter(unmoved)["date"].n_unique() > max(splits["date"].n_unique() / 2, 2):
            problem = (
                "adj_factor shows a split but the price does not, so it is already adjusted. Give prices as traded."
            )
            refuse_rows(splits, unmoved, source, problem)
    elif "pre_close" not in bars.columns:
        seasoned = (pl.int_range(pl.len()).over("symbol") >= UNLIMITED_BARS) | (
            pl.col("date").min().over("symbol") == pl.col("date").min()
        )
        refuse_rows(
            bars,
            pl.col("symbol").str.contains(A_SHARE) & (gap < UNADJUSTED_GAP) & seasoned,
            source,
            "the price falls by more than any limit allows, so a split is unadjusted. Add adj_factor or pre_close.",
        )
