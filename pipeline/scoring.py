"""From a panel to every model's out-of-sample scores, training only what the cache lacks."""

import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from resgat.data.errors import InputError
from resgat.data.folder import read_scores
from resgat.data.panel import Panel
from resgat.data.settings import Settings
from resgat.factors.features import Features, compute_features, parse_factors
from resgat.factors.preprocessing import preprocess
from resgat.factors.statistics import daily_ic
from resgat.models.catalogue import ENSEMBLE, Model, find_model
from resgat.models.ensemble import stack
from resgat.models.labels import training_labels
from resgat.models.samples import Dataset, Predictor
from resgat.models.splits import Fold, SplitSettings, scored_days, walk_forward
from resgat.models.tuning import search, tuning_folds
from resgat.pipeline.cache import Cache, code_key, file_key, key_of
from resgat.pipeline.config import EXTERNAL, Config
from resgat.pipeline.progress import stage, track

OwnModels = Mapping[str, Callable[[], Predictor]]
FEATURE_ARRAYS = ["values", "day", "stock", "trainable"]


@dataclass
class Scored:
    """Scores as `[day, stock]` over `days`, by model, with the record of how they were made."""

    days: range
    returns: np.ndarray
    """What followed each score, over the label's first horizon."""
    scores: dict[str, np.ndarray] = field(default_factory=dict)
    folds: list[Fold] = field(default_factory=list)
    factors: int = 0
    saved: dict[str, list[Path]] = field(default_factory=dict)
    """Each model's fitted folds, in the cache."""
    trials: list[dict[str, Any]] = field(default_factory=list)
    ensemble_weights: dict[str, np.ndarray] = field(default_factory=dict)


def label_returns(panel: Panel, config: Config) -> np.ndarray:
    return panel.forward_returns(config.label.horizons[0], config.label.price, config.label.delay)


class ExternalScorer:
    """Someone else's signal, for the members that traded. Unless the config says otherwise, all its days are tested."""

    def __init__(self, panel: Panel, config: Config, path: Path) -> None:
        rows, day, stock = panel.locate(read_scores(path))
        scores = np.full(panel.close.shape, np.nan)
        scores[day, stock] = rows["score"].to_numpy()
        scores[~panel.peers] = scores[: panel.first_day] = np.nan
        fills = panel.dates[1:][~np.isnan(scores[:-1]).all(axis=1)].tolist()
        if not fills:
            raise InputError(
                f"{path}: no score is for a member on a day when it traded, before the data's last. "
                f"Check the dates, and spell symbols as '{panel.symbols[0]}'."
            )
        start, end = config.split.test_start or fills[0], config.split.test_end or fills[-1]
        if not any(start <= fill <= end for fill in fills):
            raise InputError(
                f"{path} has no score to trade from {start} to {end}. Change split.test_start or test_end."
            )
        split = SplitSettings(test_start=start, test_end=end)
        self.days = scored_days(panel.dates, panel.first_day, split)
        span = slice(self.days.start, self.days.stop)
        self.scored = Scored(self.days, label_returns(panel, config)[span], {EXTERNAL: scores[span]})

    def score(self) -> Scored:
        return self.scored


class Scorer:
    def __init__(self, panel: Panel, data_key: str, config: Config, cache: Cache, own_models: OwnModels) -> None:
        self.panel, self.config, self.cache, self.own_models = panel, config, cache, own_models
        self.factors = list(parse_factors(config.factors, panel.extras))
        self.features_key = key_of(data_key, config.factors, config.preprocess, code_key("data", "factors"))
        self.days = scored_days(panel.dates, panel.first_day, config.split)
        self.folds = walk_forward(panel.dates, panel.first_day, self.days, config.label.reach, config.split)
        self.returns = label_returns(panel, config)

    def score(self) -> Scored:
        config, span = self.config, slice(self.days.start, self.days.stop)
        scored = Scored(self.days, self.returns[span], folds=self.folds, factors=len(self.factors))
        with stage("Factors"):
            self._features_folder()
        for name in config.models:
            if name in self.own_models:  # Never cached: nothing tells us whether its code has changed.
                parts = [
                    self._fit_and_score(self.own_models[name](), fold) for fold in track(f"Model {name}", self.folds)
                ]
                scored.scores[name] = np.concatenate(parts)
            elif name != ENSEMBLE:
                model = find_model(name)
                settings = self._tuned(name, model, scored.trials)
                scored.saved[name] = self._walk(name, model, settings, track(f"Model {name}", self.folds))
                scored.scores[name] = _read_scores(scored.saved[name])
        if ENSEMBLE in config.models:
            reach = config.label.delay + config.label.horizons[0]
            members = [name for name in scored.scores if name in config.ensemble.members]
            members = members if len(members) > 1 else list(scored.scores)
            blended, weights = stack([scored.scores[name] for name in members], scored.returns, reach, config.ensemble)
            scored.ensemble_weights = dict(zip(members, weights.T, strict=True))
            scored.scores[ENSEMBLE] = blended
        scored.scores = {name: scored.scores[name] for name in config.models}
        return scored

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
        return entries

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
        space = config.tuning.space.get(model.section or "")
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
