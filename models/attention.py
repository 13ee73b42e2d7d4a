"""Graph attention that is exact over complete groups of stocks, in O(N log N).

The logit LeakyReLU(s_i + t_j) is linear on each side of t_j = -s_i, so its exponential factorises there. With the
stocks sorted by t, each softmax is one suffix sum plus one prefix sum. Relative to stock i's largest logit:

    above the split:  exp(t_j - top)
    below the split:  exp(SLOPE (t_j - top)) exp((SLOPE - 1) max(s_i + top, 0))

where top is the largest t. No factor exceeds 1 and the total is at least 1, however large the logits.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from resgat.data.arrays import kernel

SLOPE = 0.2


class GraphAttention(nn.Module):
    """A GAT layer with concatenated heads. Its parameters are those of torch-geometric's `GATConv`."""

    def __init__(self, in_features: int, out_features: int, heads: int = 1) -> None:
        super().__init__()
        self.heads, self.out_features = heads, out_features
        self.lin = nn.Linear(in_features, heads * out_features, bias=False)
        self.att_src = nn.Parameter(torch.empty(1, heads, out_features))
        self.att_dst = nn.Parameter(torch.empty(1, heads, out_features))
        self.bias = nn.Parameter(torch.zeros(heads * out_features))
        for weights in (self.lin.weight, self.att_src[0], self.att_dst[0]):
            nn.init.xavier_uniform_(weights)

    def forward(self, x: Tensor, mask: Tensor | None = None, groups: Tensor | None = None) -> Tensor:
        """Each row of `x`, `[stock, feature]` or `[day, stock, feature]`, attends over all rows of its day.

        `mask` is False for padding, whose output is 0. `groups`, integers from 0, limit attention to equal ones.
        """
        shape = x.shape[:-1]
        groups = x.new_zeros(shape, dtype=torch.long) if groups is None else groups.long()
        if x.dim() == 3:
            groups = groups * len(x) + torch.arange(len(x), device=x.device)[:, None]
        if mask is None:
            return self._attend(x.flatten(0, -2), groups.flatten()).unflatten(0, shape)
        out = x.new_zeros(*shape, len(self.bias))
        out[mask] = self._attend(x[mask], groups[mask])
        return out

    def along_edges(self, x: Tensor, edge_index: Tensor) -> Tensor:
        """Each row attends over itself and the sources, `edge_index[0]`, of its incoming edges."""
        from torch_geometric.nn import GATConv

        # One template a call: functional_call swaps parameters in place, which threads must not share.
        with torch.device("meta"):
            template = GATConv(self.lin.in_features, self.out_features, self.heads, negative_slope=SLOPE)
        return torch.func.functional_call(template, dict(self.named_parameters()), (x, edge_index))

    def alone(self, x: Tensor) -> Tensor:
        """The same layer with no edges: each row attends only to itself."""
        return self.lin(x) + self.bias

    def _attend(self, x: Tensor, groups: Tensor) -> Tensor:
        h = self.lin(x).unflatten(1, (self.heads, self.out_features))
        s, t = (h * self.att_dst).sum(-1), (h * self.att_src).sum(-1)
        attend = _Fused.apply if x.device.type == "cpu" else attend_with_tensors
        return attend(h, s, t, groups).flatten(1) + self.bias


def attend_with_tensors(h: Tensor, s: Tensor, t: Tensor, groups: Tensor) -> Tensor:
    """The sorted form in tensor operations, for any device. Groups are padded to the largest."""
    members = groups.argsort(stable=True).split(groups.unique(return_counts=True)[1].tolist())
    rows = pad_sequence(list(members), batch_first=True, padding_value=-1)
    real = rows >= 0
    values = torch.cat([h, torch.ones_like(h[..., :1])], -1)[rows].transpose(1, 2)
    s = s[rows].transpose(1, 2).contiguous()
    t, order = t[rows].masked_fill(~real[..., None], -torch.inf).transpose(1, 2).contiguous().sort()
    values, top = values.take_along_dim(order[..., None], 2), t[..., -1:].detach()
    above = nn.functional.pad(((t - top).exp()[..., None] * values).flip(2).cumsum(2).flip(2), (0, 0, 0, 1))
    below = nn.functional.pad(((SLOPE * (t - top)).exp()[..., None] * values).cumsum(2), (0, 0, 1, 0))
    split = torch.searchsorted(t.detach(), -s.detach(), right=True)[..., None]
    damping = ((SLOPE - 1) * (s + top).relu()).exp()[..., None]
    sums = above.take_along_dim(split, 2) + damping * below.take_along_dim(split, 2)
    out = (sums[..., :-1] / sums[..., -1:]).transpose(1, 2)[real]
    return out[rows[real].argsort()]


