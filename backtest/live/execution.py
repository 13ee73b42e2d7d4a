"""A broker's fills against the orders and the day's VWAP, and the market impact that they imply."""

from bisect import bisect_left
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from resgat.backtest.exchange import Exchange
from resgat.core.notes import Note
from resgat.data.brokers.fills import Fill
from resgat.data.brokers.securities import stock_finder

TRADE_COLUMNS = pl.Schema(
    {"day": pl.Int64, "stock": pl.Int64, "side": pl.Int64, "order": pl.String}
    | dict.fromkeys(["shares", "value", "fees"], pl.Float64)
)
EXECUTION_COLUMNS = pl.Schema(
    {"date": pl.Date, "symbol": pl.String, "side": pl.String}
    | dict.fromkeys(
        ["ordered", "filled", "limit_price", "price", "vwap", "shortfall_bp", "fees", "pressure"], pl.Float64
    )
)
"""`pressure` is what `costs.impact` multiplies: daily volatility x the root of the fill's share of mean volume."""
RANGE_SLACK, ENOUGH_FILLS = 0.002, 30


def trades_of(fills: Sequence[Fill], exchange: Exchange, spared: np.ndarray) -> tuple[pl.DataFrame, list[Note]]:
    """The managed stocks' fills after the exchange's first day, summed by day, stock and side, and any doubts."""
    panel, dates, rows, doubts = exchange.panel, exchange.dates.tolist(), [], []
    find = stock_finder(panel.symbols, panel.renamed)
    current = [fill for fill in fills if fill.date is None or dates[0] < fill.date <= dates[-1]]
    if fills and not current:
        doubts.append(Note("fills_of_other_days", date=max(fill.date or dates[0] for fill in fills), session=dates[-1]))
    for fill in current:
        stock = None if fill.security.is_other else find(fill.security.symbol)
        if stock is None or spared[stock]:
            continue
        day, price = bisect_left(dates, fill.date or dates[-1]), fill.value / fill.shares
        low, high = panel.low[exchange.days[day], stock], panel.high[exchange.days[day], stock]
        if not low * (1 - RANGE_SLACK) <= price <= high * (1 + RANGE_SLACK):
            symbol = panel.symbols[stock]
            doubts.append(Note("fill_outside", place=fill.place, symbol=symbol, price=f"{price:.3f}", date=dates[day]))
        rows.append((day, stock, int(np.sign(fill.shares)), fill.order, fill.shares, fill.value, fill.fees))
    keys, sums = ["day", "stock", "side"], pl.col("shares", "value", "fees").sum()
    orders = pl.DataFrame(rows, TRADE_COLUMNS, orient="row").group_by(*keys, "order", maintain_order=True).agg(sums)
    if any(fill.fees is None for fill in fills):
        orders = orders.with_columns(fees=usual_fees(exchange, orders["day"].to_numpy(), orders["value"].to_numpy()))
    return orders.group_by(keys, maintain_order=True).agg(sums), doubts


def usual_fees(exchange: Exchange, day: np.ndarray | int, values: np.ndarray) -> np.ndarray:
    """By the config, for orders of these values, which are negative for sales. Each fee is rounded to a cent."""
    terms, quotes, size = exchange.terms, exchange.quotes, np.abs(values)
    commission = np.maximum(size * terms.commission, terms.min_commission) * (size > 0)
    fees = [commission, size * quotes.transfer_fee[day], size * quotes.duty[day] * (values < 0)]
    return np.floor(np.array(fees) * 100 + 0.500001).sum(axis=0) / 100


def executions(trades: pl.DataFrame, orders: np.ndarray, limits: np.ndarray, exchange: Exchange) -> pl.DataFrame:
    """A row for each order of the exchange's first close, and for each fill that had none."""
    panel, quotes, stocks = exchange.panel, exchange.quotes, np.flatnonzero(orders)
    placed = {"stock": stocks, "side": np.sign(orders[stocks]).astype(int), "ordered": np.abs(orders[stocks])}
    rows = pl.DataFrame(placed | {"limit_price": limits[stocks]}).with_columns(day=pl.lit(1, pl.Int64))
    rows = rows.join(trades, ["day", "stock", "side"], "full", coalesce=True).sort("day", "side", "stock")
    day, stock, side = (rows[name].to_numpy() for name in ("day", "stock", "side"))
    filled, price = rows["shares"].fill_null(0.0).abs().to_numpy(), (rows["value"] / rows["shares"]).to_numpy()
    at = exchange.days.start + day, stock
    vwap, volume = (
        panel.vwap[at].clip(panel.low[at], panel.high[at]),
        quotes.volume[day - 1, stock] * quotes.split_ratio[day, stock],
    )
    table = panel.table(
        *at,
        side=np.where(side > 0, "buy", "sell"),
        ordered=rows["ordered"].fill_null(0.0),
        filled=filled,
        limit_price=rows["limit_price"],
        price=price,
        vwap=vwap,
        shortfall_bp=side * (price / vwap - 1) * 1e4,
        fees=rows["fees"],
        pressure=quotes.volatility[day - 1, stock] * np.sqrt(filled / np.where(volume > 0, volume, np.nan)),
    )
    return table.cast(EXECUTION_COLUMNS)


def execution_summary(history: pl.DataFrame) -> dict[str, Any]:
    """Over all the reconciled days. Shortfall is weighted by value, and positive where it cost money."""
    fills, ordered = (
        history.filter(pl.col("filled") > 0).drop_nulls("shortfall_bp"),
        history.filter(pl.col("ordered") > 0),
    )
    value, asked = fills["filled"] * fills["vwap"], (ordered["ordered"] * ordered["limit_price"]).sum()
    done = ordered.select((pl.min_horizontal("filled", "ordered") * pl.col("limit_price")).sum()).item()
    summary: dict[str, Any] = {"days": history["date"].n_unique(), "fills": fills.height}
    summary["fill_rate"] = done / asked if asked else None
    summary["shortfall_bp"] = (
        float((value * fills["shortfall_bp"]).sum()) / float(value.sum()) if fills.height else None
    )
    summary["fees_bp"] = 1e4 * float(fills["fees"].sum()) / float(value.sum()) if fills.height else None
    return summary | _implied_costs(fills.drop_nulls("pressure"))


def _implied_costs(fills: pl.DataFrame) -> dict[str, float | None]:
    """Least squares of shortfall = slippage + impact x pressure, which is how the ledger prices a fill."""
    pressure, shortfall = fills["pressure"].to_numpy(), fills["shortfall_bp"].to_numpy() / 1e4
    if len(pressure) < ENOUGH_FILLS or not pressure.std():
        return dict.fromkeys(["impact", "impact_error", "slippage_bp"])
    centred = pressure - pressure.mean()
    impact = centred @ shortfall / (centred @ centred)
    slippage = shortfall.mean() - impact * pressure.mean()
    # White's standard error: volatile stocks have both more pressure and noisier fills.
    error = np.linalg.norm(centred * (shortfall - slippage - impact * pressure)) / (centred @ centred)
    return {"impact": float(impact), "impact_error": float(error), "slippage_bp": float(slippage * 1e4)}
