"""Random days for the solver, and the same days written out for cvxpy."""

import cvxpy as cp
import numpy as np

from resgat.allocation.solver import Problem, Stocks
from resgat.backtest.risk import Risk


def random_problem(seed, stocks=40, industries=4, invested=1.0, impact=0.01, most=0.05, signal=0.004, **bounds):
    rng = np.random.default_rng(seed)
    benchmark = rng.lognormal(0, 0.6, stocks)
    benchmark /= benchmark.sum()
    held = benchmark * rng.uniform(0, 2, stocks) * (rng.random(stocks) < 0.8)
    held *= invested / max(held.sum(), 1e-12)
    cap = most * rng.uniform(0.5, 2, stocks) * (rng.random(stocks) < 0.95)  # The rest are halted.
    lowest = np.maximum(held - cap, 0)
    highest = np.maximum(np.minimum(benchmark + 7.5 / stocks, held + cap), lowest)
    factors = 6 + industries
    factor_returns = rng.normal(0, 0.003, (250, factors))
    factor_returns[:, 6:] += rng.normal(0, 0.012, (250, 1))
    risk = Risk(
        rng.uniform(-1.7, 1.7, (stocks, 6)),
        rng.permutation(stocks) % industries,
        np.linalg.cholesky(np.cov(factor_returns.T)),
        rng.uniform(0.01, 0.03, stocks) ** 2,
    )
    costs = impact * rng.uniform(0.3, 3, stocks), 8e-4, 18e-4
    bounds = {"style": 9.0, "industry": 1.0, "sales": 1.0, "tracking": 1.0} | bounds
    return Problem(
        Stocks(signal * rng.standard_normal(stocks), held, benchmark, lowest, highest, *costs),
        risk,
        risk_aversion=50.0,
        budget=1.0,
        max_exposure=np.array([bounds["style"]] * 6 + [bounds["industry"]] * industries),
        max_sales=bounds["sales"],
        max_tracking_error=bounds["tracking"] / 250**0.5,
    )


def by_cvxpy(problem):
    """The weights, which are None if no portfolio meets the bounds; and the objective as a function of any weights."""
    stocks, risk, weights = problem.stocks, problem.risk, cp.Variable(len(problem.stocks.held))
    trades, active = weights - stocks.held, weights - stocks.benchmark
    exposures = risk.exposures.T @ active
    deviations = cp.hstack([risk.covariance_root.T @ exposures, cp.multiply(np.sqrt(risk.specific), active)])
    costs = stocks.buying_cost * cp.sum(cp.pos(trades)) + stocks.selling_cost * cp.sum(cp.neg(trades))
    costs += stocks.impact @ cp.abs(trades) ** 1.5
    objective = stocks.expected @ weights - problem.risk_aversion * cp.sum_squares(deviations) - costs
    constraints = [
        weights >= stocks.lowest,
        weights <= stocks.highest,
        cp.sum(weights) == np.clip(problem.budget, stocks.lowest.sum(), stocks.highest.sum()),
        cp.abs(exposures) <= problem.max_exposure,
        cp.sum(cp.neg(trades)) <= problem.max_sales,
        cp.norm(deviations) <= problem.max_tracking_error,
    ]
    cp.Problem(cp.Maximize(1e3 * objective), constraints).solve(cp.CLARABEL)
    best = weights.value

    def worth(values):
        weights.value = values
        return objective.value

    return best, worth
