"""Put an import's tables together with what is already stored."""

from collections import defaultdict
from dataclasses import replace
from datetime import date
from functools import reduce
from typing import NamedTuple

import polars as pl

from resgat.core.errors import InputError
from resgat.core.notes import Note, added_up
from resgat.core.threads import in_threads
from resgat.data.actions import ACTION_KEYS, ex_dates
from resgat.data.doubts import doubts_of, notes_on
from resgat.data.ex_dates import EVIDENCE
from resgat.data.io.tables import distinct, one_row_each
from resgat.data.markets import A_SHARE
from resgat.data.schema import KEYS, LABELS, LEVELS, MarketData
from resgat.data.symbols import one_spelling, spelt_as
from resgat.data.universes import MEMBERS
from resgat.data.validation import BY_PERIOD, check_benchmark, dated_by_period
from resgat.data.vendors import side_tables
from resgat.data.vendors.files import Table
from resgat.data.vendors.kinds import FACTS, Tables
from resgat.data.vendors.layouts import COLUMNS
from resgat.data.vendors.lists import with_list
from resgat.data.vendors.options import Options
from resgat.data.vendors.prices import Sorted, as_traded
from resgat.data.vendors.statements import merge_statements
from resgat.data.vendors.updating import Counts, History, accepted, updated

INDEX_JUMP = 0.1
UNDATED = date(1900, 1, 1)


class Assembled(NamedTuple):
    contents: MarketData
    """Its bars are those of `history`, without their EVIDENCE. Its notes are this import's."""
    history: History
    counts: Counts
    raised: pl.DataFrame
    """This import's doubts."""
    standing: list[Note]
    """What is to be said of all the bars, whichever import brought them."""


def first_day(tables: Tables, doubts: pl.DataFrame, options: Options) -> date:
    """The earliest bar that the import can change."""
    days = list(accepted(doubts, options)["date"])
    for kind in ("bars", "figures", "industries", "corporate actions"):
        days += [
            table.rows["date"].min() if "date" in table.rows.columns else UNDATED for table in tables.by_kind[kind]
        ]
    return min(filter(None, days), default=date.max)


def assemble(tables: Tables, stored: MarketData, history: History, options: Options) -> Assembled:
    """`stored` has the tables besides the bars. It empties `tables`, so that their memory is freed on the way."""
    kinds, notes, since = tables.by_kind, list(tables.notes), first_day(tables, history.doubts, options)
    columns = {*history.bars.columns, *(name for table in kinds["bars"] for name in table.rows.columns)}
    has_bars = bool(kinds["bars"])
    parts, symbols = _bars(kinds.pop("bars"), history, notes)
    indices = [part.indices for part in parts if part.indices.height]
    if has_bars and not (symbols or indices or any(rows.height for part in parts for rows in part.faults)):
        only = "only funds, bonds or B-shares" if any(part.others for part in parts) else "no row with a volume above 0"
        raise InputError(f"The files have {only}. Export days on which stocks traded.")

    def spelt(rows: pl.DataFrame) -> pl.DataFrame:
        names = {"symbol", "new_symbol"} & {*rows.columns}
        return rows.with_columns(*(spelt_as(rows[name], symbols) for name in names), pl.col("_source").cast(pl.String))

    def joined(tables: list[Table]) -> pl.DataFrame:
        return pl.concat([spelt(table.rows) for table in tables], how="diagonal")

    facts, extras = _figures([spelt(table.rows) for table in kinds["figures"]], columns, symbols)
    result = replace(stored, extras=reduce(side_tables.with_extras, extras, stored.extras), notes=notes)
    if kinds["corporate actions"]:
        rows = [
            table for table in (stored.actions, joined(kinds["corporate actions"]).drop("_source")) if table is not None
        ]
        result = replace(result, actions=pl.concat(rows).unique([*ACTION_KEYS], keep="last").sort(*ACTION_KEYS))
    sources = [source for files in tables.readings.values() for source in files]
    history = replace(history, doubts=_with_files(history.doubts, sources, tables.failed))
    counts, raised = Counts(), history.doubts.filter(pl.col("file").is_in(list(tables.failed)), reason="file")
    if since < date.max or parts:
        events = None if result.actions is None else ex_dates(result.actions)
        history, counts, doubts = updated(history, parts, facts, events, since, options)
        raised = pl.concat([raised, doubts], how="diagonal")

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
        result = with_list(result, name, joined(group), options)
    if kinds["industries"]:
        result = _with_labels(
            result, pl.concat([_labels(spelt(t.rows), notes) for t in kinds["industries"]], how="diagonal")
        )
    if history.bars.height and result.industries is not None and since < date.max:
        bars = side_tables.with_industries(history.bars, result.industries, notes)
        relabelled = bars.select(
            pl.any_horizontal(
                pl.col(name).ne_missing(history.bars.get_column(name, default=None))
                for name in LABELS
                if name in bars.columns
            ).sum()
        ).item()
        history, counts = (
            replace(history, bars=bars),
            counts._replace(replaced=max(counts.replaced, relabelled - counts.added)),
        )
    lists = joined(kinds["lists"]) if kinds["lists"] else None
    result = _with_index(result, [*indices, *(table.rows for table in kinds["index"])], lists, options)
    standing = [*_lost_dividends(history), *notes_on(history.doubts, history.count)]
    return Assembled(
        replace(result, bars=_visible(history.bars, "adj_factor" in stored.bars.columns)),
        history,
        counts,
        raised,
        standing,
    )


