from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest

from resgat.backtest.selection import FALSE_ALARMS, choose, choose_by_returns


def returns(seed, variants, days=500):
    """Excess returns with a tracking error of about 5% a year, fat tails and a part in common."""
    rng = np.random.default_rng(seed)
    return (rng.standard_t(5, (days, variants)) + 0.5 * rng.standard_normal((days, 1))) / 450


@pytest.mark.slow
def test_among_a_hundred_useless_variants_luck_is_called_luck():
    choices = [choose_by_returns(returns(seed, 100), [], 250) for seed in range(10)]
    assert sum(each.winner is not None or each.luck < FALSE_ALARMS for each in choices) <= 1
    assert np.mean([each.annual_excess.max() for each in choices]) > 0.06
    assert abs(np.mean([each.worth for each in choices])) < 0.02


@pytest.mark.parametrize("variants", [2, 20, 130])
def test_a_real_winner_is_named_and_keeps_its_worth(variants):
    excess = returns(0, variants)
    excess[:, 1] += 0.4 / 250
    found = choose_by_returns(excess, [], 250)
    assert found.winner == 1 and found.luck < 0.01 and found.worth == pytest.approx(found.annual_excess[1], abs=0.01)


def test_equally_good_variants_beat_the_benchmark_but_not_each_other():
    excess = returns(1, 6) + 0.3 / 250
    excess[:, 5] -= 0.5 / 250
    found = choose_by_returns(excess, [], 250)
    assert found.winner is None and found.luck < 0.01 and found.tied.tolist() == [True] * 5 + [False]


def test_variants_with_the_same_returns_count_as_one():
    excess = returns(2, 2) + np.array([0, 0.4 / 250])
    found = choose_by_returns(excess[:, [0, 1, 0, 1]], [], 250)
    assert (found.distinct, found.winner, found.tied.tolist()) == (2, 1, [False, True, False, True])
    alone = choose_by_returns(excess[:, [0, 0]], [], 250)
    assert alone.winner is None and alone.worth == pytest.approx(alone.annual_excess[0])
    assert choose_by_returns(np.zeros((100, 2)), [], 250).luck == 1


def test_only_common_days_count_and_too_few_decide_nothing():
    def nav(start, gains):
        days = [date(2020, 1, 1) + timedelta(start + n) for n in range(len(gains))]
        return pl.DataFrame({"date": days, "nav": np.cumprod(1 + np.array(gains)), "universe": 1.0})

    found = choose([nav(0, [0, 0.5, 0.01, 0.01]), nav(1, [0, 0.02, 0.02, -0.5])])
    assert found.annual_excess == pytest.approx([0.01 * 365.25, 0.02 * 365.25])
    assert (found.best, found.winner, found.tied.all(), len(found.dates)) == (1, None, True, 2)
    assert not choose([nav(0, [0, 0]), nav(9, [0, 0])]).dates
