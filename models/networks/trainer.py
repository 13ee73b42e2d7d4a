"""The one predictor behind every network."""

from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from resgat.core.hardware import device_for, one_torch_thread, seeding
from resgat.core.threads import cores, in_threads
from resgat.models.networks.architectures import GAT, MLP, Batch, Network, resgat
from resgat.models.networks.batches import Batches
from resgat.models.networks.learner import Learner, standardise
from resgat.models.networks.recurrent import GRU, LSTM
from resgat.models.networks.relations import RelationalAttention
from resgat.models.samples import Samples
from resgat.models.settings import NetworkSettings

Architecture = Callable[[int, int, NetworkSettings], Network]
"""From the numbers of factors and of horizons."""
NETWORKS: dict[str, Architecture] = {"resgat": resgat, "gat": GAT, "mlp": MLP, "gru": GRU, "lstm": LSTM}
WEIGHTS = "weights.safetensors"
GPU_DAYS = 32
SAMPLING_HALF_LIFE = 250


class NetworkPredictor:
    """Trains one network for each seed, and averages their scores. `fit` after `load` is a warm start."""

    def __init__(self, architecture: Architecture, features: int, settings: NetworkSettings, seed: int) -> None:
        self.device = torch.device(device_for(settings.device, "network"))
        self.architecture, self.features, self.settings = architecture, features, settings
        self.resident, self.warm = self.device.type == "cuda", False
        self.seeds = np.random.SeedSequence(seed).generate_state(settings.seeds).tolist()
        self._build(1)

    def fit(self, train: Samples, valid: Samples) -> None:
        if self.horizons != train.by_horizon.shape[1]:
            self._build(train.by_horizon.shape[1])
        self._choose_messages(train.factors)
        batches, checks = self.batches(train), self.batches(valid) if valid.labelled.any() else None
        # Otherwise a warm start would meet the days in the places of the last fold's.
        seeds = [seed + self.warm * int(train.day[-1]) for seed in self.seeds]

        def train_together(numbers: np.ndarray) -> None:
            """These seeds share each batch. All meet the same days, so how they are grouped changes nothing."""
            days = batches.labelled_days
            learners = [Learner(self.networks[n], self.settings, seeds[n], len(days)) for n in numbers]
            for epoch in self._epochs(len(days), np.random.default_rng(seeds[0])):
                if not (active := [learner for learner in learners if not learner.stopped]):
                    break
                for start in range(0, len(epoch), self.settings.batch_days):
                    batch = batches.of([days[n] for n in epoch[start : start + self.settings.batch_days]])
                    for learner in active:
                        learner.step(batch)
                for learner in active:
                    learner.end_epoch(checks)
            for learner in learners:
                learner.finish()

        def on_one_core(numbers: np.ndarray) -> None:
            with one_torch_thread():
                train_together(numbers)

        in_threads(on_one_core, np.array_split(np.arange(len(seeds)), min(cores(), len(seeds))))

    @torch.no_grad()
    def predict(self, samples: Samples) -> np.ndarray:
        # On a CPU a day at a time, so that a score cannot depend, even by rounding, on the days that follow it.
        batches, step = self.batches(samples), GPU_DAYS if self.resident else 1
        days = (batches.of(samples.days[n : n + step]) for n in range(0, len(samples.days), step))
        with one_torch_thread():
            scores = [torch.stack([self._score(network, day) for network in self.networks]).mean(0) for day in days]
        return torch.cat(scores).cpu().numpy()

    def batches(self, samples: Samples) -> Batches:
        return Batches(samples, self.networks[0], self.settings, self.device, self.resident)

    def save(self, folder: Path) -> None:
        # Copies, since cuDNN keeps a recurrent layer's weights in one buffer, which safetensors refuses.
        weights = {name: values.cpu().clone() for name, values in nn.ModuleList(self.networks).state_dict().items()}
        safetensors.torch.save_file(weights, folder / WEIGHTS, {"horizons": str(self.horizons)})

    def load(self, folder: Path) -> None:
        with safetensors.safe_open(folder / WEIGHTS, "pt") as file:
            self._build(int((file.metadata() or {}).get("horizons", 1)))  # 0.2.0 had one output.
        nn.ModuleList(self.networks).load_state_dict(safetensors.torch.load_file(folder / WEIGHTS))
        self.warm = True

    def _build(self, horizons: int) -> None:
        self.horizons, self.warm = horizons, False
        self.networks: list[Network] = []
        for seed in self.seeds:
            with seeding, torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(seed)
                self.networks.append(self.architecture(self.features, horizons, self.settings).to(self.device))

    def _choose_messages(self, factors: list[str]) -> None:
        passed = torch.tensor([any(fnmatchcase(name, each) for each in self.settings.messages) for name in factors])
        for layer in nn.ModuleList(self.networks).modules():
            if isinstance(layer, RelationalAttention) and passed.any():
                layer.passed.copy_(passed)

    def _epochs(self, days: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
        """The days of each epoch, in order. A warm start takes one, of a sample in which recent days are likelier."""
        if self.warm:
            chance = 0.5 ** (np.arange(days)[::-1] / SAMPLING_HALF_LIFE)
            yield rng.choice(days, int(np.ceil(self.settings.warm_epochs * days)), p=chance / chance.sum())
        else:
            yield from (rng.permutation(days) for _ in range(self.settings.epochs))

    def _score(self, network: Network, day: Batch) -> Tensor:
        """The mean over the horizons. The IC loss fixes no scale, so each seed is given one."""
        scores = network.eval()(day).mean(1)
        return torch.cat([*map(standardise, scores.split(day.sizes))]) if self.settings.loss == "ic" else scores
