"""Apply an import's bars, halts, factors and caps to the latest part of the stored bars."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from datetime import date
from typing import NamedTuple

import numpy as np
import polars as pl

from resgat.core.errors import InputError
from resgat.core.threads import in_threads
from resgat.data.doubts import ACCEPTABLE, DOUBT_COLUMNS, HELD, IS_NAMED, NAMED, doubts_of, no_doubts, problems
from resgat.data.ex_dates import EVIDENCE, LOT_ROWS, MARKET_STOCKS, UNLIMITED_BARS, Context
from resgat.data.io.tables import distinct
from resgat.data.schema import BAR_COLUMNS, KEYS
from resgat.data.vendors.merging import Lot, Terms, weighed
from resgat.data.vendors.options import Options
from resgat.data.vendors.prices import Sorted

LEAD_IN = UNLIMITED_BARS + 1
WEIGHED_AGAIN = [*HELD, "displaces"]
IS_FAULT = ~IS_NAMED & ~pl.col("reason").is_in(WEIGHED_AGAIN)
NO_ROWS = pl.DataFrame(schema=KEYS)


@dataclass(frozen=True)
class History:
    """What importing keeps of the bars. Tables are by date and symbol."""

    bars: pl.DataFrame = field(default_factory=NO_ROWS.clone)
    """Those from some day on, with their EVIDENCE."""
    earlier: Callable[[list[str] | None], pl.DataFrame] | None = None
    """Fetches some stocks' bars from before that day, or all for None, if there are any."""
    doubts: pl.DataFrame = field(default_factory=no_doubts)
    waiting: pl.DataFrame = field(default_factory=NO_ROWS.clone)
    """Rows that have no bar: halts, factors and caps, and the EVIDENCE of rows that are held back."""
    stocks: dict[str, int] = field(default_factory=dict)
    """Each stock, and on how many of its bars nothing would have shown an ex-date."""
    days: np.ndarray = field(default_factory=lambda: np.zeros(0, "datetime64[D]"))
    count: int = 0


class Counts(NamedTuple):
    added: int = 0
    replaced: int = 0
    removed: int = 0


def updated(
    history: History,
    parts: list[Sorted],
    facts: list[pl.DataFrame],
    events: pl.DataFrame | None,
    since: date,
    options: Options,
) -> tuple[History, Counts, pl.DataFrame]:
    """The new history, what changed in its bars, and this import's doubts. It empties `parts`, to free their memory."""
    new = [part.bars for part in parts if part.bars.height]
    faults, halts = [rows for part in parts for rows in part.faults], _joined(part.halts for part in parts)
    parts.clear()
    brought, count = _joined(_runs(rows) for rows in [*new, *faults]), history.bars.height
    history, waived, again = _with_accepted(history, options)
    new += [again] if again.height else []
    history, faulty = _with_faults(history, new, faults, halts, options.remove)

    recent = pl.col("date") >= since
    reopened = history.doubts.filter(recent, pl.col("reason").is_in([*NAMED, *WEIGHED_AGAIN]))
    between_bars = _joined(
        rows.select(*KEYS).filter(recent).drop_nulls() for rows in (events, halts, faulty) if rows is not None
    )
    lot_of = _lots_of(new, [*facts, between_bars, reopened], history)
    touched, cut = pl.col("symbol").is_in(list(lot_of)), history.bars["date"].search_sorted(since, "left")
    lead_in = _lead_in(
        history.bars[:cut].filter(touched), [symbol for symbol in lot_of if symbol in history.stocks], history.earlier
    )
    old = _joined([lead_in, history.bars[cut:].filter(touched)]).sort("symbol", "date")
    held = _held(history.doubts, history.waiting, lead_in, touched)
    marks = _joined(
        [waived, *(rows.select(*KEYS, _accepted=False) for rows in (reopened, _next_bars(between_bars, old)))]
    )
    context = _context(history, new, faulty, events, len({*history.stocks, *lot_of}))
    terms = Terms(context, since, marks.unique([*KEYS], keep="first"), options.remove)

    early = history.waiting.drop("^_.*$").filter(touched)
    tables = [old], [held], new, [early, *facts] if early.width > len(KEYS) else facts
    rows, found, stocks = _weighed_in_lots([_by_lot(each, lot_of) for each in tables], new, terms, history.stocks)
    changed = pl.concat([pl.Series(dtype=pl.Boolean), *(part["_changed"] for part in rows)])
    rows.append(history.bars[cut:].filter(~touched).sort("symbol", "date"))
    bars = _joined([history.bars[:cut], _by_date(rows)])
    if count and bars.is_empty():
        raise InputError("--remove would leave no bar. To start again, import into a new folder.")
    counts = Counts(changed.null_count(), int(changed.sum()), count + changed.null_count() - bars.height)

    raised = _joined([faulty, *(doubts_of(rows.drop("adj_factor", strict=False)) for rows in found)]).filter(
        recent.fill_null(True)
    )
    _refuse_if_mostly_doubtful(raised, brought, options)
    doubts = _joined([history.doubts.join(reopened, on=[*KEYS, "reason"], how="anti"), raised])
    if doubts.height:
        doubts = doubts.with_columns(stored=pl.when(recent).then(_have_bars(doubts, bars)).otherwise("stored"))
    days = history.days[history.days < np.datetime64(since)], bars[cut:]["date"].rle().struct.field("value").to_numpy()
    history = replace(
        history,
        bars=_finished(bars),
        doubts=doubts.unique(maintain_order=True).sort(*KEYS, "reason", maintain_order=True),
        waiting=_still_waiting(history.waiting, found, facts, bars),
        stocks=stocks,
        days=np.concatenate(days),
        count=history.count + counts.added - counts.removed,
    )
    return history, counts, raised


