"""The networks. Each maps a batch of days to one score a row."""

from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn

from resgat.models.networks.attention import GraphAttention
from resgat.models.settings import NetworkSettings


class Batch(NamedTuple):
    x: Tensor
    y: Tensor
    sizes: list[int]
    """Rows of each day."""
    groups: Tensor | None
    edges: Tensor | None


class Network(nn.Module):
    linked = False
    """Whether a batch must bring the graph."""
    recurrent = False
    """Whether a batch must bring `x` as `[row, day, factor]`."""


class Dropout(nn.Module):
    """Draws from the generator that the trainer gives it, so that networks in parallel threads stay reproducible."""

    generator: torch.Generator | None = None

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.rate = rate

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or not self.rate:
            return x
        return x * torch.rand(x.shape, generator=self.generator, device=x.device).ge_(self.rate).div_(1 - self.rate)


def feed_forward(features: int, settings: NetworkSettings) -> nn.Sequential:
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise([features, *settings.hidden]):
        layers += [nn.Linear(inputs, outputs), nn.ReLU(), Dropout(settings.dropout)]
    return nn.Sequential(*layers, nn.Linear(settings.hidden[-1], 1))


class MLP(Network):
    def __init__(self, features: int, settings: NetworkSettings) -> None:
        super().__init__()
        self.layers = feed_forward(features, settings)

    def forward(self, batch: Batch) -> Tensor:
        return self.layers(batch.x).squeeze(-1)


class GAT(Network):
    def __init__(self, features: int, settings: NetworkSettings) -> None:
        super().__init__()
        self.linked = settings.graph != "none"
        self.attention = GraphAttention(features, settings.head_size, settings.heads)
        self.shared_return = nn.Linear(settings.heads * settings.head_size, 1)

    def gather(self, batch: Batch) -> Tensor:
        """What each stock learns from those linked to it."""
        if batch.edges is not None:
            return nn.functional.elu(self.attention.along_edges(batch.x, batch.edges))
        if batch.groups is not None:
            return nn.functional.elu(self.attention(batch.x, groups=batch.groups))
        return nn.functional.elu(self.attention.alone(batch.x))

    def forward(self, batch: Batch) -> Tensor:
        return self.shared_return(self.gather(batch)).squeeze(-1)


class ResGAT(GAT):
    """GAT's shared return, plus a stock's own return from the part of its factors that the links do not explain."""

    def __init__(self, features: int, settings: NetworkSettings) -> None:
        super().__init__(features, settings)
        self.explained = nn.Linear(settings.heads * settings.head_size, features)
        self.own_input, *rest = feed_forward(features, settings)
        self.own_return = nn.Sequential(*rest)

    def forward(self, batch: Batch) -> Tensor:
        gathered = self.gather(batch)
        # own_input(x - explained(gathered)), with the two matrices multiplied first: a quarter less work.
        weight = self.own_input.get_parameter("weight")
        explained = nn.functional.linear(gathered, weight @ self.explained.weight, weight @ self.explained.bias)
        return (self.shared_return(gathered) + self.own_return(self.own_input(batch.x) - explained)).squeeze(-1)
