"""LightGBM, fed a day at a time, so that it holds nothing but its binned copy of the features."""

from pathlib import Path
from typing import Any

import lightgbm
import numpy as np

from resgat.core.threads import cores
from resgat.models.samples import Samples, TrainingDays
from resgat.models.settings import BINS, ROWS_FOR_BINS, LightGBMSettings


class _Rows(lightgbm.Sequence):
    """LightGBM asks for single rows in order to find the bins, and then for batches."""

    batch_size = 8192

    def __init__(self, days: TrainingDays) -> None:
        self.days, self.starts = days, np.cumsum([0, *days.sizes])
        self.held: tuple[int, np.ndarray] = -1, np.empty(0)

    def __len__(self) -> int:
        return int(self.starts[-1])

    def __getitem__(self, rows: Any) -> np.ndarray:
        if not isinstance(rows, slice):
            return self[rows : rows + 1][0].astype(np.float64)
        first, last = self.starts.searchsorted([rows.start, rows.stop - 1], side="right") - 1
        parts = [
            self._day(n)[max(rows.start - self.starts[n], 0) : rows.stop - self.starts[n]]
            for n in range(first, last + 1)
        ]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def _day(self, number: int) -> np.ndarray:
        if self.held[0] != number:
            self.held = number, self.days.x(number)
        return self.held[1]


class _Table(lightgbm.Dataset):
    def get_params(self) -> dict[str, Any]:
        return super().get_params() | {"verbosity": -1}  # It drops this before sampling, and then prints advice.


class LightGBM:
    def __init__(self, settings: LightGBMSettings, seed: int) -> None:
        self.settings = settings
        self.params = {
            "objective": "l2",
            "learning_rate": settings.learning_rate,
            "max_depth": settings.depth,
            "num_leaves": 2**settings.depth,
            "min_data_in_leaf": settings.min_leaf_rows,
            "feature_fraction": settings.feature_share,
            "lambda_l2": settings.l2,
            "max_bin": BINS,
            "bin_construct_sample_cnt": ROWS_FOR_BINS,
            "feature_pre_filter": False,
            "extra_trees": settings.extra_trees,
            "seed": seed,
            "deterministic": True,
            "force_col_wise": True,
            "verbosity": -1,
        }

    def fit(self, train: Samples, valid: Samples) -> None:
        params = self.params | {"num_threads": cores()}

        def table(days: TrainingDays, reference: lightgbm.Dataset | None = None) -> lightgbm.Dataset:
            return _Table(_Rows(days), days.y, weight=days.weight, reference=reference, params=params)

        rows = table(TrainingDays(train, self.settings.day_step, self.settings.max_rows))
        checks = [table(TrainingDays(valid), rows)] if valid.labelled.any() else []
        stopping: list = [lightgbm.early_stopping(self.settings.patience, verbose=False)] if checks else []
        self.booster = lightgbm.train(params, rows, self.settings.rounds, checks, callbacks=stopping)

    def predict(self, samples: Samples) -> np.ndarray:
        return np.concatenate([self.booster.predict(x, num_threads=cores()) for x in samples.blocks()])

    def save(self, folder: Path) -> None:
        (folder / "trees.txt").write_bytes(self.booster.model_to_string().encode())

    def load(self, folder: Path) -> None:
        self.booster = lightgbm.Booster(model_str=(folder / "trees.txt").read_bytes().decode())
