"""The networks in plain torch, and bars to trade."""

from datetime import datetime, timedelta

import polars as pl
import torch

from resgat.allocation.intraday.network import ONLINE


class Reference(torch.nn.Module):
    def __init__(self, network):
        super().__init__()
        self.layers = torch.nn.ParameterList(torch.tensor(layer[ONLINE], dtype=torch.float64) for layer in network)

    def forward(self, states, memory=None):
        first, second, third = self.layers
        size = second.shape[1]
        if first.shape[1] == size:
            hidden = torch.relu(states @ first[:-1] + first[-1])
        else:
            enter, forget, leave, new = first.T.chunk(4)
            gates = torch.cat([enter, forget, new, leave])  # In torch's order.
            weights = {"weight_ih": gates[:, : -size - 1], "weight_hh": gates[:, -size - 1 : -1]}
            weights |= {"bias_ih": gates[:, -1], "bias_hh": 0 * gates[:, -1]}
            cell = torch.nn.LSTMCell(states.shape[1], size, dtype=torch.float64)
            hidden, state = torch.func.functional_call(cell, weights, (states, memory.chunk(2, dim=1)))
            self.memory = torch.cat([hidden, state], dim=1)
        return torch.relu(hidden @ second[:-1] + second[-1]) @ third[:-1] + third[-1]


def position_of(output):
    return torch.bucketize(torch.tanh(output), torch.tensor([-1 / 3, 1 / 3])).double() - 1


def bars_of(close, minutes=None, **columns):
    times = [datetime(2024, 1, 2, 9, 30) + timedelta(minutes=int(n)) for n in minutes or range(len(close))]
    return pl.DataFrame({"datetime": times, "close": [float(price) for price in close], **columns})
