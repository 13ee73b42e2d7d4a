"""Train a policy on one span, and keep it only if it beats the starting rule on a later one."""

import copy
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np
import torch

from resgat.allocation.rl import a3c, direct
from resgat.allocation.rl.bounded import direct as bounded_direct
from resgat.allocation.rl.bounded.policy import BoundedPolicy
from resgat.allocation.rl.bounded.replay import Replay
from resgat.allocation.rl.experience import Experience
from resgat.allocation.rl.policy import Actor, Policy
from resgat.allocation.rl.settings import RLSettings
from resgat.core.hardware import device_for, one_torch_thread, seeding


class Checkpoint(NamedTuple):
    update: int
    train_reward: float
    """The daily mean since the last checkpoint."""
    valid_gain: float
    """Daily reward over the starting rule's, in validation."""
    valid_t: float


def new_policy(experience: Experience | Replay, settings: RLSettings, seed: int) -> Actor:
    if isinstance(experience, Replay):
        return BoundedPolicy(settings)
    with seeding, torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        return Policy(experience.features.shape[-1], settings)


def restored_policy(experience: Experience, settings: RLSettings, parameters: dict[str, np.ndarray]) -> Actor:
    policy = new_policy(experience, settings, 0)
    policy.load_state_dict({name: torch.tensor(values) for name, values in parameters.items()})
    return policy


def learn(policy: Any, experience: Any, seed: int, after_update: Callable[[float], bool]) -> None:
    """Train with the configured learner until `after_update`, which is told each update's reward, returns False."""
    if policy.settings.learner == "ppo":
        from resgat.allocation.rl import ppo  # It needs an extra.

        ppo.train(policy, experience, seed, after_update)
    elif policy.settings.learner == "a3c":
        a3c.train(policy, experience, seed, after_update)
    else:
        (bounded_direct if isinstance(policy, BoundedPolicy) else direct).train(policy, experience, seed, after_update)


def fit(
    train: Experience | Replay, valid: Experience | Replay, settings: RLSettings, seed: int
) -> tuple[Actor | None, list[Checkpoint]]:
    """The best checkpoint, or None to stay with the starting rule; and the learning curve."""
    policy = new_policy(train, settings, seed)
    due = set(np.ceil(np.linspace(0, settings.updates, settings.checkpoints + 1)[1:]).astype(int).tolist())
    rewards: list[float] = []
    curve: list[Checkpoint] = []
    states = []

    def check() -> None:
        gain, recent = policy.gains(valid), np.mean(rewards[curve[-1].update if curve else 0 :])
        t = gain.mean() / (gain.std() + 1e-12) * np.sqrt(len(gain))
        curve.append(Checkpoint(len(rewards), float(recent), float(gain.mean()), float(t)))
        states.append(copy.deepcopy(policy.state_dict()))

    def after_update(reward: float) -> bool:
        rewards.append(reward)
        if len(rewards) in due:
            check()
        return len(rewards) < settings.updates

    on_gpu = isinstance(policy, Policy) and settings.learner == "direct" and device_for(settings.device, "rl") == "cuda"
    with one_torch_thread(), torch.device("cuda") if on_gpu else nullcontext():
        learn(policy.cuda() if on_gpu else policy, train, seed, after_update)
        if len(rewards) not in due:  # The learner stopped of itself.
            check()
    policy.cpu()
    best = int(np.argmax([checkpoint.valid_gain for checkpoint in curve]))
    policy.load_state_dict(states[best])
    return (policy if curve[best].valid_t >= settings.min_t else None), curve
