"""How well a signal ordered the returns that followed it."""

from typing import NamedTuple

import numpy as np

from resgat.data.arrays import kernel, tie_bounds

MIN_STOCKS = 3
LAYERS = 10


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


@kernel
def layer_returns(x: Ordered, returns: np.ndarray, stocks: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray]:
    """Each day's mean return by decile, lowest first, and the share of the two outer deciles that was replaced.

    Deciles are cut at the quantiles of the stocks that have a return. Tied stocks share their places equally.
    `stocks` says which of `width` stocks stands in each cell.
    """
    days, size = returns.shape
    means, turnover = np.full((days, LAYERS), np.nan), np.full(days, np.nan)
    both, kept, layer_at = np.empty(size, np.bool_), np.empty(size + 1, np.int64), np.empty(size, np.int64)
    starts, held, before = np.zeros(LAYERS + 1, np.int64), np.zeros((2, width)), np.zeros((2, width))
    for day in range(days):
        _both(x.values[day], returns[day], both)
        count = _count_kept(both, x.order[day], kept)
        if count < LAYERS:
            continue
        for layer in range(LAYERS):
            starts[layer + 1] = (layer + 1) * (count - 1) // LAYERS + 1
            layer_at[starts[layer] : starts[layer + 1]] = layer
        means[day], held[:] = 0.0, 0.0
        for i in range(size):
            if both[i]:
                low, high = kept[x.below[day, i]], kept[x.upto[day, i]]
                for layer in range(layer_at[low], layer_at[high - 1] + 1):
                    start, stop = starts[layer], starts[layer + 1]
                    weight = (min(high, stop) - max(low, start)) / ((high - low) * (stop - start))
                    means[day, layer] += weight * returns[day, i]
                    if layer == 0 or layer == LAYERS - 1:
                        held[min(layer, 1), stocks[day, i]] = weight
        if day and not np.isnan(means[day - 1, 0]):
            moved = 0.0
            for stock in range(width):
                moved += abs(held[0, stock] - before[0, stock]) + abs(held[1, stock] - before[1, stock])
            turnover[day] = moved / 4
        held, before = before, held
    return means, turnover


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
