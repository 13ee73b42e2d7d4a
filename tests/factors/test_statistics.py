import numpy as np
import pytest
from scipy.linalg import toeplitz
from scipy.stats import pearsonr, spearmanr

from resgat.factors.statistics import daily_ic, newey_west_t


def test_ic_agrees_with_scipy_and_skips_missing_values():
    signal, returns = np.random.default_rng(0).integers(0, 9, (2, 3, 40)).astype(float)
    signal[0, :5], returns[0, 35:], signal[1], signal[2, 2:] = np.nan, np.nan, 1.0, np.nan
    ic, rank_ic = daily_ic(signal, returns)
    pair = signal[0, 5:35], returns[0, 5:35]
    assert ic == pytest.approx([pearsonr(*pair)[0], 0, np.nan], nan_ok=True)
    assert rank_ic == pytest.approx([spearmanr(*pair)[0], 0, np.nan], nan_ok=True)


def test_newey_west_is_the_bartlett_quadratic_form():
    series = np.random.default_rng(0).normal(0.3, 1, 50)
    errors, weights = series - series.mean(), toeplitz(np.maximum(1 - np.arange(50) / 5, 0))
    assert newey_west_t(series, 4) == pytest.approx(series.mean() / np.sqrt(errors @ weights @ errors / 50**2))


def test_overlap_does_not_inflate_the_t_statistic():
    noise = np.random.default_rng(0).standard_normal((400, 504))
    overlapping = [np.convolve(row, np.ones(5), "valid") for row in noise]
    assert np.std([newey_west_t(series, 0) for series in overlapping]) > 2
    assert np.std([newey_west_t(series, 10) for series in overlapping]) < 1.2
