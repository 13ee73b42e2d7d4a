"""The sorted form of attention, compiled. `h` is `[row, head, feature]`."""

import numpy as np

from resgat.core.kernels import kernel, reordering

POWER = 5
SLOPE = 1 / POWER
HIGH, LOW, UPPER, LOWER, BELOW = range(5)
"""A stock's factors as a source, above and below a split; as a listener; and the share that it hears from below."""


@reordering
def logits(h: np.ndarray, to: np.ndarray, of: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`[head, row]`: each stock's term as a listener, and as a source."""
    rows, heads, size = h.shape
    s, t = np.zeros((heads, rows), h.dtype), np.zeros((heads, rows), h.dtype)
    for i in range(rows):
        for head in range(heads):
            own, other = s[head, i], t[head, i]
            for d in range(size):
                own, other = own + h[i, head, d] * to[head, d], other + h[i, head, d] * of[head, d]
            s[head, i], t[head, i] = own, other
    return s, t


@kernel
def _count_upto(keys: np.ndarray, values: np.ndarray, counts: np.ndarray) -> None:
    """Binary searches in step with one another: one at a time, each would wait on its own loads and branches."""
    counts[:], size = 0, np.uint64(len(counts))
    while size > 1:
        half = size >> np.uint64(1)
        for i in range(len(counts)):
            counts[i] += half * np.uint64(keys[counts[i] + half - np.uint64(1)] <= values[i])
        size -= half
    for i in range(len(counts)):
        counts[i] += np.uint64(keys[counts[i]] <= values[i])


@kernel
def _longest(bounds: np.ndarray) -> int:
    longest = 0
    for group in range(len(bounds) - 1):
        longest = max(longest, bounds[group + 1] - bounds[group])
    return longest


@reordering
def forward(
    h: np.ndarray, s: np.ndarray, t: np.ndarray, bias: np.ndarray, order: np.ndarray, bounds: np.ndarray
) -> tuple:
    """`order[head]` sorts the rows by group and then t; `bounds` are the edges of the groups in it.

    What is saved for `backward` is in that order too.
    """
    rows, heads, size = h.shape
    out, heard = np.empty_like(h), np.empty((heads, rows, 2 * size), h.dtype)
    splits, factors = np.empty((heads, rows), np.uint64), np.empty((heads, rows, 5))
    longest = _longest(bounds) + 1
    above, below = np.empty((longest, size + 1)), np.empty((longest, size + 1))
    keys, cuts = np.empty(longest, h.dtype), np.empty(longest, h.dtype)
    for head in range(heads):
        for group in range(len(bounds) - 1):
            span = slice(bounds[group], bounds[group + 1])
            members, factor = order[head, span].view(np.uint64), factors[head, span]
            split_of, heard_by = splits[head, span], heard[head, span]
            count, top = len(members), np.float64(t[head, members[-1]])
            above[count], below[0] = 0.0, 0.0
            for place in range(count):
                j = members[place]
                keys[place], cuts[place] = t[head, j], -s[head, j]
                factor[place, LOW] = weight = np.exp(SLOPE * (keys[place] - top))
                for d in range(size):
                    below[place + 1, d] = below[place, d] + weight * h[j, head, d]
                below[place + 1, size] = below[place, size] + weight
            for back in range(count):
                at = np.uint64(count - 1 - back)
                j, after = members[at], at + np.uint64(1)
                factor[at, HIGH] = weight = factor[at, LOW] ** POWER
                for d in range(size):
                    above[at, d] = above[after, d] + weight * h[j, head, d]
                above[at, size] = above[after, size] + weight
            _count_upto(keys, cuts, split_of)
            for place in range(count):
                i, split = members[place], split_of[place]
                damping = np.exp((SLOPE - 1) * max(top - cuts[place], 0.0))
                factor[place, UPPER] = upper = 1 / (above[split, size] + damping * below[split, size])
                factor[place, LOWER] = lower = upper * damping
                factor[place, BELOW] = lower * below[split, size]
                for d in range(size):
                    part = lower * below[split, d]
                    whole = upper * above[split, d] + part
                    heard_by[place, d], heard_by[place, size + d] = whole, part
                    out[i, head, d] = whole + bias[head, d]
    return out, heard, splits, factors


@reordering
def backward(
    gradient: np.ndarray,
    h: np.ndarray,
    to: np.ndarray,
    of: np.ndarray,
    heard: np.ndarray,
    splits: np.ndarray,
    factors: np.ndarray,
    order: np.ndarray,
    bounds: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The gradients of h; and of `to`, `of` and the bias.

    Each stock's gradient is dropped at its split, and running sums carry it to the stocks on either side.
    """
    rows, heads, size = h.shape
    dh, rest, ds = np.empty_like(h), np.zeros((3, heads, size)), np.empty(rows)
    longest = _longest(bounds) + 1
    above, below = np.empty((longest, size + 1)), np.empty((longest, size + 1))
    for head in range(heads):
        for group in range(len(bounds) - 1):
            span = slice(bounds[group], bounds[group + 1])
            members, factor = order[head, span].view(np.uint64), factors[head, span]
            split_of, heard_by = splits[head, span], heard[head, span]
            count = len(members)
            above[: count + 1], below[: count + 1] = 0.0, 0.0
            for place in range(count):
                i, split, upper, lower = members[place], split_of[place], factor[place, UPPER], factor[place, LOWER]
                along_whole, along_part = 0.0, 0.0
                for d in range(size):
                    g = np.float64(gradient[i, head, d])
                    along_whole += g * heard_by[place, d]
                    along_part += g * heard_by[place, size + d]
                for d in range(size):
                    above[split, d] += upper * gradient[i, head, d]
                for d in range(size):
                    below[split, d] += lower * gradient[i, head, d]
                above[split, size] += upper * along_whole
                below[split, size] += lower * along_whole
                ds[place] = (SLOPE - 1) * (along_part - along_whole * factor[place, BELOW])
            for place in range(count):
                back = np.uint64(count - place)
                for d in range(size + 1):
                    above[place + 1, d] += above[place, d]
                for d in range(size + 1):
                    below[back - np.uint64(1), d] += below[back, d]
            for place in range(count):
                j = members[place]
                high, low = factor[place, HIGH], factor[place, LOW]
                dt = -high * above[place, size] - SLOPE * low * below[place + 1, size]
                for d in range(size):
                    dt += (high * above[place, d] + SLOPE * low * below[place + 1, d]) * h[j, head, d]
                for d in range(size):
                    own = high * above[place, d] + low * below[place + 1, d]
                    dh[j, head, d] = own + ds[place] * to[head, d] + dt * of[head, d]
                for d in range(size):
                    rest[0, head, d] += ds[place] * h[j, head, d]
                    rest[1, head, d] += dt * h[j, head, d]
                    rest[2, head, d] += gradient[j, head, d]
    return dh, rest.astype(h.dtype)
