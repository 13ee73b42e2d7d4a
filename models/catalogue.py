"""Every shipped model by name. A new one is a row of MODELS."""

import sys
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple, get_args

from resgat.core.errors import InputError, suggest
from resgat.core.settings import Settings
from resgat.models.samples import StoredPredictor
from resgat.models.settings import Graph

ENSEMBLE = "ensemble"
SKLEARN = "sklearn-"
TREES = "resgat.models.trees"
TREES_APART = sys.platform == "darwin"
OWN = "One of your own is given from Python, as predictors=."


class Model(NamedTuple):
    """A predictor's class, and the config section that it is given.

    It is imported late: torch and the boosting libraries take seconds, and a run may need none of them.
    """

    section: str | None
    module: str
    make: Callable[[Any, Any, int, int], StoredPredictor]
    """From the module, the settings, the number of factors and the seed."""
    graph: str | None = None

    def settings(self, config: Any) -> Settings | None:
        settings = getattr(config, self.section) if self.section else None
        return settings.changed(graph=self.graph) if settings and self.graph else settings

    def build(self, settings: Settings | None, factors: int, seed: int) -> StoredPredictor:
        if TREES_APART and self.module.startswith(TREES):
            from resgat.models.trees.apart import Apart

            return Apart(partial(self._build_here, settings, factors, seed))
        return self._build_here(settings, factors, seed)

    def _build_here(self, settings: Settings | None, factors: int, seed: int) -> StoredPredictor:
        try:
            module = import_module(self.module)
        except (OSError, ValueError) as error:  # XGBoost's error is a ValueError.
            if "libomp" not in str(error):
                raise
            raise InputError(f"{self.section} needs OpenMP. Install it with: brew install libomp") from error
        return self.make(module, settings, factors, seed)


def _network(name: str, graph: str | None = None) -> Model:
    def make(module: Any, settings: Any, factors: int, seed: int) -> StoredPredictor:
        return module.NetworkPredictor(module.NETWORKS[name], factors, settings, seed)

    return Model("network", "resgat.models.networks.trainer", make, graph)


def _trees(section: str, name: str) -> Model:
    def make(module: Any, settings: Any, factors: int, seed: int) -> StoredPredictor:
        return getattr(module, name)(settings, seed)

    return Model(section, f"{TREES}.{section}", make)


LINEAR, REGRESSORS = "resgat.models.linear", "resgat.models.regressors"
MODELS = {
    **{name: _network(name) for name in ("resgat", "gat", "mlp", "gru", "lstm")},
    **{f"{name}-{graph}": _network(name, graph) for name in ("resgat", "gat") for graph in get_args(Graph)},
    "lightgbm": _trees("lightgbm", "LightGBM"),
    "xgboost": _trees("xgboost", "XGBoost"),
    "ridge": Model("ridge", LINEAR, lambda module, settings, *_: module.Ridge(settings)),
    "equal_blend": Model(None, LINEAR, lambda module, *_: module.Blend(equal=True)),
    "ic_blend": Model(None, LINEAR, lambda module, *_: module.Blend(equal=False)),
}
MODULES = sorted({model.module for model in MODELS.values()} | {REGRESSORS})


def find_model(name: str) -> Model:
    if name.startswith(SKLEARN):
        regressor = name.removeprefix(SKLEARN)
        return Model(
            "sklearn", REGRESSORS, lambda module, settings, _, seed: module.Regressor(regressor, settings, seed)
        )
    if name not in MODELS:
        raise InputError(f"'{name}' is not a model. {suggest(name, [*MODELS, ENSEMBLE, SKLEARN + 'SVR'])} {OWN}")
    return MODELS[name]
