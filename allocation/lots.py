"""Turn the solver's trades into whole lots that are worth their minimum commission.

Each stock takes the best of the orders next to its ideal trade, or none, at the solver's final prices. The price of
cash is then moved until the orders fit the budget. Other bounds hold to within the rounding.
"""

from typing import NamedTuple

import numpy as np

from resgat.allocation.solver import TOLERANCE, Solution, Stocks, best_trade
from resgat.core.kernels import kernel, lean

FIRST_PRICE_STEP, DOUBLINGS, HALVINGS = 1e-5, 40, 12


class Lots(NamedTuple):
    """As weights. A step of 0 allows any size."""

    smallest: np.ndarray
    step: np.ndarray
    commission: float
    """The rate."""
    min_commission: float


def round_to_lots(stocks: Stocks, solution: Solution, lots: Lots) -> np.ndarray:
    """Weights that add up to no more than the solution's."""
    trades = solution.weights - stocks.held
    _fit_budget(stocks, solution, lots, trades.sum() + TOLERANCE, trades)
    return stocks.held + trades


@kernel
def _fit_budget(stocks: Stocks, solution: Solution, lots: Lots, budget: float, trades: np.ndarray) -> None:
    low, high = -FIRST_PRICE_STEP, FIRST_PRICE_STEP
    for _ in range(DOUBLINGS):
        if _orders(stocks, solution, lots, high, trades) > budget:
            low, high = high, 2 * high
        elif _orders(stocks, solution, lots, low, trades) < budget - 2 * TOLERANCE:
            low, high = 2 * low, low
        else:
            break
    for _ in range(HALVINGS):
        middle = (low + high) / 2
        spare = budget - _orders(stocks, solution, lots, middle, trades)
        low, high = (low, middle) if spare >= 0 else (middle, high)
        if 0 <= spare <= 2 * TOLERANCE:
            break
    _orders(stocks, solution, lots, high, trades)


@kernel
def _orders(stocks: Stocks, solution: Solution, lots: Lots, cash_price: float, trades: np.ndarray) -> float:
    """Fill `trades` at this price of cash, and return their sum."""
    total = 0.0
    for i in range(len(trades)):
        gain = solution.gain[i] - cash_price
        ideal = best_trade(stocks, i, gain, solution.curvature[i], solution.sales_price)[0]
        trades[i] = _best_order(stocks, solution, lots, i, gain, ideal) if ideal else 0.0
        total += trades[i]
    return total


@lean
def _best_order(stocks: Stocks, solution: Solution, lots: Lots, i: int, gain: float, ideal: float) -> float:
    held, step = stocks.held[i], lots.step[i]
    fewer = np.floor(abs(ideal) / step + TOLERANCE) * step if step else abs(ideal)
    more = max(fewer + step, lots.smallest[i])
    fewer = fewer if fewer >= lots.smallest[i] - TOLERANCE else 0.0
    if ideal > 0:
        most, cost = stocks.highest[i] - held, stocks.buying_cost
    else:
        gain, most, cost = -gain, held - stocks.lowest[i], stocks.selling_cost + solution.sales_price
        more = min(more, held)  # A whole holding may be sold, odd shares included.
    forced = held > stocks.highest[i] + step / 2
    best, best_worth = (fewer, -np.inf) if forced else (0.0, 0.0)
    for size in (fewer, more):
        top_up = max(lots.min_commission - lots.commission * size, 0.0)
        worth = size * (gain - cost - solution.curvature[i] * size / 2 - stocks.impact[i] * np.sqrt(size)) - top_up
        if 0 < size <= most + TOLERANCE and worth > best_worth:
            best, best_worth = size, worth
    return np.copysign(best, ideal)
