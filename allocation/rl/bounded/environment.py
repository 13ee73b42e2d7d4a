"""The replay as a gymnasium environment, for learners that take no derivative."""

from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from resgat.allocation.rl.bounded.actions import ACTIONS, MAX_ACTION
from resgat.allocation.rl.bounded.replay import Replay, gains
from resgat.allocation.rl.experience import Observation


class BoundedAllocation(VectorEnv):
    """An episode is one step, which keeps an action for all the days: a shorter one would pay for its trades and end
    before they earn. The reward is the mean over the plain optimizer's.
    """

    metadata = {"autoreset_mode": AutoresetMode.DISABLED}
    length = 1

    def __init__(self, replay: Replay, episodes: int) -> None:
        self.replay, self.num_envs = replay, episodes
        self.single_observation_space = spaces.Dict(start=spaces.Box(-1, 1, (len(ACTIONS),)))
        self.single_action_space = spaces.Box(-MAX_ACTION, MAX_ACTION, (len(ACTIONS),))
        self.observation_space = batch_space(self.single_observation_space, episodes)
        self.action_space = batch_space(self.single_action_space, episodes)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Observation, dict]:
        super().reset(seed=seed)
        return self._observe(), {}

    def step(self, actions: np.ndarray) -> tuple[Observation, np.ndarray, np.ndarray, np.ndarray, dict]:
        rewards = np.array([gains(self.replay, action.clip(-MAX_ACTION, MAX_ACTION)).mean() for action in actions])
        ended = np.ones(self.num_envs, bool)
        return self._observe(), rewards, ended, ~ended, {}

    def _observe(self) -> Observation:
        """The plain optimizer's action. All that depends on the day is the optimizer's to weigh."""
        return {"start": np.zeros((self.num_envs, len(ACTIONS)), np.float32)}
