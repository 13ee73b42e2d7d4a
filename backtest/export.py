"""Hand a portfolio's fills to vectorbt, which then works out cash, positions and value by itself."""

from typing import Any

import numpy as np

from resgat.backtest.tape import Venue
from resgat.data.arrays import previous
from resgat.data.errors import InputError, needing

NEXT_TO_NOTHING = 1e-12
"""vectorbt accepts no price of 0."""


def to_vectorbt(venue: Venue, borrowing: np.ndarray, details: dict[str, np.ndarray]) -> Any:
    with needing("vectorbt", "to_vectorbt"):
        import pandas as pd
        import vectorbt

    if venue.terms.credit:
        raise InputError("vectorbt cannot buy on credit, so it cannot replay a portfolio with rl.leverage above 1.")
    tape, adjustment = venue.tape, venue.panel.adjustment[venue.days.start : venue.days.stop]
    filled, fraction = details["filled"], details["fraction"]
    # vectorbt takes one order a stock and day. The fraction of a share paid out on an ex-date joins that day's fill,
    # and the difference between their two prices goes into its fee.
    ex_price = previous(tape.close, 0.0) / tape.rights
    price = np.where(filled != 0, details["price"], ex_price)
    close = np.where(tape.written_down & (previous(details["shares"], 0.0) > 0), 0.0, tape.close)
    tables = {
        "close": np.maximum(close * adjustment, NEXT_TO_NOTHING),
        "size": (filled - fraction) / adjustment,
        "price": np.maximum(price * adjustment, NEXT_TO_NOTHING),
        "fixed_fees": details["fees"] + details["tax"] + fraction * (price - ex_price),
    }
    held = np.flatnonzero(filled.any(axis=0)) if filled.any() else [0]
    symbols = [venue.panel.symbols[stock] for stock in held]
    frames = {
        name: pd.DataFrame(table[:, held], pd.DatetimeIndex(venue.dates), symbols) for name, table in tables.items()
    }
    if borrowing.any():  # Fees need an order to ride on: a worthless one, in a column of its own.
        token = {
            "close": NEXT_TO_NOTHING,
            "size": 1.0 * (borrowing > 0),
            "price": NEXT_TO_NOTHING,
            "fixed_fees": borrowing,
        }
        frames = {name: frame.assign(**{"(borrowing)": token[name]}) for name, frame in frames.items()}
    return vectorbt.Portfolio.from_orders(
        **frames, init_cash=venue.terms.capital, cash_sharing=True, call_seq="auto", direction="both", freq="1D"
    )
