"""Train a policy on one span, and keep it only if it beats the starting rule on a later one."""

import copy
from collections.abc import Callable
from contextlib import nullcontext
from typing import NamedTuple

import numpy as np
import torch

from resgat.allocation.rl import a3c, direct
from resgat.allocation.rl.environment import Allocation
from resgat.allocation.rl.experience import Experience, Observation
from resgat.allocation.rl.policy import Policy
from resgat.allocation.rl.settings import RLSettings
from resgat.core.hardware import device_for, one_torch_thread, seeding


class Checkpoint(NamedTuple):
    update: int
    train_reward: float
    """The daily mean since the last checkpoint."""
    valid_gain: float
    """Daily reward over the starting rule's, in validation."""
    valid_t: float


def new_policy(experience: Experience, settings: RLSettings, seed: int) -> Policy:
    with seeding, torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        return Policy(experience.features.shape[-1], settings)


def restored_policy(experience: Experience, settings: RLSettings, parameters: dict[str, np.ndarray]) -> Policy:
    policy = new_policy(experience, settings, 0)
    policy.load_state_dict({name: torch.tensor(values) for name, values in parameters.items()})
    return policy


def learn(policy: Policy, experience: Experience, seed: int, after_update: Callable[[float], bool]) -> None:
    """Train with the configured learner until `after_update`, which is told each update's reward, returns False."""
    if policy.settings.learner == "ppo":
        from resgat.allocation.rl import ppo  # It needs an extra.

        ppo.train(policy, experience, seed, after_update)
    else:
        {"direct": direct, "a3c": a3c}[policy.settings.learner].train(policy, experience, seed, after_update)


def play(act: Callable[[Observation], np.ndarray], experience: Experience, settings: RLSettings) -> np.ndarray:
    """The daily rewards of one episode over all the days, without exploration."""
    environment = Allocation(experience, settings, 1, len(experience.start))
    observation, rewards = environment.reset(options={"day": 0})[0], []
    for _ in range(environment.length):
        observation, reward, *_ = environment.step(act(observation))
        rewards.append(reward[0])
    return np.array(rewards)


def fit(
    train: Experience, valid: Experience, settings: RLSettings, seed: int
) -> tuple[Policy | None, list[Checkpoint]]:
    """The best checkpoint, or None to stay with the starting rule; and the learning curve."""
    policy, rule = new_policy(train, settings, seed), play(lambda seen: seen["start"], valid, settings)
    due = set(np.ceil(np.linspace(0, settings.updates, settings.checkpoints + 1)[1:]).astype(int).tolist())
    rewards: list[float] = []
    curve: list[Checkpoint] = []
    states = []

    def after_update(reward: float) -> bool:
        rewards.append(reward)
        if len(rewards) in due:
            gain = play(policy.act, valid, settings) - rule
            recent = np.mean(rewards[curve[-1].update if curve else 0 :])
            t = gain.mean() / (gain.std() + 1e-12) * np.sqrt(len(gain))
            curve.append(Checkpoint(len(rewards), float(recent), float(gain.mean()), float(t)))
            states.append(copy.deepcopy(policy.state_dict()))
        return len(rewards) < settings.updates

    device = device_for(settings.device, "rl") if settings.learner == "direct" else "cpu"
    with one_torch_thread(), torch.device(device) if device == "cuda" else nullcontext():
        learn(policy.to(device), train, seed, after_update)
    policy.cpu()
    best = int(np.argmax([checkpoint.valid_gain for checkpoint in curve]))
    policy.load_state_dict(states[best])
    return (policy if curve[best].valid_t >= settings.min_t else None), curve
