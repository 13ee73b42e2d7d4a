"""Each model's allocated portfolios, through the cache."""

import json
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import sparse

from resgat.allocation.catalogue import ALLOCATORS, RL
from resgat.backtest.deciles import DECILES, deciles
from resgat.backtest.loop import rebalance_days, trade
from resgat.backtest.portfolio import Portfolio
from resgat.backtest.tape import Venue, impact_coefficient
from resgat.data.arrays import previous
from resgat.pipeline.cache import Cache, array_key, code_key, key_of
from resgat.pipeline.config import Config
from resgat.pipeline.reinforcement import write_rl
from resgat.pipeline.scoring import Scored


class Allocated(NamedTuple):
    portfolio: Portfolio
    outcomes: dict[str, int]
    folder: Path


class Allocations:
    def __init__(self, venue: Venue, scored: Scored, data_key: str, config: Config, cache: Cache) -> None:
        self.venue, self.scored, self.config, self.cache = venue, scored, config, cache
        code = code_key("data", "backtest", "allocation")
        self.key = key_of(data_key, repr(venue.days), config.trading, config.costs, code)
        self.known: dict[tuple[str, str, int], Allocated] = {}

    def of(self, model: str, name: str, run: int = 0) -> Allocated:
        """`run` counts the seeds of `rl`. A rule is asked for again as its start and its rival, and replayed once."""
        if (model, name, run) not in self.known:
            self.known[model, name, run] = self._load(model, name, run)
        return self.known[model, name, run]

    def at_size(self, model: str, name: str, capital: float) -> Portfolio:
        """Allocated anew for an account of this size, which pays at least `costs.capacity_impact`."""
        costs = self.config.costs
        impact = impact_coefficient(max(costs.impact, costs.capacity_impact), self.config.trading, costs)
        return self._anew(model, name, self.venue.with_terms(capital=capital, impact=impact), self.scored.scores[model])

    def a_day_late(self, model: str, name: str) -> Portfolio:
        """The first scores are traded on time as well, or a day in cash would pass as the cost of lateness."""
        scores = self.scored.scores[model]
        late = np.where(self.venue.panel.peers[self.venue.days], previous(scores), np.nan)
        late[0] = scores[0]
        return self._anew(model, name, self.venue, late)

    def _anew(self, model: str, name: str, venue: Venue, scores: np.ndarray) -> Portfolio:
        if name in DECILES:
            return replace(deciles(venue, scores)[DECILES.index(name)], venue=venue)
        if name == RL:
            return replace(self.of(model, name).portfolio, venue=venue.with_terms(credit=self.config.rl.leverage - 1))
        folder = self._rule(name, venue, scores)
        return Portfolio(venue, sparse.load_npz(folder / "targets.npz"), rebalance_days(venue, scores))

    def _load(self, model: str, name: str, run: int) -> Allocated:
        config, venue, scores = self.config, self.venue, self.scored.scores[model]
        settings = getattr(config, name)
        if name == RL:
            start, earlier = self.of(model, settings.start), self.scored.earlier[model]
            key = key_of(
                start.folder.name,
                array_key(earlier),
                settings.changed(seeds=1),
                config.seed + run,
                code_key("pipeline"),
            )
            folder = self.cache.entry(
                "rl", key, partial(write_rl, start.portfolio, scores, earlier, config, config.seed + run)
            )
            venue = venue.with_terms(credit=settings.leverage - 1)
        else:
            folder = self._rule(name, venue, scores)
        portfolio = Portfolio(venue, sparse.load_npz(folder / "targets.npz"), rebalance_days(venue, scores))
        return Allocated(portfolio, json.loads((folder / "outcomes.json").read_text()), folder)

    def _rule(self, name: str, venue: Venue, scores: np.ndarray) -> Path:
        settings = getattr(self.config, name)

        def write(folder: Path) -> None:
            allocator = ALLOCATORS[name](venue, settings)
            sparse.save_npz(folder / "targets.npz", trade(venue, scores, allocator).targets, compressed=False)
            (folder / "outcomes.json").write_text(json.dumps(allocator.outcomes))

        return self.cache.entry("targets", key_of(self.key, venue.terms, name, settings, array_key(scores)), write)
