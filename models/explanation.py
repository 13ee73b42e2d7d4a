"""Each factor's part in a score, for any predictor: what the score loses when that factor is the day's mean."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from resgat.models.samples import Predictor, Samples

BATCH_ROWS = 20_000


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


def contributions(predictor: Predictor, day: Samples, rows: np.ndarray, batched: bool) -> np.ndarray:
    """`[row, factor]` for these rows of one day. Give all its rows unless the predictor scores each on its own.

    `batched` shows the predictor many copies at once, so it must tell days apart by `Samples.days` alone.
    """
    x, means = day.x[rows], day.x.mean(axis=0, dtype=np.float64)
    keys = day.y[rows], day.day[rows], day.stock[rows]
    scores = np.asarray(predictor.predict(Samples(x, *keys, day.dataset)), np.float64)
    step, parts = max(BATCH_ROWS // len(x), 1) if batched else 1, []
    for first in range(0, len(means), step):
        hidden = np.arange(first, min(first + step, len(means)))
        copies = np.tile(x, (len(hidden), 1, 1))
        copies[np.arange(len(hidden)), :, hidden] = means[hidden, None]
        y, days, stocks = (np.tile(key, len(hidden)) for key in keys)
        without = predictor.predict(_Copies(copies.reshape(len(y), -1), y, days, stocks, day.dataset, hidden, means))
        parts.append(scores - np.reshape(without, (len(hidden), -1)))
    return np.nan_to_num(np.concatenate(parts).T, posinf=0.0, neginf=0.0)
