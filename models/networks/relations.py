"""Attention over several relations at once, in O(N), with weights that depend on who is asking.

Each relation parts the day's stocks into groups. Each stock has, for each relation, a query and a key: its shares in
a few learnt kinds. Stock i gives every other stock j of its group the weight query_i . key_j. That is a sum over the
kinds, so each group needs only one total for each kind. Under the relation that links every stock, the kinds are
learnt groups.
"""

import torch
from torch import Tensor, nn


class RelationalAttention(nn.Module):
    def __init__(self, features: int, relations: int, kinds: int, message_size: int) -> None:
        super().__init__()
        self.relations, self.kinds = relations, kinds
        self.query_and_key = nn.Linear(features, 2 * relations * kinds)
        self.message = nn.Linear(features, message_size)
        self.passed: Tensor
        self.register_buffer("passed", torch.ones(features))
        """1 for the factors that messages are made of."""

    def forward(self, x: Tensor, groups: Tensor) -> Tensor:
        """`[row, relation x message]`. `groups` is `[row, relation]`, and no two relations or days share a code."""
        query, key = self._shares(x)
        scale = (len(self.passed) / self.passed.sum()).sqrt()
        messages = nn.functional.linear(x, scale * self.passed * self.message.weight, self.message.bias)
        sent = key[..., None] * nn.functional.pad(messages, (0, 1), value=1.0)[:, None, None]
        sent, groups = sent.flatten(0, 1), groups.flatten()
        totals = sent.new_zeros(int(groups.max()) + 1, *sent.shape[1:]).index_add_(0, groups, sent)
        heard = (query.flatten(0, 1)[..., None] * (totals.index_select(0, groups) - sent)).sum(1)
        # One silent neighbour of mean weight is counted in, so that a few are believed less than many.
        return (heard[:, :-1] / (heard[:, -1:] + 1 / self.kinds)).view(len(x), -1)

    def weights(self, x: Tensor, groups: Tensor, listeners: Tensor) -> Tensor:
        """`[relation, listener, source]`, as `forward` applies them."""
        query, key = self._shares(x)
        linked = (groups.T[:, listeners, None] == groups.T[:, None]) & (
            listeners[:, None] != torch.arange(len(x), device=x.device)
        )
        weights = torch.einsum("irk,jrk->rij", query[listeners], key) * linked
        return weights / (weights.sum(-1, keepdim=True) + 1 / self.kinds)

    def _shares(self, x: Tensor) -> tuple[Tensor, ...]:
        return self.query_and_key(x).view(len(x), 2, self.relations, self.kinds).softmax(-1).unbind(1)
