"""Ten equally weighted portfolios by score, lowest first, which measure the signal rather than an account."""

import numpy as np
from scipy.sparse import csr_array

from resgat.backtest.loop import rebalance_days
from resgat.backtest.portfolio import Portfolio
from resgat.backtest.tape import Venue
from resgat.data.arrays import kernel, tie_bounds
from resgat.data.threads import cores, in_threads

LAYERS = 10
DECILES = [f"D{layer + 1}" for layer in range(LAYERS)]


def deciles(venue: Venue, scores: np.ndarray) -> list[Portfolio]:
    """They meet halts, limits and proportional costs, but nothing that depends on the account's size."""
    venue = venue.with_terms(whole_lots=False, min_commission=0.0, impact=0.0, volume_share=0.0)
    due = rebalance_days(venue, scores)
    blocks = np.array_split(scores, cores())
    order = np.concatenate(in_threads(lambda block: np.argsort(np.where(np.isnan(block), np.inf, block)), blocks))
    low, high, counts = _spans(scores, order, due)

    def layer(number: int) -> Portfolio:
        return Portfolio(venue, csr_array(_layer(number, low, high, order, counts), shape=scores.shape), due)

    return in_threads(layer, range(LAYERS))


def spread(layers: list[Portfolio]) -> tuple[np.ndarray, np.ndarray]:
    """Daily returns of the highest layer less the lowest: gross, and net of the costs of both legs."""
    gross = layers[-1].gross_returns - layers[0].gross_returns
    return gross, gross - sum(leg.gross_returns - leg.returns for leg in (layers[0], layers[-1]))


@kernel
def _spans(scores: np.ndarray, order: np.ndarray, due: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each place in a day's order, the stretch of that order which it shares with its ties."""
    low, high, counts = np.empty(scores.shape), np.empty(scores.shape), np.zeros(len(scores), np.int64)
    places = np.arange(scores.shape[1])
    for day in np.flatnonzero(due):
        counts[day] = count = np.sum(~np.isnan(scores[day]))
        below, upto = tie_bounds(scores[day][order[day, :count]], places)
        for place in range(count):
            low[day, place], high[day, place] = below[place] * LAYERS, upto[place] * LAYERS
    return low, high, counts


@kernel
def _layer(number: int, low: np.ndarray, high: np.ndarray, order: np.ndarray, counts: np.ndarray) -> tuple:
    """A stock weighs by how much of its stretch lies in the layer, so ties and small days need no arbitrary choice."""
    starts, stocks, weights = np.zeros(len(counts) + 1, np.int64), [0] * 0, [0.0] * 0
    for day, count in enumerate(counts):
        bottom, top = number * count, (number + 1) * count
        for place in range(count):
            overlap = min(high[day, place], top) - max(low[day, place], bottom)
            if overlap > 0:
                stocks.append(order[day, place])
                weights.append(overlap / (high[day, place] - low[day, place]) * LAYERS / count)
        starts[day + 1] = len(stocks)
    return np.array(weights), np.array(stocks), starts
