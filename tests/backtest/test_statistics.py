from datetime import date

import empyrical
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from resgat.backtest import statistics


def assert_agrees_with_empyrical(figures, returns, universe, periods):
    yearly = {"annualization": periods}
    expected = {
        "final_nav": 1 + empyrical.cum_returns_final(returns),
        "annual_return": empyrical.annual_return(returns, **yearly),
        "volatility": empyrical.annual_volatility(returns, **yearly),
        "sharpe": empyrical.sharpe_ratio(returns, **yearly),
        "sortino": empyrical.sortino_ratio(returns, **yearly),
        "calmar": empyrical.calmar_ratio(returns, **yearly),
        "max_drawdown": -empyrical.max_drawdown(returns),
        "tracking_error": empyrical.annual_volatility(returns - universe, **yearly),
        "information_ratio": empyrical.excess_sharpe(returns, universe) * np.sqrt(periods),
        "alpha": empyrical.alpha(returns, universe, **yearly),
        "beta": empyrical.beta(returns, universe),
    }
    assert {name: figures[name] for name in expected} == pytest.approx(expected, rel=1e-9)
    assert figures["annual_excess"] == pytest.approx(expected["information_ratio"] * expected["tracking_error"])


@given(st.integers(0, 1000), st.integers(30, 600))
def test_statistics_agree_with_empyrical(seed, days):
    universe, own = np.random.default_rng(seed).normal(0.0005, 0.01, (2, days))
    assert_agrees_with_empyrical(
        statistics.performance(universe + own, universe, 243.5), universe + own, universe, 243.5
    )


@pytest.mark.parametrize("steps", [365, 243, 52, 12])
def test_doubling_in_a_year_is_100_percent_at_any_sampling(steps):
    dates = np.datetime64("2020-12-31") + np.linspace(0, 365, steps + 1).astype(int)
    returns = np.full(steps, 2 ** (1 / steps) - 1)
    assert statistics.annual_return(returns, statistics.periods_a_year(dates)) == pytest.approx(1, abs=0.002)


def test_a_first_day_loss_is_a_drawdown_and_undefined_figures_are_nan():
    figures = statistics.performance(np.array([-0.1]), np.array([0.0]), 250)
    assert figures["max_drawdown"] == pytest.approx(0.1)
    assert np.isnan([figures["sharpe"], figures["beta"], figures["information_ratio"]]).all()


def test_the_bootstrap_covers_the_mean_of_a_dependent_series():
    noise = np.random.default_rng(0).standard_normal((100, 504))
    series = [np.convolve(row, np.ones(5), "valid") for row in noise]
    bounds = np.array([statistics.interval(values, lambda draws: draws.mean(axis=-1)) for values in series])
    assert 0.85 < np.mean((bounds[:, 0] < 0) & (bounds[:, 1] > 0)) < 1


def test_years_and_months_by_hand():
    dates = np.array(["2020-12-30", "2020-12-31", "2021-01-04", "2021-02-01"], "datetime64[D]")
    table = statistics.by_period(dates, np.array([0.1, 0.2, -0.5]), np.full(3, 0.1), np.zeros(3))
    assert table["period"].to_list() == ["2020", "2021", "2020-12", "2021-01", "2021-02"]
    assert table["return"].to_list() == pytest.approx([0.1, -0.4, 0.1, 0.2, -0.5])
    assert table["excess"][1] == pytest.approx(-0.61)


def test_worst_drawdowns_by_hand():
    dates = np.datetime64("2021-01-01") + np.arange(7)
    table = statistics.worst_drawdowns(dates, np.array([1, 0.9, 0.8, 1, 2, 1, 1.5]))
    assert table.rows() == [
        (date(2021, 1, 5), date(2021, 1, 6), None, 0.5),
        (date(2021, 1, 1), date(2021, 1, 3), date(2021, 1, 4), pytest.approx(0.2)),
    ]


def test_the_monthly_win_rate_by_hand():
    dates = np.array(["2020-12-30", "2020-12-31", "2021-01-04", "2021-01-05", "2021-02-01"], "datetime64[D]")
    assert statistics.monthly_win_rate(dates, np.array([0.2, 0.5, -0.4, 0.1]), np.zeros(4)) == pytest.approx(2 / 3)
