import numpy as np
from numpy.testing import assert_array_equal

from resgat.models.ensemble import Ensemble
from resgat.models.settings import EnsembleSettings

DAYS, STOCKS = 900, 100
DAY = np.arange(DAYS)[:, None]


def lasting(seed, memory=0.97):
    scores = np.random.default_rng(seed).standard_normal((DAYS, STOCKS))
    for day in range(1, DAYS):
        scores[day] = memory * scores[day - 1] + np.sqrt(1 - memory**2) * scores[day]
    return scores


FIRST, SECOND, NOISE = lasting(0), lasting(1), lasting(2, 0)


def weights_of(returns, members=(FIRST, SECOND)):
    return Ensemble(len(members), 6, EnsembleSettings(min_days=20)).advance(members, returns, range(DAYS))[1]


def test_it_shifts_to_the_member_that_has_lately_earned_and_keeps_some_of_each():
    weights = weights_of(0.1 * np.where(DAY < 400, FIRST, SECOND) + NOISE)
    assert (weights[:25] == 0.5).all() and weights[399, 0] > 0.8 and weights[-1, 1] > 0.8
    assert weights.min() >= 0.15 - 1e-12 and np.allclose(weights.sum(axis=1), 1)


def test_a_signal_too_fast_to_hold_counts_for_less():
    fast = lasting(3, 0)
    assert weights_of(0.1 * FIRST + 0.2 * fast + NOISE, (FIRST, fast))[-1, 0] > 0.8


def test_it_learns_only_from_complete_labels():
    weights, changed = weights_of(FIRST + NOISE), weights_of(np.where(DAY > 40, SECOND, FIRST + NOISE))
    assert_array_equal(changed[:47], weights[:47])
    assert (changed[47] != weights[47]).all()
