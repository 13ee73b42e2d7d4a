"""Make a vendor's bars ours: prices as traded, volume in shares, and a factor that keeps the returns.

Every table here is sorted by stock and date, and has `_stock`, a number for each.
"""

from typing import Any

import numpy as np
import polars as pl

from resgat.core.errors import InputError
from resgat.core.notes import Note
from resgat.data.io.tables import refuse_rows, without_repeats
from resgat.data.schema import BAR_COLUMNS, PRICES
from resgat.data.symbols import INDEX
from resgat.data.validation import already_adjusted, row_faults, traded_rows, unadjusted
from resgat.data.vendors.layouts import COLUMNS, PLAIN, Layout

SOURCE = "The bars"
TICK = 0.01
# What amount / volume comes to, over the price, in the units that vendors use: (shares in one, currency in one).
UNIT_PAIRS = [(1, 1), (100, 1), (100, 1e3), (1, 1e3), (100, 1e4), (1, 1e4), (1, 1e6), (1e4, 1), (1, 1e8)]
UNIT_PAIRS += [(0.01, 1), (0.01, 1e-3), (1, 1e-3)]  # A vendor's header on columns that were already converted.
RUN_DAYS, MIN_DAYS_TO_RECOVER = 5, 20
WEEK_DAYS, INDEX_LEVEL, YEARS_OF_BARS = 5, 500, 750
BY_CASH = (
    "dividends were subtracted from the prices, so their returns are wrong. Export unadjusted prices (不复权) with "
    "adjustment factors or the previous close, or use resgat fetch."
)
FIRST = pl.col("_stock").ne_missing(pl.col("_stock").shift())
VWAP = pl.when(pl.col("amount") > 0).then(pl.col("amount") / pl.col("volume"))
TYPICAL = (pl.col("open") + pl.col("high") + pl.col("low") + pl.col("close")) / 4


def last(name: str | pl.Expr) -> pl.Expr:
    """The value in the stock's previous row."""
    return pl.when(~FIRST).then((pl.col(name) if isinstance(name, str) else name).shift())


def each_stock(value: pl.Expr) -> pl.Expr:
    return value.over("_stock")


def by_stock(rows: pl.DataFrame) -> pl.DataFrame:
    for key in ("symbol", "date"):
        refuse_rows(rows, pl.col(key).is_null(), SOURCE, f"the {key} is empty. Fill it in or remove the row.")
    runs = rows["symbol"].rle().struct.unnest()
    stock = runs["value"].rank("dense").to_numpy().repeat(runs["len"].to_numpy())
    order = np.argsort((stock.astype(np.int64) << 32) + rows["date"].to_physical().to_numpy(), kind="stable")
    ordered = without_repeats(rows.with_columns(_stock=stock)[order], ["_stock", "date"], SOURCE)
    return ordered.set_sorted("_stock")


