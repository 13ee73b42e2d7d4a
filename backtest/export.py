"""Hand a portfolio's fills to vectorbt, which then works out cash, positions and value by itself."""

from typing import Any

import numpy as np

from resgat.backtest.exchange import Exchange
from resgat.core.arrays import previous
from resgat.core.errors import InputError, needing

NEXT_TO_NOTHING = 1e-12
"""vectorbt accepts no price of 0."""


def to_vectorbt(exchange: Exchange, charges: np.ndarray, details: dict[str, np.ndarray]) -> Any:
    with needing("vectorbt", "to_vectorbt"):
        import pandas as pd
        import vectorbt

    if exchange.terms.credit:
        raise InputError("vectorbt cannot buy on credit, so it cannot replay a portfolio with rl.leverage above 1.")
    quotes, adjustment = exchange.quotes, exchange.panel.adjustment[exchange.days.start : exchange.days.stop]
    filled, fraction = details["filled"], details["fraction"]
    # vectorbt takes one order a stock and day. The fraction of a share paid out on an ex-date joins that day's fill,
    # and the difference between their two prices goes into its fee.
    ex_price = previous(quotes.close, 0.0) / quotes.split_ratio
    price = np.where(filled != 0, details["price"], ex_price)
    close = np.where(quotes.written_down & (previous(details["shares"], 0.0) > 0), 0.0, quotes.close)
    tables = {
        "close": np.maximum(close * adjustment, NEXT_TO_NOTHING),
        "size": (filled - fraction) / adjustment,
        "price": np.maximum(price * adjustment, NEXT_TO_NOTHING),
        "fixed_fees": details["fees"] + fraction * (price - ex_price),
    }
    held = np.flatnonzero(filled.any(axis=0)) if filled.any() else [0]
    symbols = [exchange.panel.symbols[stock] for stock in held]
    frames = {
        name: pd.DataFrame(table[:, held], pd.DatetimeIndex(exchange.dates), symbols) for name, table in tables.items()
    }
    if charges.any():  # Borrowing and dividend tax need an order to ride on: a worthless one, in its own column.
        token = {
            "close": NEXT_TO_NOTHING,
            "size": 1.0 * (charges > 0),
            "price": NEXT_TO_NOTHING,
            "fixed_fees": charges,
        }
        frames = {name: frame.assign(**{"(borrowing)": token[name]}) for name, frame in frames.items()}
    return vectorbt.Portfolio.from_orders(
        **frames, init_cash=exchange.terms.capital, cash_sharing=True, call_seq="auto", direction="both", freq="1D"
    )
