"""The one network of every method: an LSTM cell or a ReLU layer, a ReLU layer, and a linear output.

At these sizes torch spends its time between operations, so the passes and Adam are compiled here. Constants are
float32 throughout, since one float64 would halve the width of a vectorised loop.
"""

from typing import NamedTuple

import numpy as np

from resgat.core.kernels import kernel

# numpy's integers, since numba would compile a kernel again for each Python constant that it is called with.
ONLINE, TARGET, GRADIENT, MEAN, SQUARE = np.arange(5)
ZERO, HALF, ONE = np.float32(0), np.float32(0.5), np.float32(1)
BETA1, BETA2, EPSILON = np.float32(0.9), np.float32(0.999), 1e-8
TINY = np.float32(1e-30)
"""Keeps the moments of a dead unit from decaying into denormal numbers, which are slow."""
TANH_ABOVE = tuple(map(np.float32, [1, 990, 135135, 4729725, 34459425]))
TANH_BELOW = tuple(map(np.float32, [45, 13860, 945945, 16216200, 34459425]))
TANH_END = np.float32(6.29)


class Network(NamedTuple):
    """Each layer is `[ONLINE .. SQUARE, inputs + 1, outputs]`, with the bias in the last row."""

    first: np.ndarray
    """As a cell it reads the state and then its own last output, and gives the input, forget, output and new gates."""
    second: np.ndarray
    third: np.ndarray


class Pass(NamedTuple):
    """A forward pass over a batch, with what the backward pass needs."""

    inputs: np.ndarray
    gates: np.ndarray
    old_memory: np.ndarray
    memory: np.ndarray
    """The cell's output and then its state; no columns without a cell."""
    first: np.ndarray
    second: np.ndarray
    output: np.ndarray


def new_network(inputs: int, hidden: int, outputs: int, cell: bool, random: np.random.Generator) -> Network:
    """Initialised as torch would, but for DDPG's small last layer."""

    def layer(rows: int, columns: int, bound: float) -> np.ndarray:
        values = np.zeros((SQUARE + 1, rows + 1, columns), np.float32)
        values[[ONLINE, TARGET]] = random.uniform(-bound, bound, (rows + 1, columns))
        return values

    first = layer(inputs + hidden, 4 * hidden, hidden**-0.5) if cell else layer(inputs, hidden, inputs**-0.5)
    return Network(first, layer(hidden, hidden, hidden**-0.5), layer(hidden, outputs, 3e-3))


def memory_size(network: Network) -> int:
    hidden = network.second.shape[2]
    return 0 if network.first.shape[2] == hidden else 2 * hidden


@kernel
def tanh(x: np.float32) -> np.float32:
    """Lambert's continued fraction, within 1e-5. Unlike the library's, it vectorises."""
    x = TANH_END if x > TANH_END else -TANH_END if x < -TANH_END else x
    a, b, square = TANH_ABOVE, TANH_BELOW, x * x
    above = (((square + a[1]) * square + a[2]) * square + a[3]) * square + a[4]
    return x * above / ((((b[0] * square + b[1]) * square + b[2]) * square + b[3]) * square + b[4])


@kernel
def beside(left: np.ndarray, right: np.ndarray, columns: int) -> np.ndarray:
    """`left`, then the first columns of `right`."""
    joined = np.empty((len(left), left.shape[1] + columns), np.float32)
    for row in range(len(left)):
        for column in range(left.shape[1]):
            joined[row, column] = left[row, column]
        rest = joined[row, left.shape[1] :]
        for column in range(columns):
            rest[column] = right[row, column]
    return joined


@kernel
def _dense(weights: np.ndarray, inputs: np.ndarray, floor: np.float32) -> np.ndarray:
    """A floor of 0 makes it a ReLU layer."""
    outputs, bias = np.dot(inputs, weights[:-1]), weights[-1]
    for row in range(len(outputs)):
        for unit in range(len(bias)):
            value = outputs[row, unit] + bias[unit]
            outputs[row, unit] = floor if value < floor else value
    return outputs


