"""Kernels over trailing windows. The inner loops run across stocks, so that they compile to vector instructions.

Sums, extremes and moments cut time into blocks of one window's length. Every window is then the tail of one block
plus the head of the next: constant work a cell, and no running total that could drift or remember a gap.

No kernel assigns an array to a slice: that alone takes numba two seconds to compile.
"""

import numpy as np

from resgat.core.kernels import kernel
from resgat.factors.pointwise import finite

SUM, PRODUCT, MINIMUM, MAXIMUM = range(4)
COVARIANCE, CORRELATION = range(2)
CORRELATION_GRID = 2.0**30
EMA_REACH = 8
"""Spans after which an exponential weight, by then about 1e-7 of today's, is dropped."""


def delay(values: np.ndarray, window: int, out: np.ndarray) -> None:
    out[:window] = np.nan
    out[window:] = values[: max(len(values) - window, 0)]


@kernel
def last_when(condition: np.ndarray, values: np.ndarray, window: int, out: np.ndarray) -> None:
    latest, age = np.full(values.shape[1], np.nan), np.full(values.shape[1], window)
    for day in range(len(values)):
        for i in range(len(latest)):
            holds = (condition[day, i] != 0) & ~np.isnan(condition[day, i])
            latest[i], age[i] = (values[day, i], 0) if holds else (latest[i], age[i] + 1)
            out[day, i] = latest[i] if age[i] < window else np.nan


@kernel
def _combine(operation: int, x: np.ndarray, y: np.ndarray, z: np.ndarray) -> None:
    if operation == SUM:
        for i in range(len(z)):
            z[i] = finite(x[i] + y[i])
    elif operation == PRODUCT:
        for i in range(len(z)):
            z[i] = finite(x[i] * y[i])
    elif operation == MINIMUM:
        for i in range(len(z)):
            z[i] = x[i] if (x[i] < y[i]) | np.isnan(x[i]) else y[i]
    else:
        for i in range(len(z)):
            z[i] = x[i] if (x[i] > y[i]) | np.isnan(x[i]) else y[i]


@kernel
def reduce(operation: int, values: np.ndarray, window: int, out: np.ndarray) -> None:
    days, stocks = values.shape
    tails, heads = np.empty((window, stocks)), np.empty((2, stocks))
    tails[1:], tails[0] = np.nan, (0.0, 1.0, np.inf, -np.inf)[operation]
    for start in range(0, days, window):
        for length in range(1, window if start else 0):
            _combine(operation, tails[length - 1], values[start - length], tails[length])
        head = tails[0]
        for day in range(start, min(start + window, days)):
            _combine(operation, head, values[day], heads[day % 2])
            head = heads[day % 2]
            _combine(operation, head, tails[window - 1 - day + start], out[day])


@kernel
def _add_moments(
    x: np.ndarray, y: np.ndarray, x0: np.ndarray, y0: np.ndarray, before: np.ndarray, after: np.ndarray
) -> None:
    """Add one day to the sums of x, y, xx, yy and xy, each measured from (x0, y0)."""
    for i in range(len(x)):
        dx = x[i] - x0[i]
        after[0, i], after[2, i] = before[0, i] + dx, before[2, i] + dx * dx
    for i in range(len(x)):
        dy = y[i] - y0[i]
        after[1, i], after[3, i] = before[1, i] + dy, before[3, i] + dy * dy
    for i in range(len(x)):
        after[4, i] = before[4, i] + (x[i] - x0[i]) * (y[i] - y0[i])


@kernel
def _count_flat_days(today: np.ndarray, yesterday: np.ndarray, run: np.ndarray) -> None:
    for i in range(len(run)):
        run[i] = run[i] + 1 if np.float32(today[i]) == np.float32(yesterday[i]) else 1


