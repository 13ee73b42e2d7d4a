import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from resgat.allocation.lots import Lots, round_to_lots
from resgat.allocation.solver import solve
from tests.allocation.problems import by_cvxpy, random_problem

pytestmark = pytest.mark.filterwarnings("ignore:Solution may be inaccurate")
DAYS = st.fixed_dictionaries(
    {
        "seed": st.integers(0, 10_000),
        "stocks": st.sampled_from([8, 40]),
        "invested": st.sampled_from([0.0, 0.9, 1.0]),
        "impact": st.sampled_from([0.0, 0.01, 0.3]),
        "most": st.sampled_from([0.02, 1.0]),
        "signal": st.sampled_from([0.0, 0.004, 0.05]),
        "style": st.sampled_from([0.2, 9.0]),
        "industry": st.sampled_from([0.02, 1.0]),
        "sales": st.sampled_from([0.1, 1.0]),
        "tracking": st.sampled_from([0.05, 1.0]),
    }
)


@given(DAYS)
def test_the_solver_agrees_with_cvxpy(day):
    problem = random_problem(**day)
    solution, (best, worth) = solve(problem), by_cvxpy(problem)
    stocks, weights = problem.stocks, solution.weights
    assert (weights >= stocks.lowest - 1e-12).all() and (weights <= stocks.highest + 1e-12).all()
    if best is not None:
        assert solution.converged and worth(weights) >= worth(best) - 1e-7
        assert_allclose(weights, best, atol=2e-4)


@pytest.mark.parametrize("bound", [{"style": 0.05}, {"industry": 0.001}, {"sales": 0.02}, {"tracking": 0.03}])
def test_each_bound_changes_the_answer_as_it_does_cvxpys(bound):
    free, bounded = (random_problem(1, signal=0.02, most=1.0, **bounds) for bounds in ({}, bound))
    assert np.abs(solve(free).weights - solve(bounded).weights).sum() > 0.02
    assert_allclose(solve(bounded).weights, by_cvxpy(bounded)[0], atol=5e-5)


def test_a_bound_that_cannot_be_met_is_approached():
    problem = random_problem(2, most=0.002, signal=0.0, industry=0.0)
    assert by_cvxpy(problem)[0] is None
    before, after = (
        np.abs(problem.risk.exposures_of(weights - problem.stocks.benchmark)[6:]).sum()
        for weights in (problem.stocks.held, solve(problem).weights)
    )
    assert 0 < after < 0.8 * before


@given(st.integers(0, 10_000), st.sampled_from([1e-4, 2e-3]), st.sampled_from([0.0, 5e-6]))
def test_orders_are_whole_lots_that_fit_the_budget_and_lose_little(seed, lot, min_commission):
    problem = random_problem(seed, signal=0.01)
    stocks, solution = problem.stocks, solve(problem)
    step = lot * np.random.default_rng(seed).uniform(0.5, 1.5, len(stocks.held))
    weights = round_to_lots(stocks, solution, Lots(step, step, 3e-4, min_commission))
    lots = ((weights - stocks.held) / step)[weights > 0]
    assert_allclose(lots, np.rint(lots), atol=1e-6)
    assert solution.weights.sum() - 3 * lot < weights.sum() <= solution.weights.sum() + 1e-8
    assert (weights >= stocks.lowest - 1e-8).all() and (weights <= np.maximum(stocks.highest, stocks.held) + 1e-8).all()
    worth = by_cvxpy(problem)[1]
    assert worth(weights) - worth(stocks.held) > 0.85 * (worth(solution.weights) - worth(stocks.held))


def test_an_order_must_be_worth_its_minimum_commission():
    problem = random_problem(3)
    solution, any_size = solve(problem), np.zeros(40)
    free, charged = (
        np.count_nonzero(
            round_to_lots(problem.stocks, solution, Lots(any_size, any_size, 3e-4, fee)) - problem.stocks.held
        )
        for fee in (0.0, 2e-5)
    )
    assert 0 < charged < 0.7 * free
