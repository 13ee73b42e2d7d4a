"""Inside fitted networks: each seed's scores, ResGAT's shared part of them, and who attends to whom."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
from torch import nn

from resgat.models.networks.architectures import GAT, Batch, ResGAT
from resgat.models.networks.attention_kernels import SLOPE
from resgat.models.networks.trainer import NetworkPredictor
from resgat.models.samples import Samples

MAX_TARGETS = 500


def scores_by_seed(predictor: NetworkPredictor, samples: Samples) -> tuple[np.ndarray, np.ndarray | None]:
    """`[seed, row]`, whose mean is the score, and the part of it that is ResGAT's shared return."""
    networks: list[Any] = list(predictor.networks)
    branches = [network.shared_return for network in networks if isinstance(network, ResGAT)]
    calls = _watch(predictor, samples, [*networks, *branches])
    outputs = np.array([torch.cat([out.flatten() for _, out in seen]).cpu().numpy() for seen in calls], np.float64)
    if predictor.settings.loss == "ic":  # Each seed's scores are standardised before they are averaged.
        for rows in samples.days:
            part = outputs[:, rows]
            part -= part.mean(axis=1, keepdims=True)
            part /= np.resize(part[: len(networks)].std(axis=1), len(part))[:, None] + 1e-12
    return outputs[: len(networks)], outputs[len(networks) :] if branches else None


def is_linked(predictor: NetworkPredictor) -> bool:
    return isinstance(predictor.networks[0], GAT) and predictor.networks[0].linked


@torch.no_grad()
def attention_to_groups(predictor: NetworkPredictor, day: Samples, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Some rows of one day, and as `[row, group]` the share of each one's attention that goes to each group.

    It is the mean over heads and seeds. `groups` numbers the rows' groups from 0.
    """
    networks: list[Any] = list(predictor.networks)
    ((batch, _),) = _watch(predictor, day, networks[:1])[0]
    targets = np.arange(0, len(groups), -(-len(groups) // MAX_TARGETS))
    linked, weights = _links(batch, targets), 0.0
    for layer in (network.attention for network in networks):
        h = layer.lin(batch.x).unflatten(1, (layer.heads, layer.out_features))
        s, t = (h * layer.att_dst).sum(-1).T, (h * layer.att_src).sum(-1).T
        logits = nn.functional.leaky_relu(s[:, targets, None] + t[:, None], SLOPE)
        weights += logits.masked_fill_(~linked, -torch.inf).softmax(-1).mean(0).cpu().numpy() / len(networks)
    return targets, weights @ np.eye(groups.max() + 1)[groups]


def _links(batch: Batch, targets: np.ndarray) -> torch.Tensor:
    """`[listener, source]`."""
    if batch.groups is not None:
        return batch.groups[targets, None] == batch.groups
    linked = torch.eye(len(batch.x), dtype=torch.bool, device=batch.x.device)
    if batch.edges is not None:
        linked[batch.edges[1], batch.edges[0]] = True
    return linked[targets]


def _watch(predictor: NetworkPredictor, samples: Samples, modules: Sequence[nn.Module]) -> list[list[tuple[Any, Any]]]:
    """Each module's calls while the samples are scored: its output, and with one day its input too."""
    calls = defaultdict(list)

    def record(module: nn.Module, inputs: tuple, output: torch.Tensor) -> None:
        calls[module].append((inputs[0] if len(samples.days) == 1 else None, output))

    with ExitStack() as hooks:
        for module in modules:
            hooks.enter_context(module.register_forward_hook(record))
        predictor.predict(samples)
    return [calls[module] for module in modules]
