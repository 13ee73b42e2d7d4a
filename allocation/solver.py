"""One day's cost-aware portfolio, solved exactly through its dual.

With weights w, held weights h, benchmark b and active factor exposures x = B'(w - b), it maximises

    expected . w - risk_aversion (x'Fx + sum specific (w - b)^2) - sum (linear cost |w - h| + impact |w - h|^1.5)

within bounds on each weight, each exposure, the sum of the weights, the sales and the tracking error.

Put a price on each exposure, on the budget and on sales, and every stock's best trade has a closed form. Newton's
method then finds the few dozen prices at which those trades meet the constraints. A step costs time in proportion to
the number of stocks. Prices are capped, so a bound that cannot be met is missed by as little as possible.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq

from resgat.backtest.risk import Risk
from resgat.core.kernels import kernel, lean

TOLERANCE = 1e-9
"""On each constraint, as a weight."""
MAX_STEPS, MAX_TRIALS = 2000, 60
FIRST_DAMPING, MIN_DAMPING = 1e-3, 1e-12
# Caps on the prices, as returns for a unit of weight. The lowest belongs to the bound that gives way first.
SALES_PRICE_CAP, EXPOSURE_PRICE_CAP, BUDGET_PRICE_CAP = 1.0, 10.0, 1e6
MAX_AVERSION_MULTIPLE = 1e4


class Stocks(NamedTuple):
    """By stock. Amounts are weights, and costs are for each unit of weight traded."""

    expected: np.ndarray
    held: np.ndarray
    benchmark: np.ndarray
    lowest: np.ndarray
    highest: np.ndarray
    impact: np.ndarray
    buying_cost: float
    selling_cost: float


class Problem(NamedTuple):
    stocks: Stocks
    risk: Risk
    risk_aversion: float
    budget: float
    """What the weights add up to."""
    max_exposure: np.ndarray
    """By factor, either way."""
    max_sales: float
    max_tracking_error: float
    """Daily."""


class Solution(NamedTuple):
    weights: np.ndarray
    gain: np.ndarray
    curvature: np.ndarray
    """At the final prices, a trade t is worth gain t - curvature t^2 / 2 before its costs."""
    sales_price: float
    converged: bool


def solve(problem: Problem) -> Solution:
    """The best weights. A binding bound on tracking error acts as a higher risk aversion, which is searched for."""

    def averse(log_multiple: float) -> Solution:
        return _solve(problem._replace(risk_aversion=problem.risk_aversion * float(np.exp(log_multiple))))

    def excess_risk(solution: Solution) -> float:
        return problem.risk.deviation(solution.weights - problem.stocks.benchmark) / problem.max_tracking_error - 1

    if excess_risk(solution := _solve(problem)) <= 0:
        return solution
    most = np.log(MAX_AVERSION_MULTIPLE)
    if excess_risk(solution := averse(most)) >= 0:
        return solution
    return averse(brentq(lambda log_multiple: excess_risk(averse(log_multiple)), 0.0, most, xtol=1e-7))


@lean
def best_trade(stocks: Stocks, i: int, gain: float, curvature: float, sales_price: float) -> tuple[float, float]:
    """A stock's best trade at these prices, and its derivative in the gain."""
    edge = gain - stocks.buying_cost if gain > 0 else -gain - stocks.selling_cost - sales_price
    trade = sensitivity = 0.0
    if edge > 0:
        slope = 1.5 * stocks.impact[i]
        root = 2 * edge / (slope + np.sqrt(slope * slope + 4 * curvature * edge))
        trade, sensitivity = np.copysign(root * root, gain), root / (curvature * root + slope / 2)
    least, most = stocks.lowest[i] - stocks.held[i], stocks.highest[i] - stocks.held[i]
    return min(max(trade, least), most), sensitivity if least < trade < most else 0.0


class _Dual(NamedTuple):
    """The constraints: the factors' exposures, then the budget, then the sales.

    The unknowns are a multiplier for each constraint and then the factor risk, in units that make its variances 1.
    """

    low: np.ndarray
    high: np.ndarray
    cap: np.ndarray
    risk_prices: np.ndarray
    """`[constraint, unit of factor risk]`."""
    curvature: np.ndarray
    unpriced_gain: np.ndarray
    """By stock."""


def _solve(problem: Problem) -> Solution:
    stocks, risk, factors = problem.stocks, problem.risk, len(problem.max_exposure)
    budget = min(max(problem.budget, stocks.lowest.sum()), stocks.highest.sum()) - stocks.benchmark.sum()
    risk_prices = np.zeros((factors + 2, factors))
    risk_prices[:factors] = np.sqrt(2 * problem.risk_aversion) * risk.covariance_root
    curvature = 2 * problem.risk_aversion * risk.specific
    dual = _Dual(
        low=np.concatenate([-problem.max_exposure, [budget, -1.0]]),
        high=np.concatenate([problem.max_exposure, [budget, problem.max_sales]]),
        cap=np.array([EXPOSURE_PRICE_CAP] * factors + [BUDGET_PRICE_CAP, SALES_PRICE_CAP]),
        risk_prices=risk_prices,
        curvature=curvature,
        unpriced_gain=stocks.expected - curvature * (stocks.held - stocks.benchmark),
    )
    trades, gain, sales_price, converged = _minimise(stocks, risk, dual)
    return Solution(stocks.held + trades, gain, curvature, sales_price, converged)


