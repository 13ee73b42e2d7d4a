"""How well a signal ordered the returns that followed it."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from resgat.core.arrays import previous, tie_bounds
from resgat.core.deciles import DECILE_COUNT, ascending, decile_weights
from resgat.core.kernels import kernel

MIN_STOCKS = 3


class Ordered(NamedTuple):
    """`[day, stock]` values, sorted once. Their ranks among any subset of a day's stocks then need only counting."""

    values: np.ndarray
    """Less the day's median, over its range. A missing one is infinite, and so sorts last."""
    order: np.ndarray
    below: np.ndarray
    upto: np.ndarray
    """How many of the day's values are below each one, and how many at or below it."""


def ordered(values: np.ndarray) -> Ordered:
    known = np.where(np.isfinite(values), values, np.inf).astype(np.float64, order="C", copy=False)
    order = np.argsort(known).astype(np.uint32)
    return Ordered(known, order, *_bound_and_scale(known, order))


def daily_ic(signal: np.ndarray, returns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each day's IC and Rank IC over the stocks that have both values; missing on a day with too few."""
    return correlations(ordered(signal), ordered(returns))


def known_mean(series: np.ndarray) -> float:
    known = series[~np.isnan(series)]
    return float(known.mean()) if len(known) else np.nan


def ic_figures(name: str, daily: np.ndarray, horizon: int) -> dict[str, float]:
    """The mean of a daily IC, its t-statistic, and the mean over its deviation."""
    mean, known = known_mean(daily), daily[~np.isnan(daily)]
    deviation = known.std(ddof=1) if len(known) > 1 else 0.0
    t = overlap_t(daily, horizon)
    return {name: mean, f"{name}_t": t, f"{name}ir": float(mean / deviation) if deviation > 1e-12 else np.nan}


def overlap_t(series: np.ndarray, horizon: int) -> float:
    """Bartlett weights cut the longest overlaps of the returns short, so the lags reach past them."""
    return newey_west_t(series, 2 * horizon)


def newey_west_t(series: np.ndarray, lags: int) -> float:
    """The t-statistic of the mean, with Bartlett weights on `lags` autocovariances. Missing days are left out."""
    values = series[~np.isnan(series)]
    if len(values) < 2 or np.ptp(values) == 0:
        return np.nan
    errors = values - values.mean()
    variance = errors @ errors
    for lag in range(1, min(lags, len(values) - 1) + 1):
        variance += 2 * (1 - lag / (lags + 1)) * (errors[lag:] @ errors[:-lag])
    return float(values.sum() / np.sqrt(variance))


@kernel
def correlations(x: Ordered, y: Ordered) -> tuple[np.ndarray, np.ndarray]:
    """Pearson's and Spearman's by day. They are 0 when either side is flat, since a flat signal has no skill."""
    days, width = x.values.shape
    ic, rank_ic = np.empty(days), np.empty(days)
    both, x_kept, y_kept = np.empty(width, np.bool_), np.empty(width + 1, np.int64), np.empty(width + 1, np.int64)
    for day in range(days):
        xs, ys = x.values[day], y.values[day]
        _both(xs, ys, both)
        count = _count_kept(both, x.order[day], x_kept)
        _count_kept(both, y.order[day], y_kept)
        x_below, x_upto, y_below, y_upto = x.below[day], x.upto[day], y.below[day], y.upto[day]
        aa, bb, ab, sx, sy, xx, yy, xy = 0, 0, 0, 0.0, 0.0, 0.0, 0.0, 0.0
        for i in range(width):
            if both[i]:
                a, b = x_kept[x_below[i]] + x_kept[x_upto[i]] - count, y_kept[y_below[i]] + y_kept[y_upto[i]] - count
                aa, bb, ab = aa + a * a, bb + b * b, ab + a * b
                u, v = xs[i], ys[i]
                sx, sy, xx, yy, xy = sx + u, sy + v, xx + u * u, yy + v * v, xy + u * v
        if count < MIN_STOCKS or aa == 0 or bb == 0:
            ic[day] = rank_ic[day] = np.nan if count < MIN_STOCKS else 0.0
        else:
            ic[day] = (count * xy - sx * sy) / np.sqrt((count * xx - sx * sx) * (count * yy - sy * sy))
            rank_ic[day] = ab / np.sqrt(float(aa) * bb)
    return ic, rank_ic


def decile_returns(x: Ordered, returns: np.ndarray, stocks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each day's mean return by decile, lowest first, and the share of the two outer deciles that was replaced.

    Deciles are of the stocks that have a return. `stocks` says which stock stands in each cell.
    """
    scores = np.where(np.isfinite(x.values + returns), x.values, np.nan)
    order, counts = ascending(scores), np.count_nonzero(~np.isnan(scores), axis=1)
    counts[counts < DECILE_COUNT] = 0
    means, turnover = np.empty((len(counts), DECILE_COUNT)), np.zeros(len(counts))
    for decile in range(DECILE_COUNT):
        weights = decile_weights(decile, scores, order, counts)
        days = np.arange(len(counts)).repeat(np.diff(weights.indptr))
        means[:, decile] = np.bincount(days, weights.data * returns[days, weights.indices], len(counts))
        if decile in (0, DECILE_COUNT - 1):
            held = csr_array(
                (weights.data, stocks[days, weights.indices], weights.indptr), (len(counts), stocks.max() + 1)
            )
            turnover[1:] += abs(held[1:] - held[:-1]).sum(axis=1) / 4
    means[counts == 0] = np.nan
    return means, np.where((counts > 0) & (previous(counts, 0) > 0), turnover, np.nan)


@kernel
def _both(x: np.ndarray, y: np.ndarray, both: np.ndarray) -> None:
    for i in range(len(x)):
        both[i] = (x[i] < np.inf) & (y[i] < np.inf)


@kernel
def _count_kept(keep: np.ndarray, order: np.ndarray, kept: np.ndarray) -> int:
    """Write how many are kept before each place of the order, and return how many in all."""
    kept[0] = count = 0
    for place in range(len(order)):
        count += keep[order[place]]
        kept[place + 1] = count
    return count


@kernel
def _bound_and_scale(values: np.ndarray, order: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Scaled in place, so that sums of squares neither overflow nor cancel."""
    below, upto = np.empty(values.shape, np.uint32), np.empty(values.shape, np.uint32)
    for day in range(len(values)):
        row, places = values[day], order[day]
        lows, highs = tie_bounds(row, places)
        count = int(lows[places[-1]]) if row[places[-1]] == np.inf else len(row)
        middle = row[places[count // 2]] if count else 0.0
        spread = row[places[count - 1]] - row[places[0]] if count else 0.0
        scale = 1 / spread if 1e-300 < spread < np.inf else 1.0
        for i in range(len(row)):
            below[day, i], upto[day, i], row[i] = lows[i], highs[i], (row[i] - middle) * scale
    return below, upto
