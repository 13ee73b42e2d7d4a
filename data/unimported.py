"""Weigh the ex-dates of bars that a user wrote into a data folder, by the same rules as an import's."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from resgat.data.doubts import doubts_of, no_doubts
from resgat.data.ex_dates import LOT_ROWS, MARKET_STOCKS, Context, chained, weigh
from resgat.data.schema import KEYS, PRICES


def weigh_folder(bars: pl.DataFrame, events: pl.DataFrame | None) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Bars without a factor, by date and symbol: as they are to be used, and their doubts.

    A previous close that shows no ex-date, but a missing row, is left empty.
    """
    symbols, days = bars["symbol"].unique().sort(), bars["date"].rle().struct.field("value").to_numpy()
    context = Context(events, days=days if len(symbols) >= MARKET_STOCKS else None)
    factor, blank, found = np.ones(bars.height), [], [no_doubts()]
    for places, rows in _lots(bars, symbols):
        step, doubted, reasons = weigh(rows, context)
        found.append(doubts_of(rows["date", "symbol"][doubted].with_columns(_reason=reasons)))
        blank.append(places[doubted[np.isin(reasons, ["gap", "pre_close"]) & (step[doubted] == 1)]])
        factor[places] = chained(step, rows["_stock"].is_first_distinct().to_numpy(), np.ones(1))
    if "pre_close" in bars.columns and len(places := np.sort(np.concatenate(blank))):
        bars = bars.with_columns(bars["pre_close"].clone().scatter(places, None))
    doubts = pl.concat(found).sort(*KEYS)
    beyond_pre_close = (events is not None and events.height) or "shares" in doubts["reason"]
    return bars.with_columns(adj_factor=factor) if beyond_pre_close else bars, doubts


def _lots(bars: pl.DataFrame, symbols: pl.Series) -> Iterator[tuple[np.ndarray, pl.DataFrame]]:
    """Some stocks at a time: their rows' places, and those rows by stock and date."""
    stock = bars["symbol"].cast(pl.Enum(symbols)).to_physical().to_numpy()
    used = bars.select(
        name
        for name in (*KEYS, *PRICES, "volume", "amount", "pre_close", "name", "total_cap", "float_cap")
        if name in bars.columns
    )
    for group in np.array_split(np.arange(len(symbols)), min(bars.height // LOT_ROWS + 1, len(symbols))):
        places = np.flatnonzero((stock >= group[0]) & (stock <= group[-1]))
        places = places[np.argsort(stock[places], kind="stable")]
        yield places, used[places].with_columns(_stock=stock[places])
