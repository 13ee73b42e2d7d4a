"""The networks. Each maps a batch of days to a score for each row and horizon."""

from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn

from resgat.models.networks.attention import GraphAttention
from resgat.models.networks.regimes import SIGNS
from resgat.models.networks.relations import RelationalAttention
from resgat.models.settings import Graph, NetworkSettings

REGIME_SPEED = 10.0
"""A scale has to move much further than a layer's weight does, at the same learning rate."""


class Batch(NamedTuple):
    x: Tensor
    y: Tensor
    """`[row, horizon]`."""
    weight: Tensor
    sizes: list[int]
    """Rows of each day."""
    groups: Tensor | None = None
    edges: Tensor | None = None
    regimes: Tensor | None = None


class Network(nn.Module):
    graph: Graph = "none"
    """The one that a batch must bring."""
    recurrent = False
    """Whether a batch must bring `x` as `[row, day, factor]`."""

    def __init__(self, features: int, settings: NetworkSettings) -> None:
        super().__init__()
        if settings.regimes:
            self.regime_weights = nn.Parameter(torch.zeros(SIGNS, features))

    def forward(self, batch: Batch) -> Tensor:
        return self.scores(self.weighed(batch))

    def weighed(self, batch: Batch) -> Batch:
        """With each factor scaled by what the market's regime says of it."""
        if batch.regimes is None:
            return batch
        scale = 1 + REGIME_SPEED * batch.regimes @ self.regime_weights
        return batch._replace(x=batch.x * (scale[:, None] if self.recurrent else scale))

    def scores(self, batch: Batch) -> Tensor:
        raise NotImplementedError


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


def feed_forward(features: int, horizons: int, settings: NetworkSettings) -> nn.Sequential:
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise([features, *settings.hidden]):
        layers += [nn.Linear(inputs, outputs), nn.ReLU(), Dropout(settings.dropout)]
    return nn.Sequential(*layers, nn.Linear(settings.hidden[-1], horizons))


class MLP(Network):
    def __init__(self, features: int, horizons: int, settings: NetworkSettings) -> None:
        super().__init__(features, settings)
        self.layers = feed_forward(features, horizons, settings)

    def scores(self, batch: Batch) -> Tensor:
        return self.layers(batch.x)


class GAT(Network):
    def __init__(self, features: int, horizons: int, settings: NetworkSettings) -> None:
        super().__init__(features, settings)
        self.graph = "all" if settings.graph == "relations" else settings.graph
        self.attention = GraphAttention(features, settings.head_size, settings.heads)
        self.shared_return = nn.Linear(settings.heads * settings.head_size, horizons)

    def gather(self, batch: Batch) -> Tensor:
        """What each stock learns from those linked to it."""
        if batch.edges is not None:
            return nn.functional.elu(self.attention.along_edges(batch.x, batch.edges))
        if batch.groups is not None:
            return nn.functional.elu(self.attention(batch.x, groups=batch.groups))
        return nn.functional.elu(self.attention.alone(batch.x))

    def scores(self, batch: Batch) -> Tensor:
        return self.shared_return(self.gather(batch))


class ResGAT(GAT):
    """GAT's shared return, plus a stock's own return from the part of its factors that the links do not explain."""

    def __init__(self, features: int, horizons: int, settings: NetworkSettings) -> None:
        super().__init__(features, horizons, settings)
        self.explained = nn.Linear(settings.heads * settings.head_size, features)
        self.own_input, *rest = feed_forward(features, horizons, settings)
        self.own_return = nn.Sequential(*rest)

    def scores(self, batch: Batch) -> Tensor:
        gathered = self.gather(batch)
        # own_input(x - explained(gathered)), with the two matrices multiplied first: a quarter less work.
        weight = self.own_input.get_parameter("weight")
        explained = nn.functional.linear(gathered, weight @ self.explained.weight, weight @ self.explained.bias)
        return self.shared_return(gathered) + self.own_return(self.own_input(batch.x) - explained)


class RelationalResGAT(Network):
    """ResGAT's two returns, from neighbours' news under several relations. It begins as the MLP of its seed."""

    graph = "relations"

    def __init__(self, features: int, horizons: int, settings: NetworkSettings) -> None:
        super().__init__(features, settings)
        self.own_input, *rest = feed_forward(features, horizons, settings)
        self.own_return = nn.Sequential(*rest)
        self.attention = RelationalAttention(features, len(settings.relations), settings.kinds, settings.message_size)
        heard = len(settings.relations) * settings.message_size
        self.shared_return = nn.Linear(heard, horizons, bias=False)
        self.explained = nn.Linear(heard, settings.hidden[0], bias=False)
        nn.init.zeros_(self.shared_return.weight)
        nn.init.zeros_(self.explained.weight)

    def scores(self, batch: Batch) -> Tensor:
        gathered = self.attention(batch.x, batch.groups)
        return self.shared_return(gathered) + self.own_return(self.own_input(batch.x) - self.explained(gathered))


def resgat(features: int, horizons: int, settings: NetworkSettings) -> Network:
    return (RelationalResGAT if settings.graph == "relations" else ResGAT)(features, horizons, settings)
