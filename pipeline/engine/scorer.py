"""Walk forward: score each day with the models of its fold, and fit a fold when the calendar reaches it."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import Any

import numpy as np

from resgat.core.settings import Settings
from resgat.factors.features import Features, compute_features
from resgat.factors.preprocessing import preprocess
from resgat.models.catalogue import ENSEMBLE, find_model
from resgat.models.ensemble import Ensemble, EnsembleState
from resgat.models.labels import ic_returns
from resgat.models.samples import Dataset, Predictor
from resgat.models.scored import Scored
from resgat.models.splits import earlier_spans, fold_number, fold_spans
from resgat.pipeline.config.schema import Config
from resgat.pipeline.engine.fitting import load_predictor
from resgat.pipeline.engine.training import OwnModels, Training
from resgat.pipeline.engine.tuning import tune

Watch = Callable[[Features], object]


@dataclass
class ScorerState:
    ensemble: EnsembleState
    first_fill: date = date.min
    fold: int = -1
    fold_start: date = date.min
    models: dict[str, Path] = field(default_factory=dict)
    """The shipped models of the latest fold."""
    tuned: dict[str, str] = field(default_factory=dict)
    """For each, the JSON of the settings that tuning chose."""


class Scorer:
    def __init__(self, config: Config, own: OwnModels) -> None:
        self.config, self.own = config, own
        self.shipped = [name for name in config.models if name not in (*own, ENSEMBLE)]
        self.ensemble = self._new_ensemble()
        self.state = ScorerState(self.ensemble.state)

    def begin(self, training: Training, first_score: int, first_fill: date) -> list[dict[str, Any]]:
        """Tune on the days before the test. Returns every variant tried."""
        trials = [trial for name in self.shipped for trial in tune(training, name, first_score)]
        self.state.first_fill = first_fill
        self.state.tuned = {trial["model"]: trial["settings"] for trial in trials if trial["chosen"]}
        return trials

    def must_fit(self, day: date) -> bool:
        """Whether scoring up to this day takes the whole history. A user's model is not saved, so it always does."""
        return bool(self.own) or fold_number(self.state.first_fill, day, self.config.split) != self.state.fold

    def advance(self, training: Training, days: range, watch: Watch | None = None) -> Scored:
        """Score the next days. `watch` is shown the raw factors, if any are computed for the saved models."""
        state, panel, config = self.state, training.panel, self.config
        spans = fold_spans(panel.dates, days, state.first_fill, config.split)
        continued = spans.pop(state.fold, range(0))
        folds = [training.fold(span) for span in spans.values()]
        settings = {name: self._settings(name) for name in self.shipped}
        parts = [self._continue_fold(training, continued, watch)] if continued else []
        returns = ic_returns(panel, config.resolved_label)
        tradable = training.trading.member[days.start : days.stop]
        scored = Scored(
            days,
            np.where(tradable, returns[days.start : days.stop], np.nan),
            folds=folds,
            factors=len(training.factors),
        )
        if folds:
            fresh, scored.saved = training.walk("Models", folds, settings, state.models)
            parts.append(fresh)
            state.fold, state.fold_start = max(spans), panel.dates[folds[-1].test.start].item()
            state.models = {name: entries[-1] / "model" for name, entries in scored.saved.items()}
        scores = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        scored.scores, scored.ensemble_weights = self._with_ensemble(self.ensemble, scores, returns, tradable, days)

        def fitted(name: str, number: int) -> Predictor:
            if name in self.own:
                return training.own_fitted[name, folds[number]]
            return load_predictor(
                name, settings[name], scored.factors, config.seed, scored.saved[name][number] / "model"
            )

        scored.fitted, scored.dataset = fitted, lambda: training.dataset
        return scored

    def earlier_scores(self, training: Training, first_score: int, wanted: int) -> dict[str, np.ndarray]:
        """For up to so many days before the test, from folds of their own. Untuned, since tuning has seen them."""
        config, panel = self.config, training.panel
        first_fold = training.fold(range(first_score, first_score + 1))
        if not (spans := earlier_spans(first_fold, wanted, config.label.purge_gap)):
            return dict.fromkeys(config.models, np.empty((0, len(panel.symbols))))
        untuned = {name: find_model(name).settings(config) for name in self.shipped}
        scores = training.walk("Earlier models", [training.fold(span) for span in spans], untuned)[0]
        returns, days = ic_returns(panel, config.resolved_label), range(spans[0].start, first_score)
        return self._with_ensemble(self._new_ensemble(), scores, returns, training.trading.member[days], days)[0]

    def _continue_fold(self, training: Training, days: range, watch: Watch | None) -> dict[str, np.ndarray]:
        """Further days of the fold that is fitted already. Only their own factors are computed."""
        config, panel = self.config, training.panel
        first = 0 if any(step.through_time for step in config.preprocess) else days.start - config.network.lookback
        features = compute_features(panel, config.factors, range(max(first, 0), days.stop))
        if watch:
            watch(features)
        dataset = Dataset(panel, preprocess(features, panel, config.preprocess), np.zeros(len(features.day), "f4"))
        scores = {}
        for name, folder in self.state.models.items():
            predictor = load_predictor(name, self._settings(name), len(features.names), config.seed, folder)
            scores[name] = dataset.score(predictor, days)
        for name in self.own:
            so_far = range(panel.day_after(self.state.fold_start) - 1, days.stop)
            scores[name] = training.own_scores(name, [training.fold(so_far)])[-len(days) :]
        return scores

    def _with_ensemble(
        self, ensemble: Ensemble, scores: dict[str, np.ndarray], returns: np.ndarray, tradable: np.ndarray, days: range
    ) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
        """The scores of all the listed models for the stocks that may be held, and the ensemble's weights."""
        scores = {name: np.where(tradable, values, np.nan) for name, values in scores.items()}
        members, weights = self.config.members, {}
        if ENSEMBLE in self.config.models:
            scores[ENSEMBLE], by_day = ensemble.advance([scores[name] for name in members], returns, days)
            weights = dict(zip(members, by_day.T, strict=True))
        return {name: scores[name] for name in self.config.models}, weights

    def _new_ensemble(self) -> Ensemble:
        return Ensemble(len(self.config.members), self.config.label.known_after, self.config.ensemble)

    def _settings(self, name: str) -> Settings | None:
        settings = find_model(name).settings(self.config)
        return settings and settings.changed(**json.loads(self.state.tuned.get(name, "{}")))
