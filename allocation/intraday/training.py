"""Train one agent, and keep the checkpoint that earns most in validation."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import safetensors.numpy

from resgat.allocation.intraday.environment import Fee, account
from resgat.allocation.intraday.network import ONLINE, Network, new_network
from resgat.allocation.intraday.replay import OWN_CHOICE, new_replay, play
from resgat.allocation.intraday.settings import AgentSettings
from resgat.allocation.intraday.spans import Span
from resgat.allocation.intraday.updates import Rates, update_ddpg, update_dqn

ROUND = 16
"""Updates between two spells of acting."""
WARM_UP = 1000
"""Minutes of random positions before the first update."""


class Design(NamedTuple):
    critic: bool = True
    cell: bool = True
    remembers: bool = True
    priced_fee: bool = True
    """Whether the fee in the training reward is the rate times the price, or the rate alone."""


DESIGNS = {
    "ddpg_lstm": Design(),
    "ddpg": Design(cell=False),
    "dqn": Design(critic=False, cell=False),
    "no_memory": Design(remembers=False),
    "unpriced_fee": Design(priced_fee=False),
}


@dataclass(frozen=True)
class Trader:
    policy: Network
    remembers: bool
    scale: float
    """Of the span that it was trained on."""

    def save(self, path: Path) -> None:
        facts = {"remembers": np.array([self.remembers]), "scale": np.array([self.scale])}
        path.write_bytes(safetensors.numpy.save(self.policy._asdict() | facts))

    @classmethod
    def load(cls, path: str | Path) -> "Trader":
        saved = safetensors.numpy.load(Path(path).read_bytes())
        policy = Network(*(saved[name].copy() for name in Network._fields))
        return cls(policy, saved["remembers"].item(), saved["scale"].item())

    def positions(self, span: Span) -> np.ndarray:
        """-1, 0 or 1 for each minute, beginning flat and with an empty memory."""
        if span.scale != self.scale:
            raise ValueError("The span has another scale. Make it with whole_span(bars, settings, trader.scale).")
        positions = np.full(len(span.price), OWN_CHOICE)
        play(self.policy, self.remembers, span, Fee(0.0), new_replay(2, self.policy, span), 0, positions)
        return positions


class Trained(NamedTuple):
    trader: Trader
    steps: int
    """Of training, at the checkpoint that was kept."""
    validation: dict[int, float]
    """Each checkpoint's end profit, by its steps of training."""


def train(method: str, span: Span, validation: Span, rate: float, settings: AgentSettings, seed: int) -> Trained:
    profits: dict[int, float] = {}
    for steps, trader in checkpoints(DESIGNS[method], span, rate, settings, seed):
        profit = float(account(validation, Fee(rate), trader.positions(validation))[0].sum())
        if not profits or profit > max(profits.values()):
            best = trader, steps
        profits[steps] = profit
    return Trained(*best, profits)


def checkpoints(
    design: Design, span: Span, rate: float, settings: AgentSettings, seed: int
) -> Iterator[tuple[int, Trader]]:
    """The policy at even intervals of training, with the steps taken so far."""
    random, inputs, pace = np.random.default_rng(seed), span.recent.shape[1] + 1, settings.steps_per_update
    policy = new_network(inputs, settings.hidden, 1 if design.critic else 3, design.cell, random)
    critic = new_network(inputs + 1, settings.hidden, 1, False, random)
    fee = Fee(rate) if design.priced_fee else Fee(0.0, rate)
    rates = Rates(settings.learning_rate, settings.discount, settings.soft_update, settings.saturation_penalty)
    updates = settings.steps // pace
    slots = min(settings.replay, WARM_UP + settings.steps) + 1
    replay = new_replay(slots, policy, span)
    start = -(WARM_UP + updates * pace) % len(span.price)  # So that training ends on the span's latest minute.

    def act(clock: int, steps: int, exploration: float) -> int:
        positions = np.where(random.random(steps) < exploration, random.integers(-1, 2, steps), OWN_CHOICE)
        play(policy, design.remembers, span, fee, replay, clock, positions)
        return clock + steps

    clock = act(start, WARM_UP, 1.0)
    for begin, end in pairwise(updates * n // settings.checkpoints for n in range(settings.checkpoints + 1)):
        for made in range(begin, end, ROUND):
            count = min(ROUND, end - made)
            clock = act(clock, count * pace, settings.exploration)
            batches = random.integers(max(start, clock - slots + 1), clock, (count, settings.batch)) % slots
            if design.critic:
                update_ddpg(policy, critic, replay, batches, made, rates)
            else:
                update_dqn(policy, replay, batches, made, rates)
        frozen = Network(*(layer[: ONLINE + 1].copy() for layer in policy))
        yield end * pace, Trader(frozen, design.remembers, span.scale)
