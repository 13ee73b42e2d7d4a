"""Each factor's part in a score, for any predictor: what the score loses when that factor is the day's mean."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from resgat.models.linear import Ridge
from resgat.models.samples import Predictor, Samples
from resgat.models.settings import RidgeSettings

BATCH_ROWS = 20_000
STAND_IN = RidgeSettings(penalty=1e-4)


@dataclass(frozen=True)
class _Copies(Samples):
    """Copies of one day, each with another factor at its mean. A model that links stocks sees each copy as a day."""

    hidden: np.ndarray
    """The factor of each copy."""
    means: np.ndarray

    @cached_property
    def days(self) -> list[slice]:
        size = len(self.x) // len(self.hidden)
        return [slice(start, start + size) for start in range(0, len(self.x), size)]

    def history(self, rows: slice, length: int) -> np.ndarray:
        history, places = super().history(rows, length), np.arange(len(self.x))[rows]
        factors = self.hidden[places // (len(self.x) // len(self.hidden))]
        history[np.arange(len(places)), :, factors] = self.means[factors, None]
        return history


def contributions(predictor: Predictor, day: Samples, rows: np.ndarray) -> np.ndarray:
    """`[row, factor]` for these rows of one day. Give all its rows unless the predictor scores each on its own.

    It is shown many copies of the day at once, so it must tell days apart by `Samples.days` alone.
    """
    x, means = day.x[rows], day.x.mean(axis=0, dtype=np.float64)
    keys = day.by_horizon[rows], day.weight[rows], day.day[rows], day.stock[rows]
    scores = np.asarray(predictor.predict(Samples(x, *keys, day.features, day.panel)), np.float64)
    step, parts = max(BATCH_ROWS // len(x), 1), []
    for first in range(0, len(means), step):
        hidden = np.arange(first, min(first + step, len(means)))
        copies = np.tile(x, (len(hidden), 1, 1))
        copies[np.arange(len(hidden)), :, hidden] = means[hidden, None]
        y, weight, days, stocks = (np.concatenate([key] * len(hidden)) for key in keys)
        without = predictor.predict(
            _Copies(copies.reshape(len(y), -1), y, weight, days, stocks, day.features, day.panel, hidden, means)
        )
        parts.append(scores - np.reshape(without, (len(hidden), -1)))
    return np.nan_to_num(np.concatenate(parts).T, posinf=0.0, neginf=0.0)


def stand_in(samples: Samples, scores: np.ndarray) -> tuple[Ridge, float]:
    """A linear model of these rows' scores, and the share of their variance within days that it explains."""
    model, fitted = Ridge(STAND_IN), replace(samples, by_horizon=scores[:, None], weight=np.ones(len(scores)))
    if not fitted.labelled.any():
        model.weights = np.zeros(samples.x.shape[1])
        return model, np.nan
    model.fit(fitted, fitted)
    errors = scores - model.predict(samples)
    days = [rows for rows in samples.days if fitted.labelled[rows].any()]
    missed, total = (sum(np.nanvar(values[rows]) for rows in days) for values in (errors, scores))
    return model, float(1 - missed / total) if total else np.nan
