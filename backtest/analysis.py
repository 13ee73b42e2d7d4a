"""A portfolio's figures, where its return went, and how much money it could run."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from resgat.backtest import ledger, statistics
from resgat.backtest.benchmarks import index_returns
from resgat.backtest.portfolio import Portfolio
from resgat.backtest.statistics import annual_mean, interval, periods_a_year


def turnover(portfolio: Portfolio) -> np.ndarray:
    """Each day's purchases and sales, halved, as a share of the account."""
    return portfolio.share_of_value(portfolio.track.traded) / 2


def summary(portfolio: Portfolio, universe: np.ndarray) -> dict[str, Any]:
    periods, index = periods_a_year(portfolio.venue.dates), index_returns(portfolio.venue)
    return statistics.performance(portfolio.returns, universe, periods) | {
        "gross_annual_excess": float(annual_mean(portfolio.gross_returns - universe, periods)),
        "annual_excess_over_index": float(annual_mean(portfolio.returns - index, periods)),
        "turnover": float(turnover(portfolio).mean()),
        "exposure": float(portfolio.share_of_value(portfolio.track.value - portfolio.track.cash).mean()),
        "blocked_orders": dict(zip(ledger.REASONS, portfolio.track.blocked.sum(axis=0).tolist(), strict=True)),
    }


def intervals(portfolio: Portfolio, universe: np.ndarray) -> dict[str, list[float]]:
    periods, excess = periods_a_year(portfolio.venue.dates), portfolio.returns - universe
    measures = {
        "annual_return": (portfolio.returns, statistics.annual_return),
        "sharpe": (portfolio.returns, statistics.sharpe),
        "annual_excess": (excess, annual_mean),
        "information_ratio": (excess, statistics.sharpe),
    }
    return {
        **{name: interval(series, partial(measure, periods=periods)) for name, (series, measure) in measures.items()},
        "max_drawdown": interval(portfolio.returns, statistics.max_drawdown),
        "turnover": statistics.mean_interval(turnover(portfolio)),
    }


def excess_a_day_late(portfolio: Portfolio, universe: np.ndarray) -> float:
    """Annual excess from the same targets, each ordered a day later."""
    # The first targets are ordered on time as well, or a day in cash would pass as the cost of lateness.
    days = np.maximum(np.arange(len(portfolio.due)) - 1, 0)
    late = replace(portfolio, targets=portfolio.targets[days], due=portfolio.due[days])
    return float(annual_mean(late.returns - universe, periods_a_year(portfolio.venue.dates)))


def bridge(portfolio: Portfolio, universe: np.ndarray) -> dict[str, float]:
    """Annual excess return from the same targets without frictions, each friction's effect, and their sum: `net`."""
    ideal = replace(portfolio, venue=portfolio.venue.frictionless()).returns
    paid = dict(zip(ledger.COSTS, portfolio.track.costs.T, strict=True))
    parts = {
        "gross": ideal - universe,
        "blocked_orders": portfolio.gross_returns - ideal,
        **{kind: -portfolio.share_of_value(amounts) for kind, amounts in paid.items()},
        "net": portfolio.returns - universe,
    }
    return {name: float(annual_mean(daily, periods_a_year(portfolio.venue.dates))) for name, daily in parts.items()}


def break_even_bp(portfolio: Portfolio, universe: np.ndarray) -> float:
    """The all-in cost on each side that would leave no excess return."""
    return float(statistics.ratio(np.mean(portfolio.gross_returns - universe), 2 * turnover(portfolio).mean()) * 1e4)


def capacity(
    portfolio: Portfolio, universe: np.ndarray, sizes: Sequence[float], impact: float
) -> list[dict[str, float]]:
    """The same targets in accounts of other sizes, with market impact."""
    rows = []
    for size in sizes:
        venue = portfolio.venue.with_terms(capital=size, impact=max(impact, portfolio.venue.terms.impact))
        figures = statistics.performance(replace(portfolio, venue=venue).returns, universe, periods_a_year(venue.dates))
        rows.append({"capital": size} | {name: figures[name] for name in ("annual_return", "annual_excess")})
    return rows