def _with_faults(
    history: History, new: list[pl.DataFrame], faults: list[pl.DataFrame], halts: pl.DataFrame, remove: bool
) -> tuple[History, pl.DataFrame]:
    """The history with the halts, and without the faults of rows that have come again; and the new faults."""
    bars, doubts, waiting = history.bars, history.doubts, history.waiting
    if remove:
        no_volume = [rows.filter(pl.col("volume").fill_null(0) == 0, _reason="volume").select(*KEYS) for rows in faults]
        bars = bars.join(_joined([halts, *no_volume]), on=[*KEYS], how="anti", maintain_order="left")
    if halts.height:
        faults = [*faults, halts.join(bars, on=[*KEYS], how="semi").with_columns(_reason=pl.lit("no_trade"))]
        waiting = _upserted(waiting, halts.select(*KEYS, _halted=True).join(bars, on=[*KEYS], how="anti"))
    if doubts.height:
        sent = _joined(rows.select(*KEYS) for rows in [*new, *faults, halts])
        doubts = doubts.join(
            doubts.filter(IS_FAULT).join(sent, on=[*KEYS], how="semi"), on=[*KEYS, "reason"], how="anti"
        )
    return replace(history, bars=bars, doubts=doubts, waiting=waiting), _joined(map(doubts_of, faults), no_doubts())


def _context(
    history: History, new: list[pl.DataFrame], faulty: pl.DataFrame, events: pl.DataFrame | None, stocks: int
) -> Context:
    days = np.unique(np.concatenate([history.days, *(rows["date"].unique().to_numpy() for rows in new)]))
    skipped = _joined(table.filter(IS_FAULT).select(*KEYS).drop_nulls() for table in (history.doubts, faulty))
    halts = history.waiting.filter("_halted").select(*KEYS) if "_halted" in history.waiting.columns else None
    return Context(events, halts, skipped.unique(), days if stocks >= MARKET_STOCKS else None)


def _next_bars(days: pl.DataFrame, bars: pl.DataFrame) -> pl.DataFrame:
    """For each `date, symbol`, that stock's first bar from then on."""
    later = bars.select(*KEYS, bar="date").sort("date")
    found = days.sort("date").join_asof(later, on="date", by="symbol", strategy="forward", check_sortedness=False)
    return found.select("symbol", date="bar")


def _weighed_in_lots(
    tables: list[dict[int, list[pl.DataFrame]]], new: list[pl.DataFrame], terms: Terms, stocks: dict[str, int]
) -> tuple[list[pl.DataFrame], list[pl.DataFrame], dict[str, int]]:
    """The bars from `terms.since` on, the doubts, and History.stocks. It empties `tables` and `new`."""
    new.clear()

    def work(n: int) -> tuple[pl.DataFrame, list[pl.DataFrame], pl.DataFrame]:
        old, held, brought, facts = (table.pop(n, []) for table in tables)
        bars, found = weighed(Lot(_joined(old), _joined(held), brought, facts), terms)
        untold = pl.concat([_untold(bars), _untold(_joined(old)).with_columns(-pl.col("untold"))])
        return bars.filter(pl.col("date") >= terms.since) if old else bars, found, untold

    results, stocks = in_threads(work, sorted({n for table in tables[:3] for n in table})), dict(stocks)
    for symbol, change in (row for *_, untold in results for row in untold.rows()):
        stocks[symbol] = stocks.get(symbol, 0) + change
    doubts = [rows for _, found, _ in results for rows in found if rows.height]
    return [bars for bars, *_ in results if bars.height], doubts, dict(sorted(stocks.items()))


