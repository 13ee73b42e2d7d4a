"""One day's portfolio beside cvxportfolio's, on the same problem: factor risk, impact, and bounds on weights,
exposures and turnover."""

from functools import partial

import numpy as np

from benchmarks.timing import Result, best_times, duration, ratio
from resgat.allocation.solver import solve
from tests.allocation.problems import random_problem


def one_day(stocks):
    problem = random_problem(0, stocks, 30, most=5 / stocks, style=0.3, industry=0.02, sales=0.2)
    return problem._replace(stocks=problem.stocks._replace(selling_cost=problem.stocks.buying_cost))


def by_cvxportfolio(problem):
    """A day's call of a policy that is already compiled, as in its backtests."""
    import cvxportfolio as cvx
    import pandas as pd

    stocks, risk, today = problem.stocks, problem.risk, pd.Timestamp("2021-01-04")
    names = pd.Index([f"S{n}" for n in range(len(stocks.held))])
    by_stock, with_cash = partial(pd.Series, index=names), partial(pd.Series, index=pd.Index([*names, "cash"]))
    covariance = cvx.FactorModelCovariance(
        F=pd.DataFrame((risk.exposures @ risk.covariance_root).T, columns=names), d=by_stock(risk.specific)
    )
    costs = cvx.TransactionCost(a=stocks.buying_cost, b=by_stock(stocks.impact), sigma=1.0, volume_hat=1.0)
    exposures, centre = pd.DataFrame(risk.exposures, names), stocks.benchmark @ risk.exposures
    constraints = [
        cvx.MinWeights(by_stock(stocks.lowest)),
        cvx.MaxWeights(by_stock(stocks.highest)),
        cvx.NoCash(),
        cvx.FactorMaxLimit(exposures, pd.Series(centre + problem.max_exposure)),
        cvx.FactorMinLimit(exposures, pd.Series(centre - problem.max_exposure)),
        cvx.TurnoverLimit(problem.max_sales),
    ]
    policy = cvx.SinglePeriodOptimization(
        cvx.ReturnsForecast(by_stock(stocks.expected)) - problem.risk_aversion * covariance - costs,
        constraints,
        include_cash_return=False,
        benchmark=with_cash([*stocks.benchmark, 0.0]),
        solver="CLARABEL",
    )
    held = with_cash([*stocks.held, 0.0])
    policy.initialize_estimator_recursive(universe=held.index, trading_calendar=pd.DatetimeIndex([today]))
    unused = dict.fromkeys(["past_returns", "past_volumes", "current_prices"])
    return partial(
        policy.values_in_time_recursive, t=today, current_weights=held, current_portfolio_value=1.0, **unused
    )


def solver():
    problem = one_day(500)
    peer = by_cvxportfolio(problem)
    ours, theirs = best_times(partial(solve, problem), peer, calls=3)
    yield ratio("One day's portfolio, 500 stocks", ours, "cvxportfolio", theirs, 50)
    apart = np.abs(solve(problem).weights - peer().to_numpy()[:-1]).sum()
    yield Result("The sum of the differences in weight", f"{apart:.1e}", "", "0.001", bool(apart < 1e-3))
    sizes = [500, 1000, 2000, 5000]
    times = best_times(*(partial(solve, one_day(stocks)) for stocks in sizes), calls=5)
    title = f"At {', '.join(map(str, sizes))} stocks"
    yield Result(title, ", ".join(map(duration, times)), "", "in proportion", times[-1] <= 10 * times[0])
