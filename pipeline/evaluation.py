"""From scores to portfolios, and from both to the tables and metrics of a run."""

import json
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from scipy import sparse

from resgat.allocation.catalogue import ALLOCATORS
from resgat.backtest import analysis, statistics
from resgat.backtest.benchmarks import index_nav, index_returns, universe_returns
from resgat.backtest.deciles import deciles, spread
from resgat.backtest.loop import rebalance_days, trade
from resgat.backtest.portfolio import Portfolio
from resgat.backtest.tape import Venue
from resgat.factors.statistics import daily_ic, newey_west_t
from resgat.pipeline.cache import Cache, array_key, code_key, key_of
from resgat.pipeline.config import DECILES, Config
from resgat.pipeline.progress import track
from resgat.pipeline.scoring import Scored


class Evaluation:
    def __init__(self, venue: Venue, scored: Scored, data_key: str, config: Config, cache: Cache) -> None:
        self.venue, self.scored, self.config, self.cache = venue, scored, config, cache
        self.key = key_of(
            data_key, repr(venue.days), config.trading, config.costs, code_key("data", "backtest", "allocation")
        )
        self.universe = universe_returns(venue)
        self.periods = statistics.periods_a_year(venue.dates)
        self.portfolios: dict[str, Portfolio] = {}
        self.parts: dict[str, list[pl.DataFrame]] = defaultdict(list)
        self.metrics: dict[str, Any] = {"headline": config.headline_name, "models": {}, "portfolios": {}}

    def run(self) -> dict[str, pl.DataFrame]:
        """Fill `portfolios` and `metrics`, and return the tables by name."""
        for model in track("Backtests", list(self.scored.scores)):
            scores = self.scored.scores[model]
            self.metrics["models"][model] = self._signal(model, scores) | self._deciles(model, scores)
            for allocator in self.config.allocators:
                portfolio, outcomes = self._allocate(allocator, scores)
                self._measure(f"{model}/{allocator}", portfolio, outcomes)
        self._record_training()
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
        lags = 2 * self.config.label.horizons[0]  # Bartlett weights cut the longest overlaps short, so reach past them.
        for name, daily in {"ic": ic, "rank_ic": rank_ic}.items():
            known = daily[~np.isnan(daily)]
            mean = known.mean() if len(known) else np.nan
            figures[name], figures[f"{name}_t"] = mean, newey_west_t(daily, lags)
            figures[f"{name}ir"] = float(statistics.ratio(mean, known.std(ddof=1))) if len(known) > 1 else np.nan
            figures[f"{name}_interval"] = statistics.interval(known, lambda draws: draws.mean(axis=-1))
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

    def _allocate(self, name: str, scores: np.ndarray) -> tuple[Portfolio, dict[str, int]]:
        settings = getattr(self.config, name)

        def write(folder: Path) -> None:
            allocator = ALLOCATORS[name](self.venue, settings)
            sparse.save_npz(folder / "targets.npz", trade(self.venue, scores, allocator).targets)
            (folder / "outcomes.json").write_text(json.dumps(getattr(allocator, "outcomes", {})))

        folder = self.cache.entry("targets", key_of(self.key, name, settings, array_key(scores)), write)
        portfolio = Portfolio(self.venue, sparse.load_npz(folder / "targets.npz"), rebalance_days(self.venue, scores))
        return portfolio, json.loads((folder / "outcomes.json").read_text())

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
        figures["capacity"] = analysis.capacity(
            portfolio, universe, venue.trading.capacity_sizes, self.config.costs.capacity_impact
        )
        turnover = analysis.turnover(portfolio)
        self._add("periods", statistics.by_period(venue.dates, portfolio.returns, universe, turnover), portfolio=name)
        self._add("drawdowns", statistics.worst_drawdowns(venue.dates, portfolio.nav), 0, portfolio=name)
        if outcomes is not None:
            figures["outcomes"] = outcomes
            self._add("cash", self._daily(cash=portfolio.track.cash, value=portfolio.track.value), portfolio=name)
            for table, rows in portfolio.statements().items():
                self._add(table, rows, portfolio=name)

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
