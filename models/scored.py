"""Out-of-sample scores, with the record of how they were made."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from resgat.core.notes import Note
from resgat.models.samples import Dataset, Predictor
from resgat.models.splits import Fold


@dataclass
class Scored:
    days: range
    returns: np.ndarray
    """What followed each score, over the label's first horizon."""
    scores: dict[str, np.ndarray] = field(default_factory=dict)
    """By model, as `[day, stock]` over `days`."""
    earlier: dict[str, np.ndarray] = field(default_factory=dict)
    """Likewise, for the days just before. An allocator may learn from them."""
    notes: list[Note] = field(default_factory=list)
    folds: list[Fold] = field(default_factory=list)
    """Those that were fitted for these days."""
    factors: int = 0
    saved: dict[str, list[Path]] = field(default_factory=dict)
    """Each shipped model's fitted folds, in the cache."""
    trials: list[dict[str, Any]] = field(default_factory=list)
    ensemble_weights: dict[str, np.ndarray] = field(default_factory=dict)
    fitted: Callable[[str, int], Predictor] | None = None
    """A model's predictor, by its name and the fold's position. The ensemble has none."""
    dataset: Callable[[], Dataset] | None = None

    def only(self, stocks: np.ndarray) -> "Scored":
        if len(stocks) == self.returns.shape[1]:
            return self
        scores, earlier = (
            {name: values.take(stocks, 1) for name, values in each.items()} for each in (self.scores, self.earlier)
        )
        return replace(self, returns=self.returns.take(stocks, 1), scores=scores, earlier=earlier)
