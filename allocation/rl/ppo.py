"""Stable-Baselines3's PPO, training the same policy in the same environment."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from resgat.allocation.rl.a3c import REWARD_SCALE
from resgat.allocation.rl.environment import Single
from resgat.allocation.rl.policy import Actor, tensors
from resgat.core.errors import needing

with needing("ppo", "The learner 'ppo'"):
    from gymnasium.wrappers import TransformReward
    from stable_baselines3 import PPO
    from stable_baselines3.common.policies import MultiInputActorCriticPolicy
    from stable_baselines3.common.vec_env import DummyVecEnv

SAMPLED_STARTS = 16


class _Heads(nn.Module):
    """Our policy where Stable-Baselines3 expects its hidden layers."""

    latent_dim_pi = latent_dim_vf = 1

    def __init__(self, policy: Actor) -> None:
        super().__init__()
        self.policy = policy

    def forward(self, observation: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        means, values = self.policy(observation)
        return means, values[:, None]

    def forward_actor(self, observation: dict[str, Tensor]) -> Tensor:
        return self(observation)[0]

    def forward_critic(self, observation: dict[str, Tensor]) -> Tensor:
        return self(observation)[1]


def train(policy: Actor, experience: Any, seed: int, after_update: Callable[[float], bool]) -> None:
    settings = policy.settings
    sample = policy.environment(experience, SAMPLED_STARTS)
    deviations = policy.deviation(tensors(sample.reset(seed=seed)[0]))
    deviation = deviations[deviations > 0].median().item()

    class Shared(MultiInputActorCriticPolicy):
        def _build(self, lr_schedule: Callable[[float], float]) -> None:
            self.features_extractor = self.pi_features_extractor = self.vf_features_extractor = nn.Identity()  # type: ignore[assignment]
            self.mlp_extractor: Any = _Heads(policy)
            self.action_net, self.value_net = nn.Identity(), nn.Identity()  # type: ignore[assignment]
            self.log_std = nn.Parameter(torch.full(deviations.shape[1:], float(np.log(deviation))))
            self.optimizer = torch.optim.Adam(self.parameters(), lr_schedule(1))

    def environment() -> TransformReward:
        single = Single(policy.environment(experience, 1))
        return TransformReward(single, lambda reward: REWARD_SCALE * float(reward))

    length = max(sample.length, 2)
    steps = settings.episodes * length
    options: dict[str, Any] = {
        "n_steps": length,
        "batch_size": steps,
        "gamma": settings.discount,
        "seed": seed,
    }
    learner = PPO(
        Shared, DummyVecEnv([environment] * settings.episodes), settings.learning_rate, device="cpu", **options
    )
    while True:
        learner.learn(steps, reset_num_timesteps=False)
        if not after_update(float(learner.rollout_buffer.rewards[:-1].mean()) / REWARD_SCALE):
            return