class _Fused(torch.autograd.Function):
    """The sorted form as one compiled pass each way, for the CPU."""

    @staticmethod
    def forward(ctx: Any, h: Tensor, s: Tensor, t: Tensor, groups: Tensor) -> Tensor:
        codes, keys = groups.numpy(), t.detach().numpy()
        order = np.argsort(keys.T)
        order = np.take_along_axis(order, np.argsort(codes[order], kind="stable"), axis=1)
        bounds = np.flatnonzero(np.diff(codes[order[0]], prepend=-1, append=-1))
        out, *saved = _forward(h.detach().numpy(), s.detach().numpy(), keys, np.ascontiguousarray(order), bounds)
        ctx.saved = saved
        ctx.save_for_backward(h, result := torch.from_numpy(out))
        return result

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple:
        h, out = (tensor.detach().numpy() for tensor in ctx.saved_tensors)
        return *map(torch.from_numpy, _backward(gradient.contiguous().numpy(), h, out, *ctx.saved)), None


@kernel
def _forward(h: np.ndarray, s: np.ndarray, t: np.ndarray, order: np.ndarray, bounds: np.ndarray) -> tuple:
    """`order[head]` sorts the rows by group and then t; `bounds` are the edges of the groups in it."""
    rows, heads, size = h.shape
    out, from_below = np.empty_like(h), np.empty((rows, heads, size + 1), h.dtype)
    splits, factors = np.empty((heads, rows), np.int64), np.empty((heads, rows, 4))
    above, below = np.empty((rows + 1, size + 1)), np.empty((rows + 1, size + 1))
    for head in range(heads):
        for group in range(len(bounds) - 1):
            members = order[head, bounds[group] : bounds[group + 1]]
            keys, count = t[:, head][members], len(members)
            top, factor = np.float64(keys[-1]), factors[head]
            above[count], below[0] = 0.0, 0.0
            for place, j in enumerate(members):
                factor[j, 1] = weight = np.exp(SLOPE * (keys[place] - top))
                for d in range(size):
                    below[place + 1, d] = below[place, d] + weight * h[j, head, d]
                below[place + 1, size] = below[place, size] + weight
            for place in range(count - 1, -1, -1):
                j = members[place]
                factor[j, 0] = weight = np.exp(keys[place] - top)
                for d in range(size):
                    above[place, d] = above[place + 1, d] + weight * h[j, head, d]
                above[place, size] = above[place + 1, size] + weight
            for i in members:
                splits[head, i] = split = np.searchsorted(keys, -s[i, head], side="right")
                damping = np.exp((SLOPE - 1) * max(s[i, head] + top, 0.0))
                factor[i, 2] = upper = 1 / (above[split, size] + damping * below[split, size])
                factor[i, 3] = lower = upper * damping
                for d in range(size + 1):
                    from_below[i, head, d] = lower * below[split, d]
                for d in range(size):
                    out[i, head, d] = upper * above[split, d] + lower * below[split, d]
    return out, from_below, splits, factors, order, bounds


@kernel
def _backward(
    gradient: np.ndarray,
    h: np.ndarray,
    out: np.ndarray,
    from_below: np.ndarray,
    splits: np.ndarray,
    factors: np.ndarray,
    order: np.ndarray,
    bounds: np.ndarray,
) -> tuple:
    """Each stock's gradient is dropped at its split, and running sums carry it to the stocks on either side."""
    rows, heads, size = h.shape
    dh, ds, dt = np.empty_like(h), np.empty((rows, heads), h.dtype), np.empty((rows, heads), h.dtype)
    above, below = np.empty((rows + 1, size + 1)), np.empty((rows + 1, size + 1))
    for head in range(heads):
        for group in range(len(bounds) - 1):
            members, factor = order[head, bounds[group] : bounds[group + 1]], factors[head]
            count = len(members)
            above[: count + 1], below[: count + 1] = 0.0, 0.0
            for i in members:
                split, along_out, along_below = splits[head, i], 0.0, 0.0
                for d in range(size):
                    g = gradient[i, head, d]
                    along_out, along_below = along_out + g * out[i, head, d], along_below + g * from_below[i, head, d]
                    above[split, d] += factor[i, 2] * g
                    below[split, d] += factor[i, 3] * g
                above[split, size] += factor[i, 2] * along_out
                below[split, size] += factor[i, 3] * along_out
                ds[i, head] = (SLOPE - 1) * (along_below - along_out * from_below[i, head, size])
            for place in range(count):
                for d in range(size + 1):
                    above[place + 1, d] += above[place, d]
                    below[count - 1 - place, d] += below[count - place, d]
            for place, j in enumerate(members):
                total = -factor[j, 0] * above[place, size] - SLOPE * factor[j, 1] * below[place + 1, size]
                for d in range(size):
                    upper, lower = factor[j, 0] * above[place, d], factor[j, 1] * below[place + 1, d]
                    dh[j, head, d] = upper + lower
                    total += (upper + SLOPE * lower) * h[j, head, d]
                dt[j, head] = total
    return dh, ds, dt
