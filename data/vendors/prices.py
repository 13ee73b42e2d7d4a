"""The one place that decides what a file's prices are: as traded, adjusted by ratio, or beyond use.

Each stock of each file is a run, and is judged by its own rows alone. Tables here are sorted by `_run` and date.
"""

from datetime import date
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from resgat.core.notes import Note
from resgat.data.ex_dates import EVIDENCE, SPLIT, TICK
from resgat.data.markets import A_SHARE
from resgat.data.schema import BAR_COLUMNS, KEYS, PRICES
from resgat.data.symbols import INDEX, NOT_STOCK
from resgat.data.vendors.layouts import COLUMNS, PLAIN, Layout

# What amount / volume comes to, over the price, in the units that vendors use: (shares in one, currency in one).
UNIT_PAIRS = [(1, 1), (100, 1), (100, 1e3), (1, 1e3), (100, 1e4), (1, 1e4), (1, 1e6), (1e4, 1), (1, 1e8)]
UNIT_PAIRS += [(0.01, 1), (0.01, 1e-3), (1, 1e-3)]  # A vendor's header on columns that were already converted.
RUN_DAYS, MANY_DAYS = 5, 20
WEEK_DAYS, INDEX_LEVEL, YEARS_OF_BARS = 5, 500, 750
DATES = date(1900, 1, 1), date(2199, 12, 31)
SAME_LEVEL, NO_PRICE = 0.003, 1.3
FIRST = pl.col("_run").ne_missing(pl.col("_run").shift())
VWAP = pl.when(pl.col("amount") > 0).then(pl.col("amount") / pl.col("volume"))
TYPICAL = (pl.col("open") + pl.col("high") + pl.col("low") + pl.col("close")) / 4
OUTSIDE = (pl.col("low") * 0.998 - TICK > VWAP) | (pl.col("high") * 1.002 + TICK < VWAP)
OFF_TICK = (pl.col("close") - pl.col("close").round(2)).abs() > 1e-6 * pl.col("close")
KEPT = ["_source", "_stock", *EVIDENCE]


class Sorted(NamedTuple):
    """What a table of bars turns out to hold."""

    bars: pl.DataFrame
    """Our columns and the EVIDENCE."""
    faults: list[pl.DataFrame]
    """Rows with their `_reason`."""
    halts: pl.DataFrame
    indices: pl.DataFrame
    others: list[str]
    """Symbols that are no stocks."""


def last(name: str | pl.Expr) -> pl.Expr:
    """The value in the run's previous row."""
    return pl.when(~FIRST).then((pl.col(name) if isinstance(name, str) else name).shift())


def each_run(value: pl.Expr) -> pl.Expr:
    return value.over("_run")


def streak(condition: pl.Expr, days: int) -> pl.Expr:
    """Whether it holds on so many days in a row."""
    return (condition.fill_null(False).cast(pl.Int32).rolling_sum(days).max() == days).fill_null(False)


def without_jitter(factor: pl.Expr, first: pl.Expr | bool = False, rounding: pl.Expr | float = 0.0) -> pl.Expr:
    """The quotient of two rounded prices wobbles. It is held still until it moves by more than rounding explains."""
    moves = (factor / factor.shift() - 1).abs() > 2e-5 + rounding
    return pl.when(moves.fill_null(True) | first).then(factor).forward_fill()


def in_cents(price: pl.Expr) -> pl.Expr:
    """Undo the rounding of a price that was stored as float32."""
    return pl.when((price - price.round(2)).abs() < 1e-6 * price).then(price.round(2)).otherwise(price)


def as_traded(rows: pl.DataFrame, layout: Layout, notes: list[Note], one_download: bool = False) -> Sorted:
    """`one_download` is for files of one day each, which are judged together."""
    judge = _Judge(rows, layout, notes)
    if "_reason" in rows.columns:
        judge.part(pl.col("_reason"))
    judge.set_aside(no_key=pl.col("symbol").is_null() | ~pl.col("date").is_between(*DATES).fill_null(False))
    judge.sort(one_download)
    indices, others = judge.without_others()
    halts = judge.without_faults()
    if judge.bars.height:
        judge.convert()
    ours = [
        name for name in judge.bars.columns if name in (*BAR_COLUMNS, *KEPT) or (name[0] != "_" and name not in COLUMNS)
    ]
    return Sorted(judge.bars.select(ours).drop("adj_factor", strict=False), judge.faults, halts, indices, others)


