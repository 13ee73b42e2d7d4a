"""Each option of the networks' training, on a market that is built to need it."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

from resgat.models.catalogue import MODELS
from resgat.models.networks.regimes import regime
from resgat.models.samples import Dataset
from resgat.models.settings import NetworkSettings, RidgeSettings
from resgat.models.splits import Fold
from resgat.pipeline import Config
from resgat.pipeline.engine.cluster import gpus_for
from resgat.pipeline.engine.fitting import Task
from tests.models.test_predictors import dataset_of

FOLD = Fold(range(60, 460), range(460, 460), range(460, 600))


@pytest.fixture(scope="module")
def blank():
    """Three factors of pure noise, to plant labels on."""
    dataset = dataset_of(dict.fromkeys("abc", "returns"), stocks=60, days=600)
    values = np.random.default_rng(0).standard_normal(dataset.features.values.shape, np.float32)
    return replace(dataset, features=replace(dataset.features, values=values))


def planted(blank, truth, values=None, weights=None):
    noise = np.random.default_rng(1).standard_normal(truth.shape)
    features = blank.features if values is None else replace(blank.features, values=values.astype(np.float32))
    return Dataset(blank.panel, features, (truth + noise).astype(np.float32), weights)


def network(name="mlp", **settings):
    return MODELS[name].build(NetworkSettings(**{"seeds": 1, "factor_dropout": 0} | settings), 3, 0)


def agreement(predictor, dataset, truth):
    dataset.fit(predictor, FOLD)
    return np.corrcoef(predictor.predict(dataset.samples(FOLD.test)), truth[dataset.features.rows(FOLD.test)])[0, 1]


def test_regimes_follow_a_factor_that_pays_in_rising_markets_and_loses_in_falling_ones(blank):
    rising = np.sign([regime(blank.panel, day)[0] for day in range(600)])
    truth = 0.3 * blank.features.values[:, 0] * rising[blank.features.day]
    plain, weighed = (agreement(network(regimes=on), planted(blank, truth), truth) for on in (False, True))
    assert abs(plain) < 0.3 and weighed > 0.6


def test_adversarial_noise_ignores_a_faint_pattern_that_does_not_last(blank):
    """In training, the small gap between two factors gives the label away. Afterwards the gap is noise."""
    x, noise = blank.features.values.copy(), np.random.default_rng(1).standard_normal(len(blank.labels))
    truth = 0.3 * x[:, 0]
    x[:, 2] = x[:, 1] + 0.1 * np.where(blank.features.day < FOLD.test.start, noise, x[:, 2])
    dataset = planted(blank, truth, x)
    plain, robust = (agreement(network(adversarial_noise=size), dataset, truth) for size in (0, 0.1))
    assert plain < 0.6 and robust > 0.9


def test_each_horizon_has_its_own_output_and_ridge_takes_the_slow_ones(blank):
    x = blank.features.values
    dataset = planted(blank, x[:, :2])
    dataset.fit(predictor := network(), FOLD)
    test = dataset.samples(FOLD.test)
    outputs = predictor.networks[0](predictor.batches(test).of(test.days)).detach().numpy()
    assert np.corrcoef(outputs.T, test.x[:, :2].T)[:2, 2:] == pytest.approx(np.eye(2), abs=0.1)
    for slow, expected in {True: [0, 1, 0], False: [0.5, 0.5, 0]}.items():
        dataset.fit(ridge := MODELS["ridge"].build(RidgeSettings(penalty=1e-6, slow=slow), 3, 0), FOLD)
        assert ridge.weights == pytest.approx(expected, abs=0.03)


@pytest.mark.parametrize("name", ["mlp", "ridge", "lightgbm", "xgboost"])
def test_heavy_rows_decide(blank, name):

    heavy, x = blank.features.stock % 3 == 0, blank.features.values[:, 0]
    dataset = planted(blank, np.where(heavy, x, -x), weights=np.where(heavy, 2.5, 0.25).astype(np.float32))
    assert agreement(MODELS[name].build(MODELS[name].settings(Config()), 3, 0), dataset, x) > 0.8


def test_a_warm_start_keeps_what_was_learnt_from_a_sample_of_the_days(blank, tmp_path):
    truth = 0.2 * blank.features.values[:, 0] * blank.features.values[:, 1]
    dataset, first = planted(blank, truth), network(epochs=3)
    dataset.fit(first, FOLD)
    first.save(tmp_path)
    (warm := network(warm_epochs=0.02)).load(tmp_path)
    assert agreement(warm, dataset, truth) > 0.8
    assert not torch.equal(warm.networks[0].layers[0].weight, first.networks[0].layers[0].weight)


@pytest.mark.parametrize("name", ["gru", "lstm"])
def test_weights_that_share_one_buffer_as_under_cudnn_can_be_saved(blank, tmp_path, name):
    predictor = network(name)
    weights = list(predictor.networks[0].memory.parameters())
    torch.nn.utils.vector_to_parameters(torch.nn.utils.parameters_to_vector(weights), weights)
    assert len({weight.untyped_storage().data_ptr() for weight in weights}) == 1
    predictor.save(tmp_path)
    (loaded := network(name)).load(tmp_path)
    assert_array_equal(*(blank.score(each, range(100, 103)) for each in (predictor, loaded)))


def test_on_a_cluster_with_gpus_each_networks_fold_asks_for_its_own():
    tasks = [Task("", each, 0, FOLD, None) for each in (NetworkSettings(), NetworkSettings(device="cpu"), None)]
    assert [gpus_for(task, {"CPU": 8, "GPU": 2}) for task in tasks] == [1, 0, 0]
    assert gpus_for(tasks[0], {"CPU": 8}) == 0
