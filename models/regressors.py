"""Any scikit-learn regressor, by the name of its class."""

from pathlib import Path

import numpy as np
from sklearn.utils import all_estimators

from resgat.data.errors import InputError, suggest
from resgat.models.samples import Samples
from resgat.models.settings import SklearnSettings

# Plain arrays of nodes, which skops leaves to the caller to accept.
TREE_TYPES = ["sklearn.tree._tree.Tree", "sklearn.ensemble._hist_gradient_boosting.predictor.TreePredictor"]


class Regressor:
    def __init__(self, name: str, settings: SklearnSettings, seed: int) -> None:
        classes = dict(all_estimators("regressor"))
        if name not in classes:
            raise InputError(f"'{name}' is not a scikit-learn regressor. {suggest(name, classes)}")
        self.name, self.max_rows, self.seed = name, settings.max_rows, seed
        try:
            self.model = classes[name](**settings.params.get(name, {}))
        except TypeError as error:
            raise InputError(f"sklearn.params.{name}: {error}") from error
        if self.model.get_params().get("random_state", 0) is None:
            self.model.set_params(random_state=seed)

    def fit(self, train: Samples, valid: Samples) -> None:
        rows = np.random.default_rng(self.seed).permutation(np.flatnonzero(train.labelled))[: self.max_rows]
        try:
            self.model.fit(train.x[rows], train.y[rows])
        except ValueError as error:
            raise InputError(f"{self.name} cannot be fitted: {error} Check sklearn.params.{self.name}.") from error

    def predict(self, samples: Samples) -> np.ndarray:
        return np.concatenate([self.model.predict(samples.x[rows]).ravel() for rows in samples.days])

    def save(self, folder: Path) -> None:
        import skops.io

        skops.io.dump(self.model, folder / "model.skops")

    def load(self, folder: Path) -> None:
        import skops.io

        self.model = skops.io.load(folder / "model.skops", trusted=TREE_TYPES)
