"""Acting in a span, and remembering it."""

from typing import NamedTuple

import numpy as np

from resgat.allocation.intraday.environment import Fee, observe, settle
from resgat.allocation.intraday.network import ONLINE, Network, forward, memory_size, tanh
from resgat.allocation.intraday.spans import Span
from resgat.core.kernels import kernel

OWN_CHOICE = 2
"""In place of a position: leave it to the policy."""


class Replay(NamedTuple):
    """A ring of minutes. What a minute led to is in the next slot, so the newest slot is the present."""

    states: np.ndarray
    memories: np.ndarray
    """The cell's memory as the minute began."""
    positions: np.ndarray
    rewards: np.ndarray
    """In units of the span's scale."""
    last: np.ndarray


def new_replay(slots: int, policy: Network, span: Span) -> Replay:
    shapes = [(slots, span.recent.shape[1] + 1), (slots, memory_size(policy)), (slots, 1), slots]
    states, memories, positions, rewards = (np.zeros(shape, np.float32) for shape in shapes)
    return Replay(states, memories, positions, rewards, np.zeros(slots, bool))


@kernel
def choose(output: np.ndarray) -> int:
    """The position for an actor's one output, whose tanh is cut in equal thirds, or for DQN's three values."""
    if len(output) == 1:
        action = tanh(output[0])
        return int(action > 1 / 3) - int(action < -1 / 3)
    return 1 if output[2] > max(output[0], output[1]) else -1 if output[0] > output[1] else 0


@kernel
def play(
    policy: Network, remembers: bool, span: Span, fee: Fee, replay: Replay, clock: int, positions: np.ndarray
) -> None:
    """Take one minute for each of `positions`, filling in those left to the policy.

    The clock counts minutes, and goes round both the span and the ring.
    """
    minutes, slots = len(span.price), len(replay.states)
    for n in range(len(positions)):
        minute, now, then = (clock + n) % minutes, (clock + n) % slots, (clock + n + 1) % slots
        held = int(replay.states[now, -1])
        observe(span, minute, held, replay.states[now])
        done = forward(policy, ONLINE, replay.states[now : now + 1], replay.memories[now : now + 1])
        if positions[n] == OWN_CHOICE:
            positions[n] = choose(done.output[0])
        gain, fees, _, held = settle(span, fee, minute, held, positions[n])
        replay.positions[now, 0], replay.rewards[now] = positions[n], (gain - fees) / span.scale
        replay.last[now] = span.last[minute]
        observe(span, (minute + 1) % minutes, held, replay.states[then])
        kept = np.float32(remembers and not span.last[minute])
        for unit in range(done.memory.shape[1]):
            replay.memories[then, unit] = kept * done.memory[0, unit]
