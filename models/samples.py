"""What a predictor is given, and what it must do."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Protocol

import numpy as np

from resgat.data.errors import InputError
from resgat.data.panel import Panel
from resgat.factors.features import Features, day_slices
from resgat.factors.stored import loaded
from resgat.models.splits import Fold

BLOCK_ROWS = 16_384


@dataclass(frozen=True)
class Samples:
    """The rows of consecutive days: one for each member that traded. The arrays are views; do not write to them."""

    x: np.ndarray
    """`[row, factor]`, finite float32."""
    y: np.ndarray
    """The label. Where it is missing the row is not to be learnt from, but it still belongs to its day."""
    day: np.ndarray
    stock: np.ndarray
    dataset: "Dataset"

    @cached_property
    def days(self) -> list[slice]:
        return day_slices(self.day)

    @cached_property
    def labelled(self) -> np.ndarray:
        return ~np.isnan(self.y)

    def read(self, rows: slice) -> np.ndarray:
        """`x[rows]`, without keeping those rows in memory afterwards."""
        return loaded(self.x[rows])

    def blocks(self) -> Iterator[np.ndarray]:
        """All of `x`, a few thousand rows at a time."""
        return (self.read(slice(row, row + BLOCK_ROWS)) for row in range(0, len(self.x), BLOCK_ROWS))

    def take(self, rows: np.ndarray) -> np.ndarray:
        """`x[rows]` for scattered rows."""
        taken = np.empty((len(rows), self.x.shape[1]), self.x.dtype)
        for n, x in enumerate(self.blocks()):
            here = rows // BLOCK_ROWS == n
            taken[here] = x[rows[here] % BLOCK_ROWS]
        return taken

    def history(self, rows: slice, length: int) -> np.ndarray:
        """`[row, day, factor]` over the last `length` days, oldest first; 0 where the stock had no row."""
        features, day, stocks = self.dataset.features, int(self.day[rows][0]), self.stock[rows]
        if (self.day[rows] != day).any():
            starts = [(rows.start or 0) + part.start for part in day_slices(self.day[rows])]
            parts = map(slice, starts, [*starts[1:], starts[0] + len(stocks)])
            return np.concatenate([Samples.history(self, part, length) for part in parts])
        days = day + np.arange(1 - length, 1)
        first, stop = np.searchsorted(features.day, np.array([days[0], day + 1], features.day.dtype))
        earlier = self.dataset.row_of[days.clip(0), stocks[:, None]]
        history = loaded(features.values[first:stop])[(earlier - first).clip(0)]
        history[(earlier < 0) | (days < 0)] = 0
        return history


class TrainingDays:
    """The labelled rows of every `step`-th day, counted back from the last."""

    def __init__(self, samples: Samples, step: int = 1) -> None:
        days = [rows for rows in samples.days if samples.labelled[rows].any()]
        last = samples.day[days[-1].start]
        self.samples, self.days = samples, [rows for rows in days if (last - samples.day[rows.start]) % step == 0]
        self.sizes = [int(samples.labelled[rows].sum()) for rows in self.days]
        self.y = np.concatenate([samples.y[rows][samples.labelled[rows]] for rows in self.days])

    def x(self, number: int) -> np.ndarray:
        return self.samples.read(self.days[number])[self.samples.labelled[self.days[number]]]


class Predictor(Protocol):
    def fit(self, train: Samples, valid: Samples) -> None:
        """Learn from `train`. `valid` is later, possibly empty, and meant for early stopping."""

    def predict(self, samples: Samples) -> np.ndarray:
        """One score a row, from that row's day and earlier ones only. Higher is better."""


class StoredPredictor(Predictor, Protocol):
    def save(self, folder: Path) -> None: ...

    def load(self, folder: Path) -> None:
        """Read what `save` wrote, executing nothing from it."""


@dataclass(frozen=True)
class Dataset:
    panel: Panel
    features: Features
    labels: np.ndarray

    @cached_property
    def row_of(self) -> np.ndarray:
        rows = np.full(self.panel.close.shape, -1, np.int32)
        rows[self.features.day, self.features.stock] = np.arange(len(self.labels))
        return rows

    def samples(self, days: range, labelled: bool = True) -> Samples:
        rows = slice(*np.searchsorted(self.features.day, np.array([days.start, days.stop], self.features.day.dtype)))
        labels = self.labels[rows] if labelled else np.full_like(self.labels[rows], np.nan)
        return Samples(self.features.values[rows], labels, self.features.day[rows], self.features.stock[rows], self)

    def fit(self, predictor: Predictor, fold: Fold) -> None:
        train = self.samples(fold.train)
        if not train.labelled.any():
            first, last = self.panel.dates[[fold.train[0], fold.train[-1]]]
            raise InputError(f"No member has factors and a label from {first} to {last}. Check the members table.")
        predictor.fit(train, self.samples(fold.valid))

    def score(self, predictor: Predictor, days: range) -> np.ndarray:
        """Scores as `[day, stock]` over `days`. The predictor is not shown their labels."""
        samples = self.samples(days, labelled=False)
        scores = np.full((len(days), len(self.panel.symbols)), np.nan)
        if len(samples.x):
            values = np.asarray(predictor.predict(samples), np.float64)
            if values.shape != samples.y.shape:
                raise InputError(
                    f"predict returned the shape {values.shape}. Return one score a row: {samples.y.shape}."
                )
            scores[samples.day - days.start, samples.stock] = np.where(np.isfinite(values), values, np.nan)
        return scores
