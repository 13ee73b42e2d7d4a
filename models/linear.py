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


def _centred_days(samples: Samples, labels: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each day's labelled rows less their mean, times the roots of their weights. It needs no copy of the table."""
    for rows in samples.days:
        known = samples.labelled[rows]
        if known.any():
            x, y, weight = samples.read(rows)[known].astype(float), labels[rows][known], samples.weight[rows][known]
            x -= (weight @ x) / weight.sum()
            x *= np.sqrt(weight)[:, None]
            yield x, np.sqrt(weight) * (y - np.average(y, weights=weight))


class Ridge(_Linear):
    def __init__(self, settings: RidgeSettings) -> None:
        self.settings = settings

    def fit(self, train: Samples, valid: Samples) -> None:
        factors, first = train.x.shape[1], train.by_horizon.shape[1] // 2 if self.settings.slow else 0
        gram, moment = self.settings.penalty * train.labelled.sum() * np.eye(factors), np.zeros(factors)
        for x, y in _centred_days(train, train.by_horizon[:, first:].mean(axis=1)):
            gram += x.T @ x
            moment += y @ x
        scale = np.sqrt(np.diag(gram))  # Factors that were not normalised can differ by many orders of size.
        self.weights = np.linalg.lstsq(gram / np.outer(scale, scale), moment / scale)[0] / scale


class Blend(_Linear):
    """Each factor weighs as its mean IC in training or, for `equal`, as the sign of that."""

    def __init__(self, equal: bool) -> None:
        self.equal = equal

    def fit(self, train: Samples, valid: Samples) -> None:
        days = _centred_days(train, train.y)
        daily = [y @ x / (np.linalg.norm(x, axis=0) * np.linalg.norm(y) + 1e-12) for x, y in days]
        ic = np.mean(daily, axis=0)
        self.weights = np.sign(ic) / len(ic) if self.equal else ic
