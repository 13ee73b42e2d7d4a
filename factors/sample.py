"""The stocks and days on which factors are judged against one another, as ranks in a compact table."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from resgat.core.kernels import kernel
from resgat.data.panel import Panel
from resgat.factors.cross_section import rank
from resgat.factors.engine import evaluate
from resgat.factors.formula import Node

MAX_ROWS = 400_000
"""Every factor in use is held for each row."""
UNIT_VARIANCE = 12**0.5


class Holding(NamedTuple):
    """The return that a factor is judged on, as `Panel.forward_returns` takes it."""

    horizon: int
    price: str
    delay: int


class Packing:
    """Each day's chosen stocks packed to the left, since on any one day most stocks are not members."""

    def __init__(self, chosen: np.ndarray, days: range) -> None:
        self.days, self.span = days, range(days.start, days[-1] + 1)
        chosen = chosen[days]
        self.counts = chosen.sum(axis=1)
        self.stocks = np.ascontiguousarray(np.argsort(~chosen, kind="stable")[:, : max(self.counts.max(), 1)])
        self.present = np.take_along_axis(chosen, self.stocks, axis=1)
        self._cells = (np.array(days)[:, None] - days.start) * chosen.shape[1] + self.stocks

    def pack(self, values: np.ndarray) -> np.ndarray:
        """From `[day, stock]` that begins with the first of the days. The padding is missing."""
        packed = values.take(self._cells).astype(np.float64, copy=False)
        packed[~self.present] = np.nan
        return packed


class Sample(Packing):
    """All the chosen rows or, past MAX_ROWS, fewer days, whose returns overlap anyway, and then fewer stocks."""

    def __init__(self, chosen: np.ndarray, days: range, horizon: int, step: int | None = None, room: int = 1) -> None:
        """`step` takes every so many days. `room` multiplies the limit."""
        rows = np.count_nonzero(chosen[days.start : days.stop]) / room
        step = step or _skip(rows / MAX_ROWS, horizon)
        if rows > step * MAX_ROWS:
            chosen = chosen & (np.random.default_rng(0).random(chosen.shape[1]) < step * MAX_ROWS / rows)
        super().__init__(chosen, days[::step])
        self._chosen, self._room = chosen, room
        self.rows, self.lag = int(self.counts.sum()), horizon // step
        """Rows in all, and sampled days in a holding period."""
        places = np.where(chosen[self.days], chosen[self.days].cumsum(axis=1, dtype=np.int32) - 1, -1)
        self.earlier = np.full(self.stocks.shape, -1, np.int32)
        """For each cell, its stock's place a holding period before; -1 if it had none."""
        self.earlier[self.lag :] = np.take_along_axis(places[: -self.lag], self.stocks[self.lag :], axis=1)
        self.earlier[~self.present] = -1

    def only(self, stocks: np.ndarray, rows: int) -> "Sample":
        """For a panel of just these stocks. Past so many rows it skips days, up to a holding period at a time."""
        chosen = self._chosen[:, stocks]
        skip = _skip(np.count_nonzero(chosen[self.days]) / rows, self.lag)
        return Sample(chosen, self.span, self.lag * self.days.step, skip * self.days.step, self._room)

    def repack(self, values: np.ndarray, part: "Sample", stocks: np.ndarray) -> np.ndarray:
        """Values of this sample's cells, for those of `part`, which `only` made for these stocks."""
        by_stock = np.zeros((len(values), self._chosen.shape[1]), values.dtype)
        np.put_along_axis(by_stock, self.stocks, values, axis=1)
        by_stock = by_stock[:: part.days.step // self.days.step, stocks]
        return np.take_along_axis(by_stock, part.stocks, axis=1) * part.present

    def ranks(self, values: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        """Each day's ranks with mean 0 and variance 1. A missing one is 0, so that the gap itself tells nothing."""
        out = np.empty(self.stocks.shape, np.float32) if out is None else out
        packed = self.pack(values)
        rank(packed, self.present, packed)
        _centre(packed, out)
        return out

    def ranks_of(self, panel: Panel, formulas: Sequence[Node]) -> np.ndarray:
        """`[formula, day, place]`."""
        ranks = np.empty((len(formulas), *self.stocks.shape), np.float32)
        evaluate(panel, formulas, lambda n, values: self.ranks(values, ranks[n]), self.span)
        return ranks

    def daily_mean(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Of their product, which for ranks is a correlation. It is missing on a day without stocks."""
        return np.einsum("...ij,ij->...i", x, y) / np.where(self.counts > 0, self.counts, np.nan)

    def turnover(self, ranks: np.ndarray) -> float:
        """The share of a book weighted by these ranks that is replaced in a holding period."""
        return _turnover(ranks, self.earlier, self.lag)


def _skip(least: float, period: int) -> int:
    """The first divisor of the period that is at least so large, or else the period."""
    return next((step for step in range(1, period) if step >= least and not period % step), period)


def gram(ranks: np.ndarray) -> np.ndarray:
    """The sums of products of each pair of `[factor, day, place]`."""
    total = np.zeros((len(ranks), len(ranks)))
    for start in range(0, ranks.shape[1] if len(ranks) else 0, step := max(10_000 // ranks.shape[2], 1)):
        part = ranks[:, start : start + step].astype(np.float64).reshape(len(ranks), -1)
        total += part @ part.T
    return total


@kernel
def _centre(ranks: np.ndarray, out: np.ndarray) -> None:
    for day in range(len(ranks)):
        x, z, count = ranks[day], out[day], 0
        for i in range(len(x)):
            count += not np.isnan(x[i])
        middle = (count + 1) / (2 * count)
        for i in range(len(x)):
            z[i] = 0.0 if np.isnan(x[i]) else (x[i] - middle) * UNIT_VARIANCE


@kernel
def _turnover(ranks: np.ndarray, earlier: np.ndarray, lag: int) -> float:
    traded, held = 0.0, 0.0
    for day in range(lag, len(ranks)):
        now, then, places = ranks[day], ranks[day - lag], earlier[day]
        for i in range(len(now)):
            if places[i] >= 0:
                before = then[np.uint64(places[i])]
                traded, held = traded + abs(now[i] - before), held + abs(now[i]) + abs(before)
    return traded / held if held else 0.0
