"""Trade earlier days again under other actions, with the real optimizer and ledger, and differentiate the result."""

import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from resgat.allocation.optimizer import Optimizer, OptimizerSettings, best_targets, trading_costs
from resgat.allocation.rl.bounded.actions import ACTIONS, PATIENCE, SMOOTHING_DAYS, Choice, smoothed_further
from resgat.allocation.sensitivity import marginal_costs, weight_slopes
from resgat.backtest import ledger
from resgat.backtest.account import Account, Positions
from resgat.backtest.allocator import Close
from resgat.backtest.benchmarks import universe_returns
from resgat.backtest.exchange import Exchange
from resgat.backtest.loop import Strategy

WIDTH = 0.3
"""Of the slopes, in units of signal."""


class Rebalance(NamedTuple):
    day: int
    """Counted from the exchange's first."""
    choice: Choice
    account: Account
    """The plain optimizer's, before it."""


@dataclass(frozen=True)
class Replay:
    """A stretch of market to act in. A step runs from one rebalance to the next."""

    exchange: Exchange
    rebalances: list[Rebalance]
    universe: np.ndarray
    """By day: the universe's return from that close to the next."""

    @classmethod
    def of(cls, exchange: Exchange, scores: np.ndarray, settings: OptimizerSettings) -> "Replay":
        """The forecast and the starting accounts are those of the plain optimizer, begun on the first day."""
        stocks, rebalances = scores.shape[1], []
        smoothed = np.zeros((len(SMOOTHING_DAYS), stocks))

        class Recorded(Optimizer):
            def observe(self, close: Close) -> None:
                super().observe(close)
                smoothed[:] = smoothed_further(smoothed, close)

            def step(self, close: Close, positions: Positions) -> np.ndarray:
                choice = Choice.at(close, self.outlook(close), smoothed)
                rebalances.append(Rebalance(close.day - exchange.days.start, choice, _copied(strategy.state.account)))
                return self.rebalance(close, choice.problem(np.zeros(len(ACTIONS)), positions), positions)

        strategy = Strategy(Recorded(settings, stocks), stocks, exchange.terms.capital)
        strategy.advance(exchange, scores)
        return cls(exchange, rebalances, universe_returns(exchange))

    @property
    def steps(self) -> int:
        return len(self.rebalances) - 1

    @cached_property
    def plain_rewards(self) -> np.ndarray:
        days = np.array([each.day for each in self.rebalances])
        values = [each.account.positions(self.exchange, each.day).value for each in self.rebalances]
        return np.diff(np.log(values) - np.log1p(np.append(0.0, self.universe)).cumsum()[days])

    def split(self, later_share: float) -> tuple["Replay", "Replay"]:
        border = self.steps - int(later_share * self.steps)
        return replace(self, rebalances=self.rebalances[: border + 1]), replace(
            self, rebalances=self.rebalances[border:]
        )


class Episode:
    """One account's way through a replay. It may carry `slopes`: its weights' derivative in a constant action.

    That derivative is passed on from day to day, so a trade is credited with all that it later earns.
    """

    def __init__(self, replay: Replay, differentiate: bool = False) -> None:
        self.replay, self.number, self.account = replay, 0, _copied(replay.rebalances[0].account)
        self.slopes = np.zeros((len(self.account.shares), len(ACTIONS))) if differentiate else None
        self.positions = self.account.positions(replay.exchange, replay.rebalances[0].day)

    @property
    def choice(self) -> Choice:
        return self.replay.rebalances[self.number].choice

    def step(self, action: np.ndarray) -> tuple[float, np.ndarray]:
        """Log growth over the universe's until the next rebalance, and its gradient if that is carried."""
        exchange, account, before, choice = self.replay.exchange, self.account, self.positions, self.choice
        start, stop = (self.replay.rebalances[self.number + n].day for n in (0, 1))
        problem, members = choice.problem(action, before), choice.close.members
        account.targets, solution = best_targets(choice.close, problem, before)
        for day in range(start, stop):
            due = day == start
            account.orders = ledger.size_orders(
                exchange.quotes, exchange.terms, day, account.book, account.targets, due
            )
            account.fill(exchange, day + 1)
        self.number, self.positions = self.number + 1, account.positions(exchange, stop)
        growth = self.positions.value / before.value
        reward = float(np.log(growth) - np.log1p(self.replay.universe[start:stop]).sum())
        if self.slopes is None:
            return reward, np.zeros(len(ACTIONS))

        trades, held = solution.weights - problem.stocks.held, self.slopes[members]
        gains, paid = (
            choice.slopes(action),
            marginal_costs(problem, solution, *trading_costs(choice.close, before.value)),
        )
        gains[:, PATIENCE] = -choice.cost_multiple(action) * paid
        to_fill, to_close, filled = self._moves(start, stop, members, trades)
        traded = (weight_slopes(problem, solution, gains, held, WIDTH * choice.outlook.strength) - held) * filled[
            :, None
        ]
        gradient = (to_close - growth) @ (held + traded) - (to_fill - 1 + paid) @ traded
        self.slopes[:] = 0.0
        self.slopes[members] = (held + traded) * to_close[:, None] / growth
        return reward, gradient / growth

    def _moves(self, start: int, stop: int, members: np.ndarray, trades: np.ndarray) -> tuple[np.ndarray, ...]:
        """Each stock's growth from this close to its fill and to the next rebalance, and whether it could trade."""
        quotes, first = self.replay.exchange.quotes, start + 1
        price, close = quotes.price[first, members], quotes.close[start, members]
        close = np.where(close > 0, close, np.nan)
        at_upper, at_lower = ledger.at_limits(price, quotes.upper[first, members], quotes.lower[first, members])
        to_fill = price * quotes.split_ratio[first, members] / close
        to_close = quotes.close[stop, members] * quotes.split_ratio[first : stop + 1, members].prod(axis=0) / close
        filled = ~np.isnan(to_fill) & ~np.where(trades > 0, at_upper, at_lower)
        return np.nan_to_num(to_fill, nan=1.0), np.nan_to_num(to_close, nan=1.0), filled


def play(replay: Replay, action: np.ndarray, differentiate: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """Each step's reward and gradient, over the whole replay."""
    episode = Episode(replay, differentiate)
    rewards, gradients = zip(*(episode.step(action) for _ in range(replay.steps)), strict=True)
    return np.array(rewards), np.array(gradients)


def gains(replay: Replay, action: np.ndarray) -> np.ndarray:
    """Each step's reward over the plain optimizer's."""
    return play(replay, action.astype(float))[0] - replay.plain_rewards


def _copied(account: Account) -> Account:
    return copy.deepcopy(replace(account))  # Without its journal.
