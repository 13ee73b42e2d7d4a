"""Why a row is set aside or named, and what a user is told of such rows."""

from collections.abc import Iterator

import polars as pl

from resgat.core.notes import Note
from resgat.data.io.tables import Schema
from resgat.data.schema import KEYS

BY_CASH = (
    "dividends were subtracted from the prices, so their returns are wrong. Export unadjusted prices (不复权) with "
    "adjustment factors or the previous close, or use resgat fetch."
)
# Rows that are wrong in themselves, until the user imports better ones.
FAULTS = {
    "file": "the file cannot be read.",
    "cell": "a cell cannot be read.",
    "no_key": "the symbol or the date is empty or impossible. Fill it in.",
    "too_early": "the file was saved before this session closed. Export it again.",
    "conflict": "it appears twice with different values. Keep one row.",
    "volume": "the price moved but the volume is empty, 0 or negative. Fill it in.",
    "price": "a price or factor must be a number above 0. Export prices as traded, with adj_factor.",
    "range": "the open or close lies outside low to high. Check the column order, and that no price is adjusted.",
    "amount": "amount / volume is not a price of that day. Give shares, currency units and prices as traded.",
    "by_cash": BY_CASH,
    "weekly": "these bars are a week or more apart. Export daily ones.",
    "twice": "the prices are already adjusted, and a factor is given too. Leave out one of the two.",
    "no_trade": "the file has no trade on this day, and the folder has a bar, which stays. --remove removes it.",
    "displaces": "it does not fit the stored bars, which stay. With --remove, those give way.",
}
# Rows that do not follow from the stock's last good one. Every import weighs them again.
HELD = {
    "fall": "the price falls by more than its limit allows, so a split is unadjusted or the price is wrong. Export "
    "the prices as traded together with their adjustment factors or the ex-rights previous close.",
    "jump": "the price jumps with no event to explain it, so a split is unadjusted or the price is wrong. Import "
    "its factors, or the split as a corporate action.",
    "seam": "adjusted prices jump where they meet another download. Export this stock again, starting from a stored "
    "day of its own, which after a halt lies further back.",
    "follows": "it goes on from a row that is set aside.",
}
# Rows that are stored, with a return that rests on a rule.
NAMED = {
    "halt": "the previous close is not the last bar's. It is taken for an ex-date in a halt, and not for missing rows.",
    "gap": "rows before it are missing or set aside. Any dividend among them is lost.",
    "factor": "the factor changes in a way that the prices do not bear out. The change is left out.",
    "late_factor": "the bar before has no factor, so the ex-date may have been earlier.",
    "pre_close": "the previous close fits neither the last bar nor an ex-date. The last bar counts.",
    "disagree": "the factor and the previous close disagree. The one that shows an ex-date counts.",
    "shares": "the share count shows a split, which is adjusted for.",
    "unlinked": "two downloads of adjusted prices meet here without a day in common. A dividend may be lost.",
    "large": "the move is beyond the price limit or as large as a split, and nothing contradicts it.",
}
REASONS = FAULTS | HELD | NAMED
ACCEPTABLE = [*HELD, *NAMED, "amount"]
DOUBT_COLUMNS: Schema = {**KEYS, "stored": pl.Boolean, **dict.fromkeys(["reason", "detail", "file"], pl.String)}
STRETCH = 5
"""So many of a stock's rows can hide a rise or a fall."""
IS_NAMED = pl.col("reason").is_in([*NAMED])


def no_doubts() -> pl.DataFrame:
    return pl.DataFrame(schema=DOUBT_COLUMNS)


def doubts_of(rows: pl.DataFrame) -> pl.DataFrame:
    """From rows that have `_reason`, and perhaps `_source` and `_detail`, to the table that the user sees."""
    rows = rows.rename({"_reason": "reason", "_source": "file", "_detail": "detail"}, strict=False)
    rows = rows.drop("^_.*$").with_columns(pl.col("^(reason|file|detail)$").cast(pl.String))
    rows = pl.concat([no_doubts(), rows], how="diagonal")
    return rows.with_columns(stored=IS_NAMED, detail=pl.coalesce("detail", pl.col("reason").replace(REASONS)))


def problems(doubts: pl.DataFrame, examples: int = 3) -> Iterator[str]:
    """A line for each reason, or for each of the first files that cannot be read."""
    files = doubts.filter(reason="file")["detail"]
    yield from files.head(10)
    if len(files) > 10:
        yield f"{len(files) - 10:,} more files cannot be read."
    for (reason,), rows in doubts.filter(~pl.col("reason").is_in(["file", "follows"])).group_by(
        "reason", maintain_order=True
    ):
        first, stocks = rows.row(0, named=True), rows["symbol"].drop_nulls().unique(maintain_order=True)
        place = " ".join(str(first[key]) for key in ("symbol", "date") if first[key] is not None) or "a row"
        more = f" and {rows.height - 1:,} more rows" if rows.height > 1 else ""
        if len(stocks) > 1:
            some = ", ".join([*stocks[:examples], *(["..."] if len(stocks) > examples else [])])
            more += f" of {len(stocks):,} stocks ({some})"
        detail = first["detail"] if reason == "cell" else REASONS[str(reason)]
        yield f"{first['file'] or 'The bars'}, {place}{more}: {detail}"


def notes_on(doubts: pl.DataFrame, bars: int) -> Iterator[Note]:
    """How much is missing, and whether that could flatter."""
    if files := doubts.filter(reason="file").height:
        yield Note("files_unread", count=files, file=doubts.filter(reason="file")["file"][0])
    rows = doubts.filter(~pl.col("stored"), pl.col("reason") != "file")
    if rows.height:
        share = f"{rows.height / (rows.height + bars):.2%}"
        hiding = rows.filter((pl.len().over("symbol") >= STRETCH) | pl.col("reason").is_in([*HELD]))
        first = (hiding if hiding.height else rows).row(0, named=True)
        values = {"count": rows.height, "share": share, "symbol": first["symbol"] or "?", "date": first["date"] or "?"}
        if hiding.height:
            yield Note("stretches_set_aside", stocks=hiding["symbol"].n_unique(), **values)
        else:
            yield Note("rows_set_aside", **values)
    if (named := doubts.filter(IS_NAMED)).height:
        yield Note("returns_by_rule", count=named.height, symbol=named["symbol"][0], date=named["date"][0])
