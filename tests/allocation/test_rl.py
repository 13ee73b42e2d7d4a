import numpy as np
import pytest
import torch
from gymnasium.utils.env_checker import check_env
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import Lasso

from resgat.allocation.rl import a3c
from resgat.allocation.rl.direct import SmoothLedger
from resgat.allocation.rl.environment import Allocation, SingleAllocation, excess_leverage, limit
from resgat.allocation.rl.experience import Experience, asset_features
from resgat.allocation.rl.settings import RLSettings
from resgat.allocation.rl.sparse import lasso, sparse_code
from resgat.allocation.rl.training import fit, new_policy
from resgat.backtest.benchmarks import universe_returns
from resgat.backtest.loop import rebalance_days, trade
from tests.allocation.toy import settings_for, share_of_best, targets_along, toy, trained
from tests.build import Scripted, exchange_of, random_scores

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True, scope="module")
def _one_thread():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def experience_on(panel, credit=0.0, **trading):
    exchange = exchange_of(panel, {"impact": 0, "dividend_tax": 0}, **{"capital": 1e7} | trading).with_terms(
        credit=credit
    )
    scores = random_scores(panel)
    start = (scores > 0) / (scores > 0).sum(axis=1, keepdims=True)
    features, universe = (
        asset_features(panel, exchange.days, scores, "technical"),
        np.append(universe_returns(exchange), 0),
    )
    return Experience(
        exchange, features, start, ~np.isnan(scores), panel.in_universe, rebalance_days(exchange, scores), universe
    )


def random_actions(panel, lowest=0.0):
    return np.random.default_rng(0).uniform(lowest, 0.1, panel.close.shape) * panel.in_universe


@pytest.mark.filterwarnings("ignore:.*(render|spec)")
def test_the_environment_passes_gymnasiums_checker(panel):
    check_env(SingleAllocation(experience_on(panel), RLSettings(), 20))


@pytest.mark.parametrize(
    ("trading", "switches"),
    [
        ({}, {"reward": "absolute"}),
        ({"rebalance": "weekly", "fill": "vwap", "write_down_days": 5}, {}),
        ({"market": "us"}, {"shorting": True, "leverage": 2, "leverage_penalty": 0}),
    ],
)
def test_rewards_add_up_to_the_backtests_return(panel, trading, switches):
    settings = RLSettings(**switches)
    experience, actions = experience_on(panel, settings.leverage - 1, **trading), random_actions(panel, -0.03)
    environment = Allocation(experience, settings, 3, len(actions))
    environment.reset(options={"day": 0, "cash": True})
    rewards = [environment.step(np.array([action, action * 0, action]))[1] for action in actions[:-1]]
    weights = limit(torch.as_tensor(actions), settings).numpy()
    script = {day: dict(zip(panel.symbols, row, strict=True)) for day, row in enumerate(weights)}
    nav = trade(experience.exchange, random_scores(panel), Scripted(panel, script)).nav
    hurdle = np.log1p(experience.universe[:-1]).cumsum() * (settings.reward == "relative")
    assert_allclose(
        np.cumsum(rewards, axis=0).T, [np.log(nav[1:]) - hurdle, -hurdle, np.log(nav[1:]) - hurdle], atol=1e-10
    )


@pytest.mark.parametrize(("rules", "lowest", "leverage"), [("cn", 0, 1), ("us", -0.03, 2)])
def test_the_smooth_ledger_stays_close_to_the_real_one(panel, rules, lowest, leverage):
    settings = RLSettings(reward="absolute", shorting=lowest < 0, leverage=leverage, leverage_penalty=0)
    experience = experience_on(panel, leverage - 1, market=rules, capital=1e10, volume_share=0)
    environment, smooth = Allocation(experience, settings, 1, 1000), SmoothLedger(experience)
    seen = environment.reset(options={"day": 0, "cash": True})[0]
    for day, action in enumerate(limit(torch.as_tensor(random_actions(panel, lowest)[:-1, None]).float(), settings)):
        weights, growth = smooth.step(np.array([day]), torch.as_tensor(seen["weights"]), action)
        seen, reward, *_ = environment.step(action.numpy())
        assert growth.log().item() == pytest.approx(reward[0], abs=2e-5)
        assert_allclose(weights, seen["weights"], atol=2e-4)


