"""From a panel to every model's out-of-sample scores, training only what the cache lacks."""

import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from resgat.allocation.catalogue import RL
from resgat.data.notes import Note
from resgat.data.panel import Panel
from resgat.data.settings import Settings
from resgat.factors.features import Features, compute_features, parse_factors
from resgat.factors.preprocessing import preprocess
from resgat.factors.statistics import daily_ic
from resgat.models.catalogue import ENSEMBLE, Model, find_model
from resgat.models.ensemble import stack
from resgat.models.labels import training_labels
from resgat.models.samples import Dataset, Predictor
from resgat.models.splits import MIN_TRAIN_DAYS, Fold, fold_for, scored_days, walk_forward
from resgat.models.tuning import search, tuning_folds
from resgat.pipeline.cache import Cache, code_key, file_key, key_of
from resgat.pipeline.config import Config
from resgat.pipeline.progress import stage, track

OwnModels = Mapping[str, Callable[[], Predictor]]
EARLIER_FOLD_DAYS = 240
FEATURE_ARRAYS = ["values", "day", "stock", "trainable"]


@dataclass
class Scored:
    """Scores as `[day, stock]` over `days`, by model, with the record of how they were made."""

    days: range
    returns: np.ndarray
    """What followed each score, over the label's first horizon."""
    scores: dict[str, np.ndarray] = field(default_factory=dict)
    earlier: dict[str, np.ndarray] = field(default_factory=dict)
    """Out-of-sample scores of the days just before `days`, for `rl` to learn from."""
    notes: list[Note] = field(default_factory=list)
    folds: list[Fold] = field(default_factory=list)
    factors: int = 0
    saved: dict[str, list[Path]] = field(default_factory=dict)
    """Each model's fitted folds, in the cache."""
    trials: list[dict[str, Any]] = field(default_factory=list)
    ensemble_weights: dict[str, np.ndarray] = field(default_factory=dict)
    keys: dict[str, str] = field(default_factory=dict)
    """What identifies each shipped model's fitted folds, for caching what is derived from them."""
    fitted: Callable[[str, int], Predictor] | None = None
    """A model's predictor, by its name and the fold's position. The ensemble has none."""
    dataset: Callable[[], Dataset] | None = None


def label_returns(panel: Panel, config: Config) -> np.ndarray:
    return panel.forward_returns(config.label.horizons[0], config.label.price, config.label.delay)


