"""Blend the other models, and shift towards those whose scores have lately earned."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy.special import softmax

from resgat.core.arrays import centred_ranks
from resgat.core.state import RowsByStock, ScoreRows
from resgat.models.settings import EnsembleSettings

HOLDING_DAYS = 20
MAX_DEVIATIONS = 3


@dataclass
class EnsembleState:
    lead: np.ndarray
    """By member: the fading sum of its paper portfolio's returns over the members' mean."""
    squared_lead: float = 0.0
    days: int = 0
    held: RowsByStock = field(default_factory=list)
    """Each member's paper portfolio."""
    waiting: ScoreRows = field(default_factory=list)
    """`[member, stock]` for each of the latest days: the ranks whose returns are not yet known."""


class Ensemble:
    """A member is judged by a paper portfolio that holds the better half of its scores for weeks, as an account does.

    Its weight grows as the exponential of its lead over the others, in standard errors.
    """

    def __init__(self, members: int, known_after: int, settings: EnsembleSettings) -> None:
        self.known_after, self.settings = known_after, settings
        self.state = EnsembleState(np.zeros(members))

    def advance(self, scores: Sequence[np.ndarray], returns: np.ndarray, days: range) -> tuple[np.ndarray, np.ndarray]:
        """The blended scores of these days, and each day's weights.

        `scores` are each member's over `days`. `returns[day]` followed that day, and is known `known_after` days later.
        """
        blended, weights = np.empty(scores[0].shape), np.empty((len(days), len(scores)))
        for row, day in enumerate(days):
            ranks = np.array([centred_ranks(member[row]) for member in scores])
            if self.settings.shrinkage < 1:
                self.state.waiting.append(ranks)
                if len(self.state.waiting) > self.known_after:
                    self._learn(self.state.waiting.pop(0), returns[day - self.known_after])
            weights[row] = self._weights()
            blended[row] = (weights[row, :, None] * ranks).sum(axis=0)
        return blended, weights

    def _learn(self, ranks: np.ndarray, returns: np.ndarray) -> None:
        state, kept = self.state, 0.5 ** (1 / self.settings.half_life_days)
        better = np.fmax(ranks, 0.0)
        held = np.array(state.held or better)
        held += (better - held) / HOLDING_DAYS
        state.held = list(held)
        if (known := ~np.isnan(returns + ranks.sum(axis=0))).any():
            active = returns[known] - returns[known].mean()
            limit = MAX_DEVIATIONS * active.std()
            earned = (held[:, known] * active.clip(-limit, limit)).mean(axis=1)
            state.lead = kept * state.lead + earned - earned.mean()
            state.squared_lead = kept**2 * state.squared_lead + float(earned.var())
            state.days += 1

    def _weights(self) -> np.ndarray:
        state, equal = self.state, np.full(len(self.state.lead), 1 / len(self.state.lead))
        if state.days < self.settings.min_days or not state.squared_lead:
            return equal
        error = np.sqrt(state.squared_lead * self.known_after)  # Returns over several days overlap.
        return equal + (1 - self.settings.shrinkage) * (softmax(state.lead / error) - equal)
