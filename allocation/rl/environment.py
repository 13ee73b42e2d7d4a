"""Allocation as a gymnasium environment. Every order goes through the backtest's own ledger."""

from collections.abc import Callable
from typing import Any, TypeVar

import gymnasium
import numpy as np
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from torch import Tensor

from resgat.allocation.rl.experience import MAX_FEATURE, Experience, Observation
from resgat.allocation.rl.settings import RLSettings
from resgat.backtest import ledger
from resgat.backtest.exchange import Quotes, Terms
from resgat.core.kernels import kernel

RUINED = 1e-6
"""The share of the capital at which the log of an account's value stops falling."""
MAX_WEIGHT = 100.0
Array = TypeVar("Array", np.ndarray, Tensor)


def limit(weights: Tensor, settings: RLSettings) -> Tensor:
    """Apply the switches for shorting and leverage."""
    weights = weights if settings.shorting else weights.clamp(min=0)
    return weights / (weights.abs().sum(-1, keepdim=True) / settings.leverage).clamp(min=1)


def excess_leverage(weights: Array) -> Array:
    """How far the L1 norm of the weights, cash included, exceeds 1. It is 0 without shorts or credit."""
    return abs(weights).sum(-1) + abs(1 - weights.sum(-1)) - 1


class Allocation(VectorEnv):
    """Many accounts, each over its own `length` days. An action is the target weights; the rest is cash.

    An episode begins on a random day, holding the starting rule's targets. `reset(options={"day": d, "cash": True})`
    begins on day d and in cash, as a backtest does. All episodes end together, and the caller resets them.
    """

    metadata = {"autoreset_mode": AutoresetMode.DISABLED}

    def __init__(self, experience: Experience, settings: RLSettings, episodes: int, length: int) -> None:
        self.experience, self.settings, self.num_envs = experience, settings, episodes
        days, stocks, features = experience.features.shape
        self.length = min(length, days - 1)
        weights, flags = spaces.Box(-MAX_WEIGHT, MAX_WEIGHT, (stocks,)), spaces.Box(0, 1, (stocks,))
        recent = spaces.Box(-MAX_FEATURE, MAX_FEATURE, (stocks, settings.lookback, features))
        self.single_observation_space = spaces.Dict(
            features=recent, weights=weights, start=weights, scored=flags, tradable=flags, member=flags
        )
        # Symmetric, so that a learner which clips to it biases no noise. `limit` then applies the switches.
        self.single_action_space = spaces.Box(-settings.leverage, settings.leverage, (stocks,))
        self.observation_space = batch_space(self.single_observation_space, episodes)
        self.action_space = batch_space(self.single_action_space, episodes)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Observation, dict]:
        super().reset(seed=seed)
        options, quotes, terms = options or {}, self.experience.exchange.quotes, self.experience.exchange.terms
        drawn = self.np_random.integers(len(quotes.close) - self.length, size=self.num_envs)
        self.days, self.steps = np.full(self.num_envs, options.get("day", drawn)), 0
        self.targets = self.experience.start[self.days]
        if options.get("cash"):
            self.targets[:] = 0.0
        close = np.where(
            quotes.written_down[self.days] | (quotes.close[self.days] == 0), np.inf, quotes.close[self.days]
        )
        self.shares = np.trunc(self.targets * terms.capital / close)
        spent = (self.shares * quotes.close[self.days]).sum(axis=1)
        self.cash = np.column_stack([np.maximum(terms.capital - spent, 0), np.maximum(spent - terms.capital, 0)])
        self.value, self.years_held = np.full(self.num_envs, terms.capital), np.zeros_like(self.shares)
        return self._observe(), {}

    def step(self, actions: np.ndarray) -> tuple[Observation, np.ndarray, np.ndarray, np.ndarray, dict]:
        experience, settings, exchange = self.experience, self.settings, self.experience.exchange
        due = experience.due[self.days]
        self.targets[due] = limit(torch.as_tensor(actions, dtype=torch.float64), settings).numpy()[due]
        books = ledger.Book(self.shares, self.cash, self.years_held)
        value, traded = _turn(exchange.quotes, exchange.terms, self.days, books, self.targets, due)
        value = np.maximum(value, RUINED * exchange.terms.capital)
        reward = np.log(value / self.value) - np.log1p(experience.universe[self.days]) * (settings.reward == "relative")
        self.days, self.steps = self.days + 1, self.steps + 1
        reward -= settings.leverage_penalty * exchange.quotes.years[self.days] * excess_leverage(self.targets)
        info, self.value = {"turnover": traded / 2 / self.value}, value
        ended = np.full(self.num_envs, self.steps >= self.length)
        return self._observe(), reward, np.zeros_like(ended), ended, info

    def _observe(self) -> Observation:
        quotes = self.experience.exchange.quotes
        weights = ledger.position_values(self.shares, quotes.close[self.days], quotes.written_down[self.days])
        weights = (weights / self.value[:, None]).clip(-MAX_WEIGHT, MAX_WEIGHT)
        return self.experience.observe(self.days, weights, self.settings.lookback)


class Single(gymnasium.Env):
    """A vector environment of one episode, for tools that take a plain one."""

    def __init__(self, batch: Any) -> None:
        self.batch = batch
        self.observation_space, self.action_space = self.batch.single_observation_space, self.batch.single_action_space

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Observation, dict]:
        super().reset(seed=seed)
        self.batch.np_random = self.np_random
        return _first(self.batch.reset(options=options)[0]), {}

    def step(self, action: np.ndarray) -> tuple[Observation, float, bool, bool, dict]:
        observation, reward, over, ended, info = self.batch.step(action[None])
        return _first(observation), float(reward[0]), bool(over[0]), bool(ended[0]), _first(info)


class SingleAllocation(Single):
    def __init__(self, experience: Experience, settings: RLSettings, length: int) -> None:
        super().__init__(Allocation(experience, settings, 1, length))


def play(act: Callable[[Observation], np.ndarray], experience: Experience, settings: RLSettings) -> np.ndarray:
    """The daily rewards of one episode over all the days, without exploration."""
    environment = Allocation(experience, settings, 1, len(experience.start))
    observation, rewards = environment.reset(options={"day": 0})[0], []
    for _ in range(environment.length):
        observation, reward, *_ = environment.step(act(observation))
        rewards.append(reward[0])
    return np.array(rewards)


def _first(batch: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {name: values[0] for name, values in batch.items()}


@kernel
def _turn(
    quotes: Quotes, terms: Terms, days: np.ndarray, books: ledger.Book, targets: np.ndarray, due: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Take each account through its next day. Returns its value, and the value that it traded."""
    value, traded = np.empty(len(days)), np.empty(len(days))
    journal = ledger.open_account(targets.shape[1], 0.0)[1]
    for n, day in enumerate(days):
        book = ledger.Book(books.shares[n], books.cash[n], books.years_held[n])
        involved = journal.lists[0][: ledger.size_and_step(quotes, terms, day + 1, book, targets[n], due[n], journal)]
        value[n] = ledger.value_within(quotes, day + 1, book, involved)
        traded[n] = (np.abs(journal.filled) * journal.price).sum()
    return value, traded
