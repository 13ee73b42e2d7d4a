"""From scores to portfolios, and from both to the tables and metrics of a run."""

from collections.abc import Callable
from typing import Any

import numpy as np
import polars as pl

from resgat.backtest import analysis, statistics
from resgat.backtest.attribution import Attribution, annual_by_kind
from resgat.backtest.benchmarks import index_nav, index_returns, universe_returns
from resgat.backtest.deciles import DECILES, deciles, spread
from resgat.backtest.portfolio import Portfolio
from resgat.data.panel import Panel
from resgat.factors.statistics import daily_ic, ic_figures
from resgat.factors.study import Holding, rank_ic_decay
from resgat.models.explain.tables import Arrays, Explanation
from resgat.models.scored import Scored
from resgat.pipeline.backtest.portfolios import Allocations
from resgat.pipeline.backtest.reinforcement import record_reinforcement
from resgat.pipeline.backtest.results import Results
from resgat.pipeline.cache import array_key, code_key, key_of
from resgat.pipeline.progress import stage, track

EXPLAINING_MODULE = "resgat.models.explain.tables"


class Evaluation:
    def __init__(self, allocations: Allocations, research: Panel, whole: Scored) -> None:
        """The exchange has only the stocks that are traded. `whole` has the scores over all those of `research`."""
        self.allocations, self.research, self.whole = allocations, research, whole
        self.exchange, self.scored, self.config = allocations.exchange, allocations.scored, allocations.config
        self.universe = universe_returns(self.exchange)
        self.periods = statistics.periods_a_year(self.exchange.dates)
        self.results = Results({"headline": self.config.headline_name, "models": {}, "portfolios": {}})

    def run(self) -> Results:
        results, label = self.results, self.config.resolved_label
        for model in track("Backtests", list(self.scored.scores)):
            scores = self.scored.scores[model]
            results.metrics["models"][model] = self._signal(model, scores) | self._deciles(model, scores)
            for allocator in self.config.allocators:
                portfolio, outcomes, _ = self.allocations.of(model, allocator)
                self._measure(f"{model}/{allocator}", portfolio, outcomes)
            record_reinforcement(self.allocations, model, results)
        self._record_training()
        with stage("Explanation"):
            holding = Holding(label.horizons[0], label.price, label.delay)
            results.add("decay", rank_ic_decay(self.exchange.panel, self.exchange.days, self.scored.scores, holding))
            self._explain()
        for name, returns in {"universe": self.universe, "benchmark": index_returns(self.exchange)}.items():
            figures = statistics.performance(returns, self.universe, self.periods)
            shown = ("final_nav", "annual_return", "sharpe", "max_drawdown")
            results.metrics[name] = {key: figures[key] for key in shown}
        return results

    def _signal(self, model: str, scores: np.ndarray) -> dict[str, Any]:
        day, stock = np.nonzero(~np.isnan(scores))
        self.results.add(
            "scores",
            self.exchange.panel.table(day + self.exchange.days.start, stock, score=scores[day, stock]),
            model=model,
        )
        ic, rank_ic = daily_ic(scores, self.scored.returns)
        self.results.add("ic", self._daily(ic=ic, rank_ic=rank_ic), model=model)
        figures: dict[str, Any] = {"variants_tried": max(sum(t["model"] == model for t in self.scored.trials), 1)}
        for name, daily in {"ic": ic, "rank_ic": rank_ic}.items():
            figures |= ic_figures(name, daily, self.config.label.horizons[0])
            figures[f"{name}_interval"] = statistics.mean_interval(daily)
        return figures

    def _deciles(self, model: str, scores: np.ndarray) -> dict[str, float]:
        layers = deciles(self.exchange, scores)
        curves = {}
        for name, layer in zip(DECILES, layers, strict=True):
            self._measure(f"{model}/{name}", layer)
            curves[name] = layer.gross_returns, layer.returns
        gross, net = curves["spread"] = spread(layers)
        for name, pair in curves.items():
            navs = self._daily(gross=statistics.compound(pair[0]), net=statistics.compound(pair[1]))
            self.results.add("deciles", navs, model=model, decile=name)
        return {
            "spread_gross": float(statistics.annual_mean(gross, self.periods)),
            "spread_net": float(statistics.annual_mean(net, self.periods)),
        }

    def _measure(self, name: str, portfolio: Portfolio, outcomes: dict[str, int] | None = None) -> None:
        """Every portfolio gets a summary. An allocator's, which has `outcomes`, and the headline get it all."""
        exchange, universe = self.exchange, self.universe
        self.results.portfolios[name] = portfolio
        figures = self.results.metrics["portfolios"][name] = analysis.summary(portfolio, universe)
        navs = self._daily(nav=portfolio.nav, universe=statistics.compound(universe), benchmark=index_nav(exchange))
        self.results.add("nav", navs, portfolio=name)
        self.results.add("weights", portfolio.weights(), portfolio=name)
        if outcomes is None and name != self.config.headline_name:
            return
        figures["intervals"] = analysis.intervals(portfolio, universe)
        figures["bridge"] = analysis.cost_attribution(portfolio, universe)
        figures["break_even_bp"] = analysis.break_even_bp(portfolio, universe)
        model, allocator = name.split("/")
        figures["annual_excess_a_day_late"] = analysis.annual_excess(self.allocations.a_day_late(model, allocator))
        figures["capacity"] = [
            {"capital": size} | analysis.brief(self.allocations.at_size(model, allocator, size))
            for size in sorted({*exchange.trading.capacity_sizes, exchange.trading.capital})
        ]
        turnover = analysis.turnover(portfolio)
        self.results.add(
            "periods", statistics.by_period(exchange.dates, portfolio.returns, universe, turnover), portfolio=name
        )
        self.results.add("drawdowns", statistics.worst_drawdowns(exchange.dates, portfolio.nav), portfolio=name)
        if outcomes is not None:
            figures["outcomes"] = outcomes
            self.results.add(
                "cash", self._daily(cash=portfolio.track.cash, value=portfolio.track.value), portfolio=name
            )
            for table, rows in portfolio.statements().items():
                self.results.add(table, rows, portfolio=name)

    def _explain(self) -> None:
        """What the headline held and why, and where its return came from."""
        name, model = self.config.headline_name, self.config.headline_model
        attribution = Attribution(self.results.portfolios[name])
        acted_on = int(np.flatnonzero(attribution.portfolio.due[:-1]).max(initial=0))  # The scores behind the holdings.
        positions = attribution.positions(self.scored.scores[model][acted_on])
        self.results.add("positions", positions, portfolio=name)
        if (exposures := attribution.by_day()) is not None:
            self.results.add("exposures", exposures, portfolio=name)
            self.results.metrics["portfolios"][name]["attribution"] = annual_by_kind(exposures, self.periods)
        if self.scored.fitted and self.config.report.explain_days:
            explanation = Explanation(self.research, self.whole, self.config.report.explain_days, self._remembered)
            held = explanation.holdings(model, self.exchange.days[acted_on], positions["symbol"].to_list())
            for table, rows in (*explanation.models(), *held):
                self.results.add(table, rows)

    def _record_training(self) -> None:
        dates = self.exchange.panel.dates
        for fold in self.scored.folds:
            spans = {
                f"{part}_{end}": [dates[days[place]].item() if days else None]
                for part, days in fold._asdict().items()
                for end, place in (("start", 0), ("end", -1))
            }
            self.results.add("folds", pl.DataFrame(spans, dict.fromkeys(spans, pl.Date)))
        for model, entries in self.scored.saved.items():
            for fold, entry in zip(self.scored.folds, entries, strict=True):
                self.results.models[f"{model}/{dates[fold.test.start]}"] = entry / "model"
        if self.scored.trials:
            self.results.add("tuning", pl.DataFrame(self.scored.trials))
        for model, weights in self.scored.ensemble_weights.items():
            self.results.add("ensemble", self._daily(weight=weights), model=model)

    def _daily(self, **columns: np.ndarray) -> pl.DataFrame:
        return pl.DataFrame({"date": self.exchange.dates} | columns, nan_to_null=True)

    def _remembered(self, stage: str, inputs: object, measure: Callable[[], Arrays]) -> Arrays:
        key = key_of(inputs, array_key(self.exchange.quotes.member), code_key(EXPLAINING_MODULE))
        entry = self.allocations.cache.entry(stage, key, lambda folder: np.savez(folder / "arrays.npz", **measure()))
        with np.load(entry / "arrays.npz") as arrays:
            return dict(arrays)
