"""The state of the market at a close, by which a network may weigh its factors."""

import numpy as np

from resgat.data.panel import Panel

MONTH, QUARTER = 20, 60
USUAL_VOLATILITY, LIMIT = 0.012, 3.0
SIGNS = 3


def regime(panel: Panel, day: int) -> np.ndarray:
    """The members' trend over a month and over a quarter, and their volatility over a month."""
    span = slice(max(day + 1 - QUARTER, 0), day + 1)
    counted = panel.in_universe[span] & ~np.isnan(panel.returns[span])
    market = np.where(counted, panel.returns[span], 0.0).sum(axis=1) / np.maximum(counted.sum(axis=1), 1)
    trends = [part.sum() / (np.linalg.norm(part) + 1e-12) for part in (market[-MONTH:], market)]
    volatility = 2 * np.log(np.sqrt(np.square(market[-MONTH:]).mean()) / USUAL_VOLATILITY + 1e-12)
    return np.clip([*trends, volatility], -LIMIT, LIMIT).astype(np.float32)
