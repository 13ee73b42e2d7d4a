"""Kernels across one day's stocks. Only the day's universe shapes a cross-section; others are measured against it."""

import numpy as np

from resgat.core.kernels import kernel
from resgat.factors.pointwise import finite

# A sort key is [01][float32 bits in order][stock][is in the universe]. The leading bits make it an ordinary float64,
# the type that numpy's vector sort handles fastest.
STOCK_BITS = 28
KEY_BASE, MISSING = 1 << 62, (1 << 32) - 1
CACHED_CELLS = 1 << 15


def rank(values: np.ndarray, in_universe: np.ndarray, out: np.ndarray) -> None:
    step = max(1, CACHED_CELLS // values.shape[1])
    scratch = np.empty((step, values.shape[1]), np.int64)
    for start in range(0, len(values), step):
        days = slice(start, start + step)
        keys = scratch[: len(out[days])]
        counts = _pack(values[days], in_universe[days], keys)
        keys.view(np.float64).sort()
        _scatter_ranks(keys, counts, out[days])


@kernel
def _pack(values: np.ndarray, in_universe: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Write the sort keys, and return each day's number of members with a value."""
    rounded, counts = np.empty(values.shape[1], np.float32), np.empty(len(values), np.int64)
    bits = rounded.view(np.int32)
    for day in range(len(values)):
        for i in range(len(rounded)):
            rounded[i] = np.float32(values[day, i]) + np.float32(0)  # Adding 0 turns -0 into 0.
        count = np.int64(0)
        for i in range(len(rounded)):
            signed, present = np.int64(bits[i]), not np.isnan(rounded[i])
            ordered = (~signed if signed < 0 else signed | (1 << 31)) if present else MISSING
            counted = np.int64(in_universe[day, i] & present)
            keys[day, i] = KEY_BASE | ordered << STOCK_BITS | i << 1 | counted
            count += counted
        counts[day] = count
    return counts


@kernel
def _scatter_ranks(keys: np.ndarray, counts: np.ndarray, out: np.ndarray) -> None:
    stocks = keys.shape[1]
    below, halves = np.empty(stocks, np.int64), np.empty(stocks, np.int64)
    for day in range(len(keys)):
        row, seen, start, value = keys[day], 0, 0, -1
        for place in range(stocks):
            start = seen if row[place] >> STOCK_BITS != value else start
            below[place], value = start, row[place] >> STOCK_BITS
            seen += row[place] & 1
        upto, value = seen, -1
        for place in range(stocks - 1, -1, -1):
            key = row[np.uint64(place)]
            upto = seen if key >> STOCK_BITS != value else upto
            value = key >> STOCK_BITS
            seen -= key & 1
            twice_rank = 0 if value & MISSING == MISSING else below[np.uint64(place)] + upto + 1
            halves[np.uint64((key & ((1 << STOCK_BITS) - 1)) >> 1)] = twice_rank
        z, total = out[day], 2.0 * counts[day] if counts[day] else np.nan
        for i in range(stocks):
            z[i] = halves[i] / total if halves[i] else np.nan


@kernel
def scale(values: np.ndarray, in_universe: np.ndarray, out: np.ndarray) -> None:
    for day in range(len(values)):
        x, total = values[day], 0.0
        for i in range(len(x)):
            total += abs(x[i]) if in_universe[day, i] & ~np.isnan(x[i]) else 0.0
        for i in range(len(x)):
            out[day, i] = finite(x[i] / total)


@kernel
def peer_mean(values: np.ndarray, in_universe: np.ndarray, out: np.ndarray) -> None:
    for day in range(len(values)):
        x, total, count = values[day], 0.0, 0.0
        for i in range(len(x)):
            if in_universe[day, i] and not np.isnan(x[i]):
                total, count = total + x[i], count + 1
        out[day] = finite(total / count)


def indneutralize(values: np.ndarray, groups: np.ndarray, in_universe: np.ndarray, out: np.ndarray) -> None:
    _less_group_means(values, groups, int(groups.max()) + 1, in_universe, out)


@kernel
def _less_group_means(
    values: np.ndarray, groups: np.ndarray, kinds: int, in_universe: np.ndarray, out: np.ndarray
) -> None:
    totals, counts = np.empty(kinds), np.empty(kinds)
    for day in range(len(values)):
        x, group = values[day], groups[day]
        totals[:], counts[:] = 0.0, 0.0
        for i in range(len(x)):
            if in_universe[day, i] and not np.isnan(x[i]):
                totals[group[i]] += x[i]
                counts[group[i]] += 1
        for i in range(len(x)):
            count = counts[group[i]]
            out[day, i] = finite(x[i] - totals[group[i]] / count) if count else x[i] - x[i]
