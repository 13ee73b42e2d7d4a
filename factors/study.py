"""Every factor: how complete it is, how well it ordered returns, which others it resembles and what it adds to them."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from resgat.core.deciles import DECILE_COUNT
from resgat.data.panel import Panel
from resgat.factors.engine import evaluate
from resgat.factors.formula import Node
from resgat.factors.marginal import Frictions, net_ics, returns_added
from resgat.factors.sample import Holding, Packing, Sample
from resgat.factors.statistics import Ordered, correlations, decile_returns, ic_figures, known_mean, ordered

HORIZONS, LAGS = [1, 5, 10, 20], [1, 5]
MODEL_HORIZONS, MODEL_LAGS = [1, 2, 3, 5, 10, 20], [1, 2, 3, 5, 10]
SPARSE_BELOW = 0.5
CLUSTER_CORRELATION, CORRELATION_DAYS = 0.7, 60


class _Measured(NamedTuple):
    figures: dict[str, Any]
    daily: dict[str, np.ndarray]
    decay: list[float]
    deciles: list[float]
    ranks: np.ndarray
    """Centred, on the days that correlations are measured on."""


def decay_points(horizon: int, horizons: Sequence[int], lags: Sequence[int]) -> list[tuple[int, int]]:
    """As horizon and lag: each horizon on time, and then the given one begun late."""
    return [(days, 0) for days in sorted({horizon, *horizons})] + [(horizon, lag) for lag in lags]


def rank_ic_decay(panel: Panel, days: range, scores: Mapping[str, np.ndarray], holding: Holding) -> pl.DataFrame:
    """Each model's Rank IC by horizon, and when begun late."""
    signals, rows = {model: ordered(values) for model, values in scores.items()}, []
    for horizon, lag in decay_points(holding.horizon, MODEL_HORIZONS, MODEL_LAGS):
        later = ordered(panel.forward_returns(horizon, holding.price, holding.delay + lag)[days.start : days.stop])
        rows += [(model, horizon, lag, known_mean(correlations(x, later)[1])) for model, x in signals.items()]
    return pl.DataFrame(rows, ["model", "horizon", "lag", "rank_ic"], orient="row").fill_nan(None)


