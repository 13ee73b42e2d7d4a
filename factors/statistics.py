"""How well a signal ordered the returns that followed it."""

import numpy as np

from resgat.data.arrays import centred_ranks

MIN_STOCKS = 3


def correlation(x: np.ndarray, y: np.ndarray) -> float:
    """Pearson's; 0 when either side is flat, since a flat signal has no skill."""
    if np.ptp(x) == 0 or np.ptp(y) == 0:
        return 0.0
    x, y = x - x.mean(dtype=np.float64), y - y.mean(dtype=np.float64)
    return float(x @ y / np.sqrt((x @ x) * (y @ y)))


def daily_ic(signal: np.ndarray, returns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each day's IC and Rank IC over the stocks that have both values; missing on a day with too few."""
    ic, rank_ic = np.full((2, len(signal)), np.nan)
    known = np.isfinite(signal) & np.isfinite(returns)
    for day in np.flatnonzero(known.sum(axis=1) >= MIN_STOCKS):
        x, y = signal[day, known[day]], returns[day, known[day]]
        ic[day], rank_ic[day] = correlation(x, y), correlation(centred_ranks(x), centred_ranks(y))
    return ic, rank_ic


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
