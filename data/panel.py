"""Validated tables as dense `[day, stock]` arrays, each cell holding only what was known at that day's close."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from datetime import date
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from resgat.core.arrays import carry_forward, previous, read_only
from resgat.core.errors import InputError
from resgat.core.notes import Note
from resgat.core.threads import in_threads
from resgat.data.actions import payouts
from resgat.data.ex_dates import SPLIT
from resgat.data.fundamentals import Fundamentals
from resgat.data.identity import Alias, as_companies
from resgat.data.schema import BAR_COLUMNS, KEYS, LEVELS, PRICES, MarketData
from resgat.data.universes import MEMBERS, STORED_WEIGHT, Universe, first_day_of, members_of, universes_of
from resgat.data.validation import VWAP_SLACK, before, dated_by_period

MAX_CELLS = 100_000_000
ADJUSTED_BASE = 100.0
MOST_STOCKS = 0.7
CAPS = ["float_cap", "total_cap"]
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
OLD_DAYS = 2500
"""The age of a stock that is there from the data's first day."""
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
        return rows, *_positions(rows, self.dates, self.symbols)

    def table(self, days: np.ndarray, stocks: np.ndarray, **columns: np.ndarray | pl.Series) -> pl.DataFrame:
        """The reverse of `locate`: a frame of `date, symbol` and the given columns."""
        keys = {"date": pl.Series(self.dates).gather(days), "symbol": pl.Series(self.symbols).gather(stocks)}
        return pl.DataFrame(keys | columns, nan_to_null=True)


def worth_keeping(needed: np.ndarray) -> np.ndarray:
    """The stocks that are needed on any day. If most are it is all of them, since `Panel.only` makes a copy."""
    ever = needed.any(axis=0)
    return np.flatnonzero(ever | (ever.mean() > MOST_STOCKS))


def build_panel(
    data: MarketData,
    origins: Mapping[str, tuple[float, int]] | None = None,
    offset: int = 0,
    among: np.ndarray | None = None,
) -> Panel:
    """Where `data` holds only the latest days, `offset` counts the others, and `origins` has each older stock's `base`
    and `listed_on` from a panel of the whole history. Where it holds only some stocks, `among` has all the days."""
    bars = data.bars
    dates, symbols = (
        bars["date"].unique().sort().to_numpy() if among is None else among,
        bars["symbol"].unique().sort().to_list(),
    )
    shape = len(dates), len(symbols)
    require_size(*shape)
    cells = np.ravel_multi_index(_positions(bars, dates, symbols), shape)

    def dense(values: pl.Expr) -> np.ndarray:
        array = np.full(shape, np.nan)
        array.ravel()[cells] = bars.select(values.cast(pl.Float64)).to_series().to_numpy()
        return array

    def optional(*names: str) -> np.ndarray:
        known = [pl.when(pl.col(name) > 0).then(name) for name in names if name in bars.columns]
        return dense(pl.coalesce(known)) if known else np.full(shape, np.nan)

    def grouped(codes: pl.Expr | None) -> np.ndarray:
        if codes is None:
            return np.zeros(shape, np.int32)
        return np.fmax(carry_forward(dense(codes)), 0).astype(np.int32)

    open_, high, low, close, volume = in_threads(dense, map(pl.col, [*PRICES, "volume"]))
    float_cap, total_cap = in_threads(lambda names: carry_forward(optional(*names)), [CAPS, CAPS[::-1]])
    vwap = optional("amount") / volume
    last_close, pre_close = previous(carry_forward(close)), optional("pre_close")
    if "adj_factor" in bars.columns:
        adjustment = carry_forward(optional("adj_factor"))
        shown = previous(close) / pre_close  # A split that pre_close shows and the factor misses is still a split.
        adjustment *= np.where((adjustment == previous(adjustment)) & (shown > SPLIT), shown, 1.0).cumprod(axis=0)
    else:
        adjustment = np.nancumprod(last_close / pre_close, axis=0)
    first_bars = np.argmax(~np.isnan(close), axis=0), np.arange(shape[1])
    is_adjusted = np.zeros(shape, bool)
    if "is_adjusted" in bars.columns:
        is_adjusted = carry_forward(dense(pl.col("is_adjusted").fill_null(False))) == 1
    base = adjustment[first_bars] * np.where(is_adjusted[first_bars], close[first_bars] / ADJUSTED_BASE, 1.0)
    listed_on = np.where(first_bars[0] > 0, first_bars[0] + offset, -OLD_DAYS).astype(np.int32)
    for stock, symbol in enumerate(symbols):
        if origins and symbol in origins:
            base[stock], listed_on[stock] = origins[symbol]
    adjustment /= base
    np.copyto(adjustment, adjustment[first_bars], where=~np.maximum.accumulate(~np.isnan(close), axis=0))
    # Dividing by the day's change keeps the last close exact on ordinary days.
    pre_close = np.where(np.isnan(pre_close), last_close / (adjustment / previous(adjustment)), pre_close)
    st, (group_codes, group_names) = _st_flag(bars), _group_codes(bars)
    names = pl.DataFrame(schema={**KEYS, "name": pl.String})
    if "name" in bars.columns:
        names = bars.select(*KEYS, "name").drop_nulls().filter(pl.col("name").ne_missing(before("name")))
    universes = universes_of(data)
    member, first_day = _membership(universes, dates, symbols, np.maximum.accumulate(~np.isnan(close), axis=0))
    require_members(among is not None or member.any(), universes, symbols[0])
    return Panel(
        dates=dates,
        symbols=symbols,
        open=open_,
        high=high,
        low=low,
        close=close,
        vwap=np.where((vwap >= low / VWAP_SLACK) & (vwap <= high * VWAP_SLACK), vwap, (high + low + close) / 3),
        volume=volume,
        pre_close=pre_close,
        adjustment=adjustment,
        base=base,
        offset=offset,
        is_adjusted=is_adjusted,
        float_cap=float_cap,
        total_cap=total_cap,
        groups=dict(zip(group_codes, in_threads(grouped, group_codes.values()), strict=True)),
        group_names=group_names,
        names=names,
        is_st=None if st is None else carry_forward(dense(st)) == 1,
        member=member,
        first_day=first_day,
        listed_on=listed_on,
        universes=universes,
        fundamentals=None if data.fundamentals is None else Fundamentals.of(data.fundamentals, symbols),
        dated_by_period=() if data.extras is None else tuple({*dated_by_period(data.extras)} - {STORED_WEIGHT}),
        extras=_extras(data, dates, symbols),
        benchmark=_benchmark(data.benchmark, dates),
        index=data.index,
        actions=data.actions,
        payout=payouts(data.actions, dates, symbols, close),
        aliases=data.aliases,
    )