@kernel
def _minimise(stocks: Stocks, risk: Risk, dual: _Dual) -> tuple[np.ndarray, np.ndarray, float, bool]:
    """Newton's method, damped since a price that no trading stock answers to has no curvature."""
    constraints, count = len(dual.low), len(dual.curvature)
    unknowns, trades, sensitivity = np.zeros(constraints + len(dual.risk_prices[0])), np.zeros(count), np.zeros(count)
    for i in range(count):
        trades[i], sensitivity[i] = -1.0, 1 / dual.curvature[i]
    steepest, damping, error = _hessian(risk, sensitivity, trades), FIRST_DAMPING, np.inf
    for _ in range(MAX_STEPS):
        gain, sales_price = _charges(risk, _prices(dual, unknowns)), unknowns[constraints - 1]
        for i in range(count):
            gain[i] = dual.unpriced_gain[i] - gain[i]
            trades[i], sensitivity[i] = best_trade(stocks, i, gain[i], dual.curvature[i], sales_price)
        gradient, error = _gradient(dual, unknowns, _constraint_values(stocks, risk, trades))
        if error < TOLERANCE:
            break
        hessian = _hessian(risk, sensitivity, trades)
        step = _newton_step(dual, hessian, steepest, min(damping, error), unknowns, gradient)
        length = _line_search(stocks, risk, dual, gain, trades, unknowns, step, gradient)
        damping = max(damping / 4, MIN_DAMPING) if length > 0.5 else min(damping * 4, FIRST_DAMPING)
        for j in range(len(unknowns)):
            room, end = _room(dual, j, unknowns[j], step[j])
            unknowns[j] = end if length >= room else unknowns[j] + length * step[j]
    return trades, gain, sales_price, error < TOLERANCE


@kernel
def _prices(dual: _Dual, unknowns: np.ndarray) -> np.ndarray:
    """By constraint: its multiplier, and for a factor the price of its risk as well."""
    constraints, factors = dual.risk_prices.shape
    prices = np.zeros(constraints)
    for j in range(constraints):
        prices[j] = unknowns[j]
        for k in range(factors):
            prices[j] += dual.risk_prices[j, k] * unknowns[constraints + k]
    return prices


@kernel
def _charges(risk: Risk, prices: np.ndarray) -> np.ndarray:
    """What a unit of each stock pays for its exposures and its share of the budget."""
    charges, styles = np.empty(len(risk.specific)), risk.styles.shape[1]
    for i in range(len(charges)):
        charges[i] = prices[styles + risk.industry[i]] + prices[-2]
        for style in range(styles):
            charges[i] += risk.styles[i, style] * prices[style]
    return charges


@kernel
def _constraint_values(stocks: Stocks, risk: Risk, trades: np.ndarray) -> np.ndarray:
    values, styles = np.zeros(len(risk.covariance_root) + 2), risk.styles.shape[1]
    for i, trade in enumerate(trades):
        active = stocks.held[i] + trade - stocks.benchmark[i]
        for style in range(styles):
            values[style] += risk.styles[i, style] * active
        values[styles + risk.industry[i]] += active
        values[-2] += active
        values[-1] += max(-trade, 0.0)
    return values


@kernel
def _gradient(dual: _Dual, unknowns: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, float]:
    """And its largest entry. A multiplier's is how far its constraint lies from the bound that its sign names."""
    (constraints, factors), gradient, largest = dual.risk_prices.shape, np.zeros(len(unknowns)), 0.0
    for j in range(constraints):
        low = dual.high[j] if unknowns[j] > 0 else dual.low[j]
        high = dual.low[j] if unknowns[j] < 0 else dual.high[j]
        gradient[j] = min(max(values[j], low), high) - values[j]
        if abs(unknowns[j]) >= dual.cap[j] and gradient[j] * unknowns[j] < 0:
            gradient[j] = 0.0
        for k in range(factors):
            gradient[constraints + k] -= values[j] * dual.risk_prices[j, k]
    for j in range(len(unknowns)):
        gradient[j] += unknowns[j] if j >= constraints else 0.0
        largest = max(largest, abs(gradient[j]))
    return gradient, largest


@kernel
def _hessian(risk: Risk, sensitivity: np.ndarray, trades: np.ndarray) -> np.ndarray:
    """How the constraints' values answer to their prices. Only stocks that trade inside their bounds do."""
    size, styles = len(risk.covariance_root) + 2, risk.styles.shape[1]
    hessian, places, loadings = np.zeros((size, size)), np.arange(styles + 3), np.zeros(styles + 3)
    places[-2], places[-1], loadings[-3], loadings[-2] = size - 2, size - 1, 1.0, 1.0
    for i in range(len(trades)):
        if sensitivity[i]:
            places[styles], loadings[-1] = styles + risk.industry[i], -1.0 if trades[i] < 0 else 0.0
            for style in range(styles):
                loadings[style] = risk.styles[i, style]
            for row in range(len(places)):
                for column in range(len(places)):
                    hessian[places[row], places[column]] += sensitivity[i] * loadings[row] * loadings[column]
    return hessian


