"""Stack the other models, using only scores that were out of sample and labels that were complete."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy.optimize import nnls

from resgat.core.arrays import centred_ranks
from resgat.core.state import ScoreRows
from resgat.models.settings import EnsembleSettings


@dataclass
class EnsembleState:
    gram: np.ndarray
    moment: np.ndarray
    days: int = 0
    waiting: ScoreRows = field(default_factory=list)
    """`[member, stock]` for each of the latest days: the ranks whose returns are not yet known."""


class Ensemble:
    """Weights are the non-negative least squares of return ranks on score ranks, summing to 1, shrunk to equal."""

    def __init__(self, members: int, known_after: int, settings: EnsembleSettings) -> None:
        self.known_after, self.settings = known_after, settings
        self.state = EnsembleState(1e-6 * np.eye(members), np.zeros(members))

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
                    self._learn(self.state.waiting.pop(0), centred_ranks(returns[day - self.known_after]))
            weights[row] = self._weights()
            blended[row] = (weights[row, :, None] * ranks).sum(axis=0)
        return blended, weights

    def _learn(self, x: np.ndarray, y: np.ndarray) -> None:
        known = ~np.isnan(y + x.sum(axis=0))
        self.state.gram += x[:, known] @ x[:, known].T
        self.state.moment += x[:, known] @ y[known]
        self.state.days += 1

    def _weights(self) -> np.ndarray:
        state = self.state
        weights = np.full(len(state.moment), 1 / len(state.moment))
        if state.days >= self.settings.min_days:
            root = np.linalg.cholesky(state.gram)
            fitted = nnls(root.T, np.linalg.solve(root, state.moment))[0]
            if fitted.any():
                weights += (1 - self.settings.shrinkage) * (fitted / fitted.sum() - weights)
        return weights
