"""Allocators that follow a rule on the ranking. Equal scores go in the order of their symbols."""

import math
from typing import Literal

import numpy as np
from pydantic import Field

from resgat.backtest.account import Positions
from resgat.backtest.allocator import Allocator, AllocatorSettings, Close


class PickSettings(AllocatorSettings):
    share: float = Field(0.1, gt=0, le=1)
    """Of the day's scored stocks, to hold."""
    count: int | None = Field(None, ge=1)
    """A number of stocks, in place of `share`."""

    def holdings(self, scored: int) -> int:
        return min(self.count or max(1, round(self.share * scored)), scored)


class TopSettings(PickSettings):
    weighting: Literal["equal", "cap"] = "equal"


class LongShortSettings(PickSettings):
    @property
    def shorts(self) -> bool:
        return True


class BufferSettings(PickSettings):
    exit_multiple: float = Field(2.5, ge=1)
    """A holding is sold once its rank is past this multiple of the number held."""


class DropoutSettings(AllocatorSettings):
    count: int = Field(50, ge=1)
    """Stocks to hold."""
    swaps: int = Field(5, ge=1)
    """The most holdings replaced on one day."""


def ranking(scores: np.ndarray) -> np.ndarray:
    """The stocks that have a score, best first."""
    return np.argsort(-scores, kind="stable")[: np.count_nonzero(~np.isnan(scores))]


class Top(Allocator):
    """The best-scored stocks, whatever is held."""

    Settings = TopSettings

    def step(self, close: Close, positions: Positions) -> np.ndarray:
        order, targets = ranking(close.scores), np.zeros(len(close.scores))
        picks = order[: self.settings.holdings(len(order))]
        sizes = close.panel.size[-1, picks] if self.settings.weighting == "cap" else np.ones(len(picks))
        targets[picks] = sizes / sizes.sum()
        return targets


class Equal(Allocator):
    """Every scored stock alike: what an allocator has to beat to show that it uses the scores."""

    def step(self, close: Close, positions: Positions) -> np.ndarray:
        return ~np.isnan(close.scores) / max(np.count_nonzero(~np.isnan(close.scores)), 1)


class LongShort(Allocator):
    """The account's value long in the best-scored stocks, and as much short in the worst."""

    Settings = LongShortSettings

    def step(self, close: Close, positions: Positions) -> np.ndarray:
        order, targets = ranking(close.scores), np.zeros(len(close.scores))
        if count := min(self.settings.holdings(len(order)), len(order) // 2):
            targets[order[:count]], targets[order[-count:]] = 1 / count, -1 / count
        return targets


class Buffer(Allocator):
    """Buy at the top of the ranking, and sell only well down it.

    A holding is left alone between half and twice an equal weight. A halted member keeps its place.
    """

    Settings = BufferSettings

    def step(self, close: Close, positions: Positions) -> np.ndarray:
        order, held = ranking(close.scores), positions.weights > 0
        count = max(self.settings.holdings(len(order)), 1)  # There may be nothing that can be bought.
        inside = order[: round(self.settings.exit_multiple * count)]
        kept = inside[held[inside]]
        vacancies = count - len(kept) - np.count_nonzero(held & positions.halted & positions.member)
        small = positions.weights[kept] < 0.5 / count
        targets = np.where(positions.halted & positions.member, positions.weights, 0.0)
        targets[kept[~small]] = np.minimum(positions.weights[kept[~small]], 2 / count)
        buys = np.concatenate([kept[small], order[~held[order]][: max(vacancies, 0)]])
        return _spend(targets, buys, positions, most=2 / count)


class Dropout(Allocator):
    """Qlib's TopkDropoutStrategy: each day the worst few holdings make way for better stocks, if there are any."""

    Settings = DropoutSettings

    def step(self, close: Close, positions: Positions) -> np.ndarray:
        order, held = ranking(close.scores), (positions.weights > 0) & positions.member
        vacancies = self.settings.count - np.count_nonzero(held)
        candidates = order[~held[order]][: max(self.settings.swaps + vacancies, 0)]
        unscored = np.flatnonzero(held & ~positions.halted & np.isnan(close.scores))
        contest = np.concatenate([order[held[order] | np.isin(order, candidates)], unscored])
        # With fewer stocks than places, a holding has nothing to make way for.
        places = max(
            self.settings.count - np.count_nonzero(held & positions.halted), len(contest) - self.settings.swaps
        )
        sold = contest[places:][held[contest[places:]]]
        targets = np.where(held, positions.weights, 0.0)
        targets[sold] = 0.0
        return _spend(targets, candidates[: max(len(sold) + vacancies, 0)], positions, most=1.0)


def _spend(targets: np.ndarray, buys: np.ndarray, positions: Positions, most: float) -> np.ndarray:
    """Share what the other targets and the halted holdings leave among `buys`."""
    free = 1 - math.fsum(np.where(positions.halted, positions.weights, targets))
    targets[buys] = np.clip(free / max(len(buys), 1), 0, most)
    return targets
