"""What each factor adds to the others: to the IC, and to the net return of a portfolio built on them all."""

from collections import deque
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from resgat.factors.sample import Sample, gram
from resgat.factors.statistics import known_mean, overlap_t

JITTER, REDUNDANT = 1e-6, 1e-4
BLOCKS, RIDGE_PENALTY = 5, 0.3


class Frictions(NamedTuple):
    """Trading a share w of the account costs `rate * w + impact * w ^ 1.5` of it."""

    tradable: np.ndarray
    """`[day, stock]`: the members that may be bought at a close, and are neither halted nor locked at the fill."""
    rate: np.ndarray
    """By day: the mean of a purchase's and a sale's."""
    impact: np.ndarray
    """`[day, stock]`."""
    days_a_year: float


def net_ics(sample: Sample, ranks: np.ndarray, returns: np.ndarray) -> dict[str, np.ndarray]:
    """The Rank IC of what is left of each factor after one regression, over all rows, on the others."""
    moments = gram(ranks) / max(sample.rows, 1)
    inverse = np.linalg.inv(moments + JITTER * np.eye(len(ranks)))
    residuals = inverse / np.diag(inverse)  # A column holds the weights that make one factor's residual.
    variance = np.einsum("ij,ij->j", residuals, moments @ residuals)
    unique = variance / np.where(np.diag(moments) > 0, np.diag(moments), np.nan)
    scale = np.sqrt(np.where(unique > REDUNDANT, variance, np.inf))
    daily = residuals.T @ sample.daily_mean(ranks, sample.ranks(returns)) / scale[:, None]
    return {"unique": unique.clip(0, 1), **_mean_and_t("net_ic", daily, sample)}


def returns_added(
    sample: Sample, ranks: np.ndarray, returns: np.ndarray, frictions: Frictions, purge: int
) -> dict[str, np.ndarray]:
    """The annual net return of a portfolio on all the factors, less that of one without each.

    It holds the stocks that a ridge regression scores above the mean, in proportion to their scores, and is renewed
    once in a holding period. `purge` is the days after which a return is known.
    """
    gains, impact = (np.nan_to_num(sample.pack(x)) for x in (returns, frictions.impact[sample.span.start :]))
    net, held = np.full((len(ranks) + 1, len(gains)), np.nan), deque[np.ndarray](maxlen=sample.lag)
    for day, coefficients in _walk_forward(sample, ranks, sample.ranks(returns), -(-purge // sample.days.step)):
        weights = np.maximum(ranks[:, day].T @ coefficients, 0)
        weights /= np.maximum(weights.sum(axis=0), 1e-30)
        if len(held) == sample.lag and sample.counts[day]:
            before = held[0][sample.earlier[day]] * (sample.earlier[day] >= 0)[:, None]
            trades = np.abs(weights - before)
            gone = held[0].sum(axis=0) - before.sum(axis=0)  # Stocks that have left the sample are sold.
            costs = frictions.rate[sample.days[day]] * (trades.sum(axis=0) + gone)
            excess = gains[day] - gains[day].sum() / sample.counts[day]
            net[:, day] = excess @ weights - costs - impact[day] @ (trades * np.sqrt(trades))
        held.append(weights)
    periods = frictions.days_a_year / (sample.lag * sample.days.step)
    return _mean_and_t("return_added", (net[-1] - net[:-1]) * periods, sample)


def _walk_forward(sample: Sample, ranks: np.ndarray, target: np.ndarray, gap: int) -> Iterator[tuple[int, np.ndarray]]:
    """Days after the first block, each with fits on earlier blocks: a column without each factor, then one with all."""
    count, fitted = len(ranks), 0
    products, moments = np.zeros((count, count)), np.zeros(count)
    for start, stop in pairwise(np.linspace(0, len(target), BLOCKS + 1).astype(int)[1:]):
        if not (rows := sample.counts[: max(start - gap, 0)].sum()):
            continue
        new, fitted = slice(fitted, start - gap), start - gap
        products += gram(ranks[:, new])
        moments += np.einsum("kij,ij->k", ranks[:, new], target[new], dtype=np.float64)
        inverse = np.linalg.inv(products / rows + RIDGE_PENALTY * np.eye(count))
        whole = inverse @ moments / rows
        without = whole[:, None] - inverse * (whole / np.diag(inverse))
        np.fill_diagonal(without, 0.0)
        coefficients = np.column_stack([without, whole]).astype(np.float32)
        yield from ((day, coefficients) for day in range(start, stop))


def _mean_and_t(name: str, daily: np.ndarray, sample: Sample) -> dict[str, np.ndarray]:
    return {
        name: np.array([known_mean(series) for series in daily]),
        f"{name}_t": np.array([overlap_t(series, sample.lag) for series in daily]),
    }
