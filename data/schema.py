"""The columns of a data folder's tables, and the tables in memory."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import date
from typing import Any

import polars as pl

from resgat.core.notes import Note
from resgat.data.io.tables import Schema

PRICES = ["open", "high", "low", "close"]
LEVELS = ["sector", "industry", "subindustry"]
LABELS = [*LEVELS, "name"]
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
WEIGHT_COLUMNS: Schema = {**KEYS, "weight": pl.Float64}
STATEMENT_KEYS: Schema = {"symbol": pl.String, "period": pl.Date, "announced": pl.Date}
ANNOUNCED_NAMES = ["announced", "ann_date", "f_ann_date", "ann_dt", "actual_ann_dt", "pubdate", "pub_date"]
ANNOUNCED_NAMES += [
    "announcement_date",
    "publish_date",
    "filing_date",
    "公告日期",
    "公告日",
    "实际公告日期",
    "定期报告实际披露日期",
]
SIDE_TABLES = ["members", "benchmark", "extras", "industries", "fundamentals", "actions"]
UNIVERSES = "universes"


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
    fundamentals: pl.DataFrame | None = None
    universes: Mapping[str, pl.DataFrame] = field(default_factory=dict)
    """Further lists by name: `symbol, start, end`, or `date, symbol, weight`."""
    index: str | None = None
    """The benchmark's symbol."""
    notes: list[Note] = field(default_factory=list)
    """What reading the files did to them."""
    actions: pl.DataFrame | None = None
    aliases: list = field(default_factory=list)
    """The symbols that stand for another on some days: see `data/identity.py`."""

    def until(self, last: date) -> "MarketData":
        """The bars decide a panel's days, and it takes nothing later from the other tables."""
        return replace(self, bars=self.bars.filter(pl.col("date") <= last))

    def tables(self) -> dict[str, pl.DataFrame]:
        """Those that it has, by the names of their files."""
        own = {name: getattr(self, name) for name in ["bars", *SIDE_TABLES]}
        own |= {f"{UNIVERSES}/{name}": table for name, table in self.universes.items()}
        return {name: table for name, table in own.items() if table is not None and table.width}

    def with_table(self, name: str, table: pl.DataFrame) -> "MarketData":
        if name.startswith(f"{UNIVERSES}/"):
            return replace(self, universes={**self.universes, name.partition("/")[2]: table})
        return replace(self, **{name: table})  # type: ignore[arg-type]

    def summary(self) -> str:
        if self.bars.is_empty():
            return summary_of(0, 0, [], self.tables())
        return summary_of(self.bars.height, self.bars["symbol"].n_unique(), self.bars["date"], self.tables())


def summary_of(bars: int, stocks: int, dates: Any, tables: Iterable[str]) -> str:
    beside = f" Also: {', '.join(others)}." if (others := [name for name in tables if name != "bars"]) else ""
    return (f"{bars:,} bars of {stocks:,} stocks, {dates[0]} to {dates[-1]}." if bars else "no bars yet.") + beside
