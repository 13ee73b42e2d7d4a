"""Any scikit-learn regressor, by the name of its class."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from sklearn.utils import all_estimators

from resgat.core.errors import InputError, suggest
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
        with self._blaming_its_params():
            self.model = classes[name](**settings.params.get(name, {}))
        if self.model.get_params().get("random_state", 0) is None:
            self.model.set_params(random_state=seed)

    def fit(self, train: Samples, valid: Samples) -> None:
        rows = np.random.default_rng(self.seed).permutation(np.flatnonzero(train.labelled))[: self.max_rows]
        with self._blaming_its_params():
            self.model.fit(train.take(rows), train.y[rows])

    def predict(self, samples: Samples) -> np.ndarray:
        with self._blaming_its_params():
            return np.concatenate([self.model.predict(samples.read(rows)).ravel() for rows in samples.days])

    def save(self, folder: Path) -> None:
        import skops.io

        skops.io.dump(self.model, folder / "model.skops")

    def load(self, folder: Path) -> None:
        import skops.io

        self.model = skops.io.load(folder / "model.skops", trusted=TREE_TYPES)

    @contextmanager
    def _blaming_its_params(self) -> Iterator[None]:
        try:
            yield
        except (TypeError, ValueError) as error:
            raise InputError(f"{self.name}: {str(error).rstrip('.')}. Check sklearn.params.{self.name}.") from error