@kernel
def moments(statistic: int, x: np.ndarray, y: np.ndarray, window: int, out: np.ndarray) -> None:
    """Sums are measured from the block's first day, which is inside each of its windows, so little cancels."""
    days, stocks = x.shape
    tails, heads = np.empty((window, 5, stocks)), np.empty((2, 5, stocks))
    tails[1:], tails[0] = np.nan, 0.0
    flat_x, flat_y, share = np.zeros(stocks), np.zeros(stocks), 1.0 / window
    for start in range(0, days, window):
        x0, y0 = x[start], y[start]
        for length in range(1, window if start else 0):
            _add_moments(x[start - length], y[start - length], x0, y0, tails[length - 1], tails[length])
        head = tails[0]
        for day in range(start, min(start + window, days)):
            _add_moments(x[day], y[day], x0, y0, head, heads[day % 2])
            head, tail, z = heads[day % 2], tails[window - 1 - day + start], out[day]
            _count_flat_days(x[day], x[max(day - 1, 0)], flat_x)
            _count_flat_days(y[day], y[max(day - 1, 0)], flat_y)
            for i in range(stocks):
                sx, sy = head[0, i] + tail[0, i], head[1, i] + tail[1, i]
                xx, yy = head[2, i] + tail[2, i] - sx * sx * share, head[3, i] + tail[3, i] - sy * sy * share
                xy = head[4, i] + tail[4, i] - sx * sy * share
                rounded = np.rint(xy / np.sqrt(xx * yy) * CORRELATION_GRID) / CORRELATION_GRID
                if statistic == CORRELATION:
                    flat = (flat_x[i] >= window) | (flat_y[i] >= window)
                    z[i] = 0.0 if flat & ~np.isnan(xy) else finite(rounded)
                else:  # Ranks often have a covariance of exactly 0, and rounding noise must not break that tie.
                    z[i] = 0.0 if rounded == 0 else finite(xy / (window - 1))


@kernel
def _add_squares(x: np.ndarray, x0: np.ndarray, before: np.ndarray, after: np.ndarray) -> None:
    for i in range(len(x)):
        dx = x[i] - x0[i]
        after[0, i], after[1, i] = before[0, i] + dx, before[1, i] + dx * dx


@kernel
def stddev(values: np.ndarray, window: int, out: np.ndarray) -> None:
    """The root of what `moments` gives as the covariance with itself, for a third of the work."""
    (days, stocks), share = values.shape, 1.0 / window
    tails, heads = np.empty((window, 2, stocks)), np.empty((2, 2, stocks))
    tails[1:], tails[0] = np.nan, 0.0
    for start in range(0, days, window):
        for length in range(1, window if start else 0):
            _add_squares(values[start - length], values[start], tails[length - 1], tails[length])
        head = tails[0]
        for day in range(start, min(start + window, days)):
            _add_squares(values[day], values[start], head, heads[day % 2])
            head, tail, z = heads[day % 2], tails[window - 1 - day + start], out[day]
            for i in range(stocks):
                total = head[0, i] + tail[0, i]
                z[i] = np.sqrt(finite((head[1, i] + tail[1, i] - total * total * share) / (window - 1)))


@kernel
def decay_linear(values: np.ndarray, window: int, out: np.ndarray) -> None:
    total, weights = np.empty(values.shape[1]), window * (window + 1) / 2
    out[: window - 1] = np.nan
    for day in range(window - 1, len(values)):
        total[:] = 0.0
        for ago in range(window):
            x, weight = values[day - ago], float(window - ago)
            for i in range(len(total)):
                total[i] += weight * x[i]
        for i in range(len(total)):
            out[day, i] = finite(total[i] / weights)


@kernel
def _remember(row: np.ndarray, slot: np.ndarray, present: np.ndarray) -> None:
    """Store a day as float32, and count the days since each stock's last gap."""
    for i in range(len(row)):
        slot[i] = row[i]
        present[i] = 0 if np.isnan(row[i]) else present[i] + 1


@kernel
def ts_rank(values: np.ndarray, window: int, out: np.ndarray) -> None:
    stocks = values.shape[1]
    recent, present = np.zeros((window, stocks), np.float32), np.zeros(stocks, np.int32)
    halves, one, zero = np.empty(stocks, np.float32), np.float32(1), np.float32(0)
    for day in range(len(values)):
        today = recent[day % window]
        _remember(values[day], today, present)
        halves[:] = 1
        for slot in range(window):
            for i in range(stocks):
                halves[i] += (one if recent[slot, i] < today[i] else zero) + (
                    one if recent[slot, i] <= today[i] else zero
                )
        for i in range(stocks):
            out[day, i] = np.float64(halves[i]) / (2 * window) if present[i] >= window else np.nan