@pytest.mark.parametrize(
    "switches", [{}, {"cash": True}, {"cash": True, "shorting": True, "leverage": 1.5, "sparse_atoms": 12}]
)
def test_the_policy_ignores_order_and_padding_and_keeps_its_limits(panel, switches):
    experience, settings = experience_on(panel), RLSettings(**switches)
    policy, order = new_policy(experience, settings, 0), np.random.default_rng(0).permutation(len(panel.symbols))
    torch.nn.init.normal_(policy.action.weight, generator=torch.Generator().manual_seed(0))
    seen = experience.observe(np.array(100), experience.start[99] * panel.member[100], settings.lookback)
    targets, members = policy.act(seen), order[panel.member[100, order]]
    assert len(members) < len(order)
    assert_allclose(policy.act({name: values[members] for name, values in seen.items()}), targets[members], atol=1e-6)
    assert np.abs(targets).sum() <= settings.leverage + 1e-6 and (targets.min() < 0) == settings.shorting
    assert settings.cash or targets.sum() == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize("learner", ["direct", "a3c"])
def test_a_learner_finds_the_best_policy(learner):
    """benchmarks/learners.py does this on five seeds."""
    train, later = toy()
    assert share_of_best(trained(train, settings_for(learner)), later) > 0.9


def test_ppo_trains_the_same_policy():
    train, later = toy()
    assert share_of_best(trained(train, settings_for("ppo", updates=60)), later) > 0.8


def test_one_worker_is_reproducible_and_several_do_not_wait(monkeypatch):
    train, settings = toy()[0], settings_for("a3c", updates=5)
    assert_array_equal(*(targets_along(trained(train, settings), train) for _ in range(2)))
    rollout, workers, others_done = a3c._rollout, [], a3c.Event()

    def first_worker_stalls(policy, environment):
        workers.append(environment)
        if environment is workers[0]:
            assert others_done.wait(60)
        elif len(workers) > 4:
            others_done.set()
        return rollout(policy, environment)

    monkeypatch.setattr(a3c, "_rollout", first_worker_stalls)
    trained(train, settings.changed(workers=3, updates=8))
    assert len({id(worker) for worker in workers}) == 3


def turnover_after_training(**market):
    train, later = toy(**market)
    targets, held = targets_along(
        trained(train, settings_for("direct", episodes=16, rollout_days=16, learning_rate=0.02)), later
    )
    return np.abs(targets - held).sum(axis=1).mean() / 2


def test_turnover_falls_as_fees_rise():
    free, dear, dearer = (turnover_after_training(fee_bp=fee, restless=True) for fee in (0, 10, 300))
    assert free > dear > dearer


def test_on_noise_with_fees_it_learns_to_sit_still():
    rule = np.abs(np.diff(toy(restless=True)[1].start, axis=0)).sum(axis=1).mean() / 2
    assert turnover_after_training(edge=0.0, fee_bp=20, restless=True) < 0.05 * rule


def test_leverage_falls_as_its_penalty_rises():
    train, later = toy(drift=0.001, credit=2)
    switches = {"cash": True, "shorting": True, "leverage": 3, "reward": "absolute", "learning_rate": 0.02}
    policies = [trained(train, settings_for("direct", leverage_penalty=penalty, **switches)) for penalty in (0, 0.5, 5)]
    free, dear, dearer = (excess_leverage(targets_along(policy, later)[0]).mean() for policy in policies)
    assert free > dear > dearer and dearer < 0.1 < 1 < free


def test_a_policy_that_fails_validation_is_dropped():
    train, later = toy()
    settings = settings_for("direct", updates=10, checkpoints=2)
    policy, curve = fit(train, later, settings, 0)
    assert policy is not None and [checkpoint.update for checkpoint in curve] == [5, 10]
    assert fit(train, toy(edge=-0.004)[1], settings, 0)[0] is None


