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

from resgat.models.networks.attention_kernels import SLOPE, backward, forward, logits

COMPILED_FOR = ["cpu"]


class GraphAttention(nn.Module):
    """A GAT layer with concatenated heads. Its parameters are those of torch-geometric's `GATConv`.

    Args:
        in_features: The size of each stock's input.
        out_features: The size of each head's output.
        heads: How many there are.

    Example:
        GraphAttention(101, 16, heads=4)(torch.randn(500, 101))  # [500, 64]
    """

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
        if x.dim() == 2 and mask is None:
            return self._attend(x, None if groups is None else groups.long())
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

    def _attend(self, x: Tensor, groups: Tensor | None) -> Tensor:
        if x.device.type in COMPILED_FOR:
            return _Fused.apply(self.lin(x), self.att_dst, self.att_src, self.bias, groups)
        h = self.lin(x).unflatten(1, (self.heads, self.out_features))
        s, t = (h * self.att_dst).sum(-1), (h * self.att_src).sum(-1)
        groups = x.new_zeros(len(x), dtype=torch.long) if groups is None else groups
        return attend_with_tensors(h, s, t, groups).flatten(1) + self.bias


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
    """All that follows the linear map, as one compiled pass each way, for the CPU."""

    @staticmethod
    def forward(ctx: Any, h: Tensor, att_dst: Tensor, att_src: Tensor, bias: Tensor, groups: Tensor | None) -> Tensor:
        heads, size = att_dst.shape[1:]
        values, to, of, offset = (tensor.detach().numpy() for tensor in (h, att_dst, att_src, bias))
        values = values.reshape(len(h), heads, size)
        s, t = logits(values, to[0], of[0])
        order, bounds = np.argsort(t), np.array([0, len(h)][: len(h) + 1])
        if groups is not None:
            codes = groups.numpy()
            order = np.take_along_axis(order, np.argsort(codes[order], kind="stable"), axis=1)
            bounds = np.flatnonzero(np.diff(codes[order[0]], prepend=-1, append=-1))
        out, *saved = forward(values, s, t, offset.reshape(heads, size), order, bounds)
        ctx.saved = *saved, order, bounds
        ctx.save_for_backward(h, att_dst, att_src)
        return torch.from_numpy(out.reshape(h.shape))

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple:
        h, to, of = (tensor.detach().numpy() for tensor in ctx.saved_tensors)
        shape = len(h), *to.shape[1:]
        dh, rest = backward(gradient.contiguous().numpy().reshape(shape), h.reshape(shape), to[0], of[0], *ctx.saved)
        parts = dh.reshape(h.shape), rest[:1], rest[1:2], rest[2].ravel()
        return *map(torch.from_numpy, parts), None
