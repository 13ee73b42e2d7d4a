"""A portfolio's figures, and where its return went."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from resgat.backtest import ledger, statistics
from resgat.backtest.benchmarks import index_returns, universe_returns
from resgat.backtest.portfolio import Portfolio
from resgat.backtest.statistics import annual_mean, interval, periods_a_year


def turnover(portfolio: Portfolio) -> np.ndarray:
    """Each day's purchases and sales, halved, as a share of the account."""
    return portfolio.share_of_value(portfolio.track.traded) / 2


def summary(portfolio: Portfolio, universe: np.ndarray) -> dict[str, Any]:
    periods, index = periods_a_year(portfolio.exchange.dates), index_returns(portfolio.exchange)
    return statistics.performance(portfolio.returns, universe, periods) | {
        "gross_annual_excess": float(annual_mean(portfolio.gross_returns - universe, periods)),
        "annual_excess_over_index": float(annual_mean(portfolio.returns - index, periods)),
        "monthly_win_rate": statistics.monthly_win_rate(portfolio.exchange.dates, portfolio.returns, universe),
        "turnover": float(turnover(portfolio).mean()),
        "exposure": float(portfolio.share_of_value(portfolio.track.value - portfolio.track.cash).mean()),
        "blocked_orders": dict(zip(ledger.REASONS, portfolio.track.blocked.sum(axis=0).tolist(), strict=True)),
    }


def brief(portfolio: Portfolio) -> dict[str, float]:
    """The figures by which variants of a portfolio are compared."""
    figures = summary(portfolio, universe_returns(portfolio.exchange))
    return {key: figures[key] for key in ("annual_return", "annual_excess", "information_ratio", "turnover")}


def annual_excess(portfolio: Portfolio) -> float:
    exchange = portfolio.exchange
    return float(annual_mean(portfolio.returns - universe_returns(exchange), periods_a_year(exchange.dates)))


def intervals(portfolio: Portfolio, universe: np.ndarray) -> dict[str, list[float]]:
    periods, excess = periods_a_year(portfolio.exchange.dates), portfolio.returns - universe
    measures = {
        "annual_return": (portfolio.returns, statistics.annual_return),
        "sharpe": (portfolio.returns, statistics.sharpe),
        "annual_excess": (excess, annual_mean),
        "information_ratio": (excess, statistics.sharpe),
    }
    return {
        **{name: interval(series, partial(measure, periods=periods)) for name, (series, measure) in measures.items()},
        "max_drawdown": interval(portfolio.returns, statistics.max_drawdown),
        "excess_drawdown": interval(excess, statistics.max_drawdown),
        "turnover": statistics.mean_interval(turnover(portfolio)),
    }


def cost_attribution(portfolio: Portfolio, universe: np.ndarray) -> dict[str, float]:
    """Annual excess return from the same targets without frictions, each friction's effect, and their sum: `net`."""
    ideal = replace(portfolio, exchange=portfolio.exchange.frictionless()).returns
    paid = dict(zip(ledger.COSTS, portfolio.track.costs.T, strict=True))
    parts = {
        "gross": ideal - universe,
        "blocked_orders": portfolio.gross_returns - ideal,
        **{kind: -portfolio.share_of_value(amounts) for kind, amounts in paid.items()},
        "net": portfolio.returns - universe,
    }
    return {name: float(annual_mean(daily, periods_a_year(portfolio.exchange.dates))) for name, daily in parts.items()}


def break_even_bp(portfolio: Portfolio, universe: np.ndarray) -> float:
    """The all-in cost on each side that would leave no excess return."""
    return float(statistics.ratio(np.mean(portfolio.gross_returns - universe), 2 * turnover(portfolio).mean()) * 1e4)
