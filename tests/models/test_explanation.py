from dataclasses import replace

import numpy as np
import pytest
import torch

from resgat.factors import FactorSettings, compute_features
from resgat.factors.preprocessing import Fill, Normalise, preprocess
from resgat.models.catalogue import find_model
from resgat.models.explain.contributions import contributions, stand_in
from resgat.models.explain.inspection import attention_to_groups, scores_by_seed
from resgat.models.networks.graphs import StockGraph
from resgat.models.samples import Dataset
from resgat.models.settings import NetworkSettings
from tests.pipeline.small import FORMULAS

DAY = range(200, 201)


@pytest.fixture(scope="module")
def dataset(panel):
    features = preprocess(
        compute_features(panel, FactorSettings(sets=[], formulas=FORMULAS)), panel, [Fill(), Normalise()]
    )
    features.values[:] += np.float32([1, -2, 3])  # So that a factor's mean is not 0.
    return Dataset(panel, features, np.zeros(len(features.day), np.float32))


def network(name, **changes):
    """Untrained weights serve as well as any."""
    return find_model(name).build(NetworkSettings(device="cpu", **changes), len(FORMULAS), 0)


def test_a_linear_models_contributions_are_weight_times_distance_from_the_mean(dataset):
    class Linear:
        def predict(self, samples):
            return samples.x @ [2.0, 0.0, -1.0]

    day, rows = dataset.samples(DAY), np.array([3, 7])
    expected = (day.x[rows] - day.x.mean(axis=0)) * [2, 0, -1]
    np.testing.assert_allclose(contributions(Linear(), day, rows), expected, atol=1e-5)


def test_a_stand_in_finds_linear_scores_and_owns_up_to_others(dataset):
    samples = dataset.samples(range(200, 240))
    linear, fit = stand_in(samples, samples.x @ [2.0, 0.0, -1.0] + samples.day)
    assert linear.weights == pytest.approx([2, 0, -1], abs=1e-3) and fit == pytest.approx(1)
    assert stand_in(samples, np.cos(9 * samples.x[:, 0]))[1] < 0.05
    assert np.isnan(stand_in(samples, np.full(len(samples.x), np.nan))[1])


@pytest.mark.parametrize(("name", "changes"), [("resgat", {"graph": "industry", "loss": "ic"}), ("gru", {})])
def test_a_networks_contributions_are_those_of_scoring_changed_data(dataset, name, changes):
    predictor, day = network(name, **changes), dataset.samples(DAY)
    found = contributions(predictor, day, np.arange(len(day.x)))
    for factor in range(len(FORMULAS)):
        values = dataset.features.values.copy()
        values[:, factor] = day.x[:, factor].mean()
        changed = replace(dataset, features=replace(dataset.features, values=values)).samples(DAY)
        whole = dataset.panel.in_universe[196:201, day.stock].all(
            axis=0
        )  # A gap in a history is 0, whatever the values.
        expected = predictor.predict(day) - predictor.predict(changed)
        np.testing.assert_allclose(found[whole, factor], expected[whole], atol=1e-4)
        assert np.abs(expected).max() > 1e-3


@pytest.mark.parametrize("loss", ["mse", "ic"])
def test_the_seeds_average_to_the_score_and_the_shared_part_is_what_gat_would_give(dataset, loss):
    predictor, samples = network("resgat", loss=loss, graph="industry"), dataset.samples(range(200, 203))
    seeds, shared = scores_by_seed(predictor, samples)
    np.testing.assert_allclose(seeds.mean(axis=0), predictor.predict(samples), atol=1e-4)
    assert len(seeds) == 2 and not np.allclose(*seeds)
    for own in predictor.networks:
        for parameter in own.own_return[-1].parameters():
            torch.nn.init.zeros_(parameter)
    alone, _ = scores_by_seed(predictor, samples)
    if loss == "mse":
        np.testing.assert_allclose(shared, alone, atol=1e-6)
    assert np.corrcoef(shared[0, samples.days[0]], alone[0, samples.days[0]])[0, 1] == pytest.approx(1)


@pytest.mark.parametrize("graph", ["all", "industry", "correlation"])
def test_attention_between_groups_is_that_of_torch_geometric(dataset, graph):
    from torch_geometric.nn import GATConv

    predictor, day = network("gat", graph=graph, seeds=1), dataset.samples(DAY)
    graph, groups = StockGraph(dataset.panel, predictor.settings), np.arange(len(day.x)) % 3
    codes = graph.groups(DAY[0], day.stock)
    edges = graph.edges(DAY[0], day.stock) if graph.sparse else np.array(np.nonzero(codes[:, None] == codes))
    reference = GATConv(len(FORMULAS), 16, 4)
    reference.load_state_dict(predictor.networks[0].attention.state_dict())
    _, (edges, weights) = reference(torch.tensor(day.x), torch.tensor(edges).long(), return_attention_weights=True)
    expected = np.zeros((len(day.x), 3))
    np.add.at(expected, (edges[1].numpy(), groups[edges[0]]), weights.detach().mean(1).numpy())
    np.testing.assert_allclose(attention_to_groups(predictor, day, groups)[1], expected, atol=1e-5)