def _bars(tables: list[Table], history: History, notes: list[Note]) -> tuple[list[Sorted], list[str]]:
    """The tables as traded, on all cores; and the symbols of the folder as it will be. It empties `tables`."""
    jobs: list = []
    days = defaultdict(list)
    while tables:
        table = tables.pop(0)
        dates = table.rows.head(1000).group_by("_source").agg(pl.col("date").n_unique())["date"]
        if (dates == 1).all() and table.rows.select(pl.col("date").n_unique() <= pl.col("_source").n_unique()).item():
            days[table.layout.name, table.layout.basis].append(table)
        else:
            jobs.append((table.layout, table.rows, False))
    for group in days.values():
        rows = pl.concat(
            [table.rows.with_columns(pl.col("_source").cast(pl.String)) for table in group], how="diagonal"
        )
        jobs.append((group[0].layout, rows, True))
    days.clear()
    given = {symbol for found in in_threads(lambda job: distinct(job[1]["symbol"]), jobs) for symbol in found}
    spelling = one_spelling(given, history.stocks)
    found: list[Note] = []

    def convert(n: int) -> Sorted:
        (layout, rows, one_download), jobs[n] = jobs[n], None
        return as_traded(
            rows.with_columns(pl.col("symbol").replace(spelling)) if spelling else rows, layout, found, one_download
        )

    parts = in_threads(convert, range(len(jobs)))
    if others := sorted({symbol for part in parts for symbol in part.others}):
        notes.append(Note("not_stocks", count=len(others), names=", ".join(others[:8])))
    notes += added_up(found)
    indices = {symbol for part in parts for symbol in part.indices["symbol"].unique()}
    symbols = sorted(
        {*history.stocks, *(symbol for part in parts for symbol in distinct(part.bars["symbol"]))} - indices
    )
    codes, tickers = (
        pl.Series(symbols, dtype=pl.String).str.extract(kind, 0).drop_nulls() for kind in (A_SHARE, r"^\D+$")
    )
    if len(codes) and len(tickers):
        raise InputError(f"{codes[-1]} and {tickers[-1]} are of two markets. Keep each in a folder of its own.")
    return parts, symbols


