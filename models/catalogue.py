"""Every shipped model by name. A new one is a row of MODELS."""

from collections.abc import Callable
from importlib import import_module
from typing import Any, NamedTuple, get_args

from resgat.data.errors import InputError, suggest
from resgat.data.settings import Settings
from resgat.models.samples import StoredPredictor
from resgat.models.settings import Graph

ENSEMBLE = "ensemble"
SKLEARN = "sklearn-"
OWN = "One of your own is given from Python, as predictors=."


class Model(NamedTuple):
    """`build(settings, number of factors, seed)` makes a fresh predictor from the config section `section`."""

    section: str | None
    build: Callable[[Any, int, int], StoredPredictor]
    graph: str | None = None

    def settings(self, config: Any) -> Settings | None:
        settings = getattr(config, self.section) if self.section else None
        return settings.changed(graph=self.graph) if settings and self.graph else settings


def _load(module: str, name: str) -> Any:
    """Import late: torch and the boosting libraries take seconds, and a run may need none of them."""
    return getattr(import_module(f"resgat.models.{module}"), name)


def _network(module: str, name: str, graph: str | None = None) -> Model:
    def build(settings: Any, factors: int, seed: int) -> StoredPredictor:
        return _load("trainer", "NetworkPredictor")(_load(module, name), factors, settings, seed)

    return Model("network", build, graph)


MODELS = {
    "resgat": _network("networks", "ResGAT"),
    "gat": _network("networks", "GAT"),
    **{
        f"{name.lower()}-{graph}": _network("networks", name, graph)
        for name in ("ResGAT", "GAT")
        for graph in get_args(Graph)
    },
    "mlp": _network("networks", "MLP"),
    "gru": _network("recurrent", "GRU"),
    "lstm": _network("recurrent", "LSTM"),
    "lightgbm": Model("lightgbm", lambda settings, _, seed: _load("lightgbm_trees", "LightGBM")(settings, seed)),
    "xgboost": Model("xgboost", lambda settings, _, seed: _load("xgboost_trees", "XGBoost")(settings, seed)),
    "ridge": Model("ridge", lambda settings, *_: _load("linear", "Ridge")(settings)),
    "equal_blend": Model(None, lambda *_: _load("linear", "Blend")(equal=True)),
    "ic_blend": Model(None, lambda *_: _load("linear", "Blend")(equal=False)),
}


def find_model(name: str) -> Model:
    if name.startswith(SKLEARN):
        regressor = name.removeprefix(SKLEARN)
        return Model("sklearn", lambda settings, _, seed: _load("regressors", "Regressor")(regressor, settings, seed))
    if name not in MODELS:
        raise InputError(f"'{name}' is not a model. {suggest(name, [*MODELS, ENSEMBLE, SKLEARN + 'SVR'])} {OWN}")
    return MODELS[name]