class _Judge:
    def __init__(self, rows: pl.DataFrame, layout: Layout, notes: list[Note]) -> None:
        self.bars, self.layout, self.notes = rows, layout, notes
        self.faults: list[pl.DataFrame] = []

    def has(self, *names: str) -> bool:
        return any(name in self.bars.columns for name in names)

    def any(self, condition: pl.Expr) -> bool:
        return bool(self.bars.lazy().select(condition.any()).collect().item())

    def set_aside(self, **faults: pl.Expr) -> None:
        if self.any(pl.any_horizontal(faults.values())):
            self.part(pl.coalesce(pl.when(wrong).then(pl.lit(reason)) for reason, wrong in faults.items()))

    def part(self, reason: pl.Expr) -> None:
        rows = self.bars.with_columns(_reason=reason)
        faulty = rows.drop_nulls("_reason")
        self.faults.append(faulty.drop(name for name in COLUMNS if name in faulty.columns and name not in BAR_COLUMNS))
        self.bars = rows.filter(pl.col("_reason").is_null()).drop("_reason", "_detail", strict=False)

    def sort(self, one_download: bool) -> None:
        """Exact repeats are dropped."""
        runs = self.bars["symbol"].rle().struct.unnest()
        stock = runs["value"].rank("dense").to_numpy().repeat(runs["len"].to_numpy())
        file = 0 if one_download else self.bars["_source"].to_physical().to_numpy()
        run = (stock.astype(np.int64) << 20) + file
        key = (run << 18) + self.bars["date"].to_physical().to_numpy() + (1 << 17)
        order = np.argsort(key, kind="stable")
        self.bars = self.bars[order].with_columns(_stock=stock[order], _run=run[order]).set_sorted("_run")
        if not np.diff(key[order]).all():
            self.bars = self.bars.unique([name for name in self.bars.columns if name != "_source"], maintain_order=True)
            self.set_aside(conflict=pl.struct("_run", "date").is_duplicated())

    def without_others(self) -> tuple[pl.DataFrame, list[str]]:
        """Under a bare code an index shows by its level, and an amount / volume that wanders."""
        symbols = self.bars["symbol"].filter(self.bars.select(FIRST).to_series())
        indices, others = (symbols.filter(symbols.str.contains(kind)).to_list() for kind in (INDEX, NOT_STOCK))
        shared = symbols.filter(symbols.str.contains(r"^000\d{3}\.SZ$")).to_list()
        if shared and self.has("amount") and not self.has("adj_factor") and self.any(pl.col("close") > INDEX_LEVEL):
            wanders = (TYPICAL.clip(TICK) / VWAP).log().diff().abs().median() > 0.006
            codes = self.bars.filter(pl.col("symbol").is_in(shared), pl.col("volume") > 0).group_by("symbol")
            odd = codes.agg(odd=wanders & (pl.col("close").median() > INDEX_LEVEL)).filter("odd")["symbol"]
            renamed = {symbol: symbol.replace("SZ", "SH") for symbol in odd}
            self.bars, indices = (
                self.bars.with_columns(pl.col("symbol").replace(renamed)),
                [*indices, *renamed.values()],
            )
        if not (indices or others):
            return self.bars.clear(), []
        rows, self.bars = self.bars, self.bars.filter(~pl.col("symbol").is_in([*indices, *others]))
        return rows.filter(pl.col("symbol").is_in(indices)), others

    def without_faults(self) -> pl.DataFrame:
        """Returns the halts. Vendors spell one as zero prices, a repeated close or an empty row."""
        volume, low, high = pl.col("volume"), pl.col("low"), pl.col("high")
        idle, halts = (volume.fill_null(0).abs() < 1) & ~(high > low).fill_null(False), self.bars.clear()
        if self.any(idle):
            halts, self.bars = self.bars.filter(idle), self.bars.filter(~idle)
        negative = pl.min_horizontal(PRICES) < 0
        if not self.has("adj_factor") and self.any(
            negative | (pl.col("^adj_close$") < 0) if self.has("adj_close") else negative
        ):
            negative |= (pl.col("adj_close") < 0).fill_null(False) if self.has("adj_close") else False
            typo = OUTSIDE.mean() < 0.1 if self.has("amount") and not self.has("adj_close") else pl.lit(False)
            enough = 1 if self.layout.adjusts == "cash" else 3
            self.set_aside(by_cash=each_run((negative.sum() >= enough) & ~typo.fill_null(False)))
        factors = [pl.col(name) for name in ("adj_factor", "adj_close", "price_factor") if self.has(name)]
        sums = [pl.col(name) for name in ("amount", "pre_close", "float_cap", "total_cap") if self.has(name)]
        impossible = [~pl.col(name).is_between(0, np.inf, "none").fill_null(False) for name in PRICES]
        impossible += [~value.is_between(0, np.inf, "none") for value in factors]
        impossible += [~value.is_between(0, np.inf, "left") for value in sums]
        ends = pl.min_horizontal("open", "close"), pl.max_horizontal("open", "close")
        self.set_aside(
            price=pl.any_horizontal(impossible),
            volume=~volume.is_between(1, np.inf, "left").fill_null(False),
            range=(high < low) | (ends[0] < low / 1.02) | (ends[1] > high * 1.02),
        )
        apart = (pl.col("date").to_physical().diff() >= WEEK_DAYS).fill_null(False)
        if self.layout is not PLAIN and self.any(apart & apart.shift() & apart.shift(2)):
            self.set_aside(weekly=each_run((apart.mean() > 0.5) & (pl.len() > 8)))
        return halts.select(*KEYS, "_source")

    def convert(self) -> None:
        self.bars = self.bars.drop(column.name for column in self.bars if not column.count())
        self.bars = _with_pre_close(_with_factor(self.bars), self.layout)
        suspect = self.has("amount") and self.any(OUTSIDE)
        if suspect:
            self.bars = _in_shares(self.bars, self.notes)
        if self.has("adj_factor"):
            self.set_aside(twice=_adjusted_twice(self.bars, self.layout) & ~self.marked("_by_return"))
        if suspect or self.layout.basis == "adjusted" or self.any(self.is_fine_grained()):
            self.find_adjusted()
        if self.layout.name in ("JoinQuant", "RiceQuant") and not (
            self.has("adj_factor", "_level") or self.layout.basis
        ):
            symbols = self.bars["symbol"].unique().sort()
            self.notes.append(Note("basis_unknown", count=len(symbols), symbol=symbols[0]))
        if suspect and self.bars.height:
            self.set_aside(amount=_is_no_price(self.bars) & ~self.marked("is_adjusted"))
        self.bars = _with_caps(self.bars)
        if self.has("adj_factor", "_level"):
            self.bars = self.with_evidence()
        if self.has("pre_close") and not self.has("adj_factor", "_level"):
            goes_ex = (pl.col("pre_close") != pl.col("close").shift()).any()
            runs = (
                self.bars.group_by("_run").agg(pl.col("symbol", "date").first(), pl.len(), goes_ex=goes_ex).sort("_run")
            )
            if (never := runs.filter(~pl.col("goes_ex"), pl.col("len") > YEARS_OF_BARS)).height > runs.height / 2:
                self.notes.append(
                    Note("no_ex_dates", count=never.height, symbol=never["symbol"][0], date=never["date"][0])
                )

    def is_fine_grained(self) -> pl.Expr:
        """Shares trade whole and in cents."""
        parts = (pl.col("volume") - pl.col("volume").round()).abs() > 0.01
        return OFF_TICK | parts if self.layout.adjusts == "volume too" else OFF_TICK

    def marked(self, name: str) -> pl.Expr:
        return pl.col(name).fill_null(False) if self.has(name) else pl.lit(False)

    def find_adjusted(self) -> None:
        """An adjusted run keeps its close as `_level`. Its prices go back to what was traded, if they can."""
        layout, chinese = self.layout, pl.col("symbol").first().str.contains(A_SHARE)
        given = each_run(pl.col("adj_factor").is_not_null().any()) if self.has("adj_factor") else pl.lit(False)
        if layout.basis == "traded":
            return
        if layout.basis == "adjusted":
            adjusted = ~self.marked("_by_return")
        else:
            # Our own columns promise prices as traded, which abroad may be finer than a cent.
            finer = self.is_fine_grained() & (chinese | (pl.col("close") > 1))
            finer &= (chinese & self.has("amount")) | (layout is not PLAIN)
            adjusted = each_run((finer.mean() > 0.5) | streak(finer, RUN_DAYS))
            if self.has("amount") and layout.adjusts != "volume too":
                adjusted |= each_run(_amount_shows_adjustment(self.has("pre_close")))
            adjusted &= ~given
        if not self.any(adjusted):
            return
        self.bars = self.bars.with_columns(_level=pl.when(adjusted).then("close"))
        adjusted = pl.col("_level").is_not_null()
        if layout.adjusts == "volume too" or not self.has("amount"):
            self.bars = self.bars.with_columns(is_adjusted=pl.when(adjusted | self.marked("is_adjusted")).then(True))
            return
        by_cash = pl.lit(layout.adjusts == "cash") & each_run(OUTSIDE.any())
        self.set_aside(by_cash=adjusted & (by_cash | each_run(_drifts(3 if layout is PLAIN else MANY_DAYS))))
        if layout is PLAIN:  # A few rows cannot show what they are instead of as traded.
            self.set_aside(amount=adjusted & each_run((pl.len() < MANY_DAYS) & OUTSIDE.any()))
        if self.any(adjusted):
            self.bars = _recovered(self.bars, self.notes)

    def with_evidence(self) -> pl.DataFrame:
        factor = pl.col("adj_factor") if self.has("adj_factor") else pl.lit(None, pl.Float64)
        level = pl.col("_level") * factor.fill_null(1.0) if self.has("_level") else pl.lit(None, pl.Float64)
        level = (
            pl.when(self.marked("_by_return") | self.marked("is_adjusted"))
            .then(pl.col("close") * factor.fill_null(1.0))
            .otherwise(level)
        )
        ratio = pl.col("_ratio") if self.has("_ratio") else pl.lit(1.0)
        bars = self.bars.with_columns(
            _return=level / last(level),
            _step=pl.when(level.is_null()).then(factor / last(factor)),
            _factor=pl.when(ratio != 1).then(factor.fill_null(1.0) / ratio).otherwise(factor),
            _estimated=pl.when((ratio != 1) | self.marked("is_adjusted") | (self.marked("_by_return") & OFF_TICK)).then(
                True
            ),
        )
        return bars.with_columns(_since=pl.when(pl.coalesce("_return", "_step").is_not_null()).then(last("date")))


