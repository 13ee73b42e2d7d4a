"""One network's training: its loss, its optimiser, the average of its weights, and early stopping."""

import copy

import numpy as np
import torch
from torch import Tensor

from resgat.core.errors import InputError
from resgat.models.networks.architectures import Batch, Dropout, Network
from resgat.models.networks.batches import Batches
from resgat.models.settings import NetworkSettings


class Learner:
    def __init__(self, network: Network, settings: NetworkSettings, seed: int, days: int) -> None:
        """`days` is the length of an epoch."""
        self.network, self.settings = network, settings
        self.average = copy.deepcopy(network).eval().requires_grad_(False)
        self.weights, self.averaged = list(network.parameters()), list(self.average.parameters())
        generator = torch.Generator(self.weights[0].device).manual_seed(seed)
        self.hide = Dropout(settings.factor_dropout)
        for module in [self.hide, *network.train().modules()]:
            if isinstance(module, Dropout):
                module.generator = generator
        self.optimiser = torch.optim.AdamW(
            self.weights, settings.learning_rate, weight_decay=settings.weight_decay, fused=True
        )
        self.memory = max(settings.average_epochs * days / settings.batch_days, 1)
        self.steps, self.best_loss, self.best, self.worse_epochs = 0, np.inf, self.average.state_dict(), 0

    @property
    def stopped(self) -> bool:
        return self.worse_epochs >= self.settings.patience

    def step(self, batch: Batch) -> None:
        if self.settings.factor_dropout:
            batch = batch._replace(x=batch.x * self.hide(batch.x.new_ones(batch.x.shape[-1])))
        if self.settings.adversarial_noise:  # Goodfellow's fast gradient sign: the small change that hurts most.
            x = batch.x.detach().requires_grad_()
            (gradient,) = torch.autograd.grad(self._loss(self.network, batch._replace(x=x)), x)
            batch = batch._replace(x=batch.x + self.settings.adversarial_noise * gradient.sign())
        self.optimiser.zero_grad()
        self._loss(self.network, batch).backward()
        self.optimiser.step()
        self.steps += 1
        with torch.no_grad():
            torch._foreach_lerp_(self.averaged, self.weights, 1 / min(self.steps, self.memory))  # type: ignore[arg-type]

    def end_epoch(self, valid: Batches | None) -> None:
        if not all(weight.isfinite().all() for weight in self.averaged):
            raise InputError("Training diverged. End `preprocess` with a normalise step, or lower the learning rate.")
        if valid:
            loss = sum(self._loss(self.average, valid.of([rows])).item() for rows in valid.labelled_days)
            self.worse_epochs += 1
            if loss < self.best_loss:
                self.best_loss, self.best, self.worse_epochs = loss, copy.deepcopy(self.average.state_dict()), 0

    def finish(self) -> None:
        self.network.load_state_dict(self.best)

    def _loss(self, network: Network, batch: Batch) -> Tensor:
        """Each day counts the same. A missing label masks the loss only: its row still takes part in the graph."""
        losses = []
        for day in zip(*(part.split(batch.sizes) for part in (network(batch), batch.y, batch.weight)), strict=True):
            known = ~day[1].isnan().any(1)
            scores, labels, weight = (part[known] for part in day)
            errors = (
                -standardise(scores) * standardise(labels) if self.settings.loss == "ic" else (scores - labels) ** 2
            )
            losses.append((weight[:, None] * errors).mean())
        return torch.stack(losses).mean()


def standardise(values: Tensor) -> Tensor:
    centred = values - values.mean(0)
    return centred * (centred.square().mean(0) + 1e-12).rsqrt()
