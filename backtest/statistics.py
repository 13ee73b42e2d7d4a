"""Performance statistics of period returns; docs/statistics.md defines each. An undefined one is NaN."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np
import polars as pl

from resgat.backtest.exchange import DAYS_A_YEAR

BLOCK_DAYS, DRAWS, CONFIDENCE = 20, 1000, 0.95


def periods_a_year(dates: np.ndarray) -> float:
    """Counted from the calendar. `dates` begins with the close before the first return."""
    return float((len(dates) - 1) * DAYS_A_YEAR / (dates[-1] - dates[0]).astype(int))


def compound(returns: np.ndarray) -> np.ndarray:
    """A NAV that starts at 1."""
    return np.cumprod([1.0, *(1 + returns)])


def log_growth(returns: np.ndarray) -> np.ndarray:
    """Unlike mean returns, it does not reward leverage for its volatility. Ruin counts as keeping a thousandth."""
    return np.log(np.maximum(1 + returns, 1e-3))


def drawdowns(nav: np.ndarray) -> np.ndarray:
    return 1 - nav / np.maximum.accumulate(nav)


def max_drawdown(returns: np.ndarray) -> np.ndarray:
    nav = np.cumprod(1 + returns, axis=-1)
    return 1 - np.min(nav / np.maximum(np.maximum.accumulate(nav, axis=-1), 1), axis=-1)


def annual_return(returns: np.ndarray, periods: float) -> np.ndarray:
    return np.maximum(np.prod(1 + returns, axis=-1), 0) ** (periods / returns.shape[-1]) - 1


def annual_mean(returns: np.ndarray, periods: float) -> np.ndarray:
    return returns.mean(axis=-1) * periods


def volatility(returns: np.ndarray, periods: float) -> np.ndarray:
    squares = np.square(returns - returns.mean(axis=-1, keepdims=True)).sum(axis=-1)
    return np.sqrt(ratio(squares, returns.shape[-1] - 1) * periods)


def sharpe(returns: np.ndarray, periods: float) -> np.ndarray:
    """With no risk-free rate. Of excess returns, it is the information ratio."""
    return ratio(annual_mean(returns, periods), volatility(returns, periods))


def ratio(top: np.ndarray | float, bottom: np.ndarray | float) -> np.ndarray:
    return top / np.where(np.abs(bottom) > 1e-12, bottom, np.nan)


def performance(returns: np.ndarray, universe: np.ndarray, periods: float) -> dict[str, float]:
    nav, excess, centred = compound(returns), returns - universe, universe - universe.mean()
    beta = ratio(centred @ returns, centred @ centred)
    downside = np.sqrt(annual_mean(np.square(np.minimum(returns, 0)), periods))
    figures = {
        "final_nav": nav[-1],
        "annual_return": annual_return(returns, periods),
        "volatility": volatility(returns, periods),
        "sharpe": sharpe(returns, periods),
        "sortino": ratio(annual_mean(returns, periods), downside),
        "max_drawdown": max_drawdown(returns),
        "calmar": ratio(annual_return(returns, periods), max_drawdown(returns)),
        "annual_excess": annual_mean(excess, periods),
        "compound_excess": annual_return(returns, periods) - annual_return(universe, periods),
        "tracking_error": volatility(excess, periods),
        "information_ratio": sharpe(excess, periods),
        "excess_drawdown": max_drawdown(excess),
        "alpha": (1 + np.mean(returns - beta * universe)) ** periods - 1,
        "beta": beta,
    }
    return {name: float(value) for name, value in figures.items()}


def monthly_win_rate(dates: np.ndarray, returns: np.ndarray, universe: np.ndarray) -> float:
    """The share of the calendar months in which the portfolio returned more than the universe."""
    starts = np.unique(dates[1:].astype("datetime64[M]"), return_index=True)[1]
    own, theirs = (np.multiply.reduceat(1 + daily, starts) for daily in (returns, universe))
    return float(np.mean(own > theirs))


def interval(series: np.ndarray, statistic: Callable[[np.ndarray], np.ndarray]) -> list[float]:
    """A circular block bootstrap, which keeps the dependence between nearby days. It needs three blocks of them."""
    if len(series) < 3 * BLOCK_DAYS:
        return [np.nan, np.nan]
    return np.quantile(statistic(series[_draws(len(series))]), [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2]).tolist()


@lru_cache(maxsize=2)
def _draws(days: int) -> np.ndarray:
    starts = np.random.default_rng(0).integers(days, size=(DRAWS, -(-days // BLOCK_DAYS), 1))
    return (starts + np.arange(BLOCK_DAYS)).reshape(DRAWS, -1)[:, :days] % days


def mean_interval(series: np.ndarray) -> list[float]:
    """Missing days are left out."""
    return interval(series[~np.isnan(series)], lambda draws: draws.mean(axis=-1))


def growth_gap(returns: np.ndarray, rival: np.ndarray, periods: float) -> dict[str, Any]:
    """A year's log growth less the rival's on the same days, with its interval."""
    gap, annual = log_growth(returns) - log_growth(rival), partial(annual_mean, periods=periods)
    return {"annual": float(annual(gap)), "interval": interval(gap, annual)}


def by_period(dates: np.ndarray, returns: np.ndarray, universe: np.ndarray, turnover: np.ndarray) -> pl.DataFrame:
    """One row for each calendar year (`2020`) and month (`2020-01`). Returns are the period's own, not annualised."""
    periods, rows = periods_a_year(dates), []
    for unit in ("Y", "M"):
        labels = dates[1:].astype(f"datetime64[{unit}]")
        for label in np.unique(labels):
            days = labels == label
            figures = performance(returns[days], universe[days], periods)
            own, theirs = figures["final_nav"] - 1, float(compound(universe[days])[-1] - 1)
            rows.append(
                {
                    "period": str(label),
                    "days": int(days.sum()),
                    "return": own,
                    "universe": theirs,
                    "excess": own - theirs,
                }
                | {name: figures[name] for name in ("volatility", "sharpe", "max_drawdown", "information_ratio")}
                | {"turnover": float(turnover[days].mean())}
            )
    return pl.DataFrame(rows).fill_nan(None)


def worst_drawdowns(dates: np.ndarray, nav: np.ndarray, count: int = 5) -> pl.DataFrame:
    """The deepest falls from a peak. `recovery` is empty for one that has not ended."""
    depth = drawdowns(nav)
    change = np.diff((depth > 0).astype(int), append=0)
    rows = [
        (
            dates[peak].item(),
            dates[peak + depth[peak : last + 1].argmax()].item(),
            dates[last + 1].item() if last + 1 < len(dates) else None,
            float(depth[peak : last + 1].max()),
        )
        for peak, last in zip(np.flatnonzero(change == 1), np.flatnonzero(change == -1), strict=True)
    ]
    schema = {"peak": pl.Date, "trough": pl.Date, "recovery": pl.Date, "depth": pl.Float64}
    return pl.DataFrame(rows, schema, orient="row").sort("depth", descending=True).head(count)
