"""Allocators that follow a rule on the ranking. Equal scores go in the order of their symbols."""

import math
from typing import Literal

import numpy as np
from pydantic import Field

from resgat.backtest.loop import Account, Allocator
from resgat.backtest.tape import Venue
from resgat.data.settings import Settings


class PickSettings(Settings):
    share: float = Field(0.1, gt=0, le=1)
    """Of the day's scored stocks, to hold."""
    count: int | None = Field(None, ge=1)
    """A number of stocks, in place of `share`."""

    def holdings(self, scored: int) -> int:
        return min(self.count or max(1, round(self.share * scored)), scored)


class TopSettings(PickSettings):
    weighting: Literal["equal", "cap"] = "equal"


class BufferSettings(PickSettings):
    exit_multiple: float = Field(2.5, ge=1)
    """A holding is sold once its rank is past this multiple of the number held."""


class DropoutSettings(Settings):
    count: int = Field(50, ge=1)
    """Stocks to hold."""
    swaps: int = Field(5, ge=1)
    """The most holdings replaced on one day."""


def ranking(scores: np.ndarray) -> np.ndarray:
    """The stocks that have a score, best first."""
    return np.argsort(-scores, kind="stable")[: np.count_nonzero(~np.isnan(scores))]


class Top(Allocator):
    """The best-scored stocks, whatever is held."""

    def __init__(self, venue: Venue, settings: TopSettings) -> None:
        self.panel, self.settings = venue.panel, settings

    def step(self, day: int, scores: np.ndarray, account: Account) -> np.ndarray:
        order, targets = ranking(scores), np.zeros(len(scores))
        picks = order[: self.settings.holdings(len(order))]
        sizes = self.panel.size[day, picks] if self.settings.weighting == "cap" else np.ones(len(picks))
        targets[picks] = sizes / sizes.sum()
        return targets


class Equal(Allocator):
    """Every scored stock alike: what an allocator has to beat to show that it uses the scores."""

    def __init__(self, venue: Venue, settings: Settings) -> None:
        pass

    def step(self, day: int, scores: np.ndarray, account: Account) -> np.ndarray:
        return ~np.isnan(scores) / np.count_nonzero(~np.isnan(scores))


class LongShort(Allocator):
    """The account's value long in the best-scored stocks, and as much short in the worst."""

    def __init__(self, venue: Venue, settings: PickSettings) -> None:
        self.settings = settings

    def step(self, day: int, scores: np.ndarray, account: Account) -> np.ndarray:
        order, targets = ranking(scores), np.zeros(len(scores))
        if count := min(self.settings.holdings(len(order)), len(order) // 2):
            targets[order[:count]], targets[order[-count:]] = 1 / count, -1 / count
        return targets


class Buffer(Allocator):
    """Buy at the top of the ranking, and sell only well down it.

    A holding is left alone between half and twice an equal weight. A halted member keeps its place.
    """

    def __init__(self, venue: Venue, settings: BufferSettings) -> None:
        self.settings = settings

    def step(self, day: int, scores: np.ndarray, account: Account) -> np.ndarray:
        order, held = ranking(scores), account.weights > 0
        count = self.settings.holdings(len(order))
        inside = order[: round(self.settings.exit_multiple * count)]
        kept = inside[held[inside]]
        vacancies = count - len(kept) - np.count_nonzero(held & account.halted & account.member)
        small = account.weights[kept] < 0.5 / count
        targets = np.where(account.halted & account.member, account.weights, 0.0)
        targets[kept[~small]] = np.minimum(account.weights[kept[~small]], 2 / count)
        buys = np.concatenate([kept[small], order[~held[order]][: max(vacancies, 0)]])
        return _spend(targets, buys, account, most=2 / count)


class Dropout(Allocator):
    """Qlib's TopkDropoutStrategy: each day the worst few holdings make way for better stocks, if there are any."""

    def __init__(self, venue: Venue, settings: DropoutSettings) -> None:
        self.settings = settings

    def step(self, day: int, scores: np.ndarray, account: Account) -> np.ndarray:
        order, held = ranking(scores), (account.weights > 0) & account.member
        vacancies = self.settings.count - np.count_nonzero(held)
        candidates = order[~held[order]][: max(self.settings.swaps + vacancies, 0)]
        unscored = np.flatnonzero(held & ~account.halted & np.isnan(scores))
        contest = np.concatenate([order[held[order] | np.isin(order, candidates)], unscored])
        # With fewer stocks than places, a holding has nothing to make way for.
        places = max(self.settings.count - np.count_nonzero(held & account.halted), len(contest) - self.settings.swaps)
        sold = contest[places:][held[contest[places:]]]
        targets = np.where(held, account.weights, 0.0)
        targets[sold] = 0.0
        return _spend(targets, candidates[: max(len(sold) + vacancies, 0)], account, most=1.0)


def _spend(targets: np.ndarray, buys: np.ndarray, account: Account, most: float) -> np.ndarray:
    """Share what the other targets and the halted holdings leave among `buys`."""
    free = 1 - math.fsum(np.where(account.halted, account.weights, targets))
    targets[buys] = np.clip(free / max(len(buys), 1), 0, most)
    return targets
