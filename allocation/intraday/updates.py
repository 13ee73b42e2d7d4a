"""DDPG's and DQN's updates from the replay."""

from typing import NamedTuple

import numpy as np

from resgat.allocation.intraday.network import ONLINE, TARGET, Network, backward, beside, descend, forward, tanh
from resgat.allocation.intraday.replay import Replay, choose
from resgat.core.kernels import kernel

NOW, NEXT = np.arange(2)


class Rates(NamedTuple):
    learning: float
    discount: float
    soft_update: float
    saturation_penalty: float


@kernel
def _rows(values: np.ndarray, slots: np.ndarray, ahead: np.int64) -> np.ndarray:
    rows = np.empty((len(slots), values.shape[1]), np.float32)
    for n in range(len(slots)):
        source = values[(slots[n] + ahead) % len(values)]
        for column in range(len(source)):
            rows[n, column] = source[column]
    return rows


@kernel
def _error_slope(replay: Replay, slot: int, value: float, next_value: float, discount: float) -> float:
    """Of the squared temporal-difference error."""
    return 2 * (value - replay.rewards[slot] - (0.0 if replay.last[slot] else discount * next_value))


@kernel
def update_ddpg(actor: Network, critic: Network, replay: Replay, batches: np.ndarray, made: int, rates: Rates) -> None:
    """One update for each row of slots in `batches`, after the `made` earlier ones."""
    size = batches.shape[1]
    no_memory = np.empty((size, 0), np.float32)
    actions, slope = np.empty((size, 1), np.float32), np.empty((size, 1), np.float32)
    width = actions.shape[1]
    for n in range(len(batches)):
        slots, step = batches[n], made + n + 1
        states, next_states = _rows(replay.states, slots, NOW), _rows(replay.states, slots, NEXT)

        ahead = forward(actor, TARGET, next_states, _rows(replay.memories, slots, NEXT)).output
        for row in range(size):
            actions[row, 0] = choose(ahead[row])
        next_values = forward(critic, TARGET, beside(next_states, actions, width), no_memory).output
        judged = forward(critic, ONLINE, beside(states, _rows(replay.positions, slots, NOW), width), no_memory)
        for row in range(size):
            value = judged.output[row, 0]
            slope[row, 0] = _error_slope(replay, slots[row], value, next_values[row, 0], rates.discount) / size
        descend(critic, judged, slope, step, rates.learning, rates.soft_update)

        acted = forward(actor, ONLINE, states, _rows(replay.memories, slots, NOW))
        for row in range(size):
            actions[row, 0], slope[row, 0] = tanh(acted.output[row, 0]), -1 / size
        sums = backward(critic, forward(critic, ONLINE, beside(states, actions, width), no_memory), slope)[0]
        from_action = critic.first[ONLINE][-2]
        for row in range(size):
            in_action = 0.0
            for unit in range(len(from_action)):
                in_action += sums[row, unit] * from_action[unit]
            penalty = 2 * rates.saturation_penalty * acted.output[row, 0] / size
            slope[row, 0] = in_action * (1 - actions[row, 0] * actions[row, 0]) + penalty
        descend(actor, acted, slope, step, rates.learning, rates.soft_update)


@kernel
def update_dqn(values: Network, replay: Replay, batches: np.ndarray, made: int, rates: Rates) -> None:
    size = batches.shape[1]
    no_memory, slope = np.empty((size, 0), np.float32), np.empty((size, 3), np.float32)
    for n in range(len(batches)):
        slots = batches[n]
        ahead = forward(values, TARGET, _rows(replay.states, slots, NEXT), no_memory).output
        judged = forward(values, ONLINE, _rows(replay.states, slots, NOW), no_memory)
        for row in range(size):
            taken, best = int(replay.positions[slots[row], 0]) + 1, ahead[row, choose(ahead[row]) + 1]
            error = _error_slope(replay, slots[row], judged.output[row, taken], best, rates.discount) / size
            for action in range(3):
                slope[row, action] = error * (action == taken)
        descend(values, judged, slope, made + n + 1, rates.learning, rates.soft_update)
