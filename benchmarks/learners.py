"""The RL learners on a market whose best policy is known, five seeds each, on one thread."""

import time
from statistics import median

import torch

from benchmarks.timing import Result, ratio
from resgat.allocation.rl.allocator import VALID_SHARE
from resgat.allocation.rl.settings import RLSettings
from resgat.allocation.rl.training import fit, learn, new_policy
from tests.allocation import two_signals
from tests.allocation.toy import settings_for, share_of_best, toy, trained

GOAL, SEEDS, PATIENCE = 0.9, range(5), 40.0


def seconds_to_goal(learner, seed):
    """Training time alone: the clock stops while the policy is measured. PATIENCE if the goal is not reached."""
    train, later = toy()
    policy, spent, started = new_policy(train, settings_for(learner), seed), [0.0], [time.perf_counter()]
    checked = [0.0]

    def after_update(_):
        spent[0] += time.perf_counter() - started[0]
        done = spent[0] >= PATIENCE
        if spent[0] > 1.2 * checked[0]:  # Measuring takes longer than an update, so do it ever more rarely.
            checked[0], done = spent[0], done or share_of_best(policy, later) >= GOAL
        started[0] = time.perf_counter()
        return not done

    learn(policy, train, seed, after_update)
    return spent[0]


def learners():
    threads, default = torch.get_num_threads(), RLSettings().learner
    torch.set_num_threads(1)
    train, later = toy()
    for learner in dict.fromkeys([default, "a3c"]):
        worst = min(share_of_best(trained(train, settings_for(learner), seed), later) for seed in SEEDS)
        yield Result(
            f"{learner}: share of the best policy, worst seed", f"{worst:.0%}", "", f"{GOAL:.0%}", worst >= GOAL
        )
    trained(train, settings_for("ppo", updates=1))  # Its imports stay out of the timing.
    ours, theirs = (median(seconds_to_goal(learner, seed) for seed in SEEDS) for learner in (default, "ppo"))
    yield ratio(f"{default}: time to 90%, median seed", ours, "Stable-Baselines3's PPO", theirs, 2)
    torch.set_num_threads(threads)


def through_optimizer():
    """The shipped settings, on a market with a fast and a slow signal."""
    shares = []
    for seed in SEEDS:
        policy = fit(
            *two_signals.replay_of(seed, range(two_signals.TRAIN_DAYS)).split(VALID_SHARE), RLSettings(), seed
        )[0]
        shares.append(two_signals.share_of_best(seed, policy.action) if policy else 0.0)
    found = ", ".join(f"{share:.0%}" for share in shares)
    yield Result("rl: share of the best policy's gain over the tuned optimizer", found, "", "80%", min(shares) >= 0.8)
