"""Stack the other models, using only scores that were out of sample and labels that were complete."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import nnls

from resgat.data.arrays import centred_ranks
from resgat.models.settings import EnsembleSettings


def stack(
    scores: Sequence[np.ndarray], returns: np.ndarray, reach: int, settings: EnsembleSettings
) -> tuple[np.ndarray, np.ndarray]:
    """The blended scores, and each day's weights. The return dated `day` is known `reach` days later.

    Weights are the non-negative least squares of return ranks on score ranks, scaled to sum to 1 and shrunk to equal.
    """
    count = len(scores)
    blended, weights = np.empty(returns.shape), np.full((len(returns), count), 1 / count)
    gram, moment = 1e-6 * np.eye(count), np.zeros(count)

    def ranks(day: int) -> np.ndarray:
        return np.array([centred_ranks(model[day]) for model in scores])

    for day in range(len(returns)):
        if day >= reach:
            x, y = ranks(day - reach), centred_ranks(returns[day - reach])
            known = ~np.isnan(y + x.sum(axis=0))
            gram += x[:, known] @ x[:, known].T
            moment += x[:, known] @ y[known]
        if day - reach + 1 >= settings.min_days:
            root = np.linalg.cholesky(gram)
            fitted = nnls(root.T, np.linalg.solve(root, moment))[0]
            if fitted.any():
                weights[day] += (1 - settings.shrinkage) * (fitted / fitted.sum() - weights[day])
        blended[day] = (weights[day, :, None] * ranks(day)).sum(axis=0)
    return blended, weights