@kernel
def _newton_step(
    dual: _Dual, hessian: np.ndarray, steepest: np.ndarray, damping: float, unknowns: np.ndarray, gradient: np.ndarray
) -> np.ndarray:
    """A multiplier that rests at 0 or at its cap stays there unless the step takes it downhill."""
    constraints, size = len(hessian), len(unknowns)
    coupling = np.dot(hessian, dual.risk_prices)
    risk_block = np.dot(dual.risk_prices.T, coupling)
    free, count = np.arange(size), 0
    for j in range(size):
        free[count] = j
        count += gradient[j] != 0 or not _rests(dual, j, unknowns[j])
    while True:
        system, solved = np.zeros((count, count)), np.zeros(count)
        for row in range(count):
            j, solved[row] = free[row], -gradient[free[row]]
            for column in range(row + 1):
                k = free[column]
                if j < constraints:
                    system[row, column] = hessian[j, k]
                elif k < constraints:
                    system[row, column] = coupling[k, j - constraints]
                else:
                    system[row, column] = risk_block[j - constraints, k - constraints]
            system[row, row] += damping * (steepest[j, j] + 1) if j < constraints else 1.0
        _cholesky_solve(system, solved)
        step, kept = np.zeros(size), 0
        for row in range(count):
            j = free[kept] = free[row]
            step[j] = solved[row]
            kept += step[j] * gradient[j] <= 0 or not _rests(dual, j, unknowns[j])
        if kept == count:
            return step
        count = kept


@kernel
def _cholesky_solve(system: np.ndarray, vector: np.ndarray) -> None:
    """Solve in place, from the lower triangle. A pivot that rounding has erased is given a small value."""
    for row in range(len(vector)):
        for column in range(row + 1):
            rest = system[row, column]
            for k in range(column):
                rest -= system[row, k] * system[column, k]
            if column < row:
                system[row, column] = rest / system[column, column]
                vector[row] -= system[row, column] * vector[column]
            else:
                system[row, row] = np.sqrt(max(rest, 1e-14 * system[row, row]))
        vector[row] /= system[row, row]
    for row in range(len(vector) - 1, -1, -1):
        vector[row] /= system[row, row]
        for column in range(row):
            vector[column] -= system[row, column] * vector[row]


@kernel
def _rests(dual: _Dual, j: int, unknown: float) -> bool:
    return j < len(dual.cap) and (unknown == 0 or abs(unknown) >= dual.cap[j])


@kernel
def _room(dual: _Dual, j: int, unknown: float, step: float) -> tuple[float, float]:
    """How far along its step a multiplier may go, and where it then stands: at 0 or at its cap."""
    if j >= len(dual.cap) or step == 0:
        return np.inf, unknown
    end = 0.0 if unknown * step < 0 and dual.low[j] < dual.high[j] else np.copysign(dual.cap[j], step)
    return (end - unknown) / step, end


@kernel
def _line_search(
    stocks: Stocks,
    risk: Risk,
    dual: _Dual,
    gain: np.ndarray,
    trades: np.ndarray,
    unknowns: np.ndarray,
    step: np.ndarray,
    gradient: np.ndarray,
) -> float:
    """The length at which the dual has nearly stopped falling. Its slope keeps the digits that its value would lose."""
    charges, sales = _charges(risk, _prices(dual, step)), len(dual.cap) - 1
    first_slope, risk_curvature, longest = 0.0, 0.0, np.inf
    for j in range(len(step)):
        first_slope += gradient[j] * step[j]
        risk_curvature += step[j] * step[j] if j > sales else 0.0
        longest = min(longest, _room(dual, j, unknowns[j], step[j])[0])
    short, short_slope, long, long_slope, length = 0.0, first_slope, np.inf, 0.0, min(1.0, longest)
    for _ in range(MAX_TRIALS):
        slope, sales_price = first_slope + length * risk_curvature, unknowns[sales] + length * step[sales]
        for i in range(len(trades)):
            trade = best_trade(stocks, i, gain[i] - length * charges[i], dual.curvature[i], sales_price)[0]
            slope -= charges[i] * (trade - trades[i]) + step[sales] * (min(trades[i], 0.0) - min(trade, 0.0))
        if 0.2 * first_slope <= slope <= -0.01 * first_slope or (slope < 0 and length == longest):
            return length
        if slope < 0:
            short, short_slope = length, slope
        else:
            long, long_slope = length, slope
        if long == np.inf:
            length = min(4 * length, longest)
        else:
            length = short + (long - short) * min(max(short_slope / (short_slope - long_slope), 0.1), 0.9)
    return short
