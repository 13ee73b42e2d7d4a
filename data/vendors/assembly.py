"""Sort typed tables by what they hold, and put them together with what is already stored."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from datetime import date
from functools import reduce
from pathlib import Path

import numpy as np
import polars as pl

from resgat.core.errors import InputError
from resgat.core.notes import Note, added_up
from resgat.core.threads import in_threads
from resgat.data.io.sheets import Source, is_path, name_of
from resgat.data.io.tables import distinct, one_row_each, refuse_rows
from resgat.data.markets import A_SHARE, is_a_share
from resgat.data.schema import BAR_COLUMNS, KEYS, LEVELS, PRICES, REQUIRED, STATEMENT_KEYS, MarketData
from resgat.data.store import ROW_GROUP
from resgat.data.symbols import spelt_as
from resgat.data.universes import MEMBERS
from resgat.data.validation import BY_PERIOD, check_benchmark, dated_by_period
from resgat.data.vendors import side_tables as side_tables
from resgat.data.vendors.files import Options, Table, files_under, read_files
from resgat.data.vendors.layouts import COLUMNS, PLAIN
from resgat.data.vendors.lists import with_list
from resgat.data.vendors.merging import merge_whole
from resgat.data.vendors.prices import as_traded, by_stock, split_indices
from resgat.data.vendors.qlib import is_qlib, read_qlib
from resgat.data.vendors.statements import merge_statements
from resgat.data.vendors.updating import FACTORS, with_stored

INDEX_JUMP = 0.1
UNDATED = date(1900, 1, 1)
FACTS = {*FACTORS, "float_cap", "total_cap", "is_st"}


def read_paths(sources: Sequence[Source], options: Options, notes: list[Note]) -> list[Table]:
    paths, frames = [Path(source) for source in sources if is_path(source)], [s for s in sources if not is_path(s)]
    tables = [table for path in paths if is_qlib(path) for table in read_qlib(path, options.universe)]
    for path in paths:
        if not path.exists():
            raise InputError(f"{path}: no bars found, since there is no such file or folder.")
    files = [*dict.fromkeys(file for path in paths if not is_qlib(path) for file in files_under(path)), *frames]
    tables += read_files(files, options, notes)
    if not (tables := [table for table in tables if table.rows.height]):
        problem = "it holds no rows" if files else "it holds no CSV, text, Excel or Parquet file"
        raise InputError(f"{', '.join(map(name_of, sources[:3]))}: no bars found, since {problem}.")
    return tables


def assemble(tables: list[Table], stored: MarketData, options: Options) -> MarketData:
    """It empties `tables`, so that their memory is freed on the way."""
    kinds = defaultdict(list)
    while tables:
        table = tables.pop(0)
        kinds[_kind(table)].append(table)
    notes: list[Note] = []
    old = stored.bars if stored.bars.height else None
    facts, new_extras = _facts(kinds["facts"], [old, *(table.rows for table in kinds["bars"])])
    halts = [table.rows.filter(volume=0).select(*KEYS) for table in kinds["bars"] if old is not None]
    new, indices = _bars(kinds.pop("bars", []), facts, notes)
    bars = with_stored(old, new, facts, halts, notes)
    notes[:] = added_up(notes)
    symbols = [] if bars is None else bars["symbol"].unique().to_list()
    if len(markets := {is_a_share(symbol): symbol for symbol in symbols if re.search(rf"{A_SHARE}|^\D+$", symbol)}) > 1:
        raise InputError(f"{markets[True]} and {markets[False]} are of two markets. Keep each in a folder of its own.")

    def joined(tables: list[Table]) -> pl.DataFrame:
        rows = pl.concat(
            [table.rows.with_columns(pl.col("_source").cast(pl.String)) for table in tables], how="diagonal"
        )
        return rows.with_columns(spelt_as(rows["symbol"], symbols))

    lists, labels = (joined(kinds[kind]) if kinds[kind] else None for kind in ("lists", "industries"))
    extras = reduce(side_tables.with_extras, new_extras, stored.extras)
    result = replace(stored, bars=stored.bars if bars is None else bars, extras=extras, notes=notes)
    if kinds["statements"]:
        statements = joined(kinds["statements"]).drop("_source")
        result = replace(result, fundamentals=merge_statements(stored.fundamentals, [statements]))
    by_universe = defaultdict(list)
    for kind in ("memberships", "lists"):
        for table in kinds[kind]:
            by_universe[kind, table.universe or options.as_universe or MEMBERS].append(table)
    if options.as_universe and not by_universe:
        raise InputError(f"--as {options.as_universe}: the files hold no list of members or weights.")
    for (_, name), group in by_universe.items():
        result = with_list(result, name, joined(group), options.universe)
    if labels is not None:
        result = _with_labels(result, labels)
    if result.bars.height and result.industries is not None and (new is not None or labels is not None):
        result = replace(result, bars=side_tables.with_industries(result.bars, result.industries, notes))
    result = _with_index(result, [*indices, *(table.rows for table in kinds["index"])], lists, options)
    return replace(result, bars=_finished(result.bars)) if result.bars.height else result


def _kind(table: Table) -> str:
    rows = table.rows
    given, source = set(rows.columns), rows["_source"][0]
    if {*STATEMENT_KEYS} <= given:
        return "statements"
    listing = {"start", "end"} <= given or given <= {*KEYS, "name", "index", "_source"}
    if listing and table.unknown and not (table.layout is PLAIN and {"start", "end"} <= given):
        raise InputError(
            f"{source} has the column '{table.unknown[0]}', so it may not be a list of members, and is nothing else "
            "that is known. Leave the file out; or, if it is such a list, that column."
        )
    if {"start", "end"} <= given and "close" not in given:
        return "memberships"
    if set(REQUIRED) <= given:
        return "bars"
    is_index = rows["symbol"].str.contains(r"^\^|^(000\d{3}\.SH|399\d{3}\.SZ)$").all()
    if {"date", "close"} <= given and is_index:
        return "index"
    if not given & {"open", "high", "low"} and not is_index:
        if given & set(LEVELS):
            return "industries"
        if "date" in given and ("index_weight" in given or given <= {*KEYS, "name", "index", "_source"}):
            return "lists"
        if (
            "date" in given
            and ("close" not in given or given - {*KEYS, "close", "volume", "amount", "name", "_source"})
            and "volume" not in given
        ):
            return "facts"
    needed = REQUIRED if given & set(PRICES) else KEYS
    absent = [name for name in needed if name not in given] or ["close"]
    shown = ", ".join(name for name in rows.columns if name[0] != "_")
    raise InputError(
        f"{source} lacks the column '{absent[0]}'. It needs {', '.join(needed)}; it has {shown}. Export it with "
        f"them, or point to it: --column {absent[0]}=THEIRS."
    )


def _facts(tables: list[Table], bars: list[pl.DataFrame | None]) -> tuple[list[pl.DataFrame], list[pl.DataFrame]]:
    """What belongs in the bars; and the user's own figures, which may be dated between trading days."""
    alike, facts, extras = defaultdict(list), [], []
    ours = {*FACTS, *(name for table in bars if table is not None for name in table.columns)}
    for table in tables:
        alike[tuple(table.rows.columns)].append(table.rows.with_columns(pl.col("_source").cast(pl.String)))
    for rows in map(pl.concat, alike.values()):
        rows = one_row_each(rows, [*KEYS], "")
        names = [name for name in rows.columns if name[0] != "_" and (name in FACTS or name not in COLUMNS)]
        facts.append(rows.select(*KEYS, *(name for name in names if name in ours)))
        extras.append(rows.select(*KEYS, *(name for name in names if name not in ours)))
        if early := dated_by_period(rows.select(*KEYS, *(name for name in names if name not in FACTS))):
            raise InputError(f"{rows['_source'][0]}, column '{early[0]}': {BY_PERIOD}")
    return [rows for rows in facts if rows.width > len(KEYS)], [rows for rows in extras if rows.width > len(KEYS)]