def _with_factor(bars: pl.DataFrame) -> pl.DataFrame:
    if "price_factor" in bars.columns:
        factor = each_run(pl.col("price_factor").forward_fill())
        scale, prices = factor.fill_null(1.0), [name for name in [*PRICES, "pre_close"] if name in bars.columns]
        traded = (in_cents(pl.col(name) / scale).alias(name) for name in prices)
        return bars.with_columns(*traded, pl.col("volume") * scale, adj_factor=factor, _by_return=factor.is_not_null())
    if "adj_close" in bars.columns and "adj_factor" not in bars.columns:
        adjusted = pl.col("adj_close")
        rounding = pl.when(each_run((adjusted == adjusted.round(2)).all())).then(1.1 * TICK / adjusted).otherwise(0.0)
        bars = bars.with_columns(adj_factor=each_run((adjusted / pl.col("close")).forward_fill()))
        return bars.with_columns(
            adj_factor=pl.when(pl.col("adj_factor").is_not_null()).then(
                without_jitter(pl.col("adj_factor"), FIRST, rounding)
            )
        )
    return bars


def _with_pre_close(bars: pl.DataFrame, layout: Layout) -> pl.DataFrame:
    """From the day's change, where the vendor gives only that. Within its rounding, it is the last close."""
    close, before = pl.col("close"), last("close")
    if "pre_close" in bars.columns:
        return bars.with_columns(pl.col("pre_close").replace(0, None)) if bars["pre_close"].min() == 0 else bars
    if "_change" in bars.columns:
        implied, rounding = close - pl.col("_change"), pl.lit(TICK / 2)
    elif "_pct_change" in bars.columns:
        moves = each_run((pl.col("_pct_change") / (close / close.shift() - 1)).filter(close != close.shift()).median())
        in_percent = (moves > 10).fill_null(layout.name not in ("CSMAR", "Wind"))
        implied = close / (1 + pl.col("_pct_change") / pl.when(in_percent).then(100).otherwise(1))
        rounding = TICK + close * 1e-4
    else:
        return bars
    pre_close = pl.when((implied - before).abs() <= rounding).then(before).otherwise(implied.round(2))
    return bars.with_columns(pre_close=pl.when(pre_close.is_between(0, np.inf, "none")).then(pre_close))


