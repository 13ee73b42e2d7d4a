"""Asynchronous advantage actor-critic: workers act in their own environments and update one shared policy."""

import copy
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from threading import Event, Lock
from typing import Any

import numpy as np
import torch
from torch import Tensor

from resgat.allocation.rl.policy import MAX_GRADIENT, Actor, tensors

REWARD_SCALE = 100.0
"""Daily log returns in percent, which is the size that a value head learns easily."""


def train(policy: Actor, experience: Any, seed: int, after_update: Callable[[float], bool]) -> None:
    """A worker never waits for another's rollout. The lock covers writing to the shared policy, and checkpoints."""
    settings, lock, finished = policy.settings, Lock(), Event()
    optimiser = torch.optim.RMSprop(policy.parameters(), settings.learning_rate, alpha=0.9)

    def work(worker_seed: int) -> None:
        environment = policy.environment(experience, settings.episodes)
        environment.np_random = np.random.default_rng(worker_seed)
        with lock:
            local = copy.deepcopy(policy)
        try:
            while not finished.is_set():
                loss, reward = _rollout(local, environment)
                gradients = torch.autograd.grad(loss, list(local.parameters()))
                with lock:
                    if finished.is_set():
                        return
                    for parameter, gradient in zip(policy.parameters(), gradients, strict=True):
                        parameter.grad = gradient
                    torch.nn.utils.clip_grad_norm_(policy.parameters(), MAX_GRADIENT)
                    optimiser.step()
                    local.load_state_dict(policy.state_dict())
                    if not after_update(reward):
                        finished.set()
        finally:
            finished.set()

    with ThreadPoolExecutor(settings.workers) as pool:
        list(pool.map(work, np.random.SeedSequence(seed).generate_state(settings.workers).tolist()))


def _rollout(policy: Actor, environment: Any) -> tuple[Tensor, float]:
    """The loss of one batch of episodes, and their mean reward."""
    settings, observations, actions, rewards = policy.settings, [environment.reset()[0]], [], []
    for _ in range(environment.length):
        deviation = policy.deviation(tensors(observations[-1])).numpy()
        noise = environment.np_random.standard_normal(deviation.shape)
        actions.append(policy.act(observations[-1]) + deviation * noise)
        observation, reward, over, *_ = environment.step(actions[-1])
        observations.append(observation)
        rewards.append(reward)

    seen = {name: torch.as_tensor(np.array([step[name] for step in observations])) for name in observations[0]}
    means, values = policy(seen)
    returns = [values[-1].detach() * torch.as_tensor(~over)]
    for reward in reversed(rewards):
        returns.append(REWARD_SCALE * torch.as_tensor(reward, dtype=torch.float32) + settings.discount * returns[-1])
    advantage = torch.stack(returns[:0:-1]) - values[:-1]
    deviations = policy.deviation(seen)[:-1]
    strayed = torch.as_tensor(np.array(actions), dtype=torch.float32) - means[:-1]
    surprise = (strayed / deviations.where(deviations > 0, torch.inf)).square().sum(-1) / 2
    weight = advantage.detach().clamp(min=0) if settings.positive_only else advantage.detach()
    return (weight * surprise).mean() + advantage.square().mean() / 2, float(np.mean(rewards))
