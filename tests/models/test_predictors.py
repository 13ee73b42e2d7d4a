from dataclasses import replace

import lightgbm
import numpy as np
import polars as pl
import pytest
import sklearn.linear_model
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import rankdata, zscore

from resgat.data import InputError, SimulationSettings, build_panel, simulate
from resgat.factors.features import FactorSettings, compute_features
from resgat.factors.preprocessing import Normalise, preprocess
from resgat.factors.statistics import daily_ic
from resgat.models.catalogue import MODELS, find_model
from resgat.models.labels import LabelSettings, training_labels
from resgat.models.networks.architectures import Batch, ResGAT
from resgat.models.networks.graphs import StockGraph
from resgat.models.samples import Dataset
from resgat.models.settings import NetworkSettings
from resgat.models.splits import Fold
from resgat.models.trees.lightgbm import _Rows
from resgat.pipeline import Config

pytestmark = pytest.mark.slow

FORMULAS = {"reversal": "decay_linear(returns, 12)", "surge": "log(fill(volume / (volume > 0), adv40) / adv40)"}
FOLD = Fold(range(40, 240), range(246, 280), range(286, 330))
NAMES = [
    *(name for name in MODELS if not name.endswith(("-edges", "-all", "-relations"))),
    "sklearn-RandomForestRegressor",
    "sklearn-SVR",
]
QUICK = {"network": {"epochs": 2, "seeds": 2, "learning_rate": 0.003}, "sklearn": {"max_rows": 500}}
WEAKER = [
    "equal_blend",
    "gat",
    "gat-industry",
    "gat-correlation",
]  # They weigh noise as signal, or other stocks' factors.
PATIENT = {
    "epochs": 8,
    "seeds": 2,
    "learning_rate": 0.02,
}  # GAT has to learn to attend to stocks like the one it scores.


def dataset_of(formulas=FORMULAS, **simulation):
    panel = build_panel(simulate(SimulationSettings(**simulation)).data)
    features = preprocess(compute_features(panel, FactorSettings(sets=[], formulas=formulas)), panel, [Normalise()])
    return Dataset(
        panel, features, training_labels(panel, features, LabelSettings(horizons=[5], price="open", neutralise=[]))
    )


def build(name, dataset, seed=0, **config):
    model = find_model(name)
    return model.build(model.settings(Config(**QUICK | config)), len(dataset.features.names), seed)


def fitted(name, dataset, fold=FOLD, **options):
    dataset.fit(predictor := build(name, dataset, **options), fold)
    return predictor


def rank_ic(predictor, dataset, days=FOLD.test):
    returns = dataset.panel.forward_returns(5)[days.start : days.stop]
    return np.nanmean(daily_ic(dataset.score(predictor, days), returns)[1])


@pytest.fixture(scope="module")
def dataset():
    """A strong signal beside an empty factor, a constant one, and missing labels."""
    formulas = FORMULAS | {"empty": "close / 0", "constant": "1"}
    dataset = dataset_of(formulas, stocks=48, days=330, own_signal=0.4, neighbour_signal=0.0)
    dataset.labels[::7] = dataset.labels[dataset.features.day == 100] = np.nan
    return dataset


@pytest.mark.parametrize("name", NAMES)
def test_a_model_finds_the_signal_scores_every_member_and_reloads(name, dataset, tmp_path):
    predictor = fitted(name, dataset, **({"network": PATIENT} if name.startswith("gat") else {}))
    scores = dataset.score(predictor, FOLD.test)
    assert_array_equal(np.isfinite(scores), dataset.panel.in_universe[286:])
    assert np.nanstd(scores) > 0
    assert rank_ic(predictor, dataset) > (0.05 if name in WEAKER else 0.1)
    predictor.save(tmp_path)
    assert {file.suffix for file in tmp_path.iterdir()} <= {".safetensors", ".txt", ".ubj", ".npy", ".skops"}
    (loaded := build(name, dataset, seed=5)).load(tmp_path)
    assert_array_equal(dataset.score(loaded, FOLD.test), scores)


@pytest.mark.parametrize("name", ["resgat", "lightgbm", "xgboost"])
def test_the_seed_decides_the_scores(name, dataset):
    first, again, other = (dataset.score(fitted(name, dataset, seed=seed), FOLD.test) for seed in (1, 1, 2))
    assert_array_equal(first, again)
    assert not np.array_equal(first, other, equal_nan=True)


def test_lightgbm_fed_by_days_grows_the_trees_that_one_array_gives(dataset, monkeypatch):
    monkeypatch.setattr(_Rows, "batch_size", 100)  # Batches then begin and end inside days.
    predictor = fitted("lightgbm", dataset, FOLD._replace(valid=range(246, 246)))
    train, test = dataset.samples(FOLD.train), dataset.samples(FOLD.test)
    rows = train.labelled & ((FOLD.train[-1] - train.day) % predictor.settings.day_step == 0)
    whole = lightgbm.train(predictor.params, lightgbm.Dataset(train.x[rows], train.y[rows]), predictor.settings.rounds)
    assert_array_equal(predictor.predict(test), whole.predict(test.x))


@pytest.mark.parametrize(
    "options",
    [
        {"loss": "ic"},
        {"batch_days": 4, "average_epochs": 0.5, "factor_dropout": 0.2},
        {"graph": "correlation", "batch_days": 4},
    ],
)
def test_other_ways_of_training_learn_too(dataset, options):
    assert rank_ic(fitted("resgat", dataset, network=QUICK["network"] | options), dataset) > 0.1


