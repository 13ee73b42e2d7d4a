"""Read a data folder, or vendors' files in its place."""

import re
from collections.abc import Mapping
from dataclasses import replace
from datetime import date
from pathlib import Path

import polars as pl

from resgat.core.errors import ImpossibleBars, InputError
from resgat.core.notes import Note
from resgat.data.calendars import calendar_of
from resgat.data.doubts import notes_on
from resgat.data.identity import identified
from resgat.data.io.sheets import Source, as_polars, cells, column_name, is_path, name_of, open_sheets, parts_of
from resgat.data.io.tables import Schema, as_written, conform, filtered, one_row_each, read_table
from resgat.data.markets import A_SHARE, likely_market
from resgat.data.schema import BAR_COLUMNS, KEYS, LABELS, REQUIRED, MarketData
from resgat.data.store import MANIFEST, declared, is_unedited, read_manifest, table_files
from resgat.data.symbols import INDEX, NOT_STOCK, one_spelling, spelt_as, standard
from resgat.data.validation import check_benchmark, judged, typed_bars
from resgat.data.vendors.assembly import assemble
from resgat.data.vendors.files import files_under
from resgat.data.vendors.kinds import read_paths
from resgat.data.vendors.layouts import KNOWN, PLAIN, layout_of
from resgat.data.vendors.options import Options
from resgat.data.vendors.qlib import is_qlib
from resgat.data.vendors.updating import History

STRAY_SHARE, STRAY_DAYS = 0.5, 5
QLIB_SCORES = {"datetime": "date", "instrument": "symbol"}


def read_bars(path: Source, columns: Mapping[str, str] | None = None, date_order: str | None = None) -> pl.DataFrame:
    """The validated bars of a data folder, or of any file or folder that `resgat import` takes, by date and symbol.

    Args:
        path: The folder or file; or a pandas or polars frame, which is read as a file is.
        columns: For an unknown layout, its name for each of our columns, with any multiplier.
        date_order: `dmy` or `mdy`, for dates such as 01/02/2024.

    Example:
        bars = read_bars("odd.csv", columns={"date": "Day", "volume": "Lots*100"}, date_order="dmy")
    """
    return read_folder(path, Options(columns or {}, date_order)).bars


def read_folder(
    path: Source,
    options: Options | None = None,
    faults: list[str] | None = None,
    between: tuple[date, date] | None = None,
    compact: bool = False,
) -> MarketData:
    """For a data folder: with `faults`, impossible bars are listed there, not refused; `between` limits the dates; and
    `compact` leaves the names and industries of Parquet bars as categories, in a quarter of the memory."""
    path, options = Path(path).expanduser() if is_path(path) else as_polars(path), options or Options()
    if options == Options() and is_path(path) and is_data_folder(path):
        contents = read_stored(path, between, compact)
        if contents.bars.height and not is_imported(path):
            bars, found, doubts = judged(contents.bars, str(table_files(path)["bars"]), contents.actions)
            if found and faults is None:
                raise ImpossibleBars("\n".join(found))
            (faults if faults is not None else []).extend(found)
            contents = replace(contents, bars=bars, notes=[*contents.notes, *notes_on(doubts, bars.height)])
    else:
        assembled = assemble(read_paths([path], options), MarketData(), History(), options)
        contents = assembled.contents
        contents.notes.extend(assembled.standing)
    if contents.bars.is_empty():
        held = f"only the index {contents.index}" if contents.index else "no prices of a stock"
        raise InputError(
            f"{name_of(path)}: no bars found, since it holds {held}. Give it to resgat import with the bars."
        )
    return identified(replace(contents, bars=without_stray_days(contents.bars, contents.notes)))


def is_data_folder(path: Path) -> bool:
    """Whether its bars are in our own columns, and so promise our units."""
    file = table_files(path).get("bars")
    if file is None:
        return bool(path.is_dir() and read_manifest(path))
    names = max(({*map(column_name, sheet.header)} for sheet in open_sheets(file, KNOWN)), key=len)
    return set(REQUIRED) <= names or (bool(names & {"symbol"}) and layout_of([*names]) is PLAIN and "vol" not in names)


def is_imported(folder: Path) -> bool:
    """Whether its bars are as an import left them, and so have been weighed."""
    manifest = read_manifest(folder)
    return "stocks" in manifest and is_unedited(table_files(folder).get("bars", folder / "bars.parquet"), manifest)


def read_stored(folder: Path, between: tuple[date, date] | None = None, compact: bool = False) -> MarketData:
    """A data folder as it is, unjudged. `between` limits the bars to those dates, and in Parquet reads no others."""
    contents = MarketData()
    if file := table_files(folder).get("bars"):
        contents = _with_bars(contents, file, between, compact)
    return with_side_tables(
        contents, folder, contents.bars["symbol"].unique().to_list() if contents.bars.height else []
    )


def with_side_tables(contents: MarketData, folder: Path, symbols: list[str]) -> MarketData:
    """All but the bars, with the notes of the imports."""
    manifest = read_manifest(folder)
    notes = [*map(Note.restored, manifest.get("notes", [])), *contents.notes]
    contents = replace(contents, index=contents.index or manifest.get("index"), notes=notes)
    for name, file in table_files(folder).items():
        stored = declared(name)
        if name == "bars" or not (stored.by_hand or file.name in manifest.get("files", [])):
            continue
        table = as_written(stored.check(given := read_table(file, stored.columns), str(file)))
        table = table.with_columns(
            spelt_as(table[key], symbols) for key in {"symbol", "new_symbol"} & {*stored.columns}
        )
        if name == "benchmark" and "symbol" in given.columns and given["symbol"].count():
            contents = replace(contents, index=standard(str(given["symbol"].drop_nulls()[0])))
        contents = contents.with_table(name, table)
    return contents


