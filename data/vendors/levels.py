"""Estimate traded prices from prices that were adjusted by ratio, beside an amount and a volume that were not.

The ratio of traded to adjusted is constant between ex-dates, and on each day lies between vwap / high and vwap / low.
"""

import numpy as np

from resgat.core.kernels import kernel

ROUNDING = 0.002
CONFIRM_DAYS = 3


@kernel
def traded_over_adjusted(
    first: np.ndarray, low: np.ndarray, high: np.ndarray, typical: np.ndarray, vwap: np.ndarray
) -> np.ndarray:
    """One ratio for each row. `first` marks each stock's first."""
    least, most = vwap / (high + 0.005) * (1 - ROUNDING), vwap / (low - 0.005).clip(1e-9, None) * (1 + ROUNDING)
    daily, ratio = vwap / typical, np.ones(len(vwap))
    starts = np.append(np.flatnonzero(first), len(first))
    for stock in range(len(starts) - 1):
        start, stop = starts[stock], starts[stock + 1]
        while start < stop:
            end = _first_misfit(least, most, start, stop)
            if end < stop:
                end = _best_break(daily, start, end, _first_misfit(least, most, end, stop))
            ratio[start:end] = np.nanmedian(daily[start:end])
            start = end
    return np.where(np.isnan(ratio), 1.0, ratio)


@kernel
def _first_misfit(least: np.ndarray, most: np.ndarray, start: int, stop: int) -> int:
    """Where no one ratio fits any longer. A lone day that does not fit has a wrong amount, and is passed over."""
    floor, ceiling = 0.0, np.inf
    for day in range(start, stop):
        ahead = slice(day, min(day + CONFIRM_DAYS, stop))
        if not (least[day] > ceiling or most[day] < floor):
            floor, ceiling = np.fmax(floor, least[day]), np.fmin(ceiling, most[day])
        elif ((least[ahead] > ceiling) | (most[ahead] < floor)).all():
            return day
    return stop


@kernel
def _best_break(daily: np.ndarray, start: int, latest: int, stop: int) -> int:
    """A small dividend hides in the day's range for a while, so the break moves back to where it fits best."""
    old, new = np.nanmedian(daily[start:latest]), np.nanmedian(daily[latest:stop])
    best, gain, best_gain = latest, 0.0, 0.0
    for day in range(latest - 1, start, -1):
        if not np.isnan(daily[day]):
            gain += abs(daily[day] - old) - abs(daily[day] - new)
        if gain > best_gain:
            best, best_gain = day, gain
    return best
