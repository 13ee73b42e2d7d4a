"""A small universe drawn at random, one stock from each of some sectors."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import date

import numpy as np
import polars as pl

from resgat.core.errors import InputError, suggest
from resgat.data.schema import MarketData


def draw_by_sector(data: MarketData, sectors: Sequence[str], on: date | None, seed: int) -> MarketData:
    """Drawn among the members that traded on the first day from `on`, whatever became of them. They stay members."""
    if "sector" not in data.bars.columns:
        raise InputError("draw_sectors needs a sector column in the bars. Add one, or set draw_sectors = [].")
    bars = data.bars.filter(pl.col("date") >= (on or date.min))
    candidates = bars.filter(pl.col("date") == pl.col("date").min())
    if data.members is not None:
        current = pl.col("date").is_between(pl.col("start"), pl.col("end").fill_null(date.max))
        candidates = candidates.join(data.members, on="symbol").filter(current)
    rng = np.random.default_rng(seed)
    symbols: list[str] = []
    for sector in sectors:
        stocks = candidates.filter(pl.col("sector") == sector, ~pl.col("symbol").is_in(symbols))["symbol"]
        if stocks.is_empty():
            known = suggest(sector, set(candidates["sector"].drop_nulls()))
            raise InputError(f"draw_sectors: no member is left in '{sector}' on {on or 'the first day'}. {known}")
        symbols.append(str(rng.choice(sorted(set(stocks)))))
    return replace(data, bars=data.bars.filter(pl.col("symbol").is_in(symbols)), members=None, universes={})
