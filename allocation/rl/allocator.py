"""The `rl` allocator: it walks forward, and learns only from days that had ended when it trains."""

import json
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import safetensors.numpy

from resgat.allocation.optimizer import Optimizer, OptimizerState
from resgat.allocation.rl.bounded.actions import SMOOTHING_DAYS, Choice, action_of, smoothed_further
from resgat.allocation.rl.bounded.replay import Replay
from resgat.allocation.rl.experience import Experience, experience_of
from resgat.allocation.rl.settings import RLSettings
from resgat.backtest.account import Positions
from resgat.backtest.allocator import Allocator, Close
from resgat.core.schedule import retraining_number
from resgat.core.state import ByStock, RowsByStock, ScoreRows

if TYPE_CHECKING:
    from resgat.allocation.rl.policy import Actor

VALID_SHARE = 0.25
MIN_REBALANCES = 8
CURVES, POLICIES = "curves.json", "policies"
Parameters = dict[str, np.ndarray]


@dataclass
class RLState:
    optimizer: OptimizerState
    smoothed: ByStock
    """Both serve a policy that acts through the optimizer."""
    scores: ScoreRows = field(default_factory=list)
    base: RowsByStock = field(default_factory=list)
    due: list[bool] = field(default_factory=list)
    """For each of the latest closes: the scores, the starting rule's targets, and whether it was a rebalance."""
    closes: int = 0
    first_fill: date | None = None
    fold: int = -1
    parameters: Parameters = field(default_factory=dict)
    """The policy's. Empty while it follows the starting rule."""
    outcomes: dict[str, int] = field(default_factory=lambda: {"folds": 0, "left_start": 0})


class Reinforcement(Allocator):
    Settings = RLSettings
    settings: RLSettings
    state: RLState

    def __init__(self, settings: RLSettings, stocks: int, seed: int = 0, base: Any = None) -> None:
        self.optimizer = Optimizer(base, stocks)
        super().__init__(settings, stocks, seed, base)
        self.policy: Actor | None = None
        self.learnt: dict[str, Parameters] = {}
        """By the day of training: the policies that left the rule."""
        self.curves: list[dict[str, Any]] = []
        self.trains = True

    def new_state(self, stocks: int) -> RLState:
        return RLState(self.optimizer.state, np.zeros((len(SMOOTHING_DAYS), stocks)))

    @property
    def outcomes(self) -> dict[str, int]:
        return self.state.outcomes | (self.optimizer.outcomes if self.settings.bounded else {})

    def study(self, close: Close) -> None:
        state, days = self.state, self.settings.window_days
        state.scores, state.due = (
            [*state.scores[-days:], np.array(close.scores)],
            [*state.due[-days:], close.is_rebalance],
        )
        if self.settings.bounded:
            state.smoothed = smoothed_further(state.smoothed, close)
        else:
            state.base = [*state.base[-days:], np.array(close.base)]

    def observe(self, close: Close) -> None:
        self.study(close)
        if self.settings.bounded:
            self.optimizer.observe(close)
        self.state.closes += 1
        if self.state.closes == 2:
            self.state.first_fill = close.date.item()

    def step(self, close: Close, positions: Positions) -> np.ndarray:
        state, settings, today = self.state, self.settings, close.date.item()
        if (fold := retraining_number(state.first_fill or today, today, settings.retrain_months)) != state.fold:
            state.fold, self.policy = fold, None
            state.parameters = self._train(close) if self.trains else self.learnt.get(str(today), {})
            state.outcomes["folds"] += 1
            state.outcomes["left_start"] += bool(state.parameters)
        return self._through_optimizer(close, positions) if settings.bounded else self._free_weights(close, positions)

    def save_learnt(self, folder: Path) -> None:
        (folder / CURVES).write_text(json.dumps(self.curves), encoding="utf-8")
        (folder / POLICIES).mkdir()
        for day, parameters in self.learnt.items():
            safetensors.numpy.save_file(parameters, folder / POLICIES / f"{day}.safetensors")

    def load_learnt(self, folder: Path) -> None:
        self.learnt = {file.stem: safetensors.numpy.load_file(file) for file in (folder / POLICIES).iterdir()}
        self.trains = False

    def _through_optimizer(self, close: Close, positions: Positions) -> np.ndarray:
        if not self.state.parameters or positions.value <= 0:
            return self.optimizer.step(close, positions)
        choice = Choice.at(close, self.optimizer.outlook(close), self.state.smoothed)
        return self.optimizer.rebalance(close, choice.problem(action_of(self.state.parameters), positions), positions)

    def _free_weights(self, close: Close, positions: Positions) -> np.ndarray:
        state, settings = self.state, self.settings
        if not state.parameters or not positions.shares.any():  # A policy has only learnt from an invested account.
            return state.base[-1]
        experience = self._experience(close, settings.lookback)
        if self.policy is None:
            from resgat.allocation.rl.training import restored_policy  # torch takes seconds to import.

            self.policy = restored_policy(experience, settings, state.parameters)
        stocks, targets = np.flatnonzero(positions.member), np.zeros(len(positions.member))
        seen = experience.observe(np.array(len(experience.start) - 1), positions.weights, settings.lookback)
        targets[stocks] = self.policy.act({name: values[stocks] for name, values in seen.items()})
        return targets

    def _experience(self, close: Close, days: int) -> Experience:
        state = self.state
        scores, base, due = (np.array(rows[-days:]) for rows in (state.scores, state.base, state.due))
        return experience_of(close.replay(len(scores)), scores, base, due, self.settings.features)

    def _train(self, close: Close) -> Parameters:
        scores = self.state.scores
        if sum(not np.isnan(row).all() for row in scores[:-1]) < self.settings.min_days:
            return {}
        from resgat.allocation.rl.training import fit

        past: Replay | Experience
        if self.settings.bounded:
            past = Replay.of(close.replay(len(scores)), np.array(scores), self.base)
            if past.steps < MIN_REBALANCES:
                return {}
        else:
            past = self._experience(close, len(scores))
        train, valid = past.split(VALID_SHARE)
        policy, curve = fit(train, valid, self.settings, self.seed)
        self.curves += [{"fold": str(close.date)} | checkpoint._asdict() for checkpoint in curve]
        if policy is None:
            return {}
        self.learnt[str(close.date)] = {name: values.numpy() for name, values in policy.state_dict().items()}
        return self.learnt[str(close.date)]
