"""The one trainer behind every network."""

import copy
from collections.abc import Callable
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from resgat.core.errors import InputError
from resgat.core.hardware import device_for, one_torch_thread, seeding
from resgat.core.threads import in_threads
from resgat.models.networks.architectures import GAT, MLP, Batch, Dropout, Network, ResGAT
from resgat.models.networks.graphs import StockGraph
from resgat.models.networks.recurrent import GRU, LSTM
from resgat.models.samples import BLOCK_ROWS, Samples
from resgat.models.settings import NetworkSettings

NETWORKS = {"resgat": ResGAT, "gat": GAT, "mlp": MLP, "gru": GRU, "lstm": LSTM}
WEIGHTS = "weights.safetensors"
GPU_DAYS = 32


class NetworkPredictor:
    """Trains one network for each seed, side by side, and averages their scores. `fit` after `load` is a warm start."""

    def __init__(
        self, network: Callable[[int, NetworkSettings], Network], features: int, settings: NetworkSettings, seed: int
    ) -> None:
        self.device = torch.device(device_for(settings.device, "network"))
        self.settings, self.resident = settings, self.device.type == "cuda"
        self.seeds = np.random.SeedSequence(seed).generate_state(settings.seeds).tolist()
        self.networks = nn.ModuleList()
        for own_seed in self.seeds:
            with seeding, torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(own_seed)
                self.networks.append(network(features, settings).to(self.device))

    def fit(self, train: Samples, valid: Samples) -> None:
        batch = self._batcher(train, valid if len(valid.x) else train)

        def train_one(n: int) -> None:
            with one_torch_thread():
                self._train(self.networks[n], self.seeds[n], batch, train, valid)

        in_threads(train_one, range(len(self.seeds)))

    @torch.no_grad()
    def predict(self, samples: Samples) -> np.ndarray:
        # On a CPU a day at a time, so that a score cannot depend, even by rounding, on the days that follow it.
        self.networks.eval()
        batch, step = self._batcher(samples, samples), GPU_DAYS if self.resident else 1
        days = (batch(samples, samples.days[n : n + step]) for n in range(0, len(samples.days), step))
        with one_torch_thread():
            scores = [torch.stack([self._score(network, day) for network in self.networks]).mean(0) for day in days]
        return torch.cat(scores).cpu().numpy()

    def save(self, folder: Path) -> None:
        safetensors.torch.save_model(self.networks, str(folder / WEIGHTS))

    def load(self, folder: Path) -> None:
        safetensors.torch.load_model(self.networks, folder / WEIGHTS)

    def _score(self, network: nn.Module, day: Batch) -> Tensor:
        # The IC loss fixes no scale, so each seed's scores are given one before they are averaged.
        scores = network(day)
        return torch.cat([*map(_standardise, scores.split(day.sizes))]) if self.settings.loss == "ic" else scores

    def _train(
        self,
        network: nn.Module,
        seed: int,
        batch: Callable[[Samples, list[slice]], Batch],
        train: Samples,
        valid: Samples,
    ) -> None:
        settings, shuffler = self.settings, np.random.default_rng(seed)
        average = copy.deepcopy(network).eval().requires_grad_(False)
        generator = torch.Generator(self.device).manual_seed(seed)
        hide = Dropout(settings.factor_dropout)
        for module in [hide, *network.train().modules()]:
            if isinstance(module, Dropout):
                module.generator = generator
        weights, averaged = list(network.parameters()), list(average.parameters())
        optimiser = torch.optim.Adam(weights, settings.learning_rate, fused=True)
        days, checks = ([rows for rows in part.days if part.labelled[rows].any()] for part in (train, valid))
        memory = max(settings.average_epochs * len(days) / settings.batch_days, 1)
        steps, best_loss, best_epoch, best = 0, np.inf, 0, average.state_dict()
        for epoch in range(settings.epochs):
            order = shuffler.permutation(len(days))
            for start in range(0, len(days), settings.batch_days):
                optimiser.zero_grad()
                sample = batch(train, [days[n] for n in order[start : start + settings.batch_days]])
                if settings.factor_dropout:
                    sample = sample._replace(x=sample.x * hide(sample.x.new_ones(sample.x.shape[-1])))
                self._loss(network, sample).backward()
                optimiser.step()
                steps += 1
                with torch.no_grad():
                    torch._foreach_lerp_(averaged, weights, 1 / min(steps, memory))  # type: ignore[arg-type]
            if not all(weight.isfinite().all() for weight in averaged):
                raise InputError(
                    "Training diverged. End `preprocess` with a normalise step, or lower the learning rate."
                )
            if checks:
                loss = sum(self._loss(average, batch(valid, [rows])).item() for rows in checks)
                if loss < best_loss:
                    best_loss, best_epoch, best = loss, epoch, copy.deepcopy(average.state_dict())
                elif epoch - best_epoch >= settings.patience:
                    break
        network.load_state_dict(best)

    def _loss(self, network: nn.Module, batch: Batch) -> Tensor:
        """A missing label masks the loss only: its row still takes part in the graph."""
        losses = []
        for scores, labels in zip(network(batch).split(batch.sizes), batch.y.split(batch.sizes), strict=True):
            known = ~labels.isnan()
            scores, labels = scores[known], labels[known]
            if self.settings.loss == "ic":
                losses.append(-(_standardise(scores) * _standardise(labels)).mean())
            else:
                losses.append(nn.functional.mse_loss(scores, labels))
        return torch.stack(losses).mean()

    def _batcher(self, first: Samples, last: Samples) -> Callable[[Samples, list[slice]], Batch]:
        """For the days of `first`, and later ones up to those of `last`."""
        assert last.panel
        network = self.networks[0]
        graph = StockGraph(last.panel, self.settings) if network.linked else None

        kept = self._on_device(first) if self.resident and not network.recurrent else None

        def join(parts: list[np.ndarray], axis: int = 0) -> Tensor:
            return torch.from_numpy(parts[0] if len(parts) == 1 else np.concatenate(parts, axis)).to(self.device)

        def batch(samples: Samples, days: list[slice]) -> Batch:
            if kept is not None and samples is first:
                x = torch.cat([kept[rows] for rows in days])
            else:
                lookback = self.settings.lookback
                x = join(
                    [samples.history(rows, lookback) if network.recurrent else samples.read(rows) for rows in days]
                )
            sizes = [rows.stop - rows.start for rows in days]
            places = [(int(samples.day[rows.start]), samples.stock[rows]) for rows in days]
            groups = edges = None
            if graph and graph.sparse:
                edges = join([graph.edges(*place) + sum(sizes[:n]) for n, place in enumerate(places)], axis=1).long()
            elif graph:
                groups = join([graph.groups(*place) * len(days) + n for n, place in enumerate(places)])
            return Batch(x, join([samples.y[rows] for rows in days]), sizes, groups, edges)

        return batch

    def _on_device(self, samples: Samples) -> Tensor | None:
        """The features, if a quarter of the GPU's free memory holds them. Other folds are using it too."""
        if self.device.type == "cuda" and samples.x.nbytes > torch.cuda.mem_get_info()[0] / 4:
            return None
        kept = torch.empty(samples.x.shape, device=self.device)
        for part, x in zip(kept.split(BLOCK_ROWS), samples.blocks(), strict=True):
            part.copy_(torch.tensor(x))
        return kept


def _standardise(values: Tensor) -> Tensor:
    centred = values - values.mean()
    return centred * (centred.square().mean() + 1e-12).rsqrt()
