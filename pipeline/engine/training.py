"""Fit the folds that the cache lacks: side by side on this machine's cores, or on a Ray cluster."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from resgat.core.errors import InputError
from resgat.core.settings import Settings
from resgat.core.threads import each_in_threads
from resgat.data.mandate import Panels
from resgat.factors.features import formula_texts, panel_factors
from resgat.factors.stored import open_features, write_features
from resgat.models.catalogue import find_model
from resgat.models.labels import horizon_labels, training_weights
from resgat.models.samples import Dataset, Predictor
from resgat.models.splits import Fold, fold_for
from resgat.pipeline.cache import Cache, array_key, code_key, file_key, key_of
from resgat.pipeline.config.schema import Config
from resgat.pipeline.engine.fitting import Task, fit_fold
from resgat.pipeline.progress import stage, track
from resgat.pipeline.sizing import require_disk

OwnModels = Mapping[str, Callable[[], Predictor]]
FEATURE_MODULE, LABEL_MODULE = "resgat.factors.stored", "resgat.models.labels"
MAX_REMOTE_TASKS = 256


class Walk(NamedTuple):
    """A model through its folds."""

    name: str
    settings: Settings | None
    folds: Sequence[Fold]
    start: Path | None = None
    """A saved model, for the first fold's warm start."""


def read_scores(entries: Sequence[Path]) -> np.ndarray:
    return np.concatenate([np.load(entry / "scores.npy") for entry in entries])


class Training:
    """Fits models on a panel of the whole history. Nothing is computed until it is needed. Close it to leave a cluster.

    `data_key` gives what identifies the panel.
    """

    def __init__(
        self, panels: Panels, data_key: Callable[[], str], config: Config, cache: Cache, own: OwnModels
    ) -> None:
        self.panel, self.trading = panels
        self.data_key, self.config, self.cache, self.own = data_key, config, cache, own
        self.factors = list(panel_factors(config.factors, self.panel))
        self.own_fitted: dict[tuple[str, Fold], Predictor] = {}
        self.remote: Callable[[Task, Path], None] | None = None
        self.connection = ExitStack()

    def close(self) -> None:
        self.connection.close()

    @cached_property
    def features_key(self) -> str:
        config, panel = self.config, self.panel
        stocks = [array_key(mask) for mask in (panel.member, panel.learnt) if mask is not None], panel.first_day
        return key_of(
            self.data_key(), stocks, formula_texts(config.factors), config.preprocess, code_key(FEATURE_MODULE)
        )

    @cached_property
    def dataset(self) -> Dataset:
        config, panel = self.config, self.panel
        if not self.cache.place("features", self.features_key).is_dir():
            require_disk(self.cache.root, 4 * len(self.factors) * int(panel.in_universe[panel.first_day :].sum()))
        with stage("Factors"):
            write = partial(write_features, panel, config.factors, config.preprocess)
            features = open_features(self.cache.entry("features", self.features_key, write))
            inputs = panel, features, config.resolved_label
            return Dataset(panel, features, horizon_labels(*inputs), training_weights(*inputs), config.label.purge_gaps)

    def fold(self, test: range) -> Fold:
        """Where the history is too short for the longest horizons, it makes do with the others."""
        panel, (shortest, *longer) = self.panel, self.config.label.purge_gaps
        for gap in reversed(longer):
            with suppress(InputError):
                return fold_for(test, panel.dates, panel.first_day, gap, self.config.split)
        return fold_for(test, panel.dates, panel.first_day, shortest, self.config.split)

    def walk(
        self,
        title: str,
        folds: Sequence[Fold],
        settings: Mapping[str, Settings | None],
        starts: Mapping[str, Path] | None = None,
    ) -> tuple[dict[str, np.ndarray], dict[str, list[Path]]]:
        """The scores over these folds of the shipped models in `settings` and the user's; and the former's entries."""
        walks = [Walk(name, settings[name], folds, (starts or {}).get(name)) for name in settings]
        saved = dict(zip(settings, self.entries(title, walks), strict=True))
        scores = {name: read_scores(entries) for name, entries in saved.items()}
        return scores | {name: self.own_scores(name, folds) for name in self.own}, saved

    def own_scores(self, name: str, folds: Sequence[Fold]) -> np.ndarray:
        """A user's model is never cached, since nothing tells whether its code has changed, nor run in threads."""
        if not callable(self.own[name]):
            raise InputError(f"predictors['{name}'] must make a new model when called. Give the class.")
        scores, dataset = [], replace(self.dataset, shows_panel=False)
        for fold in track(f"Model {name}", folds):
            predictor = self.own_fitted[name, fold] = self.own[name]()
            dataset.fit(predictor, fold)
            scores.append(dataset.score(predictor, fold.test))
        return np.concatenate(scores)

    def entries(self, title: str, walks: Sequence[Walk]) -> list[list[Path]]:
        """Each walk's folds, as folders of the cache. Only warm starts wait for one another."""
        chains: list[list[tuple[str, Task]]] = []
        found = []
        for walk in walks:
            edges, warm = getattr(walk.settings, "edges", None), getattr(walk.settings, "warm_start", False)
            inputs = [self.features_key, self.config.resolved_label, edges and edges.is_file() and file_key(edges)]
            code = code_key(LABEL_MODULE, find_model(walk.name).module)
            key = key_of(inputs, self.config.seed, walk.name, walk.settings, code)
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
            from resgat.pipeline.engine.cluster import cluster

            self.remote = self.connection.enter_context(cluster(self.config.cluster, self.dataset))
        fit = self.remote or partial(fit_fold, self.dataset)

        def run(chain: list[tuple[str, Task]]) -> None:
            for own, task in chain:
                self.cache.entry("model", own, partial(fit, task))

        with threadpool_limits(1, "blas"):
            done = each_in_threads(run, chains, MAX_REMOTE_TASKS if self.remote else None)
            for _ in track(title, chains):
                next(done)