def _still_waiting(
    waiting: pl.DataFrame, found: list[pl.DataFrame], facts: list[pl.DataFrame], bars: pl.DataFrame
) -> pl.DataFrame:
    held = [
        rows.filter(pl.col("_reason").is_in(WEIGHED_AGAIN)).select(
            *KEYS, *(name for name in EVIDENCE if name in rows.columns)
        )
        for rows in found
    ]
    for rows in [*held, *(table for table in facts if "event_factor" not in table.columns)]:
        waiting = _upserted(waiting, rows.filter(~_have_bars(rows, bars)))
    return waiting.filter(~_have_bars(waiting, bars)).sort(*KEYS)


def _have_bars(rows: pl.DataFrame, bars: pl.DataFrame) -> pl.Series:
    """Only the bars of those stocks and days are searched."""
    if rows.is_empty():
        return pl.Series(dtype=pl.Boolean)
    near = bars.select(*KEYS, bar=True).filter(pl.col(key).is_in(rows[key].unique().implode()) for key in KEYS)
    return rows.select(*KEYS).join(near, on=[*KEYS], how="left", maintain_order="left")["bar"].is_not_null()


def _joined(tables: Iterable[pl.DataFrame], empty: pl.DataFrame = NO_ROWS) -> pl.DataFrame:
    tables = list(tables)
    if len(filled := [table for table in tables if table.height]) == 1:
        return filled[0]
    return pl.concat(
        [table.with_columns(pl.col("^_source$").cast(pl.String)) for table in filled or [empty, *tables]],
        how="diagonal",
    )


def _upserted(table: pl.DataFrame, rows: pl.DataFrame) -> pl.DataFrame:
    if rows.is_empty():
        return table
    return pl.concat([table, rows], how="diagonal").group_by(*KEYS).agg(pl.all().drop_nulls().last())


def _runs(rows: pl.DataFrame) -> pl.DataFrame:
    return rows["symbol"].rle().struct.unnest().select(symbol="value", rows="len")


def _with_accepted(history: History, options: Options) -> tuple[History, pl.DataFrame, pl.DataFrame]:
    """The rows that the user vouches for, and those of them that come in as new."""
    rows = accepted(history.doubts, options)
    again = rows.filter(reason="amount")
    doubts = history.doubts.join(again, on=[*KEYS, "reason"], how="anti")
    return replace(history, doubts=doubts), rows.select(*KEYS, _accepted=True), _as_bars(again)


def accepted(doubts: pl.DataFrame, options: Options) -> pl.DataFrame:
    found = [doubts.clear()]
    for symbol, day in options.accepted:
        rows = doubts.filter(pl.col("reason").is_in(ACCEPTABLE), pl.col("reason") != "follows", symbol=symbol)
        found.append(rows.filter(date=day) if day else rows)
        if found[-1].is_empty():
            place = f"{symbol} on {day}" if day else symbol
            raise InputError(
                f"--accept: set_aside.csv has no row of {place} that can be accepted. Import a corrected one."
            )
    return pl.concat(found)


def _as_bars(doubts: pl.DataFrame) -> pl.DataFrame:
    rows = doubts.rename({"file": "_source"}).drop(name for name in DOUBT_COLUMNS if name not in (*KEYS, "file"))
    rows = rows.rename({"adj_factor": "_factor"}, strict=False)
    return rows.drop(column.name for column in rows if not column.count() and column.name not in (*KEYS, "_source"))


def _held(doubts: pl.DataFrame, waiting: pl.DataFrame, lead_in: pl.DataFrame, touched: pl.Expr) -> pl.DataFrame:
    """Those after each stock's last bar that stays as it is."""
    rows = doubts.filter(touched, pl.col("reason").is_in(WEIGHED_AGAIN)).unique([*KEYS], keep="last")
    if rows.is_empty():
        return NO_ROWS
    rows = rows.join(lead_in.group_by("symbol").agg(_last=pl.col("date").max()), on="symbol", how="left")
    rows = _as_bars(rows.filter((pl.col("date") > pl.col("_last")).fill_null(True)).drop("_last"))
    return rows.join(
        waiting.select(*KEYS, *(name for name in EVIDENCE if name in waiting.columns)), on=[*KEYS], how="left"
    )


def _lead_in(
    bars: pl.DataFrame, symbols: list[str], earlier: Callable[[list[str]], pl.DataFrame] | None
) -> pl.DataFrame:
    """Each stock's last few bars before the first day that changes."""
    counts = dict(bars["symbol"].value_counts().rows())
    if earlier and (short := [symbol for symbol in symbols if counts.get(symbol, 0) < LEAD_IN]):
        bars = _joined([earlier(short), bars])
    rows = bars.select("symbol").with_row_index().group_by("symbol").agg(pl.col("index").tail(LEAD_IN))
    return bars[rows["index"].explode().sort()] if bars.height else bars


