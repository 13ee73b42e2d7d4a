"""XGBoost, on a GPU if there is one, fed by blocks of days."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import xgboost

from resgat.core.errors import InputError
from resgat.core.hardware import device_for
from resgat.core.threads import cores
from resgat.models.samples import BLOCK_ROWS, Samples, TrainingDays
from resgat.models.settings import BINS, ROWS_FOR_BINS, XGBoostSettings


class _Blocks(xgboost.DataIter):
    def __init__(self, days: TrainingDays) -> None:
        super().__init__()
        self.days, self.step, self.first = days, max(BLOCK_ROWS // max(days.sizes), 1), 0

    def reset(self) -> None:
        self.first = 0

    def next(self, input_data: Callable) -> bool:
        sizes, start = self.days.sizes, self.first
        if start >= len(sizes):
            return False
        self.first = min(start + self.step, len(sizes))
        x = np.concatenate([self.days.x(n) for n in range(start, self.first)])
        rows = slice(sum(sizes[:start]), sum(sizes[: self.first]))
        input_data(data=x, label=self.days.y[rows], weight=self.days.weight[rows])
        return True


class XGBoost:
    def __init__(self, settings: XGBoostSettings, seed: int) -> None:
        self.settings = settings
        self.params = {
            "learning_rate": settings.learning_rate,
            "max_depth": settings.depth,
            "min_child_weight": settings.min_leaf_rows,
            "colsample_bytree": settings.feature_share,
            "reg_lambda": settings.l2,
            "max_bin": BINS,
            "seed": seed,
        }

    def fit(self, train: Samples, valid: Samples) -> None:
        table = partial(xgboost.QuantileDMatrix, max_bin=BINS, nthread=cores())
        # Bin edges from a sample of the rows: finding them on all takes longer than the boosting.
        edges = table(train.take(np.arange(0, len(train.x), max(1, len(train.x) // ROWS_FOR_BINS))))
        rows = table(_Blocks(TrainingDays(train, self.settings.day_step, self.settings.max_rows)), ref=edges)
        checks = [(table(_Blocks(TrainingDays(valid)), ref=rows), "valid")] if valid.labelled.any() else []
        stopping = [xgboost.callback.EarlyStopping(rounds=self.settings.patience, save_best=True)] if checks else []
        params = self.params | {"nthread": cores(), "device": self._device()}
        self.booster = xgboost.train(
            params, rows, self.settings.rounds, evals=checks, callbacks=stopping, verbose_eval=False
        )

    def predict(self, samples: Samples) -> np.ndarray:
        self.booster.set_param({"nthread": cores(), "device": "cpu"})  # Where the rows are.
        return np.concatenate([self.booster.inplace_predict(x) for x in samples.blocks()])

    def save(self, folder: Path) -> None:
        self.booster.save_model(folder / "trees.ubj")

    def load(self, folder: Path) -> None:
        self.booster = xgboost.Booster(model_file=folder / "trees.ubj")

    def _device(self) -> str:
        if xgboost.build_info()["USE_CUDA"]:
            return device_for(self.settings.device, "xgboost")
        if self.settings.device == "cuda":
            raise InputError("xgboost.device is 'cuda', but this XGBoost has no GPU code. See docs/scale.md.")
        return "cpu"
