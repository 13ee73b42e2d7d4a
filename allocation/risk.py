"""A factor risk model, rebuilt each day from a trailing window and that day's exposures.

Regressing past returns on today's exposures needs no history of the factors themselves, so a recoded industry or a
new member has a risk estimate at once.
"""

from typing import NamedTuple

import numpy as np

from resgat.data.arrays import centred_ranks
from resgat.data.panel import Panel

WINDOW, HALF_LIFE = 250, 90
MONTH = 20
MAX_MOVE = 0.2
"""Larger daily returns are mostly gaps after long halts, which say little about an ordinary day."""
STYLES = ["size", "beta", "volatility", "momentum", "reversal", "liquidity"]


class Risk(NamedTuple):
    """Daily covariance = exposures @ covariance @ exposures.T + diag(specific). Styles come first, then industries."""

    exposures: np.ndarray
    covariance: np.ndarray
    specific: np.ndarray

    def deviation(self, weights: np.ndarray) -> float:
        factors = weights @ self.exposures
        return float(np.sqrt(factors @ self.covariance @ factors + np.square(weights) @ self.specific))


def estimate_risk(panel: Panel, day: int, stocks: np.ndarray) -> Risk:
    span = slice(max(day + 1 - WINDOW, 0), day + 1)
    traded = panel.traded[span, stocks] & ~np.isnan(panel.returns[span, stocks])
    seen = np.where(traded, panel.returns[span, stocks], 0.0).clip(-MAX_MOVE, MAX_MOVE)
    market = seen.sum(axis=1) / np.maximum(traded.sum(axis=1), 1)
    returns = np.where(traded, seen, market[:, None])  # A halted stock is not riskless: it moves with the market.
    recency = 0.5 ** (np.arange(len(returns))[::-1] / HALF_LIFE)
    recency /= recency.sum()

    active = returns - market[:, None]
    value = np.nan_to_num(panel.volume[span, stocks] * panel.vwap[span, stocks])[-3 * MONTH :].sum(axis=0)
    styles = [
        panel.size[day, stocks],
        (recency * market) @ returns,
        recency @ np.square(active),
        returns[:-MONTH].sum(axis=0),
        returns[-MONTH:].sum(axis=0),
        value / panel.size[day, stocks],
    ]
    industries = panel.industries[day, stocks]
    exposures = np.column_stack(
        [*(centred_ranks(style) * np.sqrt(12) for style in styles), industries[:, None] == np.unique(industries)]
    )
    factor_returns = returns @ exposures @ np.linalg.pinv(exposures.T @ exposures, hermitian=True)
    residuals = recency @ np.square(returns - factor_returns @ exposures.T)
    # Shrunk towards the mean, which is all that a stock with few bars has.
    observed = recency @ traded
    specific = (residuals + (1.25 - observed) * residuals.mean()) / 1.25
    return Risk(exposures, (factor_returns.T * recency) @ factor_returns, specific + 1e-8)
