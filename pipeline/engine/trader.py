"""An allocator of the config with its account, above the allocator that it builds on, if any."""

from dataclasses import dataclass

import numpy as np
from threadpoolctl import threadpool_limits

from resgat.allocation.catalogue import ALLOCATORS
from resgat.backtest.allocator import Close, Stateless
from resgat.backtest.exchange import Exchange, open_exchange
from resgat.backtest.loop import Strategy, StrategyState, Targets, rebalance_days
from resgat.backtest.portfolio import Portfolio
from resgat.data.panel import Panel
from resgat.pipeline.config.schema import Config


@dataclass
class TraderState:
    own: StrategyState
    base: "TraderState | Stateless"


class Trader:
    def __init__(self, config: Config, name: str, stocks: int, capital: float | None = None, run: int = 0) -> None:
        """`run` counts an allocator's seeds, from the config's."""
        self.config, self.settings = config, config.section(name)
        base = config.section(self.settings.base) if self.settings.base else None
        self.allocator = ALLOCATORS[name](self.settings, stocks, config.seed + run, base)
        self.strategy = Strategy(self.allocator, stocks, capital or config.trading.capital)
        self.base = Trader(config, self.settings.base, stocks, capital) if self.settings.base else None
        self.state: TraderState = TraderState(self.strategy.state, self.base.state if self.base else Stateless())

    def study(self, panel: Panel, first_score: int, earlier: np.ndarray) -> None:
        """Show the allocator the scores of the days before the test. Its base trades those in an account apart."""
        if not (len(earlier) and self.settings.memory_days):
            return
        config, days = self.config, range(first_score - len(earlier), first_score)
        exchange, base = open_exchange(panel, days, config.trading, config.costs), None
        if self.settings.base:
            base = Trader(config, self.settings.base, len(panel.symbols)).advance(exchange, earlier).weights
        for day, due in enumerate(rebalance_days(exchange, earlier).tolist()):
            self.allocator.study(Close(exchange, day, earlier[day], due, None if base is None else base[day]))

    def advance(self, exchange: Exchange, scores: np.ndarray, base: Targets | None = None) -> Targets:
        """As `Strategy.advance`. A backtest that has the base's targets already gives them."""
        if self.base and base is None:
            base = self.base.advance(exchange, scores)
        exchange = exchange.with_terms(credit=self.settings.credit)
        with threadpool_limits(1, "blas"):  # A day's matrices are small, and idle threads spin.
            return self.strategy.advance(exchange, scores, base.weights if base else None)

    def backtest(self, exchange: Exchange, scores: np.ndarray, base: Targets | None = None) -> Portfolio:
        targets = self.advance(exchange, scores, base)
        return Portfolio(exchange.with_terms(credit=self.settings.credit), targets.sparse(), targets.due)