def _in_shares(bars: pl.DataFrame, notes: list[Note]) -> pl.DataFrame:
    """Convert a run whose amount / volume is its price in other units. Adjusted prices match none so well."""
    if not bars.select(each_run(OUTSIDE.mean()).max() > 0.5).item():
        return bars
    place: Any = pl.lit(0)
    for n, (shares, currency) in reversed(list(enumerate(UNIT_PAIRS))):
        vwap = VWAP * currency / shares
        inside = vwap.is_between(pl.col("low") * 0.998 - TICK, pl.col("high") * 1.002 + TICK)
        centred = ((vwap / TYPICAL).median().log().abs() < SAME_LEVEL) | (pl.len() < MANY_DAYS)
        place = pl.when(each_run((inside.mean() >= 0.9) & centred)).then(n).otherwise(place)
    places = bars.select(place.alias("place"), "_run")["place"]
    if converted := bars.filter(FIRST, places > 0)["symbol"].to_list():
        notes.append(Note("units_converted", count=len(converted), symbol=converted[0]))
    lot, unit = (pl.Series(units, dtype=pl.Float64).gather(places) for units in zip(*UNIT_PAIRS, strict=True))
    return bars.with_columns(pl.col("volume") * lot, pl.col("amount") * unit)


def _amount_shows_adjustment(has_pre_close: bool) -> pl.Expr:
    """Of one run. Adjustment reaches one of its ends, moves every price the same way, and leaves no ex-date in it.

    Beijing's amounts include block trades at other prices, so it takes more days there.
    """
    excess = (VWAP / TYPICAL).log()
    sides = [OUTSIDE & (excess > 0), OUTSIDE & (excess < 0)]
    lasting = {days: pl.any_horizontal(streak(side, days) for side in sides) for days in (RUN_DAYS, MANY_DAYS)}
    mostly = pl.any_horizontal(side.mean() > 0.5 for side in sides) & (pl.len() > 2)
    eve_of_a_split = (pl.len() > 2) & (excess.head(2).min() > 0.1) & (excess.head(2).std() < 0.02)
    at_an_end = (
        pl.max_horizontal(part.median().abs() for part in (excess.head(RUN_DAYS), excess.tail(RUN_DAYS))) > SAME_LEVEL
    )
    in_beijing = pl.col("symbol").first().str.ends_with(".BJ")
    shown = pl.when(in_beijing).then(lasting[MANY_DAYS]).otherwise(lasting[RUN_DAYS] | mostly) & at_an_end
    shown |= eve_of_a_split & ~in_beijing
    if has_pre_close:
        next_day = pl.col("date").to_physical().diff() == 1
        shown &= ~(next_day & (pl.col("pre_close") < pl.col("close").shift() * 0.998 - TICK) & ~OUTSIDE).any()
    return shown.fill_null(False)


