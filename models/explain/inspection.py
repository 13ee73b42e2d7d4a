"""Inside fitted networks: each seed's scores, ResGAT's shared part of them, and who attends to whom."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
from torch import nn

from resgat.models.networks.architectures import Batch, RelationalResGAT, ResGAT
from resgat.models.networks.attention_kernels import SLOPE
from resgat.models.networks.trainer import NetworkPredictor
from resgat.models.samples import Samples

MAX_TARGETS = 500


def scores_by_seed(predictor: NetworkPredictor, samples: Samples) -> tuple[np.ndarray, np.ndarray | None]:
    """`[seed, row]`, whose mean is the score, and the part of it that is ResGAT's shared return."""
    networks: list[Any] = list(predictor.networks)
    branches = [network.shared_return for network in networks if isinstance(network, ResGAT | RelationalResGAT)]
    calls = _watch(predictor, samples, [*networks, *branches])
    outputs = np.array([torch.cat([out.mean(1) for out in seen]).cpu().numpy() for seen in calls], np.float64)
    if predictor.settings.loss == "ic":  # Each seed's scores are standardised before they are averaged.
        for rows in samples.days:
            part = outputs[:, rows]
            part -= part.mean(axis=1, keepdims=True)
            part /= np.resize(part[: len(networks)].std(axis=1), len(part))[:, None] + 1e-12
    return outputs[: len(networks)], outputs[len(networks) :] if branches else None


def is_linked(predictor: NetworkPredictor) -> bool:
    return predictor.networks[0].graph != "none"


@torch.no_grad()
def attention_to_groups(predictor: NetworkPredictor, day: Samples, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Some rows of one day, and as `[row, group]` the share of each one's attention that goes to each group.

    It is the mean over heads and seeds. `groups` numbers the rows' groups from 0.
    """
    batch, targets = predictor.batches(day).of(day.days), np.arange(0, len(groups), -(-len(groups) // MAX_TARGETS))
    weights = sum(_weights(network, network.weighed(batch), targets).mean(0) for network in predictor.networks)
    shares = nn.functional.normalize(torch.as_tensor(weights), p=1).cpu().numpy()
    return targets, shares @ np.eye(groups.max() + 1)[groups]


def _weights(network: Any, batch: Batch, targets: np.ndarray) -> torch.Tensor:
    """`[head or relation, listener, source]`."""
    layer = network.attention
    if isinstance(network, RelationalResGAT):
        return layer.weights(batch.x, batch.groups, torch.as_tensor(targets, device=batch.x.device))
    h = layer.lin(batch.x).unflatten(1, (layer.heads, layer.out_features))
    s, t = (h * layer.att_dst).sum(-1).T, (h * layer.att_src).sum(-1).T
    logits = nn.functional.leaky_relu(s[:, targets, None] + t[:, None], SLOPE)
    return logits.masked_fill_(~_links(batch, targets), -torch.inf).softmax(-1)


def _links(batch: Batch, targets: np.ndarray) -> torch.Tensor:
    """`[listener, source]`."""
    if batch.groups is not None:
        return batch.groups[targets, None] == batch.groups
    linked = torch.eye(len(batch.x), dtype=torch.bool, device=batch.x.device)
    if batch.edges is not None:
        linked[batch.edges[1], batch.edges[0]] = True
    return linked[targets]


def _watch(predictor: NetworkPredictor, samples: Samples, modules: Sequence[nn.Module]) -> list[list[torch.Tensor]]:
    """Each module's outputs while the samples are scored."""
    calls = defaultdict(list)

    def record(module: nn.Module, inputs: tuple, output: torch.Tensor) -> None:
        calls[module].append(output)

    with ExitStack() as hooks:
        for module in modules:
            hooks.enter_context(module.register_forward_hook(record))
        predictor.predict(samples)
    return [calls[module] for module in modules]
