"""A market with a fast and a slow signal, and costs. The scores are the sum of the two.

The best that can be known of each comes from a Kalman filter. Against costs, the best policy trades on each in
proportion to how long it lasts (Garleanu and Pedersen), at the best of several speeds.
"""

from functools import cache

import numpy as np

from resgat.allocation.optimizer import OptimizerSettings
from resgat.allocation.rl.bounded.replay import Replay, play
from tests.build import FREE, exchange_of, panel_of

STOCKS, TRAIN_DAYS, DAYS = 100, 751, 1750
PERSISTENCE, SPREAD = np.array([0.3, 0.98]), np.array([4.0, 1.0])
EDGE, VOLATILITY, FEE_BP = np.array([0.0001, 0.001]), 0.005, 30
LATER, HOLDING_DAYS = range(TRAIN_DAYS, DAYS), 20


@cache
def market(seed):
    rng, states = np.random.default_rng(seed), np.zeros((DAYS, STOCKS, 2))
    states[0] = SPREAD * rng.standard_normal((STOCKS, 2))
    for day in range(1, DAYS):
        shocks = SPREAD * np.sqrt(1 - PERSISTENCE**2) * rng.standard_normal((STOCKS, 2))
        states[day] = PERSISTENCE * states[day - 1] + shocks
    scores = states.sum(axis=2)
    closes = 1000 * np.cumprod(1 + np.roll(states @ EDGE, 1, axis=0) + rng.normal(0, VOLATILITY, scores.shape), axis=0)
    opens = np.vstack([closes[:1], closes[:-1]])
    return panel_of({f"S{n:03}": list(zip(opens[:, n], closes[:, n], strict=True)) for n in range(STOCKS)}), scores


def replay_of(seed, days, scores=None, **settings):
    panel, plain = market(seed)
    exchange = exchange_of(panel, FREE | {"commission_bp": FEE_BP}, days, capital=1e9, volume_share=0)
    return Replay.of(exchange, (plain if scores is None else scores)[days], OptimizerSettings(**settings))


def filtered(scores):
    """`[day, stock, signal]`."""
    mean, covariance, means = np.zeros((STOCKS, 2)), np.diag(SPREAD**2), []
    for seen in scores:
        gain = covariance.sum(axis=1) / covariance.sum()
        means.append(mean + np.outer(seen - mean.sum(axis=1), gain))
        covariance = (covariance - np.outer(gain, covariance.sum(axis=0))) * np.outer(PERSISTENCE, PERSISTENCE)
        mean, covariance = means[-1] * PERSISTENCE, covariance + np.diag(SPREAD**2 * (1 - PERSISTENCE**2))
    return np.array(means)


@cache
def yardsticks(seed, multiples=(0.75, 1.1, 1.5, 2.5)):
    """The mean rewards on the later days of the tuned optimizer, and of the best policy."""
    signals = filtered(market(seed)[1]) * EDGE

    def tuned(scores):
        return max(replay_of(seed, LATER, scores, cost_multiple=each).plain_rewards.mean() for each in multiples)

    return tuned(None), tuned(signals @ (1 / (1 - PERSISTENCE * (1 - 1 / HOLDING_DAYS))))


def share_of_best(seed, action):
    """The action's gain over the tuned optimizer, as a share of the best policy's."""
    tuned, best = yardsticks(seed)
    return (play(replay_of(seed, LATER), action)[0].mean() - tuned) / (best - tuned)