def _drifts(too_few: int) -> pl.Expr:
    """Of one run. Subtracting cash magnifies every move, so traded over adjusted moves against the price."""
    move, drift = TYPICAL.log().diff(), (VWAP / TYPICAL).log().diff()
    ordinary = (move.abs() < 0.25) & (drift.abs() < move.abs() + 0.02)
    move, drift = move.filter(ordinary), drift.filter(ordinary)
    slope = (move * drift).sum() / (move * move).sum()
    error = ((drift - slope * move).var() / (move * move).sum()).sqrt()
    return ((slope.abs() > 0.08 + 3 * error) & slope.is_finite() & (ordinary.sum() > too_few)).fill_null(False)


def _recovered(bars: pl.DataFrame, notes: list[Note]) -> pl.DataFrame:
    """A stretch in cents that amount / volume bears out is as traded, and is left exactly as it is."""
    from resgat.data.vendors.levels import traded_over_adjusted

    adjusted, ratio = bars["_level"].is_not_null(), np.ones(bars.height)
    chosen = bars.filter(adjusted)
    arrays = chosen.select(FIRST, "low", "high", typical=TYPICAL, vwap=VWAP).get_columns()
    ratio[adjusted.to_numpy()] = traded_over_adjusted(*(column.to_numpy() for column in arrays))
    fits = ((pl.col("_ratio") - 1).abs() < SAME_LEVEL) | (OUTSIDE.mean() < 0.05) & (pl.col("_ratio").log().abs() < 0.01)
    as_is = (fits & ~OFF_TICK.any()).over("_run", "_ratio")
    bars = bars.with_columns(_ratio=ratio).with_columns(_ratio=pl.when(as_is).then(1.0).otherwise("_ratio"))
    if len(symbols := bars.filter(pl.col("_ratio") != 1)["symbol"].unique().sort()):
        notes.append(Note("prices_recovered", count=len(symbols), symbol=symbols[0]))
    return bars.with_columns(pl.col(*PRICES, "^pre_close$") * pl.col("_ratio"))


