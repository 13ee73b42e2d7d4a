"""Give a stock that lacks a value another stock's, so that no model can tell the two apart.

Filling in the day's mean would not do: a stock with every such factor exactly at the mean stands out to a tree.
"""

import zlib

import numpy as np

from resgat.core.kernels import kernel
from resgat.factors.features import Features


def borrow_missing(features: Features, symbols: list[str]) -> None:
    """In place. Stocks stand in a ring by a hash of their symbols, and each borrows from the next that has a value.

    So a stock keeps its lender from day to day, and borrows its factors together, as a real stock's would come.
    """
    if not features.borrowed:
        return
    places, factors = np.array([zlib.crc32(symbol.encode()) for symbol in symbols]), list(features.borrowed)
    for rows in features.days:
        values = np.ascontiguousarray(features.values[rows, factors].T)
        _fill_from_next(values, np.argsort(places[features.stock[rows]], kind="stable"))
        features.values[rows, factors] = values.T


@kernel
def _fill_from_next(values: np.ndarray, ring: np.ndarray) -> None:
    for row in values:
        lent = np.nan
        for stock in ring:  # The last of the ring borrow from the first.
            if np.isfinite(row[stock]):
                lent = row[stock]
                break
        for stock in ring[::-1]:
            row[stock] = lent = row[stock] if np.isfinite(row[stock]) else lent
