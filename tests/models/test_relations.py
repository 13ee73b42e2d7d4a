import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from resgat.models.networks.graphs import StockGraph
from resgat.models.networks.relations import RelationalAttention
from resgat.models.settings import NetworkSettings
from tests.build import panel_of


def by_pairs(layer, x, groups):
    """One listener, relation and source at a time."""
    shares = layer.query_and_key(x).view(len(x), 2, groups.shape[1], -1).softmax(-1)
    messages, out = layer.message(x), torch.zeros(len(x), groups.shape[1], layer.message.out_features)
    for i, relation in np.ndindex(groups.shape):
        sources = [j for j in range(len(x)) if j != i and groups[j, relation] == groups[i, relation]]
        weights = [shares[i, 0, relation] @ shares[j, 1, relation] for j in sources]
        total = sum(weight * messages[j] for weight, j in zip(weights, sources, strict=True))
        out[i, relation] = total / (sum(weights) + 1 / layer.kinds)
    return out


@given(st.integers(0, 1000), st.integers(1, 12), st.integers(1, 3), st.integers(1, 4))
def test_totals_by_group_give_what_every_pair_would(seed, stocks, relations, kinds):
    torch.manual_seed(seed)
    layer, x = RelationalAttention(5, relations, kinds, 3), 3 * torch.randn(stocks, 5)
    groups = torch.randint(3, (stocks, relations)) * relations + torch.arange(relations)
    expected = by_pairs(layer, x, groups)
    torch.testing.assert_close(layer(x, groups), expected.flatten(1), atol=1e-5, rtol=1e-4)
    shown = layer.weights(x, groups, torch.arange(stocks)) @ layer.message(x)
    torch.testing.assert_close(shown.transpose(0, 1), expected, atol=1e-5, rtol=1e-4)


def test_two_listeners_can_favour_different_sources():
    """In GAT all listeners rank the sources alike."""
    layer, x = RelationalAttention(1, 1, 2, 1), torch.tensor([[1.0], [-1.0], [1.0], [-1.0]])
    with torch.no_grad():
        layer.query_and_key.weight.copy_(torch.tensor([[3.0], [-3.0], [3.0], [-3.0]]))
    weights = layer.weights(x, torch.zeros(4, 1, dtype=torch.long), torch.arange(2))[0]
    assert weights[0, 2] > 10 * weights[0, 3] and weights[1, 3] > 10 * weights[1, 2]


def test_only_the_chosen_factors_are_passed_on():
    layer, x, groups = RelationalAttention(2, 1, 1, 3), torch.randn(6, 2), torch.zeros(6, 1, dtype=torch.long)
    layer.passed[1] = 0
    assert_allclose(layer(x, groups).detach(), layer(x * torch.tensor([1, 5]), groups).detach(), atol=1e-6)
    assert not torch.allclose(layer(x, groups), layer(x * torch.tensor([5, 1]), groups))


def test_clusters_find_stocks_that_move_together_from_past_returns_alone():
    rng, theme = np.random.default_rng(0), np.arange(60) // 30
    returns = rng.normal(0, 0.01, (100, 2))[:, theme] + rng.normal(0, 0.005, (100, 60))

    def clusters(returns):
        panel = panel_of({f"S{n:02}": list(closes) for n, closes in enumerate(100 * np.cumprod(1 + returns, 0).T)})
        return StockGraph(panel, NetworkSettings(relations=["correlation"])).groups(70, np.arange(60))[:, 0]

    assert_array_equal(clusters(returns), theme)
    returns[71:] = rng.normal(0, 0.05, (29, 60))
    assert_array_equal(clusters(returns), theme)
