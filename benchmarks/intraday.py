"""The intraday learners: their speed beside Stable-Baselines3, and what they earn where the truth is known."""

import tempfile

import gymnasium
import numpy as np
import torch
from threadpoolctl import threadpool_limits

from benchmarks.timing import BIN, Result, best_times, command, duration, ratio
from resgat.allocation.intraday.environment import Fee, Intraday, account
from resgat.allocation.intraday.kalman import kalman_positions
from resgat.allocation.intraday.settings import AgentSettings, SpanSettings
from resgat.allocation.intraday.spans import split
from resgat.allocation.intraday.training import DESIGNS, WARM_UP, checkpoints, train
from resgat.core.threads import in_threads
from resgat.data.simulation.minutes import MinuteSimulation, simulate_minutes

RATE, SEEDS, UPDATES = 2e-4, range(5), 1500
GOAL, CHANCE = 0.7, 2.71
"""With no edge, the largest of 15 standard scores passes CHANCE at most one time in twenty."""


def intraday_speed():
    """Dense DDPG on one thread: the same layers, batch, replay, warm-up and updates."""
    from stable_baselines3 import DDPG

    span = split(simulate_minutes(MinuteSimulation()), SpanSettings()).train
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    for pace in (1, AgentSettings().steps_per_update):
        agent = AgentSettings(steps=UPDATES * pace, steps_per_update=pace, checkpoints=1)

        def ours(agent=agent):
            return list(checkpoints(DESIGNS["ddpg"], span, RATE, agent, 0))

        def theirs(agent=agent):
            market = gymnasium.wrappers.TransformAction(
                Intraday(span, Fee(RATE)),
                lambda a: int(np.digitize(a[0], [-1 / 3, 1 / 3])),
                gymnasium.spaces.Box(-1, 1),
            )
            DDPG(
                "MlpPolicy",
                market,
                learning_rate=agent.learning_rate,
                buffer_size=agent.replay,
                learning_starts=WARM_UP,
                batch_size=agent.batch,
                tau=agent.soft_update,
                gamma=agent.discount,
                train_freq=agent.steps_per_update,
                policy_kwargs={"net_arch": [agent.hidden, agent.hidden]},
                device="cpu",
            ).learn(WARM_UP + agent.steps)

        with threadpool_limits(1):
            own_time, their_time = best_times(ours, theirs, repeats=2)
        job = f"Dense DDPG, {UPDATES:,} updates in {agent.steps:,} steps"
        yield ratio(job, own_time, "Stable-Baselines3", their_time, 2)
    torch.set_num_threads(threads)


def intraday_budget():
    """On as many simulated bars as we have of IH. The time hardly depends on the bars."""
    with tempfile.TemporaryDirectory() as out:
        seconds, _ = command(
            [BIN / "resgat", "intraday", "--out", out, "--set", "seeds=1", "--set", "simulation.bars=41943"]
        )
    yield Result("One seed of the intraday comparison", duration(seconds), "", "600 s", seconds <= 600)


def _trade(method, model):
    """The bars, the test span and the method's positions in it. One seed draws both the prices and the agent."""
    bars = simulate_minutes(model)
    spans = split(bars, SpanSettings())
    trader = train(method, spans.train, spans.validation, RATE, AgentSettings(), model.seed).trader
    return bars, spans.test, trader.positions(spans.test)


def shares_of_kalman(drift):
    def share(seed):
        model = MinuteSimulation(drift=drift, seed=seed)
        bars, test, positions = _trade("ddpg_lstm", model)
        known = kalman_positions(bars, test, model, SpanSettings(), RATE)
        return account(test, Fee(RATE), positions)[0].sum() / account(test, Fee(RATE), known)[0].sum()

    with threadpool_limits(1):
        return in_threads(share, SEEDS)


def intraday_drift():
    job, drift = "DDPG-LSTM: share of a Kalman filter's profit", MinuteSimulation().drift
    shares = shares_of_kalman(drift)
    yield Result(job, _listed(shares, ".0%"), "", f"{GOAL:.0%} on 4 of 5", sum(share >= GOAL for share in shares) >= 4)
    yield Result("The same, with half the drift", _listed(shares_of_kalman(drift / 2), ".0%"), "", "none", True)


def intraday_random_walk():
    """The score is the profit after fees over the deviation that chance gives to the same positions."""
    for method in ("ddpg_lstm", "ddpg", "dqn"):

        def score(seed, method=method):
            _, test, positions = _trade(method, MinuteSimulation(drift=0, seed=seed))
            spread = np.linalg.norm(positions * (test.next_price - test.price))
            return account(test, Fee(RATE), positions)[0].sum() / spread if spread else 0.0

        with threadpool_limits(1):
            scores = in_threads(score, SEEDS)
        job, ours = f"{method}: profit on a random walk, in deviations", _listed(scores, ".1f")
        yield Result(job, ours, "", f"below {CHANCE}", max(scores) < CHANCE)


def _listed(values, form):
    return ", ".join(format(value, form) for value in values)
