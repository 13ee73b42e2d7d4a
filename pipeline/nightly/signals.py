"""The new days' scores: from the saved models, and from new ones where the backtest would retrain."""

import json
from contextlib import closing
from datetime import date
from pathlib import Path

import numpy as np
import polars as pl

from resgat.allocation.catalogue import RL
from resgat.data.panel import Panel
from resgat.data.settings import Settings
from resgat.factors.features import compute_features
from resgat.factors.preprocessing import preprocess
from resgat.factors.statistics import daily_ic
from resgat.models.catalogue import ENSEMBLE, find_model
from resgat.models.ensemble import Stack
from resgat.models.samples import Dataset
from resgat.pipeline.cache import Cache
from resgat.pipeline.config import Config
from resgat.pipeline.nightly import guards
from resgat.pipeline.nightly.state import State
from resgat.pipeline.scoring import OwnModels, Scorer, label_returns
from resgat.pipeline.training import load_predictor

SCORE, START = "_score", "_start"
"""Besides each trained model's scores, the history holds the headline's, and the targets of `rl`'s starting rule."""
ENOUGH_FOR_A_RANGE = 120


def fold_number(config: Config, first_fill: date, day: date) -> int:
    months = max(12 * (day.year - first_fill.year) + day.month - first_fill.month, 0)
    return 0 if config.split.scheme == "fixed" else months // config.split.retrain_months


