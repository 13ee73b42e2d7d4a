"""A GRU or LSTM over each stock's recent days."""

from torch import Tensor, nn

from resgat.models.networks.architectures import Batch, Dropout, Network
from resgat.models.settings import NetworkSettings


class GRU(Network):
    recurrent = True
    cell: type[nn.GRU | nn.LSTM] = nn.GRU

    def __init__(self, features: int, horizons: int, settings: NetworkSettings) -> None:
        super().__init__(features, settings)
        size = settings.hidden[-1]
        self.embed = nn.Sequential(nn.Linear(features, size), nn.ReLU(), Dropout(settings.dropout))
        self.memory = self.cell(size, size, batch_first=True)
        self.score = nn.Linear(size, horizons)

    def scores(self, batch: Batch) -> Tensor:
        states, _ = self.memory(self.embed(batch.x))
        return self.score(states[:, -1])


class LSTM(GRU):
    cell = nn.LSTM