def split_indices(rows: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Stocks and indices. Under a bare code an index shows by its level, and an amount / volume that wanders."""
    symbols = rows["symbol"].filter(rows.select(FIRST).to_series())
    indices = symbols.filter(symbols.str.contains(INDEX)).to_list()
    shared = symbols.filter(symbols.str.contains(r"^000\d{3}\.SZ$")).to_list()
    if (
        shared
        and rows.select(pl.col("close").max() > INDEX_LEVEL).item()
        and "amount" in rows.columns
        and "adj_factor" not in rows.columns
    ):
        wanders = (TYPICAL.clip(TICK) / VWAP).log().diff().abs().median() > 0.006
        codes = rows.filter(pl.col("symbol").is_in(shared), pl.col("volume") > 0).group_by("symbol")
        odd = codes.agg(odd=wanders & (pl.col("close").median() > INDEX_LEVEL)).filter("odd")["symbol"]
        renamed = {symbol: symbol.replace("SZ", "SH") for symbol in odd}
        rows, indices = rows.with_columns(pl.col("symbol").replace(renamed)), [*indices, *renamed.values()]
    is_index = pl.col("symbol").is_in(indices)
    return (rows.filter(~is_index), rows.filter(is_index)) if indices else (rows, rows.clear())


def as_traded(rows: pl.DataFrame, layout: Layout, notes: list[Note]) -> pl.DataFrame:
    """Our columns. `adj_factor` is empty for a stock of which nothing tells the adjustment."""
    bars = traded_rows(rows, SOURCE)
    if layout is not PLAIN and any(bars[name].has_nulls() for name in PRICES):
        bars = _without_partial_bars(bars, notes)
    if bars.is_empty():
        return bars
    if layout is not PLAIN or "adj_factor" not in bars.columns:
        refuse_rows(bars, pl.min_horizontal(PRICES) < 0, SOURCE, f"a price is below 0: {BY_CASH}")
    if layout is not PLAIN:
        weekly = each_stock((pl.col("date").diff().dt.total_days().median() >= WEEK_DAYS) & (pl.len() > 8))
        if bars.select(weekly.mean() > 0.5).item():
            refuse_rows(bars, weekly, SOURCE, "these bars are a week or more apart. Export daily ones.")
    bars = _given_factor(bars, layout)
    if "amount" in bars.columns:
        bars = _in_shares(bars, notes)
    bars = _with_factor(_with_pre_close(bars, layout))
    if "amount" in bars.columns:
        bars = _recovered(bars, layout, notes)
    elif layout is not PLAIN and "is_adjusted" not in bars.columns:
        bars = bars.with_columns(is_adjusted=pl.when(_off_tick(layout) & ~pl.col("_given")).then(True))
    bars = _with_caps(bars)
    _note_missing_dividends(bars, layout, notes)
    known = bars.with_columns(pl.col("adj_factor").fill_null(1.0)) if "adj_factor" in bars.columns else bars
    for fault in row_faults(known, SOURCE):
        raise InputError(fault)
    if not bars["_told"].all():
        for fault in unadjusted(bars, SOURCE, among=~pl.col("_told")):
            raise InputError(fault)
    if "adj_factor" in rows.columns:
        for fault in already_adjusted(known, bars["_source"][0]):
            raise InputError(fault)
    return bars.drop(name for name in bars.columns if name[0] == "_" or (name in COLUMNS and name not in BAR_COLUMNS))


def _without_partial_bars(bars: pl.DataFrame, notes: list[Note]) -> pl.DataFrame:
    whole = bars.drop_nulls(PRICES)
    if partial := bars.height - whole.height:
        notes.append(Note("partial_bars", count=partial))
    return whole


def _given_factor(bars: pl.DataFrame, layout: Layout) -> pl.DataFrame:
    prices = [name for name in [*PRICES, "pre_close"] if name in bars.columns]
    if "price_factor" in bars.columns:
        factor = each_stock(pl.col("price_factor").forward_fill().backward_fill())
        return bars.with_columns(pl.col(prices) / factor, pl.col("volume") * factor, adj_factor=factor)
    if "adj_close" in bars.columns and "adj_factor" not in bars.columns:
        refuse_rows(bars, pl.col("adj_close") <= 0, SOURCE, f"the adjusted close is not above 0: {BY_CASH}")
        bars = bars.with_columns(adj_factor=pl.col("adj_close") / pl.col("close"))
        bars = bars.with_columns(each_stock(pl.col("adj_factor").forward_fill().backward_fill()))
        bars = bars.with_columns(adj_factor=without_jitter(pl.col("adj_factor"), FIRST))
    return bars.with_columns(is_adjusted=True) if layout.adjusts == "volume too" else bars


def without_jitter(factor: pl.Expr, first: pl.Expr | bool = False) -> pl.Expr:
    """The quotient of two rounded prices wobbles. It is held still until it moves by more than rounding explains."""
    return pl.when(((factor / factor.shift() - 1).abs() > 2e-5).fill_null(True) | first).then(factor).forward_fill()


def in_cents(price: pl.Expr) -> pl.Expr:
    """Undo the rounding of a price that was stored as float32."""
    return pl.when((price - price.round(2)).abs() < 1e-6 * price).then(price.round(2)).otherwise(price)


def _outside(vwap: pl.Expr) -> pl.Expr:
    return (vwap < pl.col("low") * 0.998 - TICK) | (vwap > pl.col("high") * 1.002 + TICK)


def _in_shares(bars: pl.DataFrame, notes: list[Note]) -> pl.DataFrame:
    """Convert a stock whose amount / volume is its price in other units. Adjusted prices match none so well."""
    if not bars.select(each_stock(_outside(VWAP).mean()).max() > 0.5).item():
        return bars
    place: Any = pl.lit(0)
    for n, (shares, currency) in reversed(list(enumerate(UNIT_PAIRS))):
        vwap = VWAP * currency / shares
        centred = ((vwap / TYPICAL).median().log().abs() < 0.003) | (pl.len() < MIN_DAYS_TO_RECOVER)
        place = pl.when(each_stock((_outside(vwap).mean() <= 0.1) & centred)).then(n).otherwise(place)
    places = bars.select(place).to_series()
    if converted := bars.filter(FIRST, places > 0)["symbol"].to_list():
        notes.append(Note("units_converted", count=len(converted), symbol=converted[0]))
    lot, unit = (pl.Series(units, dtype=pl.Float64).gather(places) for units in zip(*UNIT_PAIRS, strict=True))
    return bars.with_columns(pl.col("volume") * lot, pl.col("amount") * unit)


def _with_pre_close(bars: pl.DataFrame, layout: Layout) -> pl.DataFrame:
    """From the day's change, where the vendor gives only that. Within its rounding, it is the last close."""
    close, before = pl.col("close"), last("close")
    if "pre_close" in bars.columns:
        return bars.with_columns(pl.when(pl.col("pre_close") > 0).then("pre_close").alias("pre_close"))
    if "_change" in bars.columns:
        implied, rounding = close - pl.col("_change"), pl.lit(TICK / 2)
    elif "_pct_change" in bars.columns:
        moves = bars.select((pl.col("_pct_change") / (close / before - 1)).filter(close != before).median()).item()
        in_percent = layout.name not in ("CSMAR", "Wind") if moves is None else moves > 10
        implied, rounding = close / (1 + pl.col("_pct_change") / (100 if in_percent else 1)), TICK + close * 1e-4
    else:
        return bars
    pre_close = pl.when((implied - before).abs() <= rounding).then(before).otherwise(implied.round(2))
    return bars.with_columns(pre_close=pl.when(pre_close > 0).then(pre_close))


def _off_tick(layout: Layout) -> pl.Expr:
    """A-shares trade in cents, so a stock whose prices mostly are not was adjusted."""
    cents = pl.col("close") * 100
    return each_stock(((cents - cents.round()).abs() > 1e-6 * cents).mean() > 0.5) & layout.chinese


def _recovered(bars: pl.DataFrame, layout: Layout, notes: list[Note]) -> pl.DataFrame:
    """Prices that amount / volume shows to be adjusted go back to what was traded, and the ratio joins the factor."""
    outside = _outside(VWAP).fill_null(False).cast(pl.Int32)
    if not bars.select(outside.max().cast(bool) | _off_tick(layout).any()).item():
        return bars
    run = {days: (outside.rolling_sum(days).max() == days).fill_null(False) for days in (RUN_DAYS, MIN_DAYS_TO_RECOVER)}
    twice = (
        each_stock(run[MIN_DAYS_TO_RECOVER] & (pl.col("adj_factor").n_unique() > 1)) if "adj_factor" in bars else False
    )
    problem = "by amount / volume the prices are already adjusted, and a factor is given too. Leave out one of the two."
    refuse_rows(bars, pl.col("_given") & twice & (outside > 0) & (layout.adjusts != "volume too"), SOURCE, problem)
    # An update may begin on the eve of a split. In our own columns, a lone odd row is rather a wrong amount.
    first_rows = (VWAP / TYPICAL).log().abs().head(2 if layout is PLAIN or layout.adjusts == "cash" else 1)
    split_early = (pl.len() > 2) & (first_rows.min() > 0.1).fill_null(False)
    adjusted = each_stock(run[RUN_DAYS] | (outside.mean() > 0.5) | split_early)
    adjusted |= _off_tick(layout) & (layout.adjusts == "ratio")
    bars = bars.with_columns(_adjusted=adjusted & ~pl.col("_given"))
    chosen = bars.filter("_adjusted")
    if chosen.is_empty():
        return bars
    from resgat.data.vendors.levels import traded_over_adjusted

    refuse_rows(chosen, pl.lit(layout.adjusts == "cash") & (outside > 0), SOURCE, f"by amount / volume, {BY_CASH}")
    refuse_rows(
        _cash_drift(chosen, 3 if layout is PLAIN else MIN_DAYS_TO_RECOVER),
        pl.col("drifts"),
        SOURCE,
        f"by amount / volume, {BY_CASH}",
    )
    if layout is PLAIN:  # Our own columns promise prices as traded. A few rows cannot show what they are instead.
        problem = "amount / volume is not a price of that day. Give shares, currency units and prices as traded."
        refuse_rows(chosen, each_stock(pl.len() < MIN_DAYS_TO_RECOVER) & (outside > 0), SOURCE, problem)
    arrays = chosen.select(FIRST, "low", "high", typical=TYPICAL, vwap=VWAP).get_columns()
    ratio = np.ones(bars.height)
    ratio[bars["_adjusted"].to_numpy()] = traded_over_adjusted(*(column.to_numpy() for column in arrays))
    symbols = chosen.filter(FIRST)["symbol"]
    notes.append(Note("prices_recovered", count=len(symbols), symbol=symbols[0]))
    bars = bars.with_columns(_ratio=ratio)
    own = pl.col("adj_factor") if "adj_factor" in bars.columns else pl.lit(None, pl.Float64)
    prices = [pl.col(PRICES) * pl.col("_ratio")]
    if "pre_close" in bars.columns:
        prices.append(pl.col("pre_close") * pl.col("_ratio"))
    factor = pl.when("_adjusted").then(own.fill_null(1.0) / pl.col("_ratio")).otherwise(own)
    return bars.with_columns(*prices, adj_factor=factor, _told=pl.col("_told") | pl.col("_adjusted"))


def _cash_drift(bars: pl.DataFrame, too_few: int) -> pl.DataFrame:
    """Subtracting cash magnifies every move, so the ratio of traded to adjusted prices moves against the price."""
    move, drift = TYPICAL.log() - last(TYPICAL.log()), (VWAP / TYPICAL).log() - last((VWAP / TYPICAL).log())
    days = bars.select("symbol", "_source", move=move, drift=drift).filter(
        pl.col("_source") == pl.col("_source").shift()
    )
    move, drift = pl.col("move"), pl.col("drift")
    slope = (move * drift).sum() / (move * move).sum()
    error = ((drift - slope * move).var() / (move * move).sum()).sqrt()
    ordinary = days.filter(move.abs() < 0.25, drift.abs() < move.abs() + 0.02).group_by(
        "symbol", "_source", maintain_order=True
    )
    return ordinary.agg(drifts=(slope.abs() > 0.08 + 3 * error) & (pl.len() > too_few))


def _with_factor(bars: pl.DataFrame) -> pl.DataFrame:
    """Where the factor is not given, or never moves, each fall from the last close to `pre_close` makes it.

    `_given` marks the stocks that came with a factor, and `_told` the rows on which an ex-date would have shown.
    """
    factor, implied, has_factor = pl.col("adj_factor"), last("close") / pl.col("pre_close"), "adj_factor" in bars
    linked = factor.is_not_null() & (FIRST | last(factor).is_not_null()) if has_factor else pl.lit(False)
    bars = bars.with_columns(_given=each_stock(factor.is_not_null().any()) if has_factor else False, _told=linked)
    if "pre_close" not in bars.columns:
        if not has_factor:
            return bars
        step = (factor / last(factor)).fill_null(1.0)
    else:
        bars = bars.with_columns(_implied=implied)
        goes_ex = each_stock((pl.col("_implied") > 1.002 + TICK / pl.col("pre_close")).any())
        bars = bars.with_columns(_told=pl.col("_told") | goes_ex)
        step = pl.col("_implied").fill_null(1.0)
        if not has_factor:
            return bars.with_columns(adj_factor=each_stock(step.cum_prod()))
        bars = bars.with_columns(_stuck=goes_ex & each_stock(factor.min() == factor.max()))
        step = pl.coalesce(pl.when(~pl.col("_stuck")).then(factor / last(factor)), step)
    chain = pl.col("_step").cum_prod()
    base = (factor / chain).drop_nulls().first()
    redone = factor.has_nulls() | (pl.col("_stuck") if "_stuck" in bars else False)
    derived = chain * (base.fill_null(1.0) if "pre_close" in bars else base)
    return bars.with_columns(_step=step).with_columns(
        adj_factor=each_stock(pl.when(redone).then(derived).otherwise(factor))
    )


def _note_missing_dividends(bars: pl.DataFrame, layout: Layout, notes: list[Note]) -> None:
    """Without a sign of adjustment dividends are lost. With a previous close, years without an ex-date are the sign."""
    in_doubt = ~pl.col("_told") & (each_stock(pl.len()) > YEARS_OF_BARS if "pre_close" in bars else True)
    untold = bars.filter(in_doubt)
    if layout.adjusts != "volume too" and untold.height > (bars.height / 2 if "pre_close" in bars else 0):
        notes.append(
            Note("no_dividends", count=untold["symbol"].n_unique(), symbol=untold["symbol"][0], date=untold["date"][0])
        )


def _with_caps(bars: pl.DataFrame) -> pl.DataFrame:
    if "_turnover" in bars.columns:
        bars = bars.with_columns(
            _float_shares=pl.when(pl.col("_turnover") > 0).then(100 * pl.col("volume") / pl.col("_turnover"))
        )
    if "_float_shares" in bars.columns and "float_cap" not in bars.columns:
        bars = bars.with_columns(float_cap=pl.col("_float_shares") * pl.col("close"))
    return bars
