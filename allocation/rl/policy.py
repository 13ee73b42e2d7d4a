"""A policy over free weights. One network is shared by all assets, so that it serves any number in any order.

For each asset it tilts the starting rule's target, and chooses how far to move towards it from the weight now held.
Untrained, it tilts nothing and moves nearly all the way.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from resgat.allocation.rl.environment import Allocation, limit, play
from resgat.allocation.rl.experience import Experience
from resgat.allocation.rl.settings import RLSettings
from resgat.allocation.rl.sparse import SparseCoder

OPEN_GATE = 2.0
DUST = 0.05
"""A position on its way out is closed once it is this share of a typical holding."""
TINY = 1e-4
MAX_GRADIENT = 1.0


def typical_holding(start: Tensor) -> Tensor:
    return start.square().sum(-1, keepdim=True).clamp(min=1e-4)


class Actor(nn.Module):
    """What the learners ask of a policy. `forward` gives the mean of a Gaussian over actions, and the state's value."""

    def __init__(self, settings: RLSettings) -> None:
        super().__init__()
        self.settings = settings

    @torch.no_grad()
    def act(self, observation: Mapping[str, np.ndarray]) -> np.ndarray:
        return self(tensors(observation))[0].cpu().numpy()

    def deviation(self, observation: Mapping[str, Tensor]) -> Tensor:
        """The Gaussian's, for each part of the action. One that is not explored has 0."""
        raise NotImplementedError

    def environment(self, experience: Any, episodes: int) -> Any:
        raise NotImplementedError

    def gains(self, experience: Any) -> np.ndarray:
        """Its rewards over the starting rule's, through all the days and without exploration."""
        raise NotImplementedError


def tensors(observation: Mapping[str, np.ndarray]) -> dict[str, Tensor]:
    return {name: torch.as_tensor(values) for name, values in observation.items()}


class Policy(Actor):
    def __init__(self, features: int, settings: RLSettings) -> None:
        super().__init__(settings)
        self.coder = (
            SparseCoder(features, settings.sparse_atoms, settings.sparse_penalty)
            if settings.sparse_atoms
            else nn.Identity()
        )
        self.memory = nn.LSTM(settings.sparse_atoms or features, settings.lstm_size, batch_first=True)
        self.own, self.market = (nn.Linear(settings.lstm_size, settings.dense_size) for _ in range(2))
        self.position = nn.Linear(2, settings.dense_size, bias=False)
        self.action, self.value = nn.Linear(settings.dense_size, 2), nn.Linear(settings.dense_size, 1)
        for parameter in (*self.action.parameters(), *self.value.parameters()):
            nn.init.zeros_(parameter)

    def forward(self, observation: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
        return self.decide(self.read(observation["features"], observation["scored"]), observation)

    def deviation(self, observation: Mapping[str, Tensor]) -> Tensor:
        return self.settings.exploration * typical_holding(observation["start"]) * observation["scored"]

    def environment(self, experience: Experience, episodes: int) -> Allocation:
        return Allocation(experience, self.settings, episodes, self.settings.rollout_days)

    def gains(self, experience: Experience) -> np.ndarray:
        return play(self.act, experience, self.settings) - play(lambda seen: seen["start"], experience, self.settings)

    def read(self, features: Tensor, scored: Tensor) -> Tensor:
        """What the recent days say about each asset and about all of them. It does not depend on the weights held."""
        known = scored > 0
        codes = features.new_zeros(*scored.shape, self.settings.lstm_size)
        codes[known] = self.memory(self.coder(features[known]))[0][:, -1]
        return self.own(codes) + self.market(_mean(codes, scored))[..., None, :]

    def decide(self, reading: Tensor, observation: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
        start, scored, tradable = observation["start"], observation["scored"], observation["tradable"]
        held = observation["weights"] * observation["member"]
        unit = typical_holding(start)
        hidden = torch.relu(reading + self.position(torch.stack([held, start], -1) / unit[..., None]))
        tilt, gate = self.action(hidden).unbind(-1)
        invested = not self.settings.cash
        if invested:  # Only differences between assets can matter then, and a common drift would switch them all off.
            tilt = tilt - _mean(tilt[..., None], scored)
        wish = limit((start + unit * tilt * scored) * tradable, self.settings)
        trade = torch.sigmoid(gate + OPEN_GATE) * (wish - held) * tradable
        trade = torch.where((wish == 0) & ((held + trade).abs() < DUST * unit), -held * tradable, trade)
        # Purchases wait for sales to make room, so that a closed gate is not forced open by an open one.
        buys, kept = trade.clamp(min=0), held + trade.clamp(max=0)
        room = (self.settings.leverage - kept.clamp(min=0).sum(-1, keepdim=True)).clamp(min=0)
        targets = kept + buys * (room / buys.sum(-1, keepdim=True).clamp(min=TINY)).clamp(max=1)
        if invested:
            targets = targets + (1 - targets.abs().sum(-1, keepdim=True)).clamp(min=0) * wish
        return limit(targets, self.settings), self.value(_mean(hidden, scored)).squeeze(-1)


def _mean(values: Tensor, scored: Tensor) -> Tensor:
    return (scored[..., None, :] @ values).squeeze(-2) / scored.sum(-1, keepdim=True).clamp(min=1)