class Scorer:
    def __init__(self, panel: Panel, data_key: str, config: Config, cache: Cache, own_models: OwnModels) -> None:
        self.panel, self.config, self.cache, self.own_models = panel, config, cache, own_models
        self.factors = list(parse_factors(config.factors, panel.extras))
        self.features_key = key_of(data_key, config.factors, config.preprocess, code_key("data", "factors"))
        self.days = scored_days(panel.dates, panel.first_day, config.split)
        self.folds = walk_forward(panel.dates, panel.first_day, self.days, config.label.reach, config.split)
        self.returns = label_returns(panel, config)
        self.loaders: dict[tuple[str, Fold], Callable[[], Predictor]] = {}

    def score(self) -> Scored:
        config, span = self.config, slice(self.days.start, self.days.stop)
        scored = Scored(self.days, self.returns[span], folds=self.folds, factors=len(self.factors))
        scored.fitted, scored.dataset = lambda name, n: self.loaders[name, self.folds[n]](), lambda: self.dataset
        with stage("Factors"):
            self._features_folder()
        for name in config.models:
            if name in self.own_models:
                scored.scores[name] = self._own(name, track(f"Model {name}", self.folds))
            elif name != ENSEMBLE:
                model = find_model(name)
                settings = self._tuned(name, model, scored.trials)
                scored.saved[name] = self._walk(name, model, settings, track(f"Model {name}", self.folds))
                scored.scores[name] = _read_scores(scored.saved[name])
                scored.keys[name] = key_of([entry.name for entry in scored.saved[name]])
        scored.scores, scored.ensemble_weights = self._with_ensemble(scored.scores, self.days.start)
        if RL in config.allocators:
            scored.earlier = self._earlier_scores()
        return scored

    def _earlier_scores(self) -> dict[str, np.ndarray]:
        """Scores for the days before the test. They are untuned, since tuning has seen those days."""
        config, panel, stop = self.config, self.panel, self.days.start
        length = min(config.rl.history_days, len(self.folds[0].train) * 2 // 3)
        if len(self.folds[0].train) < 6 * (MIN_TRAIN_DAYS + config.label.reach):
            length = 0
        starts = range(stop - length, stop, EARLIER_FOLD_DAYS)
        tests = [range(start, min(start + EARLIER_FOLD_DAYS, stop)) for start in starts]
        folds = [fold_for(test, panel.dates, panel.first_day, config.label.reach, config.split) for test in tests]
        if not folds:
            return dict.fromkeys(config.models, np.empty((0, len(panel.symbols))))
        scores = {}
        for name in config.models:
            if name in self.own_models:
                scores[name] = self._own(name, track(f"Earlier {name}", folds))
            elif name != ENSEMBLE:
                model = find_model(name)
                scores[name] = _read_scores(
                    self._walk(name, model, model.settings(config), track(f"Earlier {name}", folds))
                )
        return self._with_ensemble(scores, stop - length)[0]

    def _with_ensemble(self, scores: dict[str, np.ndarray], first: int) -> tuple[dict, dict]:
        """The scores of all the listed models from day `first`, and the weights of the ensemble's members."""
        config = self.config
        if ENSEMBLE not in config.models:
            return scores, {}
        members = [name for name in scores if name in config.ensemble.members]
        members = members if len(members) > 1 else list(scores)
        returns, reach = self.returns[first:][: len(scores[members[0]])], config.label.delay + config.label.horizons[0]
        blended, weights = stack([scores[name] for name in members], returns, reach, config.ensemble)
        return {name: scores.get(name, blended) for name in config.models}, dict(zip(members, weights.T, strict=True))

    def _own(self, name: str, folds: Iterable[Fold]) -> np.ndarray:
        """A user's model is never cached: nothing tells us whether its code has changed."""
        scores = []
        for fold in folds:
            predictor = self.own_models[name]()
            scores.append(self._fit_and_score(predictor, fold))
            self.loaders[name, fold] = partial(lambda kept: kept, predictor)
        return np.concatenate(scores)

    @cached_property
    def dataset(self) -> Dataset:
        folder = self._features_folder()
        features = Features(self.factors, *(np.load(folder / f"{name}.npy", mmap_mode="c") for name in FEATURE_ARRAYS))
        return Dataset(self.panel, features, training_labels(self.panel, features, self.config.label))

    def _features_folder(self) -> Path:
        def write(folder: Path) -> None:
            features = preprocess(compute_features(self.panel, self.config.factors), self.panel, self.config.preprocess)
            for name in FEATURE_ARRAYS:
                np.save(folder / f"{name}.npy", getattr(features, name))

        return self.cache.entry("features", self.features_key, write)

    def _fit_and_score(self, predictor: Predictor, fold: Fold) -> np.ndarray:
        self.dataset.fit(predictor, fold)
        return self.dataset.score(predictor, fold.test)

    def _walk(self, name: str, model: Model, settings: Settings | None, folds: Iterable[Fold]) -> list[Path]:
        """Each fold's cache entry: the fitted model and its scores."""
        edges = getattr(settings, "edges", None)
        inputs = self.features_key, self.config.label, self.config.seed, code_key("models")
        key = key_of(inputs, name, settings, edges and edges.is_file() and file_key(edges))
        entries: list[Path] = []
        for fold in folds:
            start = entries[-1] if entries and getattr(settings, "warm_start", False) else None
            write = partial(self._fit, model, settings, fold, start)
            entries.append(self.cache.entry("model", key_of(key, repr(fold), start and start.name), write))
            self.loaders[name, fold] = partial(self._load, model, settings, entries[-1])
        return entries

    def _load(self, model: Model, settings: Settings | None, entry: Path) -> Predictor:
        predictor = model.build(settings, len(self.factors), self.config.seed)
        predictor.load(entry / "model")
        return predictor

    def _fit(self, model: Model, settings: Settings | None, fold: Fold, start: Path | None, folder: Path) -> None:
        predictor = model.build(settings, len(self.factors), self.config.seed)
        if start:
            predictor.load(start / "model")
        np.save(folder / "scores.npy", self._fit_and_score(predictor, fold))
        (folder / "model").mkdir()
        predictor.save(folder / "model")
        description = {"factors": self.factors, "settings": settings and settings.model_dump(mode="json")}
        (folder / "model" / "model.json").write_text(json.dumps(description))

    def _tuned(self, name: str, model: Model, record: list[dict[str, Any]]) -> Settings | None:
        """The model's settings: the best of the search by Rank IC, if its section has a space."""
        config, settings = self.config, model.settings(self.config)
        space = config.tuning.space.get(model.section or "", {})
        space = {key: values for key, values in space.items() if not (key == "graph" and model.graph)}
        if not space or settings is None:
            return settings
        panel, reach = self.panel, config.label.reach
        folds = tuning_folds(panel.dates, panel.first_day, self.days.start, reach, config.split, config.tuning)
        returns = self.returns[folds[0].test.start : folds[-1].test.stop]

        def measure(variant: dict[str, Any]) -> float:
            entries = self._walk(name, model, settings.changed(**variant), track(f"Tuning {name}", folds))
            return float(np.nanmean(daily_ic(_read_scores(entries), returns)[1]))

        trials = search(space, measure, config.tuning, config.seed)
        best = max(trials, key=lambda trial: trial[1])
        record += [
            {"model": name, "settings": json.dumps(trial[0]), "rank_ic": trial[1], "chosen": trial is best}
            for trial in trials
        ]
        return settings.changed(**best[0])


def _read_scores(entries: list[Path]) -> np.ndarray:
    return np.concatenate([np.load(entry / "scores.npy") for entry in entries])
