"""From scores to portfolios, and from both to the tables and metrics of a run."""

import json
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from resgat.allocation.catalogue import RL
from resgat.backtest import analysis, statistics
from resgat.backtest.benchmarks import index_nav, index_returns, universe_returns
from resgat.backtest.deciles import DECILES, deciles, spread
from resgat.backtest.portfolio import Portfolio
from resgat.factors.statistics import correlations, daily_ic, ic_figures, known_mean, ordered
from resgat.factors.study import decay_points
from resgat.pipeline.config import NO_MODEL
from resgat.pipeline.explanation import Explanation
from resgat.pipeline.exposure import Exposure, attribution
from resgat.pipeline.portfolios import Allocations
from resgat.pipeline.progress import stage, track

RIVALS = ["equal", "top", "buffer", "optimizer"]
HORIZONS, LAGS = [1, 2, 3, 5, 10, 20], [1, 2, 3, 5, 10]
COMPARED = ["annual_return", "annual_excess", "information_ratio", "turnover"]
CURVES = pl.Schema(
    {"fold": pl.String, "update": pl.Int64} | dict.fromkeys(["train_reward", "valid_gain", "valid_t"], pl.Float64)
)


class Evaluation:
    def __init__(self, allocations: Allocations) -> None:
        self.allocations = allocations
        self.venue, self.scored, self.config = allocations.venue, allocations.scored, allocations.config
        self.policies: dict[str, Path] = {}
        self.universe = universe_returns(self.venue)
        self.periods = statistics.periods_a_year(self.venue.dates)
        self.portfolios: dict[str, Portfolio] = {}
        self.parts: dict[str, list[pl.DataFrame]] = defaultdict(list)
        self.metrics: dict[str, Any] = {"headline": self.config.headline_name, "models": {}, "portfolios": {}}

    def run(self) -> dict[str, pl.DataFrame]:
        """Fill `portfolios` and `metrics`, and return the tables by name."""
        for model in track("Backtests", list(self.scored.scores)):
            scores = self.scored.scores[model]
            self.metrics["models"][model] = self._signal(model, scores) | self._deciles(model, scores)
            for allocator in self.config.allocators:
                portfolio, outcomes, _ = self.allocations.of(model, allocator)
                self._measure(f"{model}/{allocator}", portfolio, outcomes)
            if RL in self.config.allocators:
                self.metrics["portfolios"][f"{model}/{RL}"] |= self._compare_rl(model)
        self._record_training()
        with stage("Explanation"):
            self._record_decay()
            self._explain()
        for name, returns in {"universe": self.universe, "benchmark": index_returns(self.venue)}.items():
            figures = statistics.performance(returns, self.universe, self.periods)
            self.metrics[name] = {key: figures[key] for key in ("final_nav", "annual_return", "sharpe", "max_drawdown")}
        return {name: pl.concat(parts) for name, parts in self.parts.items()}

    def _signal(self, model: str, scores: np.ndarray) -> dict[str, Any]:
        day, stock = np.nonzero(~np.isnan(scores))
        self._add(
            "scores",
            self.venue.panel.table(day + self.venue.days.start, stock, score=scores[day, stock]),
            2,
            model=model,
        )
        ic, rank_ic = daily_ic(scores, self.scored.returns)
        self._add("ic", self._daily(ic=ic, rank_ic=rank_ic), model=model)
        figures: dict[str, Any] = {"variants_tried": max(sum(t["model"] == model for t in self.scored.trials), 1)}
        for name, daily in {"ic": ic, "rank_ic": rank_ic}.items():
            figures |= ic_figures(name, daily, self.config.label.horizons[0])
            figures[f"{name}_interval"] = statistics.mean_interval(daily)
        return figures

    def _deciles(self, model: str, scores: np.ndarray) -> dict[str, float]:
        layers = deciles(self.venue, scores)
        curves = {}
        for name, layer in zip(DECILES, layers, strict=True):
            self._measure(f"{model}/{name}", layer)
            curves[name] = layer.gross_returns, layer.returns
        gross, net = curves["spread"] = spread(layers)
        for name, pair in curves.items():
            navs = self._daily(gross=statistics.compound(pair[0]), net=statistics.compound(pair[1]))
            self._add("deciles", navs, model=model, decile=name)
        return {
            "spread_gross": float(statistics.annual_mean(gross, self.periods)),
            "spread_net": float(statistics.annual_mean(net, self.periods)),
        }

    def _compare_rl(self, model: str) -> dict[str, Any]:
        """Every seed beside the simple rules, and the first seed's paired difference from each rule."""
        runs = {self.config.seed + n: self.allocations.of(model, RL, n) for n in range(self.config.rl.seeds)}
        rivals = ["equal"] if model == NO_MODEL else RIVALS  # Without scores, the others would pick by symbol.
        rules = {name: self.allocations.of(model, name) for name in [*rivals, self.config.rl.start]}
        first = runs[self.config.seed]
        self.policies[f"{model}/{RL}"] = first.folder / "policies"
        for seed, run in runs.items():
            curves = pl.DataFrame(json.loads((run.folder / "curves.json").read_text()), CURVES)
            self._add("rl_learning", curves.with_columns(pl.col("fold").str.to_date(), seed=seed), 0, model=model)
        comparison, differences = {}, {}
        for name, (portfolio, outcomes, _) in ({f"rl, seed {seed}": run for seed, run in runs.items()} | rules).items():
            figures = analysis.summary(portfolio, self.universe)
            comparison[name] = {key: figures[key] for key in COMPARED} | ({} if name in rules else outcomes)
            self._add("rl_nav", self._daily(nav=portfolio.nav), model=model, policy=name)
        for name, rule in rules.items():
            differences[name] = statistics.growth_gap(first.portfolio.returns, rule.portfolio.returns, self.periods)
        return {"comparison": comparison, "differences": differences}

    def _measure(self, name: str, portfolio: Portfolio, outcomes: dict[str, int] | None = None) -> None:
        """Every portfolio gets a summary. An allocator's, which has `outcomes`, and the headline get it all."""
        venue, universe = self.venue, self.universe
        self.portfolios[name] = portfolio
        figures = self.metrics["portfolios"][name] = analysis.summary(portfolio, universe)
        navs = self._daily(nav=portfolio.nav, universe=statistics.compound(universe), benchmark=index_nav(venue))
        self._add("nav", navs, portfolio=name)
        self._add("weights", portfolio.weights(), portfolio=name)
        if outcomes is None and name != self.config.headline_name:
            return
        figures["intervals"] = analysis.intervals(portfolio, universe)
        figures["bridge"] = analysis.bridge(portfolio, universe)
        figures["break_even_bp"] = analysis.break_even_bp(portfolio, universe)
        model, allocator = name.split("/")
        late = self.allocations.a_day_late(model, allocator)
        figures["annual_excess_a_day_late"] = float(statistics.annual_mean(late.returns - universe, self.periods))
        figures["capacity"] = []
        for size in sorted({*venue.trading.capacity_sizes, venue.trading.capital}):
            sized = analysis.summary(self.allocations.at_size(model, allocator, size), universe)
            figures["capacity"].append({"capital": size} | {key: sized[key] for key in COMPARED})
        turnover = analysis.turnover(portfolio)
        self._add("periods", statistics.by_period(venue.dates, portfolio.returns, universe, turnover), portfolio=name)
        self._add("drawdowns", statistics.worst_drawdowns(venue.dates, portfolio.nav), 0, portfolio=name)
        if outcomes is not None:
            figures["outcomes"] = outcomes
            self._add("cash", self._daily(cash=portfolio.track.cash, value=portfolio.track.value), portfolio=name)
            for table, rows in portfolio.statements().items():
                self._add(table, rows, portfolio=name)

    def _record_decay(self) -> None:
        label, days = self.config.resolved_label, self.venue.days
        signals = {model: ordered(scores) for model, scores in self.scored.scores.items()}
        rows = []
        for horizon, lag in decay_points(label.horizons[0], HORIZONS, LAGS):
            returns = self.venue.panel.forward_returns(horizon, label.price, label.delay + lag)
            later = ordered(returns[days.start : days.stop])
            rows += [(model, horizon, lag, known_mean(correlations(x, later)[1])) for model, x in signals.items()]
        self._add("decay", pl.DataFrame(rows, ["model", "horizon", "lag", "rank_ic"], orient="row").fill_nan(None))

    def _explain(self) -> None:
        """What the headline held and why, and where its return came from."""
        name, cache = self.config.headline_name, self.allocations.cache
        model = name.split("/")[0]
        exposure = Exposure(self.portfolios[name])
        acted_on = int(np.flatnonzero(exposure.portfolio.due[:-1]).max(initial=0))  # The scores behind the holdings.
        positions = exposure.positions(self.scored.scores[model][acted_on])
        self._add("positions", positions, portfolio=name)
        if (exposures := exposure.by_day()) is not None:
            self._add("exposures", exposures, portfolio=name)
            self.metrics["portfolios"][name]["attribution"] = attribution(exposures, self.periods)
        if self.scored.fitted and self.config.report.explain_days:
            explanation = Explanation(self.venue.panel, self.scored, self.config.report.explain_days, cache)
            held = explanation.holdings(model, self.venue.days[acted_on], positions["symbol"].to_list())
            for table, rows in (*explanation.models(), *held):
                self._add(table, rows)

    def _record_training(self) -> None:
        dates = self.venue.panel.dates
        for fold in self.scored.folds:
            spans = {
                f"{part}_{end}": [dates[days[place]].item() if days else None]
                for part, days in fold._asdict().items()
                for end, place in (("start", 0), ("end", -1))
            }
            self._add("folds", pl.DataFrame(spans, dict.fromkeys(spans, pl.Date)))
        if self.scored.trials:
            self._add("tuning", pl.DataFrame(self.scored.trials))
        for model, weights in self.scored.ensemble_weights.items():
            self._add("ensemble", self._daily(weight=weights), model=model)

    def _daily(self, **columns: np.ndarray) -> pl.DataFrame:
        return pl.DataFrame({"date": self.venue.dates} | columns, nan_to_null=True)

    def _add(self, table: str, rows: pl.DataFrame, at: int = 1, **labels: str) -> None:
        """Append rows to a table, with the labels as columns from position `at`."""
        names = rows.columns
        constants = [pl.Series(key, [value]).new_from_index(0, rows.height) for key, value in labels.items()]
        self.parts[table].append(rows.with_columns(constants).select(*names[:at], *labels, *names[at:]))
