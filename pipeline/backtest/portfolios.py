"""Each model's allocated portfolios and their what-ifs, through the cache."""

import json
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import sparse

from resgat.allocation.catalogue import ALLOCATORS
from resgat.backtest.deciles import DECILES, deciles
from resgat.backtest.exchange import Exchange, impact_coefficient
from resgat.backtest.loop import Targets, a_day_late, rebalance_days
from resgat.backtest.portfolio import Portfolio
from resgat.models.scored import Scored
from resgat.pipeline.cache import Cache, array_key, code_key, key_of
from resgat.pipeline.config.schema import Config
from resgat.pipeline.engine.trader import Trader

TRADING_MODULES = ["resgat.backtest.loop", "resgat.backtest.benchmarks"]


class Allocated(NamedTuple):
    portfolio: Portfolio
    outcomes: dict[str, int]
    folder: Path
    """In the cache. It holds what the allocator learnt."""


class Allocations:
    def __init__(self, exchange: Exchange, scored: Scored, data_key: str, config: Config, cache: Cache) -> None:
        self.exchange, self.scored, self.config, self.cache = exchange, scored, config, cache
        panel = exchange.panel
        mandate = panel.member, panel.buyable, panel.barred, panel.benchmark_weights, panel.known_weights
        self.key = key_of(
            data_key,
            [array_key(each) for each in mandate if each is not None],
            repr(exchange.days),
            config.trading,
            config.costs,
        )
        self.known: dict[tuple[str, str, int], Allocated] = {}

    def of(self, model: str, name: str, run: int = 0) -> Allocated:
        """`run` counts the allocator's seeds."""
        if (model, name, run) not in self.known:
            settings, exchange, scores = self.config.section(name), self.exchange, self.scored.scores[model]
            base = self.of(model, settings.base) if settings.base else None
            earlier = self.scored.earlier[model] if settings.memory_days else scores[:0]
            self.known[model, name, run] = self._trade(name, exchange, scores, base, earlier, run)
        return self.known[model, name, run]

    def at_size(self, model: str, name: str, capital: float) -> Portfolio:
        """Allocated anew for an account of this size, which pays at least `costs.capacity_impact`."""
        costs, scores = self.config.costs, self.scored.scores[model]
        impact = impact_coefficient(max(costs.impact, costs.capacity_impact), self.config.trading, costs)
        return self._what_if(model, name, self.exchange.with_terms(capital=capital, impact=impact), scores)

    def a_day_late(self, model: str, name: str) -> Portfolio:
        return self._what_if(model, name, self.exchange, a_day_late(self.exchange, self.scored.scores[model]))

    def _what_if(self, model: str, name: str, exchange: Exchange, scores: np.ndarray) -> Portfolio:
        if name in DECILES:
            return replace(deciles(exchange, scores)[DECILES.index(name)], exchange=exchange)
        if exchange.terms == self.exchange.terms and scores is self.scored.scores[model]:
            return self.of(model, name).portfolio
        found = None
        for each in reversed(self.config.with_bases(name)):
            found = self._trade(each, exchange, scores, found, scores[:0], learnt=self.of(model, each).folder)
        assert found
        return found.portfolio

    def _trade(
        self,
        name: str,
        exchange: Exchange,
        scores: np.ndarray,
        base: Allocated | None,
        earlier: np.ndarray,
        run: int = 0,
        learnt: Path | None = None,
    ) -> Allocated:
        config, settings = self.config, self.config.section(name)

        def write(folder: Path) -> None:
            trader = Trader(config, name, scores.shape[1], exchange.terms.capital, run)
            if learnt:
                trader.allocator.load_learnt(learnt)
            trader.study(exchange.panel, exchange.days.start, earlier)
            targets = trader.advance(exchange, scores, Targets.of(base.portfolio) if base else None)
            sparse.save_npz(folder / "targets.npz", targets.sparse(), compressed=False)
            (folder / "outcomes.json").write_text(json.dumps(trader.allocator.outcomes))
            trader.allocator.save_learnt(folder)

        inputs = [
            exchange.terms,
            array_key(scores),
            array_key(earlier),
            base and base.folder.name,
            learnt and learnt.name,
        ]
        code = code_key(*TRADING_MODULES, ALLOCATORS[name].__module__)
        key = key_of(self.key, name, settings.model_dump(exclude={"seeds"}), config.seed + run, inputs, code)
        folder, exchange = self.cache.entry("targets", key, write), exchange.with_terms(credit=settings.credit)
        portfolio = Portfolio(exchange, sparse.load_npz(folder / "targets.npz"), rebalance_days(exchange, scores))
        return Allocated(portfolio, json.loads((folder / "outcomes.json").read_text()), folder)
