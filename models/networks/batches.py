"""Days as tensors, with whatever a network needs besides the factors."""

import numpy as np
import torch
from torch import Tensor

from resgat.models.networks.architectures import Batch, Network
from resgat.models.networks.graphs import StockGraph
from resgat.models.networks.regimes import regime
from resgat.models.samples import BLOCK_ROWS, Samples
from resgat.models.settings import NetworkSettings


class Batches:
    """Of one span's days. With `resident`, its features are copied to the device once."""

    def __init__(
        self, samples: Samples, network: Network, settings: NetworkSettings, device: torch.device, resident: bool
    ) -> None:
        assert samples.panel
        self.samples, self.panel, self.settings, self.device = samples, samples.panel, settings, device
        self.graph = StockGraph(samples.panel, settings.changed(graph=network.graph))
        self.recurrent = network.recurrent
        self.kept = self._on_device() if resident and not network.recurrent else None
        self.labelled_days = [rows for rows in samples.days if samples.labelled[rows].any()]

    def of(self, days: list[slice]) -> Batch:
        samples, graph = self.samples, self.graph
        if self.kept is not None:
            x = torch.cat([self.kept[rows] for rows in days])
        elif self.recurrent:
            x = self._join([samples.history(rows, self.settings.lookback) for rows in days])
        else:
            x = self._join([samples.read(rows) for rows in days])
        sizes = [rows.stop - rows.start for rows in days]
        places = [(int(samples.day[rows.start]), samples.stock[rows]) for rows in days]
        groups = edges = regimes = None
        if graph.sparse:
            edges = self._join([graph.edges(*place) + sum(sizes[:n]) for n, place in enumerate(places)], 1).long()
        elif graph.settings.graph != "none":
            groups = self._join([graph.groups(*place) * len(days) + n for n, place in enumerate(places)])
        if self.settings.regimes:
            regimes = self._join([np.tile(regime(self.panel, day), (len(stocks), 1)) for day, stocks in places])
        y, weight = (self._join([values[rows] for rows in days]) for values in (samples.by_horizon, samples.weight))
        return Batch(x, y, weight, sizes, groups, edges, regimes)

    def _join(self, parts: list[np.ndarray], axis: int = 0) -> Tensor:
        return torch.from_numpy(parts[0] if len(parts) == 1 else np.concatenate(parts, axis)).to(self.device)

    def _on_device(self) -> Tensor | None:
        """The features, if a quarter of the GPU's free memory holds them. Other folds are using it too."""
        if self.device.type == "cuda" and self.samples.x.nbytes > torch.cuda.mem_get_info()[0] / 4:
            return None
        kept = torch.empty(self.samples.x.shape, device=self.device)
        for part, x in zip(kept.split(BLOCK_ROWS), self.samples.blocks(), strict=False):
            part.copy_(torch.tensor(x))
        return kept
