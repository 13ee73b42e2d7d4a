"""Climb the replay's net return along its natural gradient, for as long as that can be told from noise.

A few years of days say little about even a few numbers, and a learner that went on would mostly fit their luck.
"""

from collections.abc import Callable

import numpy as np

from resgat.allocation.rl.bounded.actions import MAX_ACTION
from resgat.allocation.rl.bounded.policy import BoundedPolicy
from resgat.allocation.rl.bounded.replay import Replay, play

FIRST_STEP, LAST_STEP = 1.0, 0.2
LEAST_BELIEF, RIDGE = 0.5, 0.3


def train(policy: BoundedPolicy, replay: Replay, seed: int, after_update: Callable[[float], bool]) -> None:
    """An update is one pass over all the days. The step is halved whenever it has gone past the top.

    The gradient tells that, since it is far less noisy than the reward. If even the first one could well be noise, one
    short step is all that is offered for validation.
    """
    direction, belief = _natural_gradient(play(replay, policy.action, differentiate=True)[1])
    step = FIRST_STEP if belief > LEAST_BELIEF else LAST_STEP
    while step >= LAST_STEP:
        policy.action = np.clip(policy.action + step * direction, -MAX_ACTION, MAX_ACTION)
        rewards, gradients = play(replay, policy.action, differentiate=True)
        if not after_update(float(rewards.mean())) or belief <= LEAST_BELIEF:
            return
        step *= 1 if gradients.mean(axis=0) @ direction > 0 else 0.5
        direction = _natural_gradient(gradients)[0]


def _natural_gradient(gradients: np.ndarray) -> tuple[np.ndarray, float]:
    """Its direction, whose largest entry is 1; and James and Stein's share of it that is not noise."""
    mean, covariance = gradients.mean(axis=0), np.cov(gradients.T, bias=True)
    direction = np.linalg.lstsq(covariance + RIDGE * np.diag(np.diag(covariance)), mean)[0]
    chi_square = len(gradients) * float(mean @ direction)
    return direction / (np.abs(direction).max() or 1.0), 1 - len(mean) / max(chi_square, 1e-12)
