"""A factor risk model, rebuilt each day from a trailing window and that day's exposures.

Regressing past returns on today's exposures needs no history of the factors themselves, so a recoded industry or a
new member has a risk estimate at once.
"""

import copy
from threading import Lock
from typing import NamedTuple

import numpy as np

from resgat.core.arrays import centred_ranks
from resgat.core.kernels import kernel
from resgat.data.panel import Panel

WINDOW, HALF_LIFE = 250, 90
MONTH = 20
MAX_MOVE = 0.2
"""Larger daily returns are mostly gaps after long halts, which say little about an ordinary day."""
STYLES = ["size", "beta", "volatility", "momentum", "reversal", "liquidity"]
FUNDAMENTAL_STYLES = {"value": ["equity", "net_profit_ttm"], "growth": ["revenue_ttm", "net_profit_ttm"]}
"""Each is the mean rank of these items: over the market cap, or over their own a year before."""


class Risk(NamedTuple):
    """Daily covariance = exposures @ covariance @ exposures.T + diag(specific). Styles come first, then industries."""

    styles: np.ndarray
    """`[stock, style]`."""
    industry: np.ndarray
    """By stock, counted from 0."""
    covariance_root: np.ndarray
    specific: np.ndarray

    @property
    def exposures(self) -> np.ndarray:
        return np.column_stack([self.styles, self.industry[:, None] == np.arange(self.industry.max() + 1)])

    @property
    def covariance(self) -> np.ndarray:
        return self.covariance_root @ self.covariance_root.T

    def exposures_of(self, weights: np.ndarray) -> np.ndarray:
        return np.concatenate([weights @ self.styles, np.bincount(self.industry, weights)])

    def solve(self, vector: np.ndarray) -> np.ndarray:
        """The inverse of the stocks' covariance times a vector, by Woodbury's identity."""
        styles, root = self.styles.shape[1], self.covariance_root
        loadings = self.styles @ root[:styles] + root[styles + self.industry]
        scaled = loadings / self.specific[:, None]
        factors = np.linalg.solve(np.eye(len(root)) + loadings.T @ scaled, vector @ scaled)
        return vector / self.specific - scaled @ factors

    def with_riskless_style(self, exposure: np.ndarray) -> "Risk":
        """A further first style, which is there only to be bounded."""
        return self._replace(
            styles=np.column_stack([exposure, self.styles]), covariance_root=np.pad(self.covariance_root, (1, 0))
        )

    def deviation(self, weights: np.ndarray) -> float:
        factors = self.exposures_of(weights) @ self.covariance_root
        return float(np.sqrt(factors @ factors + np.square(weights) @ self.specific))


class RiskModels:
    """Each day's benchmark and the risk model of its stocks, worked out once for all the portfolios that ask."""

    def __init__(self, panel: Panel, write_down_days: int) -> None:
        self.panel, self.write_down_days = panel, write_down_days
        self._first, self._lock = 0, Lock()
        self._known: dict[int, Risk] = {}

    def part(self, days: range) -> "RiskModels":
        """For `panel.part(days)`. The estimates are shared, and still see the days before it."""
        part = copy.copy(self)
        part.panel, part._first = self.panel.until(self._first + days[-1]), self._first + days.start
        return part

    def members(self, day: int) -> np.ndarray:
        """Those that may be held or are in the benchmark. One that has been written down is left out."""
        present = self.panel.member[self._first + day] | (self._sizes(day) > 0)
        return np.flatnonzero(present & (self.panel.days_missing[self._first + day] < self.write_down_days))

    def benchmark(self, day: int) -> np.ndarray:
        """Its weights among those members, as known at the close."""
        size = self._sizes(day)[self.members(day)]
        return size / (size.sum() or 1.0)

    def _sizes(self, day: int) -> np.ndarray:
        panel, day = self.panel, self._first + day
        return panel.size[day] * panel.member[day] if panel.known_weights is None else panel.known_weights[day]

    def on(self, day: int) -> Risk:
        with self._lock:
            if (place := self._first + day) not in self._known:
                self._known[place] = estimate_risk(self.panel, place, self.members(day))
            return self._known[place]


def style_names(panel: Panel) -> list[str]:
    """Value and growth join if the data has statements for them."""
    return STYLES + [style for style, items in FUNDAMENTAL_STYLES.items() if {*items} & {*panel.items}]


def style_exposures(panel: Panel, day: int, stocks: np.ndarray) -> np.ndarray:
    """`[stock, style]`, as ranks with unit variance."""
    return _styles(panel, day, stocks, *_history(panel, day, stocks)[:3])