@kernel
def _cell(gates: np.ndarray, old: np.ndarray, memory: np.ndarray, output: np.ndarray) -> None:
    """Squash the gates in place, and write the new memory and the output."""
    size = output.shape[1]
    for row in range(len(gates)):
        gate = gates[row].reshape(4, size)
        before, after = old[row, size:], memory[row, size:]
        for unit in range(3 * size):
            gates[row, unit] = HALF + HALF * tanh(HALF * gates[row, unit])
        for unit in range(size):
            gate[3, unit] = tanh(gate[3, unit])
        for unit in range(size):
            after[unit] = gate[1, unit] * before[unit] + gate[0, unit] * gate[3, unit]
        for unit in range(size):
            memory[row, unit] = output[row, unit] = gate[2, unit] * tanh(after[unit])


@kernel
def forward(network: Network, copy: np.int64, states: np.ndarray, old_memory: np.ndarray) -> Pass:
    """`copy` is ONLINE or TARGET."""
    size, linear = old_memory.shape[1] // 2, np.float32(-np.inf)
    inputs = beside(states, old_memory, size) if size else states
    first = gates = _dense(network.first[copy], inputs, linear if size else ZERO)
    memory = np.empty((len(states), 2 * size), np.float32)
    if size:
        first = np.empty((len(states), size), np.float32)
        _cell(gates, old_memory, memory, first)
    second = _dense(network.second[copy], first, ZERO)
    return Pass(inputs, gates, old_memory, memory, first, second, _dense(network.third[copy], second, linear))


@kernel
def _through_relu(slope: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    for row in range(len(slope)):
        for unit in range(slope.shape[1]):
            slope[row, unit] *= np.float32(outputs[row, unit] > 0)
    return slope


@kernel
def _through_cell(slope: np.ndarray, done: Pass) -> np.ndarray:
    """The stored memory is an input like any other: no gradient goes further back in time."""
    size = slope.shape[1]
    slopes, inner = np.empty((len(slope), 4 * size), np.float32), np.empty(size, np.float32)
    for row in range(len(slope)):
        gate, out = done.gates[row].reshape(4, size), slopes[row].reshape(4, size)
        before, after = done.old_memory[row, size:], done.memory[row, size:]
        for unit in range(size):
            squashed, opening = tanh(after[unit]), gate[2, unit]
            inner[unit] = slope[row, unit] * opening * (ONE - squashed * squashed)
            out[2, unit] = slope[row, unit] * squashed * opening * (ONE - opening)
        for unit in range(size):
            out[1, unit] = inner[unit] * before[unit] * gate[1, unit] * (ONE - gate[1, unit])
        for unit in range(size):
            opening, new = gate[0, unit], gate[3, unit]
            out[0, unit] = inner[unit] * new * opening * (ONE - opening)
            out[3, unit] = inner[unit] * opening * (ONE - new * new)
    return slopes


@kernel
def backward(network: Network, done: Pass, third: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """From the loss's slope in the output, its slope in each layer's sums."""
    second = _through_relu(np.dot(third, network.third[ONLINE][:-1].T), done.second)
    first = np.dot(second, network.second[ONLINE][:-1].T)
    return _through_cell(first, done) if done.memory.shape[1] else _through_relu(first, done.first), second, third


@kernel
def descend(network: Network, done: Pass, slope: np.ndarray, step: int, rate: float, soft_update: float) -> None:
    """Adam's `step`-th step, counted from 1, down the loss that has this slope in the output. The target follows."""
    unbias = np.sqrt(1 - np.float64(BETA2) ** float(step))
    size, epsilon = np.float32(rate * unbias / (1 - np.float64(BETA1) ** float(step))), np.float32(EPSILON * unbias)
    inputs, slopes, share = (
        (done.inputs, done.first, done.second),
        backward(network, done, slope),
        np.float32(soft_update),
    )
    for depth in range(3):
        layer, sums = network[depth], slopes[depth]
        np.dot(inputs[depth].T, sums, layer[GRADIENT][:-1])
        bias = layer[GRADIENT][-1]
        bias[:] = 0
        for row in range(len(sums)):
            for unit in range(len(bias)):
                bias[unit] += sums[row, unit]
        flat = layer.reshape(len(layer), layer[0].size)
        online, target, gradient, mean, square = flat[ONLINE], flat[TARGET], flat[GRADIENT], flat[MEAN], flat[SQUARE]
        for n in range(len(online)):
            mean[n] = BETA1 * mean[n] + (ONE - BETA1) * gradient[n] + TINY
            square[n] = BETA2 * square[n] + (ONE - BETA2) * gradient[n] * gradient[n] + TINY
            online[n] -= size * mean[n] / (np.sqrt(square[n]) + epsilon)
            target[n] += share * (online[n] - target[n])
