"""Validated tables as dense `[day, stock]` arrays, each cell holding only what was known at that day's close."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import date
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from resgat.core.arrays import carry_forward, previous, read_only
from resgat.core.errors import InputError
from resgat.core.notes import Note
from resgat.data.fundamentals import Fundamentals
from resgat.data.identity import Alias, as_companies
from resgat.data.schema import PRICES
from resgat.data.universes import MEMBERS, Universe

MAX_CELLS = 100_000_000
MOST_STOCKS = 0.7
BY_DAY = ["dates", *PRICES, "vwap", "volume", "pre_close", "adjustment", "is_adjusted", "float_cap", "total_cap"]
BY_DAY += [
    "member",
    "learnt",
    "buyable",
    "barred",
    "benchmark_weights",
    "known_weights",
    "is_st",
    "benchmark",
    "payout",
]
REMEMBERING = ["last_close", "returns", "days_missing"]
"""Derived arrays that depend on earlier days, and so cannot be worked out again from a part."""
DERIVED = [*REMEMBERING, "traded", "in_universe", "industries", "size"]


@dataclass(frozen=True)
class Panel:
    """Prices are as traded, and missing on a day without trading. Slower facts carry through such days."""

    dates: np.ndarray
    symbols: list[str]
    open: np.ndarray
    high: np.ndarray
    low: np.ndarray
    close: np.ndarray
    vwap: np.ndarray
    volume: np.ndarray
    pre_close: np.ndarray
    """The previous close, ex rights."""
    adjustment: np.ndarray
    """`adj_factor`, rebased to 1 at the stock's first bar. For an adjusted stock, so that it starts at 100."""
    base: np.ndarray
    """By stock: what `adj_factor` was divided by."""
    is_adjusted: np.ndarray
    """Where the last bar's prices were adjusted for later splits, so that their level must decide nothing."""
    float_cap: np.ndarray
    total_cap: np.ndarray
    groups: dict[str, np.ndarray]
    """Codes by industry level, coarsest first. 0 is unclassified."""
    group_names: dict[int, str]
    names: pl.DataFrame
    """`date, symbol, name`, whenever a stock's name changed."""
    is_st: np.ndarray | None
    member: np.ndarray
    """As built, those of any of the data's lists. `data/mandate.py` narrows that."""
    first_day: int
    """The first day of the membership. Earlier days are warm-up."""
    listed_on: np.ndarray
    """By stock: the day of its first bar, counted from the first of the whole history."""
    universes: dict[str, Universe]
    fundamentals: Fundamentals | None
    extras: dict[str, np.ndarray]
    benchmark: np.ndarray
    index: str | None = None
    """The benchmark's symbol, if the data tells it."""
    notes: list[Note] = field(default_factory=list)
    """What a reader of any result should know about the data."""
    dated_by_period: tuple[str, ...] = ()
    """Extras that are dated by the quarter that they describe, and so must not be used."""
    learnt: np.ndarray | None = None
    """The members that models learn from. None is all of them."""
    buyable: np.ndarray | None = None
    """Whether a purchase may be ordered at that close."""
    barred: np.ndarray | None = None
    """Whether none may be filled on that day, for a reason that is known before it opens."""
    restricted: pl.DataFrame | None = None
    """The user's `symbol, start, end`, which may reach past the last day."""
    benchmark_weights: np.ndarray | None = None
    known_weights: np.ndarray | None = None
    """Unscaled: those that earn the next day's return, and those known at the close. None is the members' sizes."""
    benchmark_name: str = MEMBERS
    weighting: str = "float_cap"
    offset: int = 0
    """How many days of the data lie before the first of `dates`."""
    actions: pl.DataFrame | None = None
    """The folder's corporate actions, those after the last day included."""
    payout: np.ndarray | None = None
    """What a share is paid on the day that it is bought out, and missing on any other."""
    aliases: list[Alias] = field(default_factory=list)

    @property
    def renamed(self) -> dict[str, str]:
        """For each code that is no longer in use, the company's current one."""
        return {alias.symbol: alias.company for alias in self.aliases if alias.until == date.max}

    @cached_property
    def traded(self) -> np.ndarray:
        return ~np.isnan(self.close)

    @cached_property
    def in_universe(self) -> np.ndarray:
        """The members that traded: they alone shape a day's cross-section."""
        return self.member & self.traded

    @cached_property
    def last_close(self) -> np.ndarray:
        return carry_forward(self.close if self.payout is None else np.fmax(self.close, self.payout))

    @cached_property
    def returns(self) -> np.ndarray:
        """Total return from close to close: 0 in a halt, and the whole gap on the day it ends."""
        adjusted = self.last_close * self.adjustment
        return adjusted / previous(adjusted) - 1

    @cached_property
    def days_missing(self) -> np.ndarray:
        """Days since the last bar, 0 on a day with one."""
        day = np.arange(len(self.dates), dtype=np.int32)[:, None]
        return day - np.maximum.accumulate(np.where(self.traded, day, np.int32(-1)), axis=0)

    @cached_property
    def industries(self) -> np.ndarray:
        """The coarsest classification that is given on each day."""
        sector, industry, subindustry = self.groups.values()
        for finer in (industry, subindustry):
            sector = np.where(sector.any(axis=1, keepdims=True), sector, finer)
        return sector

    @cached_property
    def size(self) -> np.ndarray:
        """Float cap for weighting. An unknown one is the members' mean, so that without caps all are equal."""
        known = self.member & ~np.isnan(self.float_cap)
        total = np.where(known, self.float_cap, 0.0).cumsum(axis=1)[:, -1:]
        mean = np.maximum(total, 1) / np.maximum(known.sum(axis=1, keepdims=True), 1)
        return np.where(np.isnan(self.float_cap), mean, self.float_cap)

    @property
    def listed_days(self) -> np.ndarray:
        """Trading days since the first bar. Negative before it."""
        return (self.offset + np.arange(len(self.dates), dtype=np.int32))[:, None] - self.listed_on

    @property
    def listed(self) -> np.ndarray:
        return self.listed_days >= 0

    @property
    def items(self) -> list[str]:
        """Of the financial statements."""
        return self.fundamentals.items if self.fundamentals else []

    def with_members(self, member: np.ndarray, **changes: Any) -> "Panel":
        """It shares what has been derived from the bars alone."""
        other = replace(self, member=member, **changes)
        other.__dict__.update({name: getattr(self, name) for name in [*REMEMBERING, "traded", "industries"]})
        return other

    def only(self, stocks: np.ndarray) -> "Panel":
        """A copy with just these stocks."""
        if len(stocks) == len(self.symbols):
            return self
        arrays = {
            name: getattr(self, name) for name in [*BY_DAY, "base", "listed_on"] if name not in ("dates", "benchmark")
        }
        return replace(
            self,
            **{name: values.take(stocks, -1) for name, values in arrays.items() if values is not None},
            symbols=[self.symbols[stock] for stock in stocks],
            groups={level: codes.take(stocks, -1) for level, codes in self.groups.items()},
            extras={name: values.take(stocks, -1) for name, values in self.extras.items()},
            fundamentals=self.fundamentals and self.fundamentals.only(stocks),
        )

    def part(self, days: range) -> "Panel":
        """Views of these days, which still remember the closes before them."""
        if len(days) == len(self.dates):
            return self
        return self._viewed(days, lambda values: values[days.start : days.stop], REMEMBERING)

    def until(self, day: int) -> "Panel":
        """What is known at a day's close, as views that cannot be written to."""
        return self._viewed(range(day + 1), lambda values: read_only(values[: day + 1]), DERIVED)

    def _viewed(self, days: range, view: Callable[[np.ndarray], np.ndarray], derived: list[str]) -> "Panel":
        part = replace(
            self,
            **{name: view(getattr(self, name)) for name in BY_DAY if getattr(self, name) is not None},  # type: ignore[arg-type]
            groups={level: view(codes) for level, codes in self.groups.items()},
            extras={name: view(values) for name, values in self.extras.items()},
            first_day=max(self.first_day - days.start, 0),
            offset=self.offset + days.start,
        )
        part.__dict__.update({name: view(getattr(self, name)) for name in derived})
        return part

    def day_after(self, day: date) -> int:
        """The position of the first later date."""
        return int(np.searchsorted(self.dates, np.datetime64(day), side="right"))

    def names_on(self, day: int) -> dict[str, str]:
        return dict(self.names.filter(pl.col("date") <= self.dates[day].item()).select("symbol", "name").rows())

    def adjusted(self, price: str) -> np.ndarray:
        """A back-adjusted price, which is the last close on a day without trading."""
        return np.where(self.traded, getattr(self, price), self.last_close) * self.adjustment

    def forward_returns(self, horizon: int, price: str = "open", delay: int = 1) -> np.ndarray:
        """The one view of the future: the return from `delay` days ahead over `horizon` days.

        It is missing if the stock cannot be had at its start. If it ends in a halt, it ends at the last close.
        """
        prices, end = self.adjusted(price), delay + horizon
        returns = np.full(prices.shape, np.nan)
        start = np.where(self.traded, prices, np.nan)[delay:-horizon]
        returns[:-end] = prices[end:] / start - 1
        return returns

    def locate(self, table: pl.DataFrame) -> tuple[pl.DataFrame, np.ndarray, np.ndarray]:
        """The rows of a `date, symbol` table that fall on the panel, with their days and stocks."""
        current = {alias.company for alias in self.aliases}  # A ticker that a company took over means that company.
        rows = as_companies(table, [alias for alias in self.aliases if alias.symbol not in current])
        rows = rows.filter(pl.col("date").is_in(self.dates.tolist()), pl.col("symbol").is_in(self.symbols))
        return rows, *cell_positions(rows, self.dates, self.symbols)

    def table(self, days: np.ndarray, stocks: np.ndarray, **columns: np.ndarray | pl.Series) -> pl.DataFrame:
        """The reverse of `locate`: a frame of `date, symbol` and the given columns."""
        keys = {"date": pl.Series(self.dates).gather(days), "symbol": pl.Series(self.symbols).gather(stocks)}
        return pl.DataFrame(keys | columns, nan_to_null=True)


def worth_keeping(needed: np.ndarray) -> np.ndarray:
    """The stocks that are needed on any day. If most are it is all of them, since `Panel.only` makes a copy."""
    ever = needed.any(axis=0)
    return np.flatnonzero(ever | (ever.mean() > MOST_STOCKS))


def require_size(days: int, stocks: int) -> None:
    if days * stocks > MAX_CELLS:
        raise InputError(f"{days:,} days x {stocks:,} stocks is over the limit of {MAX_CELLS:,}. Use fewer.")


def cell_positions(table: pl.DataFrame, dates: np.ndarray, symbols: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """Each row's day and stock. A date between trading days goes to the next one."""
    stocks = table["symbol"].cast(pl.Enum(symbols)).to_physical().to_numpy().astype(np.intp)
    return np.searchsorted(dates, table["date"].to_numpy()), stocks
