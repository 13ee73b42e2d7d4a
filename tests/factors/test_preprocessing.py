import copy

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from resgat.data import build_panel
from resgat.factors.features import FactorSettings, compute_features
from resgat.factors.preprocessing import Drop, Fill, Neutralise, Normalise, Winsorise, preprocess
from resgat.pipeline import Config
from tests.build import cut, scramble

FORMULAS = {"gappy": "returns / (close > open)", "tied": "sign(returns)", "wide": "volume", "late": "delta(close, 30)"}
SETTINGS = FactorSettings(sets=[], formulas=FORMULAS)


def mad_clip(x):
    mad = 1.4826 * (x - x.median()).abs().median()
    return x.clip(x.median() - 3 * mad, x.median() + 3 * mad) if mad > 0 else std_clip(x, 3)


def std_clip(x, width):
    return x.clip(x.mean() - width * x.std(ddof=0), x.mean() + width * x.std(ddof=0))


def trailing(x):
    return x.rolling(7, min_periods=1)


STEPS = [
    (Fill(method="mean"), lambda x: x.fillna(x.mean())),
    (Fill(method="median"), lambda x: x.fillna(x.median())),
    (Fill(method="constant", value=7), lambda x: x.fillna(7)),
    (Fill(method="last", limit=2), lambda x: x.ffill(limit=2)),
    (Winsorise(method="mad"), mad_clip),
    (Winsorise(method="std", width=1), lambda x: std_clip(x, 1)),
    (Winsorise(method="quantile", tail=0.1), lambda x: x.clip(x.quantile(0.1), x.quantile(0.9))),
    (Normalise(method="zscore"), lambda x: (x - x.mean()) / x.std(ddof=0)),
    (Normalise(method="minmax"), lambda x: ((x - x.min()) / (x.max() - x.min())).fillna(x * 0 + 0.5)),
    (Normalise(method="rank"), lambda x: (x.rank() - 0.5) / x.count() - 0.5),
    (Normalise(method="zscore", window=7), lambda x: (x - trailing(x).mean()) / trailing(x).std(ddof=0)),
    (
        Normalise(method="minmax", window=7),
        lambda x: ((x - trailing(x).min()) / (trailing(x).max() - trailing(x).min())).fillna(x * 0 + 0.5),
    ),
    (Normalise(method="rank", window=7), lambda x: (trailing(x).rank() - 0.5) / trailing(x).count() - 0.5),
]


@pytest.fixture
def features(panel):
    return compute_features(panel, SETTINGS)


@pytest.mark.filterwarnings("ignore:Mean of empty slice")
@pytest.mark.parametrize(("step", "plain"), STEPS)
def test_each_step_agrees_with_pandas(features, panel, step, plain):
    frame = pd.DataFrame(features.values.astype(float))
    expected = frame.groupby(features.stock if step.through_time else features.day).transform(plain).fillna(0)
    assert_allclose(preprocess(features, panel, [step]).values, expected, rtol=1e-5, atol=1e-5)


def test_neutralising_leaves_the_least_squares_residual(features, panel):
    raw = features.values.astype(float)
    cleaned = preprocess(features, panel, [Neutralise()]).values
    for rows in features.days[40::25]:
        cells = features.day[rows], features.stock[rows]
        design = np.column_stack([pd.get_dummies(panel.industries[cells]), np.log(panel.float_cap[cells])])
        for x, found in zip(raw[rows].T, cleaned[rows].T, strict=True):
            known = ~np.isnan(x)
            residual = x[known] - design[known] @ np.linalg.lstsq(design[known], x[known])[0]
            assert_allclose(found[known], residual, atol=1e-6 * np.abs(x[known]).max())


def test_size_neutralised_on_itself_is_nothing(panel):
    features = compute_features(panel, FactorSettings(sets=[], formulas={"size": "log(float_cap)"}))
    assert not preprocess(features, panel, [Neutralise(), Normalise()]).values.any()


def test_a_poor_row_is_kept_but_not_trained_on(features, panel):
    missing = pd.DataFrame(np.isnan(features.values))
    poor = (missing & ~missing.groupby(features.day).transform("all")).any(axis=1).to_numpy()
    cleaned = preprocess(features, panel, [Drop(max_missing=0.1)])
    assert len(cleaned.values) == panel.in_universe.sum()
    assert_array_equal(cleaned.trainable, ~poor)
    assert cleaned.trainable[features.day == 5].any()  # A factor that no stock has yet counts against none.


@pytest.mark.parametrize("steps", [Config().preprocess, [Neutralise(), Normalise()], *([step] for step, _ in STEPS)])
def test_inputs_are_finite(panel, steps):
    formulas = {"missing": "close / 0", "constant": "0.1", "huge": "close ^ 200", "infinite": "close"}
    features = compute_features(panel, FactorSettings(sets=[], formulas=formulas))
    features.values[::9, 3] = np.inf
    values = preprocess(features, panel, steps).values
    assert np.isfinite(values).all()
    assert np.ptp(values[:, 0]) == np.ptp(values[:, 1]) == 0
    assert values[:, 3].max() < 1e3


@pytest.mark.parametrize("change", [cut, scramble])
def test_the_future_changes_no_step(market, panel, features, change):
    other = build_panel(change(market, panel.dates[200].item()))
    theirs, past = compute_features(other, SETTINGS), np.sum(features.day <= 200)
    for step in [Neutralise(), *(step for step, _ in STEPS)]:
        before, after = (
            preprocess(copy.deepcopy(features), panel, [step]),
            preprocess(copy.deepcopy(theirs), other, [step]),
        )
        assert_array_equal(before.values[:past], after.values[:past])