@pytest.mark.parametrize("graph", ["relations", "all", "industry", "correlation"])
def test_days_in_one_batch_stay_apart(dataset, graph):
    predictor, samples = fitted(f"resgat-{graph}", dataset), dataset.samples(range(200, 203))
    network, batch = predictor.networks[0].eval(), predictor.batches(samples).of
    apart = torch.cat([network(batch([rows])) for rows in samples.days])
    torch.testing.assert_close(network(batch(samples.days)), apart)


def test_early_stopping_keeps_the_best_epoch(dataset):
    """Validation labels of the opposite sign make every further epoch worse."""
    contrary = replace(dataset, labels=np.where(dataset.features.day >= 246, -dataset.labels, dataset.labels))
    one, many = (fitted("mlp", contrary, network={"epochs": epochs, "learning_rate": 1e-4}) for epochs in (1, 10_000))
    assert_array_equal(contrary.score(one, FOLD.test), contrary.score(many, FOLD.test))


@pytest.mark.parametrize(
    ("name", "recovers"),
    [
        ("resgat-relations", True),
        ("resgat-industry", True),
        ("gat-industry", True),
        ("resgat-correlation", True),
        ("mlp", False),
        ("resgat-none", False),
    ],
)
def test_only_a_graph_recovers_the_neighbours_signal(name, recovers):
    dataset = dataset_of({"surge": FORMULAS["surge"]}, stocks=96, days=600, own_signal=0.0, neighbour_signal=0.2)
    fold = Fold(range(40, 350), range(0), range(356, 600))
    network = {"epochs": 2, "seeds": 1, "neighbours": 5, "correlation_days": 300}
    found = rank_ic(fitted(name, dataset, fold, network=network), dataset, fold.test)
    assert found > 0.06 if recovers else abs(found) < 0.03


def test_resgat_is_the_published_formula():
    network, x = ResGAT(6, 2, NetworkSettings()).eval(), torch.randn(9, 6)
    gathered = torch.nn.functional.elu(network.attention(x))
    own = network.own_return(network.own_input(x - network.explained(gathered)))
    found = network(Batch(x, x[:, :2], x[:, 0], [9], torch.zeros(9)))
    torch.testing.assert_close(found, network.shared_return(gathered) + own)


def test_ridge_agrees_with_scikit_learn(dataset):
    train = dataset.samples(FOLD.train)
    rows = pl.DataFrame(np.column_stack([train.x, train.y]), orient="row").with_columns(day=train.day).drop_nans()
    centred = rows.select(pl.exclude("day") - pl.exclude("day").mean().over("day")).to_numpy()
    expected = sklearn.linear_model.Ridge(0.05 * len(rows)).fit(centred[:, :-1], centred[:, -1]).coef_
    assert_allclose(fitted("ridge", dataset).weights, expected, atol=1e-5)


def test_labels_are_ranks_of_open_to_open_returns_averaged_over_horizons(dataset):
    panel, features = dataset.panel, dataset.features
    rows = features.days[50]
    opens = panel.adjusted("open")[:, features.stock[rows]]
    bought = np.where(panel.traded[51, features.stock[rows]], opens[51], np.nan)
    ranks = [rankdata(opens[end] / bought, nan_policy="omit") for end in (53, 61)]
    expected = ((np.mean(ranks, axis=0) - 0.5) / np.isfinite(bought).sum() - 0.5) * np.sqrt(12)
    settings = LabelSettings(horizons=[2, 10], price="open", transform="rank", neutralise=[])
    assert_allclose(training_labels(panel, features, settings)[rows], expected, atol=1e-6)
    returns = np.array([opens[end] / bought for end in (53, 61)])
    clipped = zscore(zscore(returns, axis=1, nan_policy="omit").clip(-3, 3), axis=1, nan_policy="omit").mean(axis=0)
    both = training_labels(panel, features, settings.changed(transform="both"))[rows]
    assert_allclose(both, (expected + clipped) / 2, atol=0.03)
    net = training_labels(panel, features, LabelSettings(price="open", neutralise=["industry", "size"]))[rows]
    industries = panel.industries[50, features.stock[rows]]
    assert_allclose(np.bincount(industries, np.nan_to_num(net))[np.bincount(industries) > 2], 0, atol=1e-5)
    alone = replace(panel, groups=dict.fromkeys(panel.groups, np.indices(panel.close.shape)[1]))
    assert np.nanstd(training_labels(alone, features, LabelSettings(price="open"))[rows]) > 0.5
    assert abs(np.nansum(net * np.log(panel.float_cap[50, features.stock[rows]]))) < 1e-3


def test_history_is_the_stocks_own_past(dataset):
    samples = dataset.samples(range(1, 2))
    history = samples.history(slice(0, 1), 3)[0]
    assert_array_equal(history, [np.zeros(4), dataset.features.values[0], samples.x[0]])


def test_a_listed_edge_holds_between_its_dates(dataset, tmp_path):
    panel, file = dataset.panel, tmp_path / "edges.csv"
    file.write_text(
        f"source,target,start,end\n{panel.symbols[4]},{panel.symbols[2]},{panel.dates[5]},{panel.dates[6]}\n"
    )
    graph, stocks = StockGraph(panel, NetworkSettings(graph="edges", edges=file)), np.array([2, 3, 4])
    assert [graph.edges(day, stocks).T.tolist() for day in range(4, 8)] == [[], [[2, 0]], [[2, 0]], []]
    file.write_text("source,target,start,end\nX,Y,2020-01-01,\n")
    with pytest.raises(InputError, match="no edge joins"):
        StockGraph(panel, NetworkSettings(graph="edges", edges=file))
