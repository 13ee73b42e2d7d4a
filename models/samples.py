"""What a predictor is given, and what it must do."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Protocol

import numpy as np

from resgat.core.errors import InputError
from resgat.data.panel import Panel
from resgat.factors.features import Features, day_slices
from resgat.factors.stored import loaded
from resgat.models.splits import Fold

BLOCK_ROWS = 16_384


@dataclass(frozen=True)
class Samples:
    """The rows of consecutive days: one for each member that traded. Nothing later than the last is in reach.

    Example:
        model.fit(train.x[train.labelled], train.y[train.labelled])
    """

    x: np.ndarray
    """`[row, factor]`, finite float32."""
    by_horizon: np.ndarray
    """`[row, horizon]`: the labels, the shortest first."""
    weight: np.ndarray
    """Of each row in a loss, about 1."""
    day: np.ndarray
    stock: np.ndarray
    features: Features
    """Every row up to the last of these days, for `history`."""
    panel: Panel | None
    """Likewise, for the graphs of the shipped models. A user's has none: its prices would give away the labels."""

    @cached_property
    def y(self) -> np.ndarray:
        """The mean label. Where it is missing the row is not to be learnt from, but it still belongs to its day."""
        return self.by_horizon.mean(axis=1)

    @property
    def factors(self) -> list[str]:
        """The names of the columns of `x`."""
        return list(self.features.names)

    @cached_property
    def days(self) -> list[slice]:
        return day_slices(self.day)

    @cached_property
    def labelled(self) -> np.ndarray:
        return ~np.isnan(self.y)

    def read(self, rows: slice) -> np.ndarray:
        """`x[rows]`, without keeping those rows in memory afterwards."""
        return np.require(loaded(self.x[rows]), requirements="W")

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
        features, day, stocks = self.features, int(self.day[rows][0]), self.stock[rows]
        if (self.day[rows] != day).any():
            starts = [(rows.start or 0) + part.start for part in day_slices(self.day[rows])]
            parts = map(slice, starts, [*starts[1:], starts[0] + len(stocks)])
            return np.concatenate([Samples.history(self, part, length) for part in parts])
        history = np.zeros((len(stocks), length, self.x.shape[1]), self.x.dtype)
        for place, earlier in enumerate(range(day + 1 - length, day + 1)):
            if len(listed := features.stock[span := features.rows(range(earlier, earlier + 1))]):
                found = np.searchsorted(listed, stocks).clip(max=len(listed) - 1)
                present = listed[found] == stocks
                history[present, place] = loaded(features.values[span])[found[present]]
        return history


class TrainingDays:
    """The labelled rows of every `step`-th day, counted back from the last."""

    def __init__(self, samples: Samples, step: int = 1, max_rows: float = np.inf) -> None:
        step = max(step, int(np.ceil(samples.labelled.sum() / max_rows)))
        days = [rows for rows in samples.days if samples.labelled[rows].any()]
        last = samples.day[days[-1].start]
        self.samples, self.days = samples, [rows for rows in days if (last - samples.day[rows.start]) % step == 0]
        self.sizes = [int(samples.labelled[rows].sum()) for rows in self.days]
        self.y, self.weight = (
            np.concatenate([values[rows][samples.labelled[rows]] for rows in self.days])
            for values in (samples.y, samples.weight)
        )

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
    """`[row, horizon]`, or one for each row."""
    weights: np.ndarray | None = None
    purge_gaps: tuple[int, ...] = ()
    """By horizon. One whose labels a fold would not have complete is left out of it."""
    shows_panel: bool = True

    def samples(self, days: range, labelled: bool = True) -> Samples:
        rows = self.features.rows(days)
        past = self.features.head(rows.stop)
        labels = self.labels[rows].copy() if labelled else np.full_like(self.labels[rows], np.nan)
        panel = self.panel.until(days.stop - 1) if self.shows_panel else None
        weight = np.ones(len(labels), np.float32) if self.weights is None else self.weights[rows].copy()
        return Samples(
            past.values[rows], np.column_stack([labels]), weight, past.day[rows], past.stock[rows], past, panel
        )

    def fit(self, predictor: Predictor, fold: Fold) -> None:
        train = self.samples(fold.train)
        if not train.labelled.any():
            first, last = self.panel.dates[[fold.train[0], fold.train[-1]]]
            raise InputError(f"No member has factors and a label from {first} to {last}. Check the members table.")
        gap = (fold.valid or fold.test).start - fold.train.stop
        complete = sum(each <= gap for each in self.purge_gaps) if self.purge_gaps else None
        predictor.fit(
            *(replace(part, by_horizon=part.by_horizon[:, :complete]) for part in (train, self.samples(fold.valid)))
        )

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