def estimate_risk(panel: Panel, day: int, stocks: np.ndarray) -> Risk:
    returns, market, recency, observed = _history(panel, day, stocks)
    styles = _styles(panel, day, stocks, returns, market, recency)
    industry = np.unique(panel.industries[day, stocks], return_inverse=True)[1]
    factor_returns, residuals = regress(returns, styles, industry)
    variance = recency @ np.square(residuals, out=residuals)
    # Shrunk towards the mean, which is all that a stock with few bars has.
    specific = (variance + (1.25 - observed) * variance.mean()) / 1.25
    covariance = (factor_returns.T * recency) @ factor_returns
    return Risk(styles, industry, np.linalg.cholesky(covariance + 1e-12 * np.eye(len(covariance))), specific + 1e-8)


def regress(returns: np.ndarray, styles: np.ndarray, industry: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each day's returns on the styles and industries: `[day, factor]` returns, and `[day, stock]` residuals.

    The slopes within industries, and then the industries' means of what they leave, are the regression on both.
    """
    within = styles.T.copy()
    _remove_industry_means(within, industry)
    slopes = returns @ within.T @ np.linalg.pinv(within @ within.T, hermitian=True)
    residuals = returns - slopes @ styles.T
    means = _remove_industry_means(residuals, industry)
    return np.hstack([slopes, means]), residuals


def _history(panel: Panel, day: int, stocks: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The window's returns, the market's, each day's weight, and the weight of the days on which each stock traded."""
    span = slice(max(day + 1 - WINDOW, 0), day + 1)
    recency = 0.5 ** (np.arange(span.stop - span.start)[::-1] / HALF_LIFE)
    recency /= recency.sum()
    returns, market, observed = _filled_returns(panel.returns[span], panel.traded[span], stocks, recency)
    return returns, market, recency, observed


def _styles(
    panel: Panel, day: int, stocks: np.ndarray, returns: np.ndarray, market: np.ndarray, recency: np.ndarray
) -> np.ndarray:
    quarter = slice(max(day + 1 - 3 * MONTH, 0), day + 1)
    styles = [
        panel.size[day, stocks],
        (recency * market) @ returns,
        recency @ np.square(returns - market[:, None]),
        returns[:-MONTH].sum(axis=0),
        returns[-MONTH:].sum(axis=0),
        np.nansum(panel.volume[quarter] * panel.vwap[quarter], axis=0)[stocks] / panel.size[day, stocks],
    ]
    styles += [_fundamental_style(panel, day, stocks, style) for style in style_names(panel)[len(STYLES) :]]
    return np.column_stack([centred_ranks(style) for style in styles]) * np.sqrt(12)


def _fundamental_style(panel: Panel, day: int, stocks: np.ndarray, style: str) -> np.ndarray:
    """A stock without statements stands in the middle."""
    assert panel.fundamentals
    statements, today, total = panel.fundamentals.only(stocks), panel.dates[day : day + 1], np.zeros(len(stocks))
    for item in (item for item in FUNDAMENTAL_STYLES[style] if item in panel.items):
        now = statements.values(item, today)[0]
        if style == "value":
            ratio = now / panel.total_cap[day, stocks]
        else:
            before = statements.values(item, today, lag=4)[0]
            ratio = (now - before) / np.where(before != 0, np.abs(before), np.nan)
        total += np.nan_to_num(centred_ranks(ratio))
    return total


@kernel
def _filled_returns(
    returns: np.ndarray, traded: np.ndarray, stocks: np.ndarray, recency: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A halted stock is not riskless: it moves with the market."""
    filled, market, observed = np.empty((len(returns), len(stocks))), np.empty(len(returns)), np.zeros(len(stocks))
    for day in range(len(returns)):
        total, count = 0.0, 0
        for n, stock in enumerate(stocks):
            filled[day, n] = np.nan
            if traded[day, stock] and not np.isnan(returns[day, stock]):
                filled[day, n] = min(max(returns[day, stock], -MAX_MOVE), MAX_MOVE)
                total, count = total + filled[day, n], count + 1
                observed[n] += recency[day]
        market[day] = total / max(count, 1)
        for n in range(len(stocks)):
            filled[day, n] = market[day] if np.isnan(filled[day, n]) else filled[day, n]
    return filled, market, observed


@kernel
def _remove_industry_means(values: np.ndarray, industry: np.ndarray) -> np.ndarray:
    """From each row, in place. Returns the means as `[row, industry]`."""
    counts = np.bincount(industry)
    means = np.zeros((len(values), len(counts)))
    for row in range(len(values)):
        for stock, group in enumerate(industry):
            means[row, group] += values[row, stock]
        for group, count in enumerate(counts):
            means[row, group] /= count
        for stock, group in enumerate(industry):
            values[row, stock] -= means[row, group]
    return means
