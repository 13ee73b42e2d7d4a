"""Gradient-boosted trees."""

from functools import partial
from pathlib import Path

import lightgbm
import numpy as np
import xgboost

from resgat.data.threads import cores
from resgat.models.samples import Samples
from resgat.models.settings import LightGBMSettings, TreeSettings

BINS, ROWS_FOR_BINS = 63, 20_000


def _rows(samples: Samples, day_step: int = 1) -> tuple[np.ndarray, np.ndarray]:
    """The labelled rows of every `day_step`-th day, counted back from the last."""
    last = samples.day[samples.labelled].max()
    chosen = samples.labelled & ((last - samples.day) % day_step == 0)
    return samples.x[chosen], samples.y[chosen]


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
            "num_threads": cores(),
            "verbosity": -1,
        }

    def fit(self, train: Samples, valid: Samples) -> None:
        rows = lightgbm.Dataset(*_rows(train, self.settings.day_step))
        checks = [lightgbm.Dataset(*_rows(valid), reference=rows)] if valid.labelled.any() else []
        stopping: list = [lightgbm.early_stopping(self.settings.patience, verbose=False)] if checks else []
        self.booster = lightgbm.train(self.params, rows, self.settings.rounds, checks, callbacks=stopping)

    def predict(self, samples: Samples) -> np.ndarray:
        return np.asarray(self.booster.predict(samples.x, num_threads=cores()))

    def save(self, folder: Path) -> None:
        (folder / "trees.txt").write_bytes(self.booster.model_to_string().encode())

    def load(self, folder: Path) -> None:
        self.booster = lightgbm.Booster(model_str=(folder / "trees.txt").read_text())


class XGBoost:
    def __init__(self, settings: TreeSettings, seed: int) -> None:
        self.settings = settings
        self.params = {
            "learning_rate": settings.learning_rate,
            "max_depth": settings.depth,
            "min_child_weight": settings.min_leaf_rows,
            "colsample_bytree": settings.feature_share,
            "reg_lambda": settings.l2,
            "max_bin": BINS,
            "seed": seed,
            "nthread": cores(),
        }

    def fit(self, train: Samples, valid: Samples) -> None:
        table = partial(xgboost.QuantileDMatrix, max_bin=BINS, nthread=cores())
        # Bin edges from a sample of the rows: finding them on all takes longer than the boosting.
        edges = table(np.ascontiguousarray(train.x[:: max(1, len(train.x) // ROWS_FOR_BINS)]))
        rows = table(*_rows(train, self.settings.day_step), ref=edges)
        checks = [(table(*_rows(valid), ref=rows), "valid")] if valid.labelled.any() else []
        stopping = [xgboost.callback.EarlyStopping(rounds=self.settings.patience, save_best=True)] if checks else []
        self.booster = xgboost.train(
            self.params, rows, self.settings.rounds, evals=checks, callbacks=stopping, verbose_eval=False
        )

    def predict(self, samples: Samples) -> np.ndarray:
        return self.booster.inplace_predict(samples.x)

    def save(self, folder: Path) -> None:
        self.booster.save_model(folder / "trees.ubj")

    def load(self, folder: Path) -> None:
        self.booster = xgboost.Booster(model_file=folder / "trees.ubj")
