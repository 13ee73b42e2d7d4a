"""Stack the other models, using only scores that were out of sample and labels that were complete."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import nnls

from resgat.data.arrays import centred_ranks
from resgat.models.settings import EnsembleSettings


class Stack:
    """Weights are the non-negative least squares of return ranks on score ranks, summing to 1, shrunk to equal."""

    def __init__(self, count: int, settings: EnsembleSettings) -> None:
        self.settings = settings
        self.gram, self.moment, self.days = 1e-6 * np.eye(count), np.zeros(count), 0

    def learn(self, scores: Sequence[np.ndarray], returns: np.ndarray) -> None:
        """From one day's scores by model, once the returns that followed them are known."""
        if self.settings.shrinkage < 1:
            x, y = _ranks(scores), centred_ranks(returns)
            known = ~np.isnan(y + x.sum(axis=0))
            self.gram += x[:, known] @ x[:, known].T
            self.moment += x[:, known] @ y[known]
            self.days += 1

    def blend(self, scores: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """One day's blended scores, and the weights."""
        weights = np.full(len(scores), 1 / len(scores))
        if self.days >= self.settings.min_days:
            root = np.linalg.cholesky(self.gram)
            fitted = nnls(root.T, np.linalg.solve(root, self.moment))[0]
            if fitted.any():
                weights += (1 - self.settings.shrinkage) * (fitted / fitted.sum() - weights)
        return (weights[:, None] * _ranks(scores)).sum(axis=0), weights


def stack(
    scores: Sequence[np.ndarray], returns: np.ndarray, reach: int, settings: EnsembleSettings
) -> tuple[np.ndarray, np.ndarray]:
    """The blended scores, and each day's weights. The return dated `day` is known `reach` days later."""
    blended, weights = np.empty(returns.shape), np.empty((len(returns), len(scores)))
    stacked = Stack(len(scores), settings)
    for day in range(len(returns)):
        if day >= reach:
            stacked.learn([model[day - reach] for model in scores], returns[day - reach])
        blended[day], weights[day] = stacked.blend([model[day] for model in scores])
    return blended, weights


def _ranks(scores: Sequence[np.ndarray]) -> np.ndarray:
    return np.array([centred_ranks(model) for model in scores])