def _figures(tables: list[pl.DataFrame], columns: set[str], symbols: list[str]) -> tuple[list[pl.DataFrame], ...]:
    """What belongs in the bars; and the user's own figures, which may be dated between trading days."""
    alike, facts, extras, ours = defaultdict(list), [], [], FACTS | columns
    for rows in tables:
        alike[tuple(rows.columns)].append(rows)
    for rows in map(pl.concat, alike.values()):
        names = [name for name in rows.columns if name[0] != "_" and (name in FACTS or name not in COLUMNS)]
        rows = one_row_each(rows.select(*KEYS, *names, "_source"), [*KEYS], "")
        if early := dated_by_period(rows.select(*KEYS, *(name for name in names if name not in FACTS))):
            raise InputError(f"{rows['_source'][0]}, column '{early[0]}': {BY_PERIOD}")
        if "adj_factor" in names and _only_changes(rows):
            rows, names = (
                rows.rename({"adj_factor": "event_factor"}),
                [n.replace("adj_factor", "event_factor") for n in names],
            )
        if "event_factor" in names and not rows["symbol"].is_in(symbols).any():
            raise InputError(
                f"{rows['_source'][0]} matches no bar. Import ex-dates together with their bars, or after them."
            )
        possible = pl.col("^(adj_factor|event_factor|float_cap|total_cap)$")
        rows = rows.with_columns(pl.when(possible.is_between(0, float("inf"), "none")).then(possible).name.keep())
        facts.append(rows.select(*KEYS, *(name for name in names if name in ours)))
        extras.append(rows.select(*KEYS, *(name for name in names if name not in ours)))
    return tuple([rows for rows in tables if rows.width > len(KEYS)] for tables in (facts, extras))


def _only_changes(factors: pl.DataFrame) -> bool:
    """Whether a table of factors has a row for each ex-date, and not for each day."""
    moves = factors.select(pl.col("adj_factor", "date").diff().over("symbol")).drop_nulls()
    return bool(
        moves.height
        and moves.select((pl.col("adj_factor") != 0).all() & (pl.col("date").dt.total_days().median() > 10)).item()
    )


def _with_files(doubts: pl.DataFrame, read: list[str], failed: dict[str, str]) -> pl.DataFrame:
    """A file that comes again answers what was said of it as a whole, and of its rows without a date or a symbol."""
    if doubts.is_empty() and not failed:
        return doubts
    again = pl.col("file").is_in([*read, *failed]) & (pl.col("date").is_null() | pl.col("symbol").is_null())
    rows = pl.DataFrame({"_source": list(failed), "_detail": list(failed.values())}).with_columns(
        _reason=pl.lit("file")
    )
    return pl.concat([doubts.filter(~again.fill_null(False)), *([doubts_of(rows)] if failed else [])], how="diagonal")


def _lost_dividends(history: History) -> list[Note]:
    untold = [symbol for symbol, bars in history.stocks.items() if bars]
    return (
        [Note("dividends_lost", count=len(untold), bars=sum(history.stocks.values()), symbol=untold[0])]
        if untold
        else []
    )


def _visible(bars: pl.DataFrame, had_factor: bool) -> pl.DataFrame:
    """Once any stock has a sign of its ex-dates, all have a factor."""
    if bars.is_empty():
        return pl.DataFrame()
    has_factor = (
        had_factor
        or {"pre_close", "_factor", "_return"} & {c.name for c in bars if c.count()}
        or (bars["adj_factor"] != 1).any()
    )
    idle = [name for name in ["is_adjusted"] if name in bars.columns and not bars[name].any()]
    empty = [column.name for column in bars if not column.count()]
    return bars.drop({*EVIDENCE, *idle, *empty, *([] if has_factor else ["adj_factor"])}, strict=False)


def _labels(rows: pl.DataFrame, notes: list[Note]) -> pl.DataFrame:
    """Dated by `date` or by the `start` of a spell. A name beside a spell, or without a date, is today's: its ST flag
    would be hindsight."""
    if "index" in rows.columns and not {*LEVELS} & {*rows.columns}:
        rows = rows.rename({"index": "sector"})
    if "start" in rows.columns:
        rows = rows.drop("name", strict=False).with_columns(date="start")
    elif "date" not in rows.columns:
        notes.append(Note("undated_industries"))
        rows = rows.drop("name", strict=False).with_columns(date=UNDATED)
    rows = side_tables.with_levels(rows)
    return rows.select(*KEYS, *(name for name in LABELS if name in rows.columns)).drop_nulls([*KEYS])


def _with_labels(held: MarketData, labels: pl.DataFrame) -> MarketData:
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
