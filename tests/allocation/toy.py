"""Six assets whose best policy is known.

Each day one asset, which the scores name, is expected to gain `edge` more than the others. That is far above the
variance, so without fees the policy with the greatest log growth holds that asset alone.
"""

from functools import cache

import numpy as np

from resgat.allocation.rl.environment import play
from resgat.allocation.rl.experience import Experience, asset_features
from resgat.allocation.rl.settings import RLSettings
from resgat.allocation.rl.training import learn, new_policy
from resgat.backtest.benchmarks import universe_returns
from tests.build import FREE, exchange_of, panel_of

ASSETS, DAYS, TRAIN_DAYS = 6, 1500, 1000
LEARNERS = {
    "direct": {"updates": 40, "episodes": 64, "rollout_days": 4, "learning_rate": 0.04},
    "a3c": {"updates": 200, "episodes": 128, "rollout_days": 4, "learning_rate": 0.01, "discount": 0, "exploration": 2},
    "ppo": {"updates": 20, "episodes": 8, "rollout_days": 32, "learning_rate": 0.01, "discount": 0, "exploration": 2},
}


@cache
def _market(edge, drift):
    rng = np.random.default_rng(0)
    scores = rng.standard_normal((DAYS, ASSETS))
    for day in range(1, DAYS):
        scores[day] = 0.8 * scores[day - 1] + 0.6 * scores[day]
    best = scores == scores.max(axis=1, keepdims=True)
    returns = drift + edge * (np.roll(best, 1, axis=0) - 1 / ASSETS) + rng.normal(0, 0.01, best.shape)
    closes = 100 * np.cumprod(1 + returns, axis=0)
    opens = np.vstack([closes[:1], closes[:-1]])
    return panel_of({f"S{n}": list(zip(opens[:, n], closes[:, n], strict=True)) for n in range(ASSETS)}), scores, best


def toy(edge=0.004, fee_bp=0.0, drift=0.0, credit=0.0, restless=False):
    """Training days and later ones. The starting rule is equal weights or, if `restless`, the top-scored half."""
    panel, scores, _ = _market(edge, drift)
    exchange = exchange_of(
        panel, FREE | {"commission_bp": fee_bp, "margin_bp": 0}, capital=1e7, volume_share=0
    ).with_terms(credit=credit)
    start = (
        (scores > np.median(scores, axis=1, keepdims=True)) * 2 / ASSETS
        if restless
        else np.full(scores.shape, 1 / ASSETS)
    )
    whole = Experience(
        exchange,
        asset_features(panel, exchange.days, scores, "scores"),
        start,
        np.ones(scores.shape, bool),
        panel.in_universe,
        np.ones(DAYS, bool),
        np.append(universe_returns(exchange), 0),
    )
    return tuple(whole.part(days, np.arange(ASSETS)) for days in (slice(TRAIN_DAYS), slice(TRAIN_DAYS, None)))


def settings_for(learner, **changes):
    return RLSettings(**{"learner": learner, "lookback": 1} | LEARNERS[learner] | changes)


def trained(experience, settings, seed=0):
    policy, updates = new_policy(experience, settings, seed), iter(range(settings.updates - 1, -1, -1))
    learn(policy, experience, seed, lambda _: next(updates) > 0)
    return policy


def targets_along(policy, experience):
    """Its targets, and the weights that it held, on each day of one long episode."""
    seen = []
    play(lambda now: seen.append((policy.act(now), now["weights"])) or seen[-1][0], experience, policy.settings)
    return np.array(seen)[:, :, 0].swapaxes(0, 1)


def share_of_best(policy, later, edge=0.004):
    """Its advantage over equal weights, as a share of the best policy's, in expected log growth."""
    best, weights = _market(edge, 0.0)[2][TRAIN_DAYS:-1], targets_along(policy, later)[0]

    def growth(weights):
        return np.mean(
            (weights * edge * (best - 1 / ASSETS)).sum(axis=1) - 0.01**2 / 2 * np.square(weights).sum(axis=1)
        )

    equal = growth(np.full(best.shape, 1 / ASSETS))
    return (growth(weights) - equal) / (growth(best * 1.0) - equal)
