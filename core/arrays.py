"""Operations on `[day, stock]` arrays that several stages share. All of them look only backwards."""

import numpy as np

from resgat.core.kernels import kernel


@kernel
def carry_forward(values: np.ndarray) -> np.ndarray:
    """Replace each missing value by the last one before it."""
    filled = values.copy()
    for day in range(1, len(values)):
        for stock in range(values.shape[1]):
            if np.isnan(filled[day, stock]):
                filled[day, stock] = filled[day - 1, stock]
    return filled


def previous(values: np.ndarray, first: float = np.nan) -> np.ndarray:
    """Yesterday's values, with `first` on the first day."""
    return np.concatenate([np.full_like(values[:1], first), values[:-1]])


@kernel
def trailing_mean(values: np.ndarray, window: int) -> np.ndarray:
    """The mean of the values present in the last `window` days. With none, the last such mean stands.

    Each window is summed afresh: a running total would round differently for a night that reads only the latest days.
    """
    days, stocks = values.shape
    mean, total, count = np.empty((days, stocks)), np.empty(stocks), np.empty(stocks)
    for day in range(days):
        total[:], count[:] = 0.0, 0.0
        for earlier in range(max(day + 1 - window, 0), day + 1):
            for stock, value in enumerate(values[earlier]):
                total[stock] += 0.0 if np.isnan(value) else value
                count[stock] += 0.0 if np.isnan(value) else 1.0
        for stock in range(stocks):
            before = mean[day - 1, stock] if day else np.nan
            mean[day, stock] = total[stock] / count[stock] if count[stock] else before
    return mean


@kernel
def tie_bounds(values: np.ndarray, order: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each value, how many are below it, and how many are at or below it. `order` sorts the values."""
    below, upto = np.empty(len(values)), np.empty(len(values))
    start = 0
    for end in range(1, len(values) + 1):
        if end == len(values) or values[order[end]] != values[order[start]]:
            for place in range(start, end):
                below[order[place]], upto[order[place]] = start, end
            start = end
    return below, upto


def centred_ranks(values: np.ndarray) -> np.ndarray:
    """Average-tie ranks of a vector within (-0.5, 0.5). Missing values stay missing."""
    present = ~np.isnan(values)
    known = values[present]
    below, upto = tie_bounds(known, np.argsort(known))
    ranks = np.full(len(values), np.nan)
    ranks[present] = (below + upto) / (2 * len(known)) - 0.5
    return ranks


def read_only(array: np.ndarray) -> np.ndarray:
    """A view that refuses to be written to."""
    view = array.view()
    view.flags.writeable = False
    return view