@kernel
def days_since_extreme(direction: int, values: np.ndarray, window: int, out: np.ndarray) -> None:
    stocks = values.shape[1]
    recent, present = np.zeros((window, stocks), np.float32), np.zeros(stocks, np.int32)
    best, best_ago, sign = np.empty(stocks, np.float32), np.empty(stocks, np.float32), np.float32(direction)
    for day in range(len(values)):
        _remember(values[day], recent[day % window], present)
        best[:], best_ago[:] = -np.inf, 0
        for ago in range(window):
            x = recent[(day - ago) % window]
            for i in range(stocks):
                value, record, record_ago = sign * x[i], best[i], best_ago[i]
                best_ago[i] = np.float32(ago) if value > record else record_ago
                best[i] = value if value > record else record
        for i in range(stocks):
            out[day, i] = best_ago[i] if present[i] >= window else np.nan


@kernel
def _add_weighted(x: np.ndarray, weight: float, kept: float, before: np.ndarray, after: np.ndarray) -> None:
    """Add a day's values to the rows of weighted sums and of weights, which are first multiplied by `kept`."""
    for i in range(len(x)):
        after[0, i] = kept * before[0, i] + (0.0 if np.isnan(x[i]) else weight * x[i])
    for i in range(len(x)):
        after[1, i] = kept * before[1, i] + (0.0 if np.isnan(x[i]) else weight)


@kernel
def ema(values: np.ndarray, window: int, out: np.ndarray) -> None:
    """Its memory ends after `window` days, or a night that reads only the latest bars would differ from a backtest."""
    (days, stocks), span = values.shape, window // EMA_REACH
    decay, present = 1 - 2 / (span + 1), np.zeros(stocks)
    tails, heads = np.zeros((min(window, days), 2, stocks)), np.empty((2, 2, stocks))
    for start in range(0, days, window):
        weight = 1.0
        for length in range(1, window if start else 0):
            _add_weighted(values[start - length], weight, 1.0, tails[length - 1], tails[length])
            weight *= decay
        head, weight = tails[0], 1.0
        for day in range(start, min(start + window, days)):
            _add_weighted(values[day], 1.0, decay, head, heads[day % 2])
            head, tail, x, z = heads[day % 2], tails[window - 1 - day + start if start else 0], values[day], out[day]
            weight *= decay
            for i in range(stocks):
                present[i] = 0.0 if np.isnan(x[i]) else present[i] + 1
            for i in range(stocks):
                mean = finite((head[0, i] + weight * tail[0, i]) / (head[1, i] + weight * tail[1, i]))
                z[i] = mean if present[i] >= span else np.nan


@kernel
def quantile(values: np.ndarray, share: np.ndarray, window: int, out: np.ndarray) -> None:
    """Each stock's window is kept in order, with a missing value as infinity. A day removes one and inserts one."""
    stocks, place = values.shape[1], share[-1, 0] * (window - 1)
    ordered, (old, new, below) = np.full((window + 1, stocks), np.inf), np.empty((3, stocks))
    for day in range(len(values)):
        for i in range(stocks):
            leaving, entering = values[day - window, i] if day >= window else np.nan, values[day, i]
            old[i], new[i] = np.inf if np.isnan(leaving) else leaving, np.inf if np.isnan(entering) else entering
        below[:] = -np.inf
        for slot in range(window):
            _slide(old, new, below, ordered[slot], ordered[slot + 1])
        low, high, last, z = ordered[int(place)], ordered[int(np.ceil(place))], ordered[window - 1], out[day]
        for i in range(stocks):
            z[i] = finite(low[i] + (high[i] - low[i]) * (place - int(place))) if last[i] < np.inf else np.nan


@kernel
def _slide(old: np.ndarray, new: np.ndarray, below: np.ndarray, here: np.ndarray, above: np.ndarray) -> None:
    """Rewrite one place of the order. `below` carries what the place beneath held once `old` was removed."""
    for i in range(len(here)):
        mine, following, entering, beneath = here[i], above[i], new[i], below[i]
        kept = mine if mine < old[i] else following
        lower = kept if kept < entering else entering
        here[i], below[i] = lower if lower > beneath else beneath, kept
