"""The action as a torch module, so that every learner trains the same policy."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn

from resgat.allocation.rl.bounded.actions import ACTIONS, MAX_ACTION, action_of
from resgat.allocation.rl.bounded.environment import BoundedAllocation
from resgat.allocation.rl.bounded.replay import Replay, gains
from resgat.allocation.rl.policy import Actor
from resgat.allocation.rl.settings import RLSettings

DEVIATION = 0.4
"""Of an action, for a unit of `exploration`."""


class BoundedPolicy(Actor):
    def __init__(self, settings: RLSettings) -> None:
        super().__init__(settings)
        self.choices, self.value = nn.Parameter(torch.zeros(len(ACTIONS))), nn.Parameter(torch.zeros(()))
        """Each choice runs from -1 to 1, as a share of the greatest action."""

    @property
    def action(self) -> np.ndarray:
        return action_of({"choices": self.choices.detach().numpy()})

    @action.setter
    def action(self, values: np.ndarray) -> None:
        self.choices.data = torch.tensor(values / MAX_ACTION, dtype=torch.float32)

    def forward(self, observation: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
        start = observation["start"]
        return start + MAX_ACTION * self.choices, start[..., 0] + self.value

    def deviation(self, observation: Mapping[str, Tensor]) -> Tensor:
        return torch.full_like(observation["start"], DEVIATION * self.settings.exploration)

    def environment(self, experience: Replay, episodes: int) -> BoundedAllocation:
        return BoundedAllocation(experience, episodes)

    def gains(self, experience: Replay) -> np.ndarray:
        return gains(experience, self.action)
