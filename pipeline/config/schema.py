"""The whole config. Its defaults are the preset `default`."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from pydantic import Field, ValidationError, ValidationInfo, create_model, field_validator, model_validator

from resgat.allocation.catalogue import ALLOCATORS
from resgat.backtest.deciles import DECILES
from resgat.backtest.settings import CostSettings, TradingSettings
from resgat.core.errors import suggest
from resgat.core.settings import Settings
from resgat.data.mandate import UniverseSettings
from resgat.data.simulation.daily import SimulationSettings
from resgat.factors.features import FactorSettings
from resgat.factors.mining.settings import MiningSettings
from resgat.factors.preprocessing import Drop, Fill, Normalise, Step, Winsorise
from resgat.models.catalogue import ENSEMBLE, MODELS, SKLEARN, find_model
from resgat.models.labels import LabelSettings
from resgat.models.settings import (
    EnsembleSettings,
    LightGBMSettings,
    NetworkSettings,
    RidgeSettings,
    SklearnSettings,
    TuningSettings,
    XGBoostSettings,
)
from resgat.models.splits import SplitSettings
from resgat.pipeline.config.nightly import NightlySettings
from resgat.reports.settings import ReportSettings

EXTERNAL, NO_MODEL = "external", "none"


class BaseConfig(Settings):
    """All but the allocators' sections."""

    seed: int = Field(0, ge=0, lt=2**31)
    """Of the models and the RL learners."""
    data: Path | None = None
    """A data folder. Unset: the simulated market."""
    scores: Path | None = None
    """A file of `date, symbol, score`, backtested as the model `external` in place of any training."""
    models: list[str] = Field(["ensemble", "resgat", "gat", "mlp", "xgboost", "lightgbm", "ridge"], min_length=1)
    """docs/models.md lists them all."""
    allocators: list[str] = Field(["optimizer", "rl", "buffer", "top"], min_length=1)
    """Of optimizer, rl, buffer, top, dropout, equal and long_short. Each has a section of its name."""
    headline: str | None = None
    """The portfolio that the report leads with. Unset: the first model with the first allocator."""
    draw_sectors: list[str] = []
    """Trade only one stock from each of these sectors, drawn by `seed` among the members on `split.train_start`."""
    cache: Path = Path("runs/.cache")
    """Where finished stages are kept."""
    cache_gb: float = Field(10.0, ge=0)
    """Past this size, the entries that have gone longest unused are deleted."""
    cluster: str | None = None
    """A Ray cluster to train on: its address, or `auto` on one of its nodes. Unset: this machine's cores."""
    memory_gb: float | None = Field(None, gt=0)
    """A job that is expected to need more is refused. Unset: the machine's memory."""

    simulation: SimulationSettings = SimulationSettings()
    universe: UniverseSettings = UniverseSettings()
    factors: FactorSettings = FactorSettings()
    preprocess: list[Step] = [Drop(), Winsorise(), Fill(), Normalise()]
    """Steps in order: drop, fill, winsorise, neutralise, normalise. docs/factors.md has their options."""
    label: LabelSettings = LabelSettings()
    split: SplitSettings = SplitSettings()
    network: NetworkSettings = NetworkSettings()
    lightgbm: LightGBMSettings = LightGBMSettings()
    xgboost: XGBoostSettings = XGBoostSettings()
    ridge: RidgeSettings = RidgeSettings()
    sklearn: SklearnSettings = SklearnSettings()
    ensemble: EnsembleSettings = EnsembleSettings()
    tuning: TuningSettings = TuningSettings()
    trading: TradingSettings = TradingSettings()
    costs: CostSettings = CostSettings()
    mining: MiningSettings = MiningSettings()
    report: ReportSettings = ReportSettings()
    nightly: NightlySettings = NightlySettings()

    @property
    def model_names(self) -> list[str]:
        return [EXTERNAL] if self.scores else self.models

    @property
    def members(self) -> list[str]:
        """The models that the ensemble blends."""
        others = [name for name in self.models if name != ENSEMBLE]
        chosen = [name for name in others if name in self.ensemble.members]
        return chosen if len(chosen) > 1 else others

    @property
    def resolved_label(self) -> LabelSettings:
        """`label`, with the price that it stands for."""
        if self.label.price != "fill":
            return self.label
        return self.label.changed(price=self.trading.fill.removeprefix("same_"))

    @property
    def headline_name(self) -> str:
        return self.headline or f"{self.model_names[0]}/{self.allocators[0]}"

    @property
    def headline_model(self) -> str:
        return self.headline_name.rpartition("/")[0]

    @property
    def headline_allocator(self) -> str:
        return self.headline_name.rpartition("/")[2]

    def section(self, allocator: str) -> Any:
        return getattr(self, allocator)

    def with_bases(self, allocator: str) -> list[str]:
        """An allocator, then the one that it builds on, and so on."""
        base = self.section(allocator).base
        return [allocator, *(self.with_bases(base) if base else [])]

    @field_validator("models")
    @classmethod
    def _known_models(cls, names: list[str], info: ValidationInfo) -> list[str]:
        own = info.context or ()
        for name in own:
            if name in (*MODELS, ENSEMBLE, NO_MODEL) or not re.fullmatch(r"[A-Za-z][\w-]*", name, re.ASCII):
                raise ValueError(f"your model cannot be named '{name}'. Use a new name of letters, digits, - and _.")
        names = list(dict.fromkeys([*names, *own]))
        if names == [NO_MODEL]:
            return names
        for name in names:
            if name not in (*own, ENSEMBLE):
                find_model(name)
        if ENSEMBLE in names and len(names) < 3:
            raise ValueError("an ensemble needs two other models. Add them.")
        return names

    @field_validator("allocators")
    @classmethod
    def _known_allocators(cls, names: list[str]) -> list[str]:
        for name in names:
            if name not in ALLOCATORS:
                raise ValueError(f"'{name}' is not an allocator. {suggest(name, ALLOCATORS)}")
        return list(dict.fromkeys(names))

    @model_validator(mode="after")
    def _headline_is_run(self) -> Self:
        portfolios = [f"{model}/{name}" for model in self.model_names for name in [*self.allocators, *DECILES]]
        if self.headline_name not in portfolios:
            raise ValueError(f"the headline '{self.headline}' is not run. {suggest(self.headline_name, portfolios)}")
        return self

    @model_validator(mode="after")
    def _edges_are_given(self) -> Self:
        graphs = [
            MODELS[name].graph or self.network.graph for name in self.model_names if name in MODELS and "gat" in name
        ]
        if "edges" in graphs and not self.network.edges:
            raise ValueError("the graph 'edges' needs a file. Set network.edges.")
        return self

    @model_validator(mode="after")
    def _members_exist(self) -> Self:
        for name in self.ensemble.members:
            if name not in (*self.models, *MODELS) or name == ENSEMBLE:
                raise ValueError(f"ensemble.members: '{name}' is not a model. {suggest(name, self.models)}")
        return self

    @model_validator(mode="after")
    def _regressors_exist(self) -> Self:
        for name in self.model_names:
            if name.startswith(SKLEARN):
                find_model(name).build(self.sklearn, 0, self.seed)
        return self

    @model_validator(mode="after")
    def _tunable(self) -> Self:
        sections = {model.section for model in MODELS.values() if model.section} | {"sklearn"}
        for section, keys in self.tuning.space.items():
            if section not in sections:
                raise ValueError(f"tuning.space: '{section}' is not a model's section. {suggest(section, sections)}")
            for key, values in keys.items():
                for value in values if isinstance(values, list) else (values.low, values.high):
                    try:
                        getattr(self, section).changed(**{key: value})
                    except ValidationError as error:
                        raise ValueError(f"tuning.space.{section}.{key}: {error.errors()[0]['msg']}") from None
        return self


def with_allocator_sections() -> type[BaseConfig]:
    sections: dict[str, Any] = {name: (kind.Settings, kind.Settings()) for name, kind in ALLOCATORS.items()}
    return create_model("Config", __base__=BaseConfig, __module__=__name__, **sections)


if TYPE_CHECKING:
    Config = BaseConfig
else:
    Config = with_allocator_sections()