def _bars(
    tables: list[Table], facts: list[pl.DataFrame], notes: list[Note]
) -> tuple[pl.DataFrame | None, list[pl.DataFrame]]:
    """Tables that share no stock are worked on apart, on all cores and within the processor's cache."""
    alike = defaultdict(list)
    while tables:
        table = tables.pop(0)
        alike[table.layout.name].append(table)
    jobs: list = []
    for group in alike.values():
        symbols = in_threads(lambda table: distinct(table.rows["symbol"]), group)
        if pl.concat(symbols).is_duplicated().any():
            rows = [table.rows.with_columns(pl.col("_source").cast(pl.String)) for table in group]
            group[:] = [Table(group[0].layout, pl.concat(rows, how="diagonal"))]
        jobs += group
    several = len(alike) > 1
    alike.clear()

    def convert(n: int) -> tuple[pl.DataFrame, pl.DataFrame]:
        layout, rows, jobs[n] = jobs[n].layout, jobs[n].rows, None
        stocks, indices = split_indices(by_stock(reduce(side_tables.with_facts, facts, rows)))
        return as_traded(stocks, layout, notes), indices

    results = in_threads(convert, range(len(jobs)))
    parts, indices = [bars for bars, _ in results if bars.height], [rows for _, rows in results if rows.height]
    del results
    if not parts:
        if jobs and not indices:
            raise InputError("The files have no row with a volume above 0. Export days on which the stocks traded.")
        return None, indices
    if several and pl.concat(part["symbol"].unique() for part in parts).is_duplicated().any():
        return reduce(_merge_agreeing, parts), indices
    return _by_date(parts), indices