def require_size(days: int, stocks: int) -> None:
    if days * stocks > MAX_CELLS:
        raise InputError(f"{days:,} days x {stocks:,} stocks is over the limit of {MAX_CELLS:,}. Use fewer.")


def require_members(found: object, universes: dict[str, Universe], symbol: str) -> None:
    if not found:
        example = next(iter(universes.values())).memberships["symbol"][0]
        raise InputError(
            f"No member has a bar while it is a member. The members table has '{example}' and the bars "
            f"have '{symbol}': spell the symbols alike, and check the dates."
        )


def _positions(table: pl.DataFrame, dates: np.ndarray, symbols: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """Each row's day and stock. A date between trading days goes to the next one."""
    stocks = table["symbol"].cast(pl.Enum(symbols)).to_physical().to_numpy().astype(np.intp)
    return np.searchsorted(dates, table["date"].to_numpy()), stocks


def _st_flag(bars: pl.DataFrame) -> pl.Expr | None:
    if "is_st" in bars.columns:
        return pl.col("is_st")
    return pl.col("name").str.contains(r"^S?\*?ST") if "name" in bars.columns else None


def _group_codes(bars: pl.DataFrame) -> tuple[dict[str, pl.Expr | None], dict[int, str]]:
    """Codes that no two levels share, so that a missing level can take the next coarser one; and their names."""
    codes: dict[str, pl.Expr | None] = {}
    coarser: list[pl.Expr] = []
    used: list[str] = []
    for level in LEVELS:
        if level in bars.columns:
            names = bars[level].drop_nulls().unique().sort()
            coarser.insert(0, pl.col(level).cast(pl.Enum(names)).to_physical().cast(pl.Int32) + len(used) + 1)
            used += names.to_list()
        codes[level] = pl.coalesce(*coarser, 0) if coarser else None
    return codes, dict(enumerate(used, 1))


def _membership(
    universes: dict[str, Universe], dates: np.ndarray, symbols: list[str], listed: np.ndarray
) -> tuple[np.ndarray, int]:
    if not universes:
        return listed, 0
    if (first_day := first_day_of(universes, dates)) == len(dates):
        begins = min(universe.begins for universe in universes.values())
        raise InputError(
            f"The members are known only from {begins}, and the bars end on {dates[-1]}. Add earlier lists."
        )
    return members_of(universes, dates, symbols, first_day) & listed, first_day


def _extras(data: MarketData, dates: np.ndarray, symbols: list[str]) -> dict[str, np.ndarray]:
    extras = {}
    for table in (data.bars, data.extras):
        if table is None or not (names := [name for name in table.columns if name not in BAR_COLUMNS]):
            continue
        known = table.filter(pl.col("symbol").is_in(symbols), pl.col("date") <= dates[-1].item())
        days, stocks = _positions(known, dates, symbols)
        for name in names:
            if name in extras:
                raise InputError(f"The column '{name}' is in both the bars and the extras. Rename or remove one.")
            rows = pl.DataFrame({"day": days, "stock": stocks, "value": known[name]})
            rows = rows.filter(pl.col("value").is_finite()).unique(["day", "stock"], keep="last")
            values = np.full((len(dates), len(symbols)), np.nan)
            values[rows["day"].to_numpy(), rows["stock"].to_numpy()] = rows["value"].to_numpy()
            extras[name] = carry_forward(values)
    return extras


def _benchmark(benchmark: pl.DataFrame | None, dates: np.ndarray) -> np.ndarray:
    """The index's last close on each day, missing outside the span of its file."""
    if benchmark is None or benchmark.is_empty():
        return np.full(len(dates), np.nan)
    known = benchmark["date"].to_numpy()
    closes = benchmark["close"].to_numpy()[np.searchsorted(known, dates, side="right") - 1]
    return np.where((dates >= known[0]) & (dates <= known[-1]), closes, np.nan)
