"""Gradient-boosted trees. Rows without a label get no weight, which spares a copy of the features."""

from pathlib import Path

import lightgbm
import numpy as np
import xgboost

from resgat.data.arrays import cores
from resgat.models.samples import Samples
from resgat.models.settings import TreeSettings

BINS = 63


class LightGBM:
    def __init__(self, settings: TreeSettings, seed: int) -> None:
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
            "bin_construct_sample_cnt": 50_000,
            "feature_pre_filter": False,
            "seed": seed,
            "deterministic": True,
            "force_col_wise": True,
            "num_threads": cores(),
            "verbosity": -1,
        }

    def fit(self, train: Samples, valid: Samples) -> None:
        def table(samples: Samples, reference: lightgbm.Dataset | None = None) -> lightgbm.Dataset:
            return lightgbm.Dataset(samples.x, np.nan_to_num(samples.y), reference, samples.labelled.astype(np.float32))

        rows = table(train)
        checks = [table(valid, rows)] if valid.labelled.any() else []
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
        def table(samples: Samples, reference: xgboost.DMatrix | None = None) -> xgboost.DMatrix:
            labels, weights = np.nan_to_num(samples.y), samples.labelled.astype(np.float32)
            return xgboost.QuantileDMatrix(
                samples.x, labels, weight=weights, ref=reference, max_bin=BINS, nthread=cores()
            )

        # Bin edges from a sample of the days: finding them on every row takes longer than the boosting.
        stride = max(1, len(train.x) // 50_000)
        edges = xgboost.QuantileDMatrix(train.x[::stride], max_bin=BINS, nthread=cores())
        rows = table(train, edges)
        checks = [(table(valid, rows), "valid")] if valid.labelled.any() else []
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