def _merge_agreeing(first: pl.DataFrame, second: pl.DataFrame) -> pl.DataFrame:
    refuse_rows(
        first.join(second, on=[*KEYS]),
        (pl.col("close") / pl.col("close_right") - 1).abs() > 0.01,
        "The files",
        "two vendors give different closes. Import one at a time: the later replaces the earlier.",
    )
    return merge_whole(first, second)


def _by_date(parts: list[pl.DataFrame]) -> pl.DataFrame:
    """From parts sorted by stock to one table sorted by date and symbol. It empties `parts`."""
    columns = pl.concat(parts, how="diagonal").to_dict()
    parts.clear()
    runs = columns["symbol"].rle().struct.unnest()
    lengths, ranks = runs["len"].to_numpy().astype(np.int64), runs["value"].arg_sort().to_numpy()
    starts = np.cumsum(lengths) - lengths
    by_symbol = np.concatenate([np.arange(starts[run], starts[run] + lengths[run], dtype=np.uint32) for run in ranks])
    days = columns["date"].to_physical().to_numpy()
    days = (days - days.min()).astype(np.min_scalar_type(days.max() - days.min()))  # numpy sorts 16 bits by counting.
    order = pl.Series(by_symbol[np.argsort(days[by_symbol], kind="stable")])

    def reordered(name: str) -> pl.Series:
        """In pieces, which can take the memory of the columns before. Fresh memory costs more than the copying."""
        whole = columns.pop(name).rechunk()
        return pl.concat([whole.gather(order[row : row + ROW_GROUP]) for row in range(0, len(order), ROW_GROUP)])

    return pl.DataFrame(in_threads(reordered, list(columns)))


def _with_labels(held: MarketData, labels: pl.DataFrame) -> MarketData:
    if "date" not in labels.columns:
        held.notes.append(Note("undated_industries"))
        labels = labels.with_columns(date=UNDATED)
    # An undated name would carry today's ST flag into the past.
    names = [name for name in side_tables.LABELS if name in labels.columns]
    labels = labels.select(*KEYS, *names).drop_nulls([*KEYS])
    labels = labels.with_columns(pl.when(pl.col("date") > UNDATED).then(pl.col("^name$")).name.keep())
    tables = [table for table in (held.industries, labels) if table is not None]
    return replace(held, industries=side_tables.changes_only(pl.concat(tables, how="diagonal")))


def _with_index(
    held: MarketData, tables: list[pl.DataFrame], lists: pl.DataFrame | None, options: Options
) -> MarketData:
    """The index asked for, or else the stored one, that of the members, or the only one."""
    if not tables:
        return held
    rows = pl.concat(table.select(*KEYS, "close") for table in tables).filter(pl.col("close") != 0)
    if not (names := rows["symbol"].unique().sort().to_list()):
        raise InputError(f"{tables[0]['_source'][0]} has no close above 0. Export the index again.")
    likely = [held.index, *(lists["index"].unique() if lists is not None and "index" in lists.columns else [])]
    wanted = options.benchmark or next((name for name in likely if name in names), None)
    if not wanted and (len(names) > 1 or (held.benchmark is not None and names != ["^benchmark"])):
        held.notes.append(Note("indices_left_out", names=", ".join(names[:8])))
        return held
    rows = side_tables.one_index(rows, "symbol", wanted, "--benchmark")
    index, benchmark = rows["symbol"][0], check_benchmark(rows, f"The index {rows['symbol'][0]}")
    if held.benchmark is not None and index == (held.index or "^benchmark"):
        nearest = benchmark.join_asof(held.benchmark, on="date", strategy="nearest", coalesce=False)
        days, ratio = (
            (pl.col("date") - pl.col("date_right")).dt.total_days().abs(),
            pl.col("close") / pl.col("close_right"),
        )
        meeting = (
            nearest.filter(days == days.min()).select(ratio.median().log().abs() / (days.min() + 0.1).sqrt()).item()
        )
        if index == "^benchmark" and meeting > INDEX_JUMP:
            raise InputError(
                "The new index does not continue the stored one. To replace it, delete benchmark.csv first."
            )
        benchmark = pl.concat([held.benchmark, benchmark]).unique("date", keep="last").sort("date")
    return replace(held, benchmark=benchmark, index=index)


def _finished(bars: pl.DataFrame) -> pl.DataFrame:
    """Our columns first. Once any stock has a factor, one without has 1."""
    if "is_adjusted" in bars.columns:
        flags = bars["is_adjusted"].fill_null(False)
        bars = bars.with_columns(flags) if flags.any() else bars.drop("is_adjusted")
    if "adj_factor" in bars.columns or "is_adjusted" in bars.columns:
        bars = bars.with_columns(
            adj_factor=pl.col("adj_factor").fill_null(1.0) if "adj_factor" in bars.columns else 1.0
        )
    empty = [column.name for column in bars if not column.count()]
    return bars.select(*(name for name in BAR_COLUMNS if name in bars.columns), pl.exclude(*BAR_COLUMNS)).drop(empty)