class FactorStudy:
    """Over the members that traded on `days`. No return that ends after those days is used."""

    def __init__(self, panel: Panel, days: range, holding: Holding, frictions: Frictions) -> None:
        self.panel, self.days, self.holding, self.frictions = panel.part(range(days.stop)), days, holding, frictions
        self.members = Packing(panel.in_universe, days)
        self.points = decay_points(holding.horizon, HORIZONS, LAGS)
        self.later = [ordered(self.members.pack(self._returns(*point))) for point in self.points]
        self.returns = self.members.pack(self._returns(holding.horizon, 0))
        self.sampled = np.unique(np.linspace(0, len(days) - 1, CORRELATION_DAYS).astype(int))

    def tables(self, factors: Mapping[str, Node]) -> dict[str, pl.DataFrame]:
        found: dict[int, _Measured] = {}
        horizon, purge = self.holding.horizon, self.holding.delay + self.holding.horizon
        traded = Sample(self.frictions.tradable, self.days[:-purge], horizon)
        ranks = np.empty((len(factors), *traded.stocks.shape), np.float32)

        def receive(position: int, values: np.ndarray) -> None:
            found[position] = self._measure(ordered(self.members.pack(values)))
            traded.ranks(values, ranks[position])

        evaluate(self.panel, list(factors.values()), receive, self.days)
        names, measured = list(factors), [found[position] for position in range(len(factors))]
        returns = self._returns(horizon, 0)
        added = net_ics(traded, ranks, returns) | returns_added(traded, ranks, returns, self.frictions, purge)
        likeness = _likeness(np.array([factor.ranks for factor in measured]))
        summary = pl.DataFrame([factor.figures for factor in measured], schema_overrides={"flag": pl.String})
        summary = summary.with_columns(
            pl.when(pl.col("rank_ic").is_not_nan()).then(pl.Series(values)).alias(key) for key, values in added.items()
        ).fill_nan(None)
        strength = summary["rank_icir"].abs().fill_null(-1).to_numpy()
        daily = {key: np.concatenate([factor.daily[key] for factor in measured]) for key in measured[0].daily}

        def by_factor(keys: dict[str, Any], **values: Any) -> pl.DataFrame:
            grid = pl.DataFrame({"factor": names}).join(pl.DataFrame(keys), how="cross", maintain_order="left_right")
            return grid.with_columns(pl.Series(key, np.ravel(array), nan_to_null=True) for key, array in values.items())

        horizons, lags = zip(*self.points, strict=True)
        cluster = pl.when(pl.col("rank_ic").is_not_null()).then(pl.Series(_clusters(likeness, strength)))
        return {
            "factors": pl.DataFrame({"factor": names}).hstack(summary).with_columns(cluster=cluster),
            "factor_ic": by_factor({"date": self.panel.dates[self.days.start : self.days.stop]}, **daily),
            "factor_decay": by_factor({"horizon": horizons, "lag": lags}, rank_ic=[f.decay for f in measured]),
            "factor_deciles": by_factor({"decile": range(1, DECILE_COUNT + 1)}, excess=[f.deciles for f in measured]),
            "factor_correlations": by_factor({"other": names}, correlation=likeness),
        }

    def _returns(self, horizon: int, lag: int) -> np.ndarray:
        return self.panel.forward_returns(horizon, self.holding.price, self.holding.delay + lag)[self.days.start :]

    def _measure(self, factor: Ordered) -> _Measured:
        known = factor.values < np.inf
        counts = known.sum(axis=1, keepdims=True)
        coverage = counts.sum() / max(self.members.counts.sum(), 1)
        varies = np.any(known & (factor.below > 0))
        if not varies:  # Its figures would be zeros that look like measurements.
            factor = ordered(np.full(known.shape, np.nan))
        ics = [correlations(factor, outcome) for outcome in self.later]
        ic, rank_ic = ics[self.points.index((self.holding.horizon, 0))]
        deciles, turnover = decile_returns(factor, self.returns, self.members.stocks)
        spread = deciles[:, -1] - deciles[:, 0]
        both = known & ~np.isnan(self.returns)
        mean = np.sum(self.returns, axis=1, where=both) / np.maximum(both.sum(axis=1), 1)
        flags = {"empty": not coverage, "constant": not varies, "sparse": coverage < SPARSE_BELOW}
        figures = {
            "flag": next((flag for flag, applies in flags.items() if applies), None),
            "coverage": float(coverage),
            **ic_figures("ic", ic, self.holding.horizon),
            **ic_figures("rank_ic", rank_ic, self.holding.horizon),
            "spread": known_mean(spread),
            "turnover": known_mean(turnover),
        }
        days = self.sampled
        ranks = (factor.below[days] + factor.upto[days]) / np.maximum(counts[days], 1) - 1
        return _Measured(
            figures,
            {"ic": ic, "rank_ic": rank_ic, "spread": spread},
            [known_mean(ranked) for _, ranked in ics],
            [known_mean(decile - mean) for decile in deciles.T],
            np.where(known[days] & varies, ranks, np.nan).astype(np.float32).ravel(),
        )


def _likeness(ranks: np.ndarray) -> np.ndarray:
    """The correlation of each pair of rows, over the places where both have a value."""
    present, ranks = (~np.isnan(ranks)).astype(np.float32), np.nan_to_num(ranks)
    squares = (np.square(ranks) @ present.T).astype(np.float64)
    return (ranks @ ranks.T / np.sqrt(np.where(squares * squares.T > 0, squares * squares.T, np.nan))).clip(-1, 1)


def _clusters(likeness: np.ndarray, strength: np.ndarray) -> np.ndarray:
    """From the strongest down, a factor joins the leader that it is most like, of either sign, or else leads anew."""
    clusters = np.zeros(len(strength), np.int64)
    leaders: list[int] = []
    for factor in np.argsort(-strength, kind="stable"):
        closeness = np.nan_to_num(np.abs(likeness[factor].take(leaders)))
        if closeness.max(initial=0) >= CLUSTER_CORRELATION:
            clusters[factor] = closeness.argmax() + 1
        else:
            leaders.append(factor)
            clusters[factor] = len(leaders)
    return clusters
