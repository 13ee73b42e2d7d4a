"""The policy that acts through the optimizer."""

import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from resgat.allocation.optimizer import Optimizer, OptimizerSettings
from resgat.allocation.rl.allocator import Reinforcement
from resgat.allocation.rl.bounded.environment import BoundedAllocation
from resgat.allocation.rl.bounded.replay import Replay, play
from resgat.allocation.rl.environment import Single
from resgat.allocation.rl.settings import RLSettings
from resgat.allocation.rl.training import fit
from resgat.allocation.sensitivity import weight_slopes
from resgat.allocation.solver import solve
from resgat.backtest.benchmarks import universe_returns, universe_weights
from resgat.backtest.loop import trade
from tests.allocation import two_signals
from tests.allocation.problems import random_problem
from tests.build import exchange_of, random_scores

ACTION = np.array([1, -2, 2, 1, 1, -1, 0.5, -1.0])


@given(st.integers(0, 10_000), st.sampled_from([{}, {"style": 0.05, "industry": 0.01}]))
def test_the_slopes_are_those_of_solving_again(seed, bounds):
    problem, rng = random_problem(seed, most=1.0, **bounds), np.random.default_rng(seed)
    stocks = problem.stocks
    expected = 0.004 * rng.standard_normal(len(stocks.held))
    held = stocks.held * rng.standard_normal(len(expected)) * (stocks.lowest < stocks.highest)

    def weights(step):
        moved = stocks._replace(expected=stocks.expected + step * expected, held=stocks.held + step * held)
        return solve(problem._replace(stocks=moved)).weights

    found = weight_slopes(problem, solve(problem), expected[:, None], held[:, None], 1e-8)[:, 0]
    assert_allclose(found, (weights(1e-4) - weights(-1e-4)) / 2e-4, atol=0.02 * np.abs(found).max())


@pytest.fixture(scope="module")
def exchange(panel):
    return exchange_of(panel, {}, range(200, 330), capital=1e7, fill="vwap")


@pytest.mark.parametrize("rebalance", [1, "weekly"])
def test_rewards_add_up_to_the_return_of_a_backtest_that_acts_alike(panel, exchange, rebalance):
    exchange = exchange._replace(trading=exchange.trading.changed(rebalance=rebalance))
    scores = random_scores(panel, memory=0.97)[200:]
    replay = Replay.of(exchange, scores, OptimizerSettings())
    rewards, last = play(replay, np.zeros(8))[0], replay.rebalances[-1].day
    nav = trade(exchange, scores, Optimizer(OptimizerSettings(), scores.shape[1])).nav
    assert rewards.sum() == pytest.approx(np.log(nav[last]) - np.log1p(universe_returns(exchange)[:last]).sum())
    assert_allclose(rewards, replay.plain_rewards, atol=1e-12)


def test_no_action_breaks_a_bound(panel, exchange):
    settings, scores = OptimizerSettings(max_active_weight=0.01), random_scores(panel, memory=0.97)[200:]
    allocator = Reinforcement(RLSettings(retrain_months=99), scores.shape[1], base=settings)
    allocator._train = lambda close: {"choices": ACTION}
    acted, plain = (trade(exchange, scores, each) for each in (allocator, Optimizer(settings, scores.shape[1])))
    active = (acted.targets.toarray() - universe_weights(exchange)) * panel.traded[200:]
    assert active.max() < 0.0105 and allocator.outcomes["solved"] > 100 and allocator.outcomes["left_start"] == 1
    assert np.abs(acted.targets - plain.targets).sum() / len(scores) > 0.05


@pytest.fixture(scope="module")
def replay():
    return two_signals.replay_of(0, range(two_signals.TRAIN_DAYS))


@pytest.mark.slow
def test_the_gradient_is_that_of_trading_again():
    """At a cost multiple that lets the optimizer trade. Where it stands still, the smoothed slopes look further."""
    replay = two_signals.replay_of(0, range(two_signals.TRAIN_DAYS), cost_multiple=1.5).split(0.25)[0]
    gradient = play(replay, np.zeros(8), differentiate=True)[1].mean(axis=0)
    for place in (2, 3):
        ahead, behind = (play(replay, step * np.eye(8)[place])[0].mean() for step in (0.1, -0.1))
        assert gradient[place] == pytest.approx((ahead - behind) / 0.2, rel=0.35)


@pytest.mark.slow
def test_the_shipped_settings_learn_to_trade_the_slow_signal(replay):
    """benchmarks/learners.py does this on five seeds."""
    assert two_signals.share_of_best(0, fit(*replay.split(0.25), RLSettings(), 0)[0].action) > 0.7


@pytest.mark.slow
@pytest.mark.parametrize("learner", ["a3c", "ppo"])
def test_the_other_learners_improve_the_same_policy(replay, learner):
    train, settings = replay.split(0.8)[0], RLSettings(learner=learner, episodes=4, updates=20, checkpoints=1)
    curve = fit(train, replay.split(0.8)[1], settings, 0)[1]
    assert curve[-1].valid_t > 1


@pytest.mark.filterwarnings("ignore:.*(render|spec|symmetric)")
def test_the_environment_passes_gymnasiums_checker(panel, exchange):
    check_env(Single(BoundedAllocation(Replay.of(exchange, random_scores(panel)[200:], OptimizerSettings()), 1)))
