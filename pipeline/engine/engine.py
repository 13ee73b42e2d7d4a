"""The headline's scorer and trader together, as the nightly job resumes them. A backtest advances the same two."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import NamedTuple

import numpy as np

from resgat.backtest.account import Account
from resgat.backtest.exchange import Exchange, open_exchange
from resgat.backtest.loop import StrategyState, Targets
from resgat.core.state import ByStock, ScoresByStock, restore_state, save_state
from resgat.pipeline.config.schema import Config
from resgat.pipeline.engine.scorer import Scorer, ScorerState, Watch
from resgat.pipeline.engine.trader import Trader, TraderState
from resgat.pipeline.engine.training import OwnModels, Training

LEARNT = "learnt"


@dataclass
class EngineState:
    scorer: ScorerState
    trader: TraderState


@dataclass
class Eve:
    """The strategy before a close, with that close's scores and the targets of any base."""

    strategy: StrategyState
    scores: ScoresByStock
    base: ByStock


class Advanced(NamedTuple):
    days: range
    scores: np.ndarray
    targets: Targets
    """Both over `days`."""
    trained_on: list[int]
    """The days on which new models took over."""
    exchange: Exchange


class Engine:
    def __init__(self, config: Config, own: OwnModels, stocks: int) -> None:
        self.config, self.model = config, config.headline_model
        self.scorer, self.trader = Scorer(config, own), Trader(config, config.headline_allocator, stocks)
        self.state = EngineState(self.scorer.state, self.trader.state)

    def begin(self, training: Training, first_score: int, first_fill: date) -> None:
        self.scorer.begin(training, first_score, first_fill)
        earlier = self.scorer.earlier_scores(training, first_score, self.trader.settings.earlier_days)
        self.trader.study(training.trading, first_score, earlier[self.model])

    def advance(self, training: Training, days: range, skipped: Collection[int], watch: Watch, eve: Path) -> Advanced:
        """No day that is `skipped` is rebalanced on. `eve` gets what `rebalance` needs for the last day."""
        scored, config, symbols = self.scorer.advance(training, days, watch), self.config, training.trading.symbols
        scores = scored.scores[self.model]
        offered = np.where(np.isin(days, list(skipped))[:, None], np.nan, scores)
        first = days.start - 1 if self.state.trader.own.closes else days.start
        exchange = open_exchange(training.trading, range(first, days.stop), config.trading, config.costs)
        earlier = [self.trader.advance(over(exchange, exchange.days[:-1]), offered[:-1])] if len(days) > 1 else []
        tonight, trader = over(exchange, exchange.days[-2:]), self.trader
        base = trader.base.advance(tonight, offered[-1:]) if trader.base else None
        save_state(Eve(trader.state.own, offered[-1], base.weights if base else np.zeros(len(symbols))), symbols, eve)
        last = trader.advance(tonight, offered[-1:], base)
        (eve / LEARNT).mkdir()
        trader.allocator.save_learnt(eve / LEARNT)
        targets = Targets(*(np.concatenate(parts) for parts in zip(*earlier, last, strict=True)))
        return Advanced(days, scores, targets, [fold.test.start for fold in scored.folds], exchange)


def rebalance(
    config: Config, eve: Path, symbols: list[str], exchange: Exchange, account: Account, period: int | None
) -> tuple[bool, int | None]:
    """Set another account's targets at the exchange's last close, as the allocator would have for its own.

    `period` is that of the account's last rebalance. Returns whether one was due, and the period now.
    """
    trader = Trader(config, config.headline_allocator, len(symbols))
    state = trader.state.own
    restore_state(saved := Eve(state, np.empty(0), np.empty(0)), symbols, eve)
    trader.allocator.load_learnt(eve / LEARNT)
    state.account, state.period = account, period
    base = Targets(saved.base, np.ones(1, bool)) if trader.base else None
    due = trader.advance(over(exchange, exchange.days[-1:]), saved.scores[None], base).due
    return bool(due[0]), state.period


def over(exchange: Exchange, days: range) -> Exchange:
    """The exchange over other days. Within its own, it shares its quotes and risk models."""
    first, stocks = exchange.days.start, np.arange(len(exchange.panel.symbols))
    if days.start < first or days.stop > exchange.days.stop:
        return open_exchange(exchange.panel, days, exchange.trading, exchange.costs)
    return exchange._replace(
        days=days, quotes=exchange.quotes.part(slice(days.start - first, days.stop - first), stocks)
    )
