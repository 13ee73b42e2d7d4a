"""From a panel to every model's out-of-sample scores, training only what the cache lacks."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from resgat.allocation.catalogue import ALLOCATORS, RL
from resgat.backtest.benchmarks import universe_returns
from resgat.backtest.loop import trade
from resgat.backtest.statistics import annual_mean, periods_a_year
from resgat.backtest.tape import Venue, open_venue
from resgat.data.errors import InputError
from resgat.data.notes import Note
from resgat.data.panel import Panel
from resgat.data.settings import Settings
from resgat.factors.features import parse_factors
from resgat.factors.statistics import daily_ic, known_mean
from resgat.factors.stored import open_features, write_features
from resgat.models.catalogue import ENSEMBLE, find_model
from resgat.models.ensemble import stack
from resgat.models.labels import training_labels
from resgat.models.samples import Dataset, Predictor
from resgat.models.splits import MIN_TRAIN_DAYS, Fold, fold_for, scored_days, walk_forward
from resgat.models.tuning import search, tuning_folds
from resgat.pipeline.cache import Cache, code_key, key_of
from resgat.pipeline.config import Config
from resgat.pipeline.progress import stage, track
from resgat.pipeline.sizing import require_disk
from resgat.pipeline.training import Training, Walk, load_predictor

OwnModels = Mapping[str, Callable[[], Predictor]]
EARLIER_FOLD_DAYS = 240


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
    return panel.forward_returns(config.label.horizons[0], config.resolved_label.price, config.label.delay)


def read_scores(entries: Sequence[Path]) -> np.ndarray:
    return np.concatenate([np.load(entry / "scores.npy") for entry in entries])


class Scorer:
    """`days` are those to score, by default the test's. Close it to leave a cluster."""

    def __init__(
        self, panel: Panel, data_key: str, config: Config, cache: Cache, own: OwnModels, days: range | None = None
    ) -> None:
        self.panel, self.config, self.cache, self.own = panel, config, cache, own
        self.factors = list(parse_factors(config.factors, panel.extras))
        self.features_key = key_of(data_key, config.factors, config.preprocess, code_key("data", "factors"))
        self.days = days or scored_days(panel.dates, panel.first_day, config.split)
        self.folds = walk_forward(panel.dates, panel.first_day, self.days, config.label.reach, config.split)
        self.returns = label_returns(panel, config)
        key = key_of(self.features_key, config.resolved_label, code_key("models"))
        self.training = Training(lambda: self.dataset, key, config, cache)
        self.shipped = [name for name in config.models if name not in (*own, ENSEMBLE)]
        self.kept: dict[tuple[str, Fold], Predictor] = {}

    def close(self) -> None:
        self.training.connection.close()

    def score(self) -> Scored:
        config, span = self.config, slice(self.days.start, self.days.stop)
        scored = Scored(self.days, self.returns[span], folds=self.folds, factors=len(self.factors))
        settings = {name: self.tuned(name, scored.trials) for name in self.shipped}
        scores, scored.saved = self.walk("Models", self.folds, settings)
        scored.scores, scored.ensemble_weights = self._with_ensemble(scores, self.days.start)
        scored.keys = {name: key_of([entry.name for entry in entries]) for name, entries in scored.saved.items()}

        def fitted(name: str, number: int) -> Predictor:
            if name in self.own:
                return self.kept[name, self.folds[number]]
            saved = scored.saved[name][number] / "model"
            return load_predictor(name, settings[name], len(self.factors), config.seed, saved)

        scored.fitted, scored.dataset = fitted, lambda: self.dataset
        if RL in config.allocators:
            scored.earlier = self.earlier_scores()
        return scored

    def walk(
        self,
        title: str,
        folds: Sequence[Fold],
        settings: Mapping[str, Settings | None],
        starts: Mapping[str, Path] | None = None,
    ) -> tuple[dict[str, np.ndarray], dict[str, list[Path]]]:
        """The scores over these folds of every model but the ensemble, and the shipped ones' entries in the cache."""
        walks = [Walk(name, settings[name], folds, (starts or {}).get(name)) for name in self.shipped]
        saved = dict(zip(self.shipped, self.training.entries(title, walks), strict=True))
        names = [name for name in self.config.models if name != ENSEMBLE]
        return {name: read_scores(saved[name]) if name in saved else self._own(name, folds) for name in names}, saved

    def earlier_scores(self) -> dict[str, np.ndarray]:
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
        untuned = {name: find_model(name).settings(config) for name in self.shipped}
        return self._with_ensemble(self.walk("Earlier models", folds, untuned)[0], stop - length)[0]

    def tuned(self, name: str, record: list[dict[str, Any]]) -> Settings | None:
        """The model's settings: the best of the search by net excess return, if its section has a space."""
        config, model = self.config, find_model(name)
        settings, space = model.settings(config), config.tuning.space.get(model.section or "", {})
        space = {key: values for key, values in space.items() if not (key == "graph" and model.graph)}
        if not space or settings is None:
            return settings
        panel, reach = self.panel, config.label.reach
        folds = tuning_folds(panel.dates, panel.first_day, self.days.start, reach, config.split, config.tuning)
        days = range(folds[0].test.start, folds[-1].test.stop)
        venue, rank_ics = open_venue(panel, days, config.trading, config.costs), []

        def measure(variants: list[dict[str, Any]]) -> list[float]:
            walks = [Walk(name, settings.changed(**variant), folds) for variant in variants]
            found = [read_scores(entries) for entries in self.training.entries(f"Tuning {name}", walks)]
            rank_ics.extend(known_mean(daily_ic(scores, self.returns[days])[1]) for scores in found)
            return [self._net_excess(venue, scores) for scores in found]

        trials = search(space, measure, config.tuning, config.seed)
        best = max(trials, key=lambda trial: trial[1])
        record += [
            {"model": name, "settings": json.dumps(trial[0]), "rank_ic": rank_ic}
            | {"annual_excess": trial[1], "chosen": trial is best}
            for trial, rank_ic in zip(trials, rank_ics, strict=True)
        ]
        return settings.changed(**best[0])

    def _net_excess(self, venue: Venue, scores: np.ndarray) -> float:
        """Under the headline's allocator, or the rule that `rl` starts from."""
        config, name = self.config, self.config.headline_name.partition("/")[2]
        name = name if name in config.allocators else config.allocators[0]
        name = config.rl.start if name == RL else name
        portfolio = trade(venue, scores, ALLOCATORS[name](venue, getattr(config, name)))
        return float(annual_mean(portfolio.returns - universe_returns(venue), periods_a_year(venue.dates)))

    @cached_property
    def dataset(self) -> Dataset:
        config, panel = self.config, self.panel
        if not self.cache.place("features", self.features_key).is_dir():
            require_disk(self.cache.root, 4 * len(self.factors) * int(panel.peers[panel.first_day :].sum()))
        with stage("Factors"):
            write = partial(write_features, panel, config.factors, config.preprocess)
            features = open_features(self.cache.entry("features", self.features_key, write))
            return Dataset(panel, features, training_labels(panel, features, config.resolved_label))

    def _with_ensemble(self, scores: dict[str, np.ndarray], first: int) -> tuple[dict, dict]:
        """The scores of all the listed models from day `first`, and the weights of the ensemble's members."""
        config = self.config
        if ENSEMBLE not in config.models:
            return scores, {}
        members = config.members
        returns = self.returns[first:][: len(scores[members[0]])]
        blended, weights = stack([scores[name] for name in members], returns, config.label.known_after, config.ensemble)
        return {name: scores.get(name, blended) for name in config.models}, dict(zip(members, weights.T, strict=True))

    def _own(self, name: str, folds: Sequence[Fold]) -> np.ndarray:
        """A user's model is never cached, since nothing tells whether its code has changed, nor run in threads."""
        scores, dataset = [], self.dataset
        for fold in track(f"Model {name}", folds):
            if not callable(self.own[name]):
                raise InputError(f"predictors['{name}'] must make a new model when called. Give the class.")
            predictor = self.kept[name, fold] = self.own[name]()
            dataset.fit(predictor, fold)
            scores.append(dataset.score(predictor, fold.test))
        return np.concatenate(scores)