class Signals:
    """`days` are the new ones. `history` has `[day, stock]` arrays over `span`: the remembered days, and those."""

    def __init__(self, config: Config, panel: Panel, days: range, state: State) -> None:
        self.config, self.panel, self.days, self.state = config, panel, days, state
        self.model, self.trained = config.models[0], [name for name in config.models if name != ENSEMBLE]
        self.memory = max(config.label.known_after, config.rl.window_days * (RL in config.allocators)) + 1
        self.span = range(days.start - min(state.values.get("remembered", 0), days.start), days.stop)
        self.history = {name: self._blank(self.span) for name in [*self.trained, SCORE, START]}
        if "history" in state.tables:
            rows, day, stock = panel.locate(state.tables["history"])
            known = day >= self.span.start
            for name, values in self.history.items():
                values[day[known] - self.span.start, stock[known]] = rows[name].to_numpy()[known]
        self.elapsed = panel.offset + days.start - state.values["first_score"]
        self.retrained: list[int] = []
        self.fitted: dict[str, Path] = {}
        self.profile = pl.DataFrame()

    def of(self, name: str, days: range | None = None) -> np.ndarray:
        days = days or self.days
        return self.history[name][days.start - self.span.start : days.stop - self.span.start]

    def train(self, data_key: str, cache: Cache, own: OwnModels, tested: range) -> range:
        """Score the days of the folds that have no saved model, and return the others. It needs the whole panel."""
        state, days, setting_up = self.state, self.days, not self.state.last
        with closing(Scorer(self.panel, data_key, self.config, cache, own, tested)) as scorer:
            # A user's model is not saved, so its fold is fitted again each night.
            folds = [fold for fold in scorer.folds if fold.test[-1 if own else 0] >= days.start]
            self.retrained = [fold.test.start for fold in folds]
            if not folds:
                return days
            settings = {
                name: self._settings(name) if state.saved else scorer.tuned(name, []) for name in scorer.shipped
            }
            starts = state.saved if folds[0].test.start >= days.start else {}
            scores, entries = scorer.walk("Models", folds, settings, starts)
            if setting_up and (RL in self.config.allocators or len(days) < ENOUGH_FOR_A_RANGE):
                self._prepend(scorer.earlier_scores()[self.model])
        fresh = range(max(folds[0].test.start, days.start), days.stop)
        for name, values in scores.items():
            self.of(name, fresh)[:] = values[-len(fresh) :]
        self.fitted = {name: folders[-1] / "model" for name, folders in entries.items()}
        return range(days.start, fresh.start)

    def score(self, saved: range, watched: range) -> None:
        """Score `saved` with the saved models, and profile the factors of `watched`. Only those days are computed."""
        config, panel = self.config, self.panel
        renew = bool(self.retrained) and self.retrained[-1] >= self.days.start
        first = watched.start - guards.REFERENCE_DAYS * renew
        if saved:
            through_time = any(step.through_time for step in config.preprocess)
            first = 0 if through_time else min(first, saved.start - config.network.lookback)
        features = compute_features(panel, config.factors, range(max(first, 0), self.days.stop))
        self.profile = guards.profile(features, panel)
        if renew:
            before = pl.col("date") <= panel.dates[max(self.retrained[-1], watched.start)].item()
            self.state.tables["usual"] = guards.usual_ranges(self.profile.filter(before))
        if saved:
            dataset = Dataset(panel, preprocess(features, panel, config.preprocess), np.zeros(len(features.day), "f4"))
            for name, folder in self.state.saved.items():
                if name in self.trained:
                    predictor = load_predictor(name, self._settings(name), len(features.names), config.seed, folder)
                    self.of(name, saved)[:] = dataset.score(predictor, saved)
        self.state.saved |= self.fitted
        self._blend()

    def realised_ic(self, first_issued: date) -> pl.DataFrame:
        """Every day's Rank IC so far, with the day on which it became known. One that is recorded stays."""
        panel, reach = self.panel, self.config.label.known_after
        days = range(self.span.start, max(self.span.stop - reach, self.span.start))
        returns = label_returns(panel.part(self.span), self.config)[: len(days)]
        rank_ic = daily_ic(self.history[SCORE][: len(days)], returns)[1]
        dates = {"date": panel.dates[days], "known": panel.dates[days.start + reach : days.stop + reach]}
        found = pl.DataFrame(dates | {"rank_ic": rank_ic}, nan_to_null=True)
        found = found.with_columns(issued=pl.col("date") >= first_issued)
        recorded = self.state.tables.get("ic", found.clear())
        self.state.tables["ic"] = pl.concat([recorded, found]).unique("date", keep="first").sort("date")
        return self.state.tables["ic"]

    def remember(self) -> None:
        kept = self.span[-self.memory :]
        day, stock = np.nonzero(np.isfinite(self.of(SCORE, kept)) | (np.nan_to_num(self.of(START, kept)) != 0))
        columns = {name: self.of(name, kept)[day, stock] for name in self.history}
        self.state.tables["history"] = self.panel.table(day + kept.start, stock, **columns)
        self.state.values["remembered"] = len(kept)

    def _blend(self) -> None:
        config, values = self.config, self.state.values
        if self.model != ENSEMBLE:
            self.of(SCORE)[:] = self.of(self.model)
            return
        stack, reach = Stack(len(self.trained), config.ensemble), config.label.known_after
        if "stack" in values:
            stack.gram, stack.moment, stack.days = *map(np.array, values["stack"][:2]), values["stack"][2]
        returns = label_returns(self.panel.part(self.span), config)
        for elapsed, day in enumerate(self.days, self.elapsed):
            row = day - self.span.start
            if min(elapsed, row) >= reach:
                stack.learn([self.history[name][row - reach] for name in self.trained], returns[row - reach])
            self.history[SCORE][row] = stack.blend([self.history[name][row] for name in self.trained])[0]
        values["stack"] = [stack.gram.tolist(), stack.moment.tolist(), stack.days]

    def _prepend(self, earlier: np.ndarray) -> None:
        added = range(self.span.start - len(earlier), self.span.start)
        self.span = range(added.start, self.span.stop)
        self.history = {name: np.vstack([self._blank(added), values]) for name, values in self.history.items()}
        self.history[SCORE][: len(added)] = earlier

    def _blank(self, days: range) -> np.ndarray:
        return np.full((len(days), len(self.panel.symbols)), np.nan)

    def _settings(self, name: str) -> Settings | None:
        """The config's, with what tuning chose when the job was set up."""
        model, folder = find_model(name), self.state.saved[name]
        settings, tuned = model.settings(self.config), self.config.tuning.space.get(model.section or "", {})
        chosen = json.loads((folder / "model.json").read_bytes())["settings"]
        return settings and settings.changed(**{key: chosen[key] for key in tuned})
