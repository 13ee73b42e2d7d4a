"""Each model's allocated portfolios, through the cache."""

import json
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import sparse

from resgat.allocation.catalogue import ALLOCATORS, RL
from resgat.backtest.loop import rebalance_days, trade
from resgat.backtest.portfolio import Portfolio
from resgat.backtest.tape import Venue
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
            key = key_of(self.key, name, settings, array_key(scores))
            folder = self.cache.entry("targets", key, partial(self._write_rule, name, scores))
        portfolio = Portfolio(venue, sparse.load_npz(folder / "targets.npz"), rebalance_days(venue, scores))
        return Allocated(portfolio, json.loads((folder / "outcomes.json").read_text()), folder)

    def _write_rule(self, name: str, scores: np.ndarray, folder: Path) -> None:
        allocator = ALLOCATORS[name](self.venue, getattr(self.config, name))
        sparse.save_npz(folder / "targets.npz", trade(self.venue, scores, allocator).targets)
        (folder / "outcomes.json").write_text(json.dumps(getattr(allocator, "outcomes", {})))
