"""What makes a list of orders fit to send: their size, their price against the cage, and when the cash is there."""

import math

import numpy as np
import polars as pl

from resgat.backtest.exchange import Exchange
from resgat.data.markets import Board

FEE_ROUNDING = 0.03
"""What rounding each fee to a cent can add to an order."""


def in_lots(shares: np.ndarray, min_lot: np.ndarray, lot_step: np.ndarray) -> np.ndarray:
    """Rounded towards 0."""
    size = np.floor((np.abs(shares) + 1e-6) / lot_step) * lot_step
    return np.copysign(np.where(size >= min_lot, size, 0.0), shares)


def pieces(shares: float, board: Board) -> list[float]:
    """As few orders as the largest size allows, and of like size. The last takes any odd shares."""
    if shares <= board.max_order:
        return [shares]
    count, (lots, odd) = math.ceil(shares / board.max_order), divmod(shares, board.lot_step)
    sizes = [(lots // count + (n < lots % count)) * board.lot_step for n in range(count)]
    return [*sizes[:-1], sizes[-1] + odd]


def ready_to_place(orders: pl.DataFrame, exchange: Exchange, day: int, cash: float) -> pl.DataFrame:
    """From a row for each stock, with its mean `volume`, to a row for each order, in the sequence of sending."""
    terms, market = exchange.terms, exchange.market
    boards = market.boards_of(orders["symbol"].to_list())
    sizes = [pieces(shares, board) for shares, board in zip(orders["shares"], boards, strict=True)]
    orders = orders[[row for row, each in enumerate(sizes) for _ in each]]
    orders = orders.with_columns(shares=pl.Series([size for each in sizes for size in each], dtype=pl.Float64))

    is_purchase, limit, shares = pl.col("side") == "buy", pl.col("limit_price"), pl.col("shares")
    commission = (shares * limit * terms.commission).clip(terms.min_commission)
    cost = shares * limit * (1 + exchange.quotes.transfer_fee[day]) + commission + FEE_ROUNDING
    short = pl.when(is_purchase).then(cost).otherwise(0.0).cum_sum() - cash
    cage = pl.lit(None, pl.Float64)
    if market.cage:
        lowest_ask, highest_bid = limit * 100 / (1 + market.cage), limit * 100 / (1 - market.cage)
        cage = pl.when(is_purchase).then((lowest_ask - 1e-6).ceil()).otherwise((highest_bid + 1e-6).floor())
    return orders.with_columns(
        value=(shares * pl.col("reference_price")).round(2),
        volume_share=pl.when(pl.col("volume") > 0).then(shares / pl.col("volume")).round(6),
        cage_price=(cage / 100).round(2),
        after_sales=pl.when(is_purchase, short > 0).then((short * 100).ceil() / 100).otherwise(0.0).round(2),
    ).drop("volume")