def _lots_of(new: list[pl.DataFrame], others: list[pl.DataFrame], history: History) -> dict[str, int]:
    """Stocks are worked on some at a time, within the processor's cache. Those that came together stay so."""
    lots: dict[str, int] = {}
    size = max(LOT_ROWS * max(len(history.stocks), 1) // max(history.bars.height, 1), 1)
    for symbols in in_threads(lambda rows: distinct(rows["symbol"]).sort(), [*new, *others]):
        unseen, first = (
            [symbol for symbol in symbols.to_list() if symbol not in lots],
            max(lots.values(), default=-1) + 1,
        )
        lots |= {symbol: first + n // size for n, symbol in enumerate(unseen)}
    return lots


def _by_lot(tables: list[pl.DataFrame], lot_of: dict[str, int]) -> dict[int, list[pl.DataFrame]]:
    lots = defaultdict(list)
    for table in filter(len, tables):
        if len(found := {lot_of[symbol] for symbol in distinct(table["symbol"])}) == 1:
            lots[found.pop()].append(table)
            continue
        table = table.with_columns(_lot=pl.col("symbol").replace_strict(lot_of))
        for (lot,), rows in table.partition_by("_lot", as_dict=True, include_key=False).items():
            lots[lot].append(rows)
    return lots


def _untold(bars: pl.DataFrame) -> pl.DataFrame:
    """`bars` are by stock."""
    runs, signs = (
        _runs(bars),
        [name for name in ("pre_close", "_factor", "_return", "_estimated") if name in bars.columns],
    )
    untold = (
        bars.select(pl.all_horizontal(pl.col("date").is_not_null(), pl.col(signs).is_null())).to_series().to_numpy()
    )
    ends = np.append(0, untold.cumsum())[np.append(0, runs["rows"].to_numpy().cumsum()).astype(int)]
    return runs.select("symbol", untold=np.diff(ends))


def _refuse_if_mostly_doubtful(raised: pl.DataFrame, brought: pl.DataFrame, options: Options) -> None:
    """Then the export is wrong, and what is left of it would be a biased sample."""
    lost = raised.filter(~IS_NAMED, pl.col("reason") != "no_trade")
    if options.partial or lost.is_empty() or brought.is_empty():
        return
    stocks = lost.group_by("symbol").agg(pl.len(), cut_short=(pl.col("reason") == "follows").any())
    stocks = brought.group_by("symbol").agg(pl.sum("rows")).join(stocks, on="symbol", how="left", nulls_equal=True)
    if 2 * stocks.filter(pl.col("cut_short") | (3 * pl.col("len") >= pl.col("rows"))).height > stocks.height:
        remedy = "Most of the stocks are affected, so nothing is imported. With --partial, the other rows are."
        raise InputError("\n".join([*problems(lost), remedy]))


def _by_date(parts: list[pl.DataFrame]) -> pl.DataFrame:
    """From parts that are sorted by stock to one table by date and symbol. It empties `parts`."""
    rows = _joined(part.drop("_changed", "_stock", strict=False) for part in parts)
    if rows.height <= LOT_ROWS:
        return rows.sort(*KEYS)
    runs, columns = pl.concat(_runs(part) for part in parts), rows.to_dict()
    del rows, parts[:]
    days, stops = columns["date"].to_physical().to_numpy(), runs["rows"].cum_sum().to_numpy()
    days, starts = days - days.min(), stops - runs["rows"].to_numpy()
    # A counting sort: in order of symbol, each stock's rows take the next free place of their days.
    counts, places = np.bincount(days), np.empty(len(days), np.uint32)
    free = counts.cumsum() - counts
    for run in runs["symbol"].arg_sort():
        own = days[starts[run] : stops[run]]
        places[free[own]] = np.arange(starts[run], stops[run], dtype=np.uint32)
        free[own] += 1
    order = pl.Series(places)

    def reordered(name: str) -> pl.Series:
        """In pieces, which can take the memory of the columns before. Fresh memory costs more than the copying."""
        whole = columns.pop(name).rechunk()
        return pl.concat([whole.gather(order[row : row + LOT_ROWS]) for row in range(0, len(order), LOT_ROWS)])

    return pl.DataFrame(in_threads(reordered, list(columns)))


def _finished(bars: pl.DataFrame) -> pl.DataFrame:
    """Our columns first."""
    bars = bars.with_columns(pl.col("^is_adjusted$").fill_null(False))
    return bars.select(*(name for name in BAR_COLUMNS if name in bars.columns), pl.exclude(*BAR_COLUMNS))
