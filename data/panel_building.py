"""From validated tables to a `Panel`."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from resgat.core.arrays import carry_forward, previous
from resgat.core.errors import InputError
from resgat.core.threads import in_threads
from resgat.data.actions import payouts
from resgat.data.ex_dates import SPLIT
from resgat.data.fundamentals import Fundamentals
from resgat.data.panel import Panel, cell_positions, require_size
from resgat.data.schema import BAR_COLUMNS, KEYS, LEVELS, PRICES, MarketData
from resgat.data.universes import STORED_WEIGHT, Universe, first_day_of, members_of, universes_of
from resgat.data.validation import VWAP_SLACK, before, dated_by_period

ADJUSTED_BASE = 100.0
CAPS = ["float_cap", "total_cap"]
OLD_DAYS = 2500
"""The age of a stock that is there from the data's first day."""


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
    cells = np.ravel_multi_index(cell_positions(bars, dates, symbols), shape)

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


def require_members(found: object, universes: dict[str, Universe], symbol: str) -> None:
    if not found:
        example = next(iter(universes.values())).memberships["symbol"][0]
        raise InputError(
            f"No member has a bar while it is a member. The members table has '{example}' and the bars "
            f"have '{symbol}': spell the symbols alike, and check the dates."
        )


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
        days, stocks = cell_positions(known, dates, symbols)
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