def test_admm_agrees_with_scikit_learn():
    generator = torch.Generator().manual_seed(0)
    signals, dictionary = torch.randn(20, 5, generator=generator), torch.randn(5, 9, generator=generator) / 3
    # scikit-learn divides the squared error by twice the number of rows.
    expected = Lasso(0.5 / (2 * 5), fit_intercept=False, tol=1e-12, max_iter=10**5).fit(
        dictionary.double(), signals.T.double()
    )
    assert_allclose(lasso(signals, dictionary, 0.5, 2000), expected.coef_, atol=1e-4)
    assert 0 < np.count_nonzero(expected.coef_) < 100


def test_the_dictionarys_gradient_agrees_with_finite_differences():
    generator = torch.Generator().manual_seed(1)
    signals, dictionary, weights = (
        torch.randn(shape, generator=generator).double() for shape in ((3, 4), (4, 6), (3, 6))
    )
    (sparse_code(signals, dictionary.requires_grad_(), 0.5, 1000, damping=0) * weights).sum().backward()
    for step in 1e-6 * torch.eye(24).double().view(24, 4, 6):
        change = lasso(signals, dictionary + step, 0.5, 1000) - lasso(signals, dictionary - step, 0.5, 1000)
        assert (change * weights).sum().item() == pytest.approx(
            2 * (dictionary.grad * step).sum().item(), rel=1e-3, abs=1e-10
        )


def test_the_dictionary_is_learned_with_the_policy():
    train, settings = toy()[0], settings_for("direct", sparse_atoms=8, updates=5)
    before, after = new_policy(train, settings, 0).coder.dictionary, trained(train, settings).coder.dictionary
    assert (before - after).abs().max() > 0.01 and after.norm(dim=0).max() <= 1 + 1e-6


def test_the_gradient_holds_at_the_shipped_number_of_iterations():
    generator = torch.Generator().manual_seed(0)
    signals, atoms, weights = (torch.randn(shape, generator=generator) for shape in ((500, 4), (4, 8), (500, 8)))
    dictionary = torch.nn.functional.normalize(atoms, dim=0).requires_grad_()
    shipped, converged = (
        torch.autograd.grad((sparse_code(signals, dictionary, 0.5, *more) * weights).sum(), dictionary)[0].flatten()
        for more in ([], [5000])
    )
    assert torch.cosine_similarity(shipped, converged, 0) > 0.9


def test_a_stock_that_loses_its_score_still_follows_the_rule(panel):
    experience = experience_on(panel)
    seen = experience.observe(np.array(100), experience.start[90] * panel.in_universe[100], 3)
    targets = new_policy(experience, RLSettings(), 0).act(seen | {"scored": seen["scored"] * (seen["start"] > 0)})
    assert np.abs(targets - seen["start"]).sum() < 0.2 * np.abs(seen["weights"] - seen["start"]).sum()


def test_the_environment_charges_for_leverage():
    experience, rewards = toy(credit=1)[0], []
    for penalty in (0, 0.36525):
        environment = Allocation(experience, RLSettings(leverage=2, shorting=True, leverage_penalty=penalty), 1, 5)
        environment.reset(options={"day": 0})
        rewards.append(environment.step(np.array([[1.5, -0.25, 0, 0, 0, 0]]))[1][0])
    assert rewards[0] - rewards[1] == pytest.approx(0.001)  # The L1 norm is 1.5 + 0.25 + 0.25 of credit, for one day.


@pytest.mark.parametrize("positive_only", [True, False])
def test_without_a_positive_advantage_the_policy_is_left_alone(positive_only):
    train, settings = toy()[0], settings_for("a3c", positive_only=positive_only)
    policy = new_policy(train, settings, 0)
    torch.nn.init.constant_(policy.value.bias, 1000.0)
    a3c._rollout(policy, Allocation(train, settings, 8, 4))[0].backward()
    assert policy.action.weight.grad.any() != positive_only
