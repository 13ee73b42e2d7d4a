"""Why the models scored as they did. The tables of a run that look into them."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import numpy as np
import polars as pl

from resgat.core.threads import in_threads
from resgat.data.panel import Panel
from resgat.factors.statistics import correlations, known_mean, ordered
from resgat.models.catalogue import ENSEMBLE, find_model
from resgat.models.explain.contributions import contributions, stand_in
from resgat.models.scored import Scored

SAMPLED_STOCKS, TOP_HOLDINGS, ATTENTION_DAYS = 32, 10, 24
STAND_IN_DAYS, BLOCK_DAYS = 20, 64
Arrays = dict[str, Any]
Remembered = Callable[[str, object, Callable[[], Arrays]], Arrays]
"""From a stage's name, all that its result depends on, and a function that measures it: perhaps from a cache."""


class Explanation:
    """Days are positions in the panel's dates."""

    def __init__(self, panel: Panel, scored: Scored, days: int, remembered: Remembered) -> None:
        assert scored.fitted and scored.dataset
        self.panel, self.scored, self.remembered = panel, scored, remembered
        self.fitted: Callable[[str, int], Any] = cache(scored.fitted)
        self.dataset, self.days = scored.dataset, self._spaced(days)
        self.stand_ins: dict[tuple[str, int], tuple[Any, float]] = {}

    def models(self) -> Iterator[tuple[str, pl.DataFrame]]:
        if not self.days:
            return
        importance = {model: self._importance(model) for model in self.scored.scores if model != ENSEMBLE}
        for model in self.scored.scores:
            yield "importance", self._blended(importance) if model == ENSEMBLE else importance[model]
            if self._is_network(model):
                yield from self._inside(model)

    def holdings(self, model: str, day: int, symbols: list[str]) -> Iterator[tuple[str, pl.DataFrame]]:
        """The contributions to a day's scores of the first few of these stocks that have one."""
        stocks = [stock for stock in map(self.panel.symbols.index, symbols) if self.panel.in_universe[day, stock]]
        if stocks and self.days:
            factors, values, parts = self._parts(model, day, top := np.sort(stocks[:TOP_HOLDINGS]))
            rows = self.panel.table(np.full(parts.size, day), top.repeat(len(factors)), value=values.ravel())
            rows.insert_column(2, pl.Series("factor", np.tile(factors, len(top))))
            yield "contributions", rows.with_columns(contribution=parts.ravel(), model=pl.lit(model))

    def _spaced(self, count: int) -> list[int]:
        """So many days with stocks to compare, evenly back from the last whose scores could be traded."""
        days = [day for day in self.scored.days[:-1] if self.panel.in_universe[day].sum() > 1]
        return sorted({days[int(place)] for place in np.linspace(len(days) - 1, 0, count)}) if days else []

    def _importance(self, model: str) -> pl.DataFrame:
        def of_day(day: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            stocks = np.random.default_rng(day).permutation(np.flatnonzero(self.panel.in_universe[day]))
            count = len(stocks) if self._is_network(model) else SAMPLED_STOCKS  # A network scores them all anyway.
            return self._parts(model, day, np.sort(stocks[:count]))

        # The first day alone, since it may have to load the features. Only networks are slow enough to share out.
        found = [of_day(self.days[0]), *(in_threads if self._is_network(model) else map)(of_day, self.days[1:])]
        (factors, *_), values, parts = zip(*found, strict=True)
        moved, along = np.abs(np.vstack(parts)).sum(axis=0), np.sum(np.vstack(parts) * np.sign(np.vstack(values)), 0)
        figures = {"share": moved / (moved.sum() or np.nan), "direction": along / np.where(moved, moved, np.nan)}
        fits = np.array([fit for (name, _), (_, fit) in self.stand_ins.items() if name == model])
        figures["linear_fit"] = np.full(len(factors), known_mean(fits))
        return pl.DataFrame({"model": model, "factor": factors} | figures, nan_to_null=True)

    def _blended(self, importance: dict[str, pl.DataFrame]) -> pl.DataFrame:
        """The members' shares by their mean weights. Measured on a sample of its own, a sign could oppose them all."""
        members = pl.concat(
            importance[member].with_columns(pl.col("share") * weights.mean())
            for member, weights in self.scored.ensemble_weights.items()
        )
        share = pl.col("share").sum()
        blend = members.group_by("factor", maintain_order=True).agg(
            share=share, direction=(pl.col("share") * pl.col("direction")).sum() / share
        )
        return blend.fill_nan(None).select(
            pl.lit(ENSEMBLE).alias("model"), pl.all(), linear_fit=pl.lit(None, pl.Float64)
        )

    def _parts(self, model: str, day: int, stocks: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The factors' names, and as `[stock, factor]` their values and contributions, in the day's deviations."""
        place = day - self.scored.days.start
        if model == ENSEMBLE:
            blend = np.zeros(1)
            for member, weights in self.scored.ensemble_weights.items():
                factors, values, parts = self._parts(member, day, stocks)
                blend = blend + weights[place] * parts
            return factors, values, blend
        # A network may compare a day's stocks, so it is shown them all.
        shown = np.flatnonzero(self.panel.in_universe[day]) if self._is_network(model) else stocks

        def measure() -> Arrays:
            samples = self.dataset().samples(range(day, day + 1), labelled=False)
            rows, x = np.searchsorted(samples.stock, shown), samples.x.astype(np.float64)
            parts = contributions(self._predictor(model, day), samples, rows)
            values = (x[rows] - x.mean(axis=0)) / np.where(np.ptp(x, axis=0), x.std(axis=0), np.inf)
            return {"factors": self.dataset().features.names, "values": values, "parts": parts}

        found, scores = self._stored("contributions", model, measure, day, shown.tolist()), self.scored.scores[model]
        rows, scored = np.searchsorted(shown, stocks), scores[place][~np.isnan(scores[place])]
        deviation = scored.std() if len(scored) and np.ptp(scored) else np.inf
        return np.array(found["factors"]), found["values"][rows], found["parts"][rows] / deviation

    def _inside(self, model: str) -> Iterator[tuple[str, pl.DataFrame]]:
        found = self._stored("inspection", model, lambda: self._seeds(model) | self._attention(model))
        dates = self.panel.dates[self.scored.days.start : self.scored.days.stop]
        table = partial(pl.DataFrame, nan_to_null=True)
        yield "seeds", table({"model": model, "seed": np.arange(len(found["seeds"])), "rank_ic": found["seeds"]})
        if "shared_ic" in found:
            columns = {key: found[key] for key in ("shared_ic", "own_ic", "shared_share")}
            yield "branches", table({"date": dates, "model": model} | columns)
        if "attention" in found:
            rows = table(found["attention"], ["industry", "source", "weight", "even", "stocks"], orient="row")
            named = pl.col("industry", "source").cast(int).replace_strict(self.panel.group_names, default=None)
            yield "attention", rows.select(pl.lit(model).alias("model"), named.cast(str), "weight", "even", "stocks")

    def _seeds(self, model: str) -> Arrays:
        """Each seed's mean Rank IC and, for ResGAT, each day's figures of its two branches."""
        from resgat.models.explain.inspection import scores_by_seed

        found: dict[Any, np.ndarray] = defaultdict(lambda: np.full(len(self.scored.days), np.nan))
        for number, fold in enumerate(self.scored.folds):
            for days in (fold.test[n : n + BLOCK_DAYS] for n in range(0, len(fold.test), BLOCK_DAYS)):
                if not len((samples := self.dataset().samples(days, labelled=False)).x):
                    continue
                seeds, shared = scores_by_seed(self.fitted(model, number), samples)
                layers: dict[Any, np.ndarray] = dict(enumerate(seeds))
                if shared is not None:
                    layers |= {"shared_ic": shared.mean(axis=0), "own_ic": (seeds - shared).mean(axis=0)}
                places = slice(days.start - self.scored.days.start, days.stop - self.scored.days.start)
                grids = np.full((len(layers), *self.scored.returns[places].shape), np.nan)
                grids[:, samples.day - days.start, samples.stock] = list(layers.values())
                returns = ordered(self.scored.returns[places])
                for name, grid in zip(layers, grids, strict=True):
                    found[name][places] = correlations(ordered(grid), returns)[1]
                if shared is not None:
                    found["shared_share"][places] = _share_of_variance(*grids[-2:])
        return {"seeds": np.array([known_mean(found.pop(seed)) for seed in range(len(seeds))])} | found

    def _attention(self, model: str) -> Arrays:
        """A row for each pair of industries: the mean share of attention, the source's share of stocks, and a count."""
        from resgat.models.explain.inspection import attention_to_groups, is_linked

        days = self._spaced(ATTENTION_DAYS)
        codes = np.unique(self.panel.industries[days][self.panel.in_universe[days]])
        if not is_linked(self.fitted(model, 0)) or len(codes) < 2:
            return {}
        paid, even, heard = np.zeros((len(codes), len(codes))), np.zeros((len(codes), len(codes))), np.zeros(len(codes))
        for day in days:
            samples = self.dataset().samples(range(day, day + 1), labelled=False)
            groups = np.searchsorted(codes, self.panel.industries[day, samples.stock])
            targets, weights = attention_to_groups(self._predictor(model, day), samples, groups)
            counts = np.bincount(groups[targets], minlength=len(codes))
            np.add.at(paid[:, : weights.shape[1]], groups[targets], weights)
            even += np.outer(counts, np.bincount(groups, minlength=len(codes)) / len(groups))
            heard += counts
        target, source = np.nonzero(even)
        means = (sums[target, source] / heard[target] for sums in (paid, even))
        return {"attention": np.column_stack([codes[target], codes[source], *means, heard[target] / len(days)])}

    def _is_network(self, model: str) -> bool:
        return model in self.scored.saved and find_model(model).section == "network"

    def _predictor(self, model: str, day: int) -> Any:
        return self.fitted(model, self._fold_of(day)) if model in self.scored.saved else self._stand_in(model, day)[0]

    def _fold_of(self, day: int) -> int:
        return next(number for number, fold in enumerate(self.scored.folds) if day in fold.test)

    def _stand_in(self, model: str, day: int) -> tuple[Any, float]:
        """A user's `predict` is promised whole folds, once each. So its scores around the day are explained instead."""
        if (model, day) not in self.stand_ins:
            test = self.scored.folds[self._fold_of(day)].test
            days = range(max(day - STAND_IN_DAYS, test.start), min(day + STAND_IN_DAYS + 1, test.stop))
            samples = self.dataset().samples(days, labelled=False)
            scores = self.scored.scores[model][samples.day - self.scored.days.start, samples.stock]
            self.stand_ins[model, day] = stand_in(samples, scores)
        return self.stand_ins[model, day]

    def _stored(self, stage: str, model: str, measure: Callable[[], Arrays], *inputs: object) -> Arrays:
        """A user's model is not saved, and is measured in every run."""
        if model not in self.scored.saved:
            return measure()
        return self.remembered(stage, [[entry.name for entry in self.scored.saved[model]], inputs], measure)


def _share_of_variance(shared: np.ndarray, own: np.ndarray) -> np.ndarray:
    """Each day's covariance of the shared return with the score, over the score's variance."""
    score = shared + own
    centred = score - np.nansum(score, axis=1, keepdims=True) / np.maximum(np.isfinite(score).sum(1, keepdims=True), 1)
    variance = np.nansum(np.square(centred), axis=1)
    return np.nansum(centred * shared, axis=1) / np.where(variance > 0, variance, np.nan)
