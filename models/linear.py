"""Weighted sums of the factors: ridge regression, and blends that weigh each factor by its own record."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from resgat.models.samples import Samples
from resgat.models.settings import RidgeSettings


class _Linear:
    weights: np.ndarray

    def predict(self, samples: Samples) -> np.ndarray:
        return np.concatenate([samples.read(rows) @ self.weights for rows in samples.days])

    def save(self, folder: Path) -> None:
        np.save(folder / "weights.npy", self.weights)

    def load(self, folder: Path) -> None:
        self.weights = np.load(folder / "weights.npy", allow_pickle=False)


def _centred_days(samples: Samples) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each day's labelled rows less their mean. A day at a time needs no copy of the whole table."""
    for rows in samples.days:
        known = samples.labelled[rows]
        if known.any():
            x, y = samples.read(rows)[known].astype(np.float64), samples.y[rows][known].astype(np.float64)
            yield x - x.mean(axis=0), y - y.mean()


class Ridge(_Linear):
    def __init__(self, settings: RidgeSettings) -> None:
        self.penalty = settings.penalty

    def fit(self, train: Samples, valid: Samples) -> None:
        factors = train.x.shape[1]
        gram, moment = self.penalty * train.labelled.sum() * np.eye(factors), np.zeros(factors)
        for x, y in _centred_days(train):
            gram += x.T @ x
            moment += y @ x
        scale = np.sqrt(np.diag(gram))  # Factors that were not normalised can differ by many orders of size.
        self.weights = np.linalg.lstsq(gram / np.outer(scale, scale), moment / scale)[0] / scale


class Blend(_Linear):
    """Each factor weighs as its mean IC in training or, for `equal`, as the sign of that."""

    def __init__(self, equal: bool) -> None:
        self.equal = equal

    def fit(self, train: Samples, valid: Samples) -> None:
        daily = [y @ x / (np.linalg.norm(x, axis=0) * np.linalg.norm(y) + 1e-12) for x, y in _centred_days(train)]
        ic = np.mean(daily, axis=0)
        self.weights = np.sign(ic) / len(ic) if self.equal else ic
