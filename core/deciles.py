"""The one rule by which scores become ten equally weighted portfolios."""

import numpy as np
from scipy.sparse import csr_array

from resgat.core.kernels import kernel

DECILE_COUNT = 10


def ascending(scores: np.ndarray) -> np.ndarray:
    """Each day's stocks from the lowest score up, and then those without one."""
    return np.argsort(np.where(np.isnan(scores), np.inf, scores))


def decile_weights(decile: int, scores: np.ndarray, order: np.ndarray, counts: np.ndarray) -> csr_array:
    """`[day, stock]` for one decile, counted from 0, of each day's first `counts` stocks in `order`.

    A stock on the border of two deciles is shared between them, and tied stocks share alike, so nothing is arbitrary.
    """
    return csr_array(_weights(decile, scores, order, counts), shape=scores.shape)


@kernel
def _weights(decile: int, scores: np.ndarray, order: np.ndarray, counts: np.ndarray) -> tuple:
    starts, size = np.zeros(len(counts) + 1, np.int64), 0
    stocks, weights = np.empty(counts.sum(), np.int64), np.empty(counts.sum())
    for day, count in enumerate(counts):
        bottom, top, ranked, score = decile * count, (decile + 1) * count, order[day], scores[day]
        low = bottom // DECILE_COUNT
        while low and score[ranked[low - 1]] == score[ranked[low]]:
            low -= 1
        while low * DECILE_COUNT < top:
            high = low + 1
            while high < count and score[ranked[high]] == score[ranked[low]]:
                high += 1
            overlap = min(high * DECILE_COUNT, top) - max(low * DECILE_COUNT, bottom)
            for place in range(low, high):
                stocks[size] = ranked[place]
                weights[size] = overlap / ((high - low) * DECILE_COUNT) * DECILE_COUNT / count
                size += 1
            low = high
        starts[day + 1] = size
    return weights[:size].copy(), stocks[:size].copy(), starts
