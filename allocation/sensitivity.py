"""How the solver's weights answer to changes in the expected returns and in the weights held."""

import numpy as np

from resgat.allocation.solver import TOLERANCE, Problem, Solution, Stocks, best_trade
from resgat.core.kernels import kernel

STIFF = 1e6
"""A bound that binds acts as a risk too great to take."""


def marginal_costs(
    problem: Problem, solution: Solution, impact: np.ndarray, buying: float, selling: float
) -> np.ndarray:
    """The derivative of each trade's cost in its signed size. A stock at rest would trade the way its gain points."""
    trades = solution.weights - problem.stocks.held
    side = np.sign(np.where(trades != 0, trades, solution.gain))
    return side * (np.where(side > 0, buying, selling) + 1.5 * impact * np.sqrt(np.abs(trades)))


def weight_slopes(
    problem: Problem, solution: Solution, expected: np.ndarray, held: np.ndarray, width: float
) -> np.ndarray:
    """The change in the weights for each column of changes in those two. All are `[stock, change]`.

    Slopes are taken over `width` of expected return either way: without impact a weight jumps from bound to bound, and
    its exact derivative is either 0 or huge. As the width shrinks they become exact, unless the bound on turnover or on
    tracking error binds, or the volume cap stops a purchase.
    """
    risk, (response, kept) = problem.risk, _responses(problem.stocks, solution, max(width, TOLERANCE))
    slopes = response[:, None] * expected + kept[:, None] * held

    # That was at fixed prices of the factors and of cash, which now move until the constraints hold again.
    exposures, active = (
        np.column_stack([risk.exposures, np.ones(len(held))]),
        solution.weights - problem.stocks.benchmark,
    )
    binding = np.abs(risk.exposures_of(active)) > problem.max_exposure - 100 * TOLERANCE
    stiffness = np.diag(STIFF * np.append(binding, True))
    stiffness[:-1, :-1] += solution.curvature[0] / risk.specific[0] * risk.covariance
    moving = exposures * response[:, None]
    system = np.eye(len(stiffness)) + stiffness @ (exposures.T @ moving)
    return slopes - moving @ np.linalg.solve(system, stiffness @ (exposures.T @ slopes))


@kernel
def _responses(stocks: Stocks, solution: Solution, width: float) -> tuple[np.ndarray, np.ndarray]:
    """By stock, at fixed prices: its weight's slope in its expected return, and in the weight that it held."""
    response, kept = np.zeros(len(stocks.held)), np.zeros(len(stocks.held))
    for i in range(len(kept)):
        for side in range(-1, 2):
            gain, curvature = solution.gain[i] + side * width, solution.curvature[i]
            trade, sensitivity = best_trade(stocks, i, gain, curvature, solution.sales_price)
            response[i] += side * trade / (2 * width)
            # A weight at a bound stays there. Only a floor above 0, which is the volume cap's, moves with what is held.
            weight = stocks.held[i] + trade
            if weight > TOLERANCE and not stocks.lowest[i] < stocks.highest[i] < weight + TOLERANCE:
                kept[i] += (1 - curvature * sensitivity) / 3
    return response, kept
