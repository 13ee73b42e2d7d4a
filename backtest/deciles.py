"""Ten equally weighted portfolios by score, lowest first, which measure the signal rather than an account."""

import numpy as np
from scipy.sparse import csr_array

from resgat.backtest.loop import rebalance_days
from resgat.backtest.portfolio import Portfolio
from resgat.backtest.tape import Venue
from resgat.data.arrays import kernel
from resgat.data.threads import cores, in_threads

LAYERS = 10
DECILES = [f"D{layer + 1}" for layer in range(LAYERS)]


def deciles(venue: Venue, scores: np.ndarray) -> list[Portfolio]:
    """They meet halts, limits and proportional costs, but nothing that depends on the account's size."""
    venue = venue.with_terms(whole_lots=False, min_commission=0.0, impact=0.0, volume_share=0.0)
    due = rebalance_days(venue, scores)
    blocks = np.array_split(scores, cores())
    order = np.concatenate(in_threads(lambda block: np.argsort(np.where(np.isnan(block), np.inf, block)), blocks))
    counts = np.count_nonzero(~np.isnan(scores), axis=1) * due

    def layer(number: int) -> Portfolio:
        return Portfolio(venue, csr_array(_layer(number, scores, order, counts), shape=scores.shape), due)

    return in_threads(layer, range(LAYERS))


def spread(layers: list[Portfolio]) -> tuple[np.ndarray, np.ndarray]:
    """Daily returns of the highest layer less the lowest: gross, and net of the costs of both legs."""
    gross = layers[-1].gross_returns - layers[0].gross_returns
    return gross, gross - sum(leg.gross_returns - leg.returns for leg in (layers[0], layers[-1]))


@kernel
def _layer(number: int, scores: np.ndarray, order: np.ndarray, counts: np.ndarray) -> tuple:
    """Ties share a stretch of the day's order, and weigh by how much of it lies in the layer: no arbitrary choice."""
    starts, stocks, weights = np.zeros(len(counts) + 1, np.int64), [0] * 0, [0.0] * 0
    for day, count in enumerate(counts):
        bottom, top, ranked, score = number * count, (number + 1) * count, order[day], scores[day]
        low = bottom // LAYERS
        while low and score[ranked[low - 1]] == score[ranked[low]]:
            low -= 1
        while low * LAYERS < top:
            high = low + 1
            while high < count and score[ranked[high]] == score[ranked[low]]:
                high += 1
            overlap = min(high * LAYERS, top) - max(low * LAYERS, bottom)
            for place in range(low, high):
                stocks.append(ranked[place])
                weights.append(overlap / ((high - low) * LAYERS) * LAYERS / count)
            low = high
        starts[day + 1] = len(stocks)
    return np.array(weights), np.array(stocks), starts
