"""Boosted trees in a process of their own.

On macOS they load one OpenMP library and torch another, and a process that holds both crashes.
"""

import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from joblib import Parallel, cpu_count, delayed

from resgat.core.files import Files, pack, unpack
from resgat.core.threads import cores, share
from resgat.models.samples import Samples, StoredPredictor


class Apart:
    """This process keeps only the saved model. `build` is called in the other, and imports the library there."""

    def __init__(self, build: Callable[[], StoredPredictor]) -> None:
        self.build = build
        self.files: Files = {}

    def fit(self, train: Samples, valid: Samples) -> None:
        self.files = _elsewhere(_fit, self.build, cores(), _plain(train), _plain(valid))

    def predict(self, samples: Samples) -> np.ndarray:
        return _elsewhere(_predict, self.build, cores(), self.files, _plain(samples))

    def save(self, folder: Path) -> None:
        unpack(self.files, folder)

    def load(self, folder: Path) -> None:
        self.files = pack(folder)


def _elsewhere(function: Callable, *arguments: object) -> Any:
    """joblib hands over features on disk by their file's name. With one job it would stay in this process."""
    return Parallel(n_jobs=max(cpu_count(), 2), backend="loky")([delayed(function)(*arguments)])[0]


def _plain(samples: Samples) -> Samples:
    return replace(samples, panel=None, features=samples.features.head(0))


def _fit(build: Callable[[], StoredPredictor], threads: int, train: Samples, valid: Samples) -> Files:
    share.set(threads)
    predictor = build()
    predictor.fit(train, valid)
    with tempfile.TemporaryDirectory() as folder:
        predictor.save(Path(folder))
        return pack(Path(folder))


def _predict(build: Callable[[], StoredPredictor], threads: int, files: Files, samples: Samples) -> np.ndarray:
    share.set(threads)
    predictor = build()
    with tempfile.TemporaryDirectory() as folder:
        unpack(files, Path(folder))
        predictor.load(Path(folder))
    return predictor.predict(samples)
