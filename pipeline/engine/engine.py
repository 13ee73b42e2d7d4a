"""The headline's scorer and trader together, as the nightly job resumes them. A backtest advances the same two."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import date
from typing import NamedTuple

import numpy as np

from resgat.backtest.exchange import open_exchange
from resgat.backtest.loop import Targets
from resgat.pipeline.config.schema import Config
from resgat.pipeline.engine.scorer import Scorer, ScorerState, Watch
from resgat.pipeline.engine.trader import Trader, TraderState
from resgat.pipeline.engine.training import OwnModels, Training


@dataclass
class EngineState:
    scorer: ScorerState
    trader: TraderState


class Advanced(NamedTuple):
    days: range
    scores: np.ndarray
    targets: Targets
    """Both over `days`."""
    trained_on: list[int]
    """The days on which new models took over."""


class Engine:
    def __init__(self, config: Config, own: OwnModels, stocks: int) -> None:
        self.config, self.model = config, config.headline_model
        self.scorer, self.trader = Scorer(config, own), Trader(config, config.headline_allocator, stocks)
        self.state = EngineState(self.scorer.state, self.trader.state)

    def begin(self, training: Training, first_score: int, first_fill: date) -> None:
        self.scorer.begin(training, first_score, first_fill)
        earlier = self.scorer.earlier_scores(training, first_score, self.trader.settings.earlier_days)
        self.trader.study(training.trading, first_score, earlier[self.model])

    def advance(self, training: Training, days: range, skipped: Collection[int], watch: Watch) -> Advanced:
        """No day that is `skipped` is rebalanced on."""
        scored, config = self.scorer.advance(training, days, watch), self.config
        scores = scored.scores[self.model]
        first = days.start - 1 if self.state.trader.own.closes else days.start
        exchange = open_exchange(training.trading, range(first, days.stop), config.trading, config.costs)
        targets = self.trader.advance(exchange, np.where(np.isin(days, list(skipped))[:, None], np.nan, scores))
        return Advanced(days, scores, targets, [fold.test.start for fold in scored.folds])
