"""Choosing the best of several variants on the days that test them: what can be told, and what is luck."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any

import numpy as np
import polars as pl

from resgat.backtest.statistics import BLOCK_DAYS, DRAWS, periods_a_year

FALSE_ALARMS = 0.05
MIN_DAYS = 3 * BLOCK_DAYS
GROUP = 100
"""Variants that are tested against one another at once: the work grows with the cube of their number."""
SAME_RETURNS = 1e-12


@dataclass(frozen=True)
class Choice:
    """Variants are known by their positions. With fewer than MIN_DAYS, nothing is tested and all are tied."""

    dates: Sequence[date]
    """Of the returns that all have."""
    annual_excess: np.ndarray
    p_values: np.ndarray
    """For each, of the hypothesis that it is as good as any: the model confidence set's."""
    twins: np.ndarray
    """For each, the first with the same returns."""
    worth: float
    """What the best on half of the days earned a year on the other half, averaged over many halves."""
    luck: float
    """The chance that the best would do so well if none beat the benchmark: Hansen's test of superior ability."""

    @property
    def best(self) -> int:
        return int(np.nan_to_num(self.annual_excess, nan=-np.inf).argmax())

    @property
    def tied(self) -> np.ndarray:
        """Which cannot be told from the best."""
        return ~(self.p_values < FALSE_ALARMS)

    @property
    def distinct(self) -> int:
        return len(set(self.twins))

    @property
    def winner(self) -> int | None:
        """The best, if it is better than every other beyond chance."""
        return self.best if self.distinct > 1 and len(set(self.twins[self.tied])) == 1 else None

    def stored(self) -> dict[str, Any]:
        """As reports read it, with the variants numbered from 1."""
        return {
            "best": self.best + 1,
            "winner": None if self.winner is None else self.winner + 1,
            "tied": [int(n) + 1 for n in np.flatnonzero(self.tied) if n != self.best],
            "variants": len(self.twins),
            "distinct": self.distinct,
            "annual_excess": float(self.annual_excess[self.best]),
            "worth": float(self.worth),
            "luck": self.luck,
            "days": len(self.dates),
            "span": [*self.dates[:1], *self.dates[-1:]],
        }


def choose(navs: Sequence[pl.DataFrame]) -> Choice:
    """By net excess return on the days that all have. Each is a table of `date, nav, universe`."""
    common = sorted(set.intersection(*(set(nav["date"]) for nav in navs)))
    if len(common) < 2:
        unknown = np.full(len(navs), np.nan)
        return Choice([], unknown, unknown, np.arange(len(navs)), np.nan, np.nan)
    gain = pl.col("nav").pct_change().fill_nan(0) - pl.col("universe").pct_change()
    excess = [nav.filter(pl.col("date").is_in(common)).select(gain).to_numpy()[1:] for nav in navs]
    return choose_by_returns(np.hstack(excess), common[1:], periods_a_year(np.array(common, "datetime64[D]")))


def choose_by_returns(excess: np.ndarray, dates: Sequence[date], periods: float) -> Choice:
    """`excess` is `[day, variant]`."""
    from arch.bootstrap import SPA  # Slow to import, and a report of one run needs none of it.

    annual, columns = excess.mean(axis=0) * periods, np.ascontiguousarray(excess.T)
    twins = np.array([np.argmax(np.abs(columns - column).max(axis=1) < SAME_RETURNS) for column in columns])
    if len(excess) < MIN_DAYS:
        return Choice(dates, annual, np.full(len(annual), np.nan), twins, np.nan, np.nan)
    firsts = np.unique(twins)
    distinct, p_values, luck = excess[:, firsts], np.ones(len(annual)), 1.0
    if len(firsts) > 1:
        p_values[firsts] = _confidence_set(distinct)
    if (active := distinct[:, np.ptp(distinct, axis=0) > SAME_RETURNS]).size:
        (test := SPA(np.zeros(len(active)), -active, BLOCK_DAYS, DRAWS, seed=0)).compute()
        luck = float(test.pvalues["consistent"])
    return Choice(dates, annual, p_values[twins], twins, min(_out_of_sample(distinct) * periods, annual.max()), luck)


def _confidence_set(excess: np.ndarray) -> np.ndarray:
    """The p-values. Past GROUP, each group meets the best, and the p-values allow for the pairs that were left out."""
    from arch.bootstrap import MCS

    best, p_values = excess.mean(axis=0).argmax(), np.ones(excess.shape[1])
    groups = np.array_split(np.delete(np.arange(len(p_values)), best), -(-(len(p_values) - 1) // GROUP))
    for group in groups:
        (test := MCS(-excess[:, [best, *group]], FALSE_ALARMS, DRAWS, BLOCK_DAYS, seed=0)).compute()
        p_values[group] = np.minimum(test.pvalues["Pvalue"].sort_index().to_numpy()[1:] * len(groups) ** 2, 1)
    return p_values


def _out_of_sample(excess: np.ndarray) -> float:
    """The mean daily return, on a random half of the blocks of days, of the variant that was best on the others."""
    blocks = np.array([block.mean(axis=0) for block in np.array_split(excess, len(excess) // BLOCK_DAYS)])
    chosen_on = np.random.default_rng(0).permuted(np.tile(np.arange(len(blocks)) % 2, (DRAWS, 1)), axis=1)
    chosen_on = np.vstack([chosen_on, 1 - chosen_on])  # Each half in turn, so that one variant alone keeps its mean.
    rest = (1 - chosen_on) @ blocks
    return float(rest[np.arange(len(rest)), (chosen_on @ blocks).argmax(axis=1)].sum() / (1 - chosen_on).sum())