def _with_bars(contents: MarketData, file: Path, between: tuple[date, date] | None, compact: bool) -> MarketData:
    bars = typed_bars(_cells_of_bars(file, between), str(file), compact)
    spelt = {symbol: standard(symbol) for symbol in bars["symbol"].unique()}
    same = one_spelling(set(spelt.values()))
    spelt = {old: same.get(new, new) for old, new in spelt.items()}
    if any(old != new for old, new in spelt.items()):
        bars = one_row_each(bars.with_columns(pl.col("symbol").replace(spelt)), [*KEYS], str(file))
    symbols = pl.Series(sorted(set(spelt.values())))
    if indices := symbols.filter(symbols.str.contains(INDEX)).to_list():
        if len(indices) == 1:
            benchmark = check_benchmark(bars.filter(symbol=indices[0]), str(file))
            contents = replace(contents, benchmark=benchmark, index=indices[0])
        contents.notes.append(Note("indices_among_bars", names=", ".join(indices[:8])))
        bars = filtered(bars, ~pl.col("symbol").is_in(indices))
    if others := symbols.filter(symbols.str.contains(NOT_STOCK) & symbols.str.contains(A_SHARE)).to_list():
        contents.notes.append(Note("not_stocks", count=len(others), names=", ".join(others[:8])))
        bars = filtered(bars, ~pl.col("symbol").is_in(others))
    bars = bars.filter(pl.col("date").is_between(*between)) if between else bars
    return replace(contents, bars=bars)


def _cells_of_bars(file: Path, between: tuple[date, date] | None) -> pl.DataFrame:
    """Parquet is read a column at a time, and straight into our types, so that no second copy is ever held."""
    sheet = open_sheets(file, BAR_COLUMNS, between)[0] if file.suffix.lower() == ".parquet" else None
    if sheet is None or not isinstance(sheet.rows, pl.LazyFrame):
        return read_table(file, BAR_COLUMNS, between)
    columns = []
    for n, (name, kind) in enumerate(sheet.rows.collect_schema().items()):
        column, ours = pl.nth(n), column_name(name)
        if kind.is_numeric() and BAR_COLUMNS.get(ours) is pl.Float64:
            column = column.cast(pl.Float64)
        elif kind == pl.String and ours in LABELS:
            column = column.cast(pl.Categorical)
        columns.append(
            cells(replace(sheet, header=[name], rows=sheet.rows.select(column))).to_series().rechunk().alias(name)
        )
    return pl.DataFrame(columns)


def without_stray_days(bars: pl.DataFrame, notes: list[Note]) -> pl.DataFrame:
    """A date belongs to the calendar if the exchange was open, or if the bulk of the stocks have a bar on it."""
    days = bars["date"].rle().struct.unnest()
    weekdays = days["value"].dt.weekday()
    if (weekdays == 7).sum() > 2 and not weekdays.is_in([5, 6]).any():
        raise InputError(
            "The bars fall on Sundays and never on Fridays. Save dates in the exchange's time, not in UTC."
        )
    usual = pl.col("len").shift().rolling_max(STRAY_DAYS, min_samples=1).fill_null(pl.col("len").shift(-1))
    thin = days.filter(pl.col("len") < STRAY_SHARE * usual)["value"]
    if thin.is_empty():
        return bars
    market = likely_market(bars["symbol"].unique().to_list())
    stray = thin.filter(pl.Series(calendar_of(market).is_closed(thin.to_numpy())))
    if stray.is_empty():
        return bars
    notes.append(Note("stray_days", count=len(stray), date=stray[0]))
    return filtered(bars, ~pl.col("date").is_in(stray.implode()))


def symbols_in(path: Path) -> list[str]:
    """The stocks' symbols, from Parquet without reading the rest."""
    file = table_files(path).get("bars")
    if not (
        file
        and file.suffix == ".parquet"
        and is_data_folder(path)
        and "symbol" in pl.read_parquet_schema(parts_of(file)[0])
    ):
        return read_bars(path)["symbol"].unique().to_list()
    symbols = (
        pl.scan_parquet(parts_of(file), glob=False)
        .select(pl.col("symbol").unique().cast(pl.String))
        .collect()["symbol"]
    )
    return [spelt for symbol in symbols.drop_nulls() if not re.match(INDEX, spelt := standard(symbol))]


def files_of(path: Path) -> list[Path]:
    """The files that `read_folder` may read."""
    if is_qlib(path):
        return sorted(file for file in path.rglob("*") if file.suffix in (".bin", ".txt"))
    if not path.exists():
        raise InputError(f"{path}: no bars found, since there is no such file or folder.")
    tables = (
        [part for file in table_files(path).values() for part in parts_of(file)]
        if is_data_folder(path)
        else files_under(path)
    )
    return tables + ([path / MANIFEST] if (path / MANIFEST).is_file() else [])


def read_scores(path: Source, symbols: list[str]) -> pl.DataFrame:
    """Someone else's signal: `date, symbol, score`."""
    schema: Schema = {**KEYS, "score": pl.Float64}
    if name_of(path).endswith(".pkl"):
        raise InputError(f"{path} is a pickle, which can run code. Export it: pandas.read_pickle(...).to_csv(...)")
    table = read_table(path, [*schema, *QLIB_SCORES])
    table = table.rename(
        {theirs: ours for theirs, ours in QLIB_SCORES.items() if ours not in table.columns}, strict=False
    )
    scores = conform(table, schema, schema, name_of(path))
    scores = scores.with_columns(spelt_as(scores["symbol"], symbols))
    return one_row_each(scores, [*KEYS], name_of(path)).filter(pl.col("score").is_finite())
