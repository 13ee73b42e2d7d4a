"""Fit the folds that the cache lacks: side by side on this machine's cores, or on a Ray cluster."""

import json
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from threading import Lock
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from resgat.data.settings import Settings
from resgat.data.threads import each_in_threads
from resgat.models.catalogue import find_model
from resgat.models.samples import Dataset, StoredPredictor
from resgat.models.splits import Fold
from resgat.pipeline.cache import Cache, file_key, key_of
from resgat.pipeline.config import Config
from resgat.pipeline.progress import track

MAX_REMOTE_TASKS = 256
_building = Lock()  # Two threads must not import torch at once.


class Walk(NamedTuple):
    """A model through its folds."""

    name: str
    settings: Settings | None
    folds: Sequence[Fold]
    start: Path | None = None
    """A saved model, for the first fold's warm start."""


class Task(NamedTuple):
    name: str
    settings: Settings | None
    seed: int
    fold: Fold
    start: Path | None


def load_predictor(
    name: str, settings: Settings | None, factors: int, seed: int, saved: Path | None
) -> StoredPredictor:
    with _building:
        predictor = find_model(name).build(settings, factors, seed)
        if saved:
            predictor.load(saved)
    return predictor


def fit_fold(dataset: Dataset, task: Task, folder: Path) -> None:
    """Write the fitted model and its scores."""
    names, settings = dataset.features.names, task.settings
    predictor = load_predictor(task.name, settings, len(names), task.seed, task.start)
    dataset.fit(predictor, task.fold)
    np.save(folder / "scores.npy", dataset.score(predictor, task.fold.test))
    (folder / "model").mkdir()
    predictor.save(folder / "model")
    description = {"factors": names, "settings": settings and settings.model_dump(mode="json")}
    (folder / "model" / "model.json").write_text(json.dumps(description), encoding="utf-8")


class Training:
    """`key` identifies the features, the labels and the code."""

    def __init__(self, dataset: Callable[[], Dataset], key: str, config: Config, cache: Cache) -> None:
        self.dataset, self.key, self.config, self.cache = dataset, key, config, cache
        self.remote: Callable[[Task, Path], None] | None = None
        self.connection = ExitStack()

    def entries(self, title: str, walks: Sequence[Walk]) -> list[list[Path]]:
        """Each walk's folds, as folders of the cache. Only warm starts wait for one another."""
        chains: list[list[tuple[str, Task]]] = []
        found = []
        for walk in walks:
            edges, warm = getattr(walk.settings, "edges", None), getattr(walk.settings, "warm_start", False)
            key = key_of(
                self.key, self.config.seed, walk.name, walk.settings, edges and edges.is_file() and file_key(edges)
            )
            start, chain = walk.start if warm else None, []
            for fold in walk.folds:
                own = key_of(key, repr(fold), start and start.parent.name)
                chain.append((own, Task(walk.name, walk.settings, self.config.seed, fold, start)))
                start = self.cache.place("model", own) / "model" if warm else None
            chains += [chain] if warm else [[link] for link in chain]
            found.append([own for own, _ in chain])
        if missing := [
            chain for chain in chains if not all(self.cache.place("model", own).is_dir() for own, _ in chain)
        ]:
            self._fit(title, missing)
        return [[self.cache.entry("model", own, lambda _: None) for own in keys] for keys in found]

    def _fit(self, title: str, chains: list[list[tuple[str, Task]]]) -> None:
        if self.config.cluster and not self.remote:
            from resgat.pipeline.cluster import cluster

            self.remote = self.connection.enter_context(cluster(self.config.cluster, self.dataset()))
        fit = self.remote or partial(fit_fold, self.dataset())

        def run(chain: list[tuple[str, Task]]) -> None:
            for own, task in chain:
                self.cache.entry("model", own, partial(fit, task))

        with threadpool_limits(1, "blas"):
            done = each_in_threads(run, chains, MAX_REMOTE_TASKS if self.remote else None)
            for _ in track(title, chains):
                next(done)
