"""The columns of a data folder's tables, and the tables in memory."""

from dataclasses import dataclass, field, replace
from datetime import date

import polars as pl

from resgat.core.notes import Note
from resgat.data.io.tables import Schema

PRICES = ["open", "high", "low", "close"]
LEVELS = ["sector", "industry", "subindustry"]
KEYS: Schema = {"date": pl.Date, "symbol": pl.String}
BAR_COLUMNS: Schema = {
    **KEYS,
    **dict.fromkeys([*PRICES, "volume", "amount", "pre_close", "adj_factor", "float_cap", "total_cap"], pl.Float64),
    **dict.fromkeys(["name", *LEVELS], pl.String),
    **dict.fromkeys(["is_st", "is_adjusted"], pl.Boolean),
}
REQUIRED = [*KEYS, *PRICES, "volume"]
MEMBER_COLUMNS: Schema = {"symbol": pl.String, "start": pl.Date, "end": pl.Date}
BENCHMARK_COLUMNS: Schema = {"date": pl.Date, "close": pl.Float64}
INDUSTRY_COLUMNS: Schema = {name: BAR_COLUMNS[name] for name in [*KEYS, *LEVELS, "name"]}
SIDE_TABLES = ["members", "benchmark", "extras", "industries"]


@dataclass(frozen=True)
class MarketData:
    """The validated tables of a data folder. One that is still being filled may have no bars yet."""

    bars: pl.DataFrame = field(default_factory=pl.DataFrame)
    members: pl.DataFrame | None = None
    benchmark: pl.DataFrame | None = None
    extras: pl.DataFrame | None = None
    """The user's own numeric columns, dated by when each value was known."""
    industries: pl.DataFrame | None = None
    """Dated labels, which the bars of later imports take."""
    index: str | None = None
    """The benchmark's symbol."""
    notes: list[Note] = field(default_factory=list)
    """What reading the files did to them."""

    def until(self, last: date) -> "MarketData":
        """The bars decide a panel's days, and it takes nothing later from the other tables."""
        return replace(self, bars=self.bars.filter(pl.col("date") <= last))

    def summary(self) -> str:
        tables = [name for name in SIDE_TABLES if getattr(self, name) is not None]
        beside = f" Also: {', '.join(tables)}." if tables else ""
        if self.bars.is_empty():
            return "no bars yet." + beside
        dates, symbols = self.bars["date"], self.bars["symbol"]
        return f"{len(dates):,} bars of {symbols.n_unique():,} stocks, {dates[0]} to {dates[-1]}." + beside