def _adjusted_twice(bars: pl.DataFrame, layout: Layout) -> pl.Expr:
    """The factor's splits do not show in the prices, or amount / volume shows them adjusted."""
    change, gap = pl.col("adj_factor") / last("adj_factor"), pl.col("open") / last("close")
    unshown, shown = (
        (change > SPLIT) & gap.is_between(0.89, 1.11),
        (change > SPLIT) & (gap < 0.89) | (change < 1 / SPLIT),
    )
    signs = bars.select(unshown=unshown.any(), outside=OUTSIDE.any() if "amount" in bars.columns else False).row(0)
    if not any(signs):
        return pl.lit(False)
    twice = (unshown.sum() > 1) & ~shown.any()
    if "amount" in bars.columns and layout.adjusts != "volume too":
        twice |= streak(OUTSIDE, MANY_DAYS) & (pl.col("adj_factor").drop_nulls().n_unique() > 1)
    return each_run(twice)


def _is_no_price(bars: pl.DataFrame) -> pl.Expr:
    """Prices that amount / volume contradicts, unless the previous close vouches for them. Or wrong units throughout.

    Beijing's amounts include block trades, at up to 30% off.
    """
    in_beijing = pl.col("symbol").str.ends_with(".BJ")
    lowest = pl.col("low") / pl.when(in_beijing).then(1.45).otherwise(NO_PRICE)
    far = ~VWAP.is_between(lowest, pl.col("high") * NO_PRICE)
    if "pre_close" not in bars.columns:
        return far
    doubted = ~(pl.col("close") / pl.col("pre_close")).is_between(0.895, 1.105)
    off = ~VWAP.is_between(pl.col("low") / 1.1, pl.col("high") * 1.1) & ~in_beijing
    return (far & (doubted.fill_null(True) | each_run(far.mean() > 0.5))) | (off & doubted)


def _with_caps(bars: pl.DataFrame) -> pl.DataFrame:
    if "_turnover" in bars.columns:
        bars = bars.with_columns(
            _float_shares=pl.when(pl.col("_turnover") > 0).then(100 * pl.col("volume") / pl.col("_turnover"))
        )
    if "_float_shares" in bars.columns and "float_cap" not in bars.columns:
        bars = bars.with_columns(float_cap=pl.col("_float_shares") * pl.col("close"))
    return bars
