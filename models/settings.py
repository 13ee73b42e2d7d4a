"""The predictors' config sections, apart from the predictors so that reading a config imports no heavy library."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from resgat.core.hardware import Device
from resgat.core.settings import Settings

BINS, ROWS_FOR_BINS = 63, 20_000
Relation = Literal["sector", "industry", "subindustry", "correlation", "learnt"]
Graph = Literal["relations", "all", "industry", "correlation", "edges", "none"]
Count = Annotated[int, Field(ge=1)]
Share = Annotated[float, Field(gt=0, le=1)]


class NetworkSettings(Settings):
    graph: Graph = "relations"
    """Which stocks GAT and ResGAT link. A model named like `resgat-industry` has its own. `all` is the study's."""
    relations: list[Relation] = Field(["industry", "subindustry", "correlation"], min_length=1)
    """For the graph `relations`: which groups of stocks listen to one another."""
    kinds: Count = 2
    """For `relations`: the learnt kinds of stock, by which each chooses whom to hear."""
    messages: list[str] = [
        *("momentum_1", "momentum_5", "momentum_20", "momentum_60", "old_momentum_120", "overnight_20", "intraday_10"),
        *("turnover_10", "volume_surge_20", "volatility_20", "big_rises_20"),
        *("earnings_yield", "book_yield", "*_surprise", "report_return", "profit_change_to_cap"),
    ]
    """For `relations`: the factors that neighbours pass on, as `message_size` numbers. If none matches, all do."""
    message_size: Count = 4
    neighbours: Count = 10
    """For `correlation`: how many stocks each one listens to."""
    correlation_days: int = Field(120, ge=5, le=2520)
    """For `correlation`: the trailing days that are compared."""
    edges: Path | None = None
    """For `edges`: a file of `source, target, start, end`."""
    heads: Count = 4
    """Of the attention layer, each with `head_size` outputs."""
    head_size: Count = 16
    hidden: list[Count] = Field([128, 32], min_length=1)
    """Layer widths of the MLP and of ResGAT's own branch. The last is also the size of a GRU or LSTM."""
    lookback: int = Field(5, ge=1, le=250)
    """Days that a GRU or LSTM reads."""
    dropout: float = Field(0.0, ge=0, lt=1)
    factor_dropout: float = Field(0.1, ge=0, lt=1)
    """The share of the factors hidden from each training batch."""
    adversarial_noise: float = Field(0.0, ge=0, le=1)
    """In training, every factor is moved this far in the direction that raises the loss."""
    regimes: bool = False
    """Learn to scale each factor by the market's recent trend and volatility."""
    weight_decay: float = Field(0.5, ge=0)
    """AdamW's."""
    loss: Literal["mse", "ic"] = "mse"
    learning_rate: float = Field(0.001, gt=0)
    batch_days: Count = 2
    """Days in each training step."""
    epochs: Count = 2
    patience: Count = 2
    """Epochs without a better validation loss before training stops."""
    average_epochs: float = Field(1.0, ge=0)
    """The memory of the exponential average of the weights. 0 uses the latest weights."""
    seeds: Count = 2
    """Networks trained from different seeds, whose scores are averaged."""
    warm_start: bool = True
    """Begin each fold from the last fold's weights."""
    warm_epochs: float = Field(0.5, gt=0)
    """A warm start then trains on this share of the days, drawn with a bias to the latest."""
    device: Device = "auto"


class TreeSettings(Settings):
    rounds: Count = 100
    patience: Count = 30
    """Rounds without a better validation loss before training stops."""
    learning_rate: float = Field(0.1, gt=0)
    depth: int = Field(5, ge=1, le=16)
    min_leaf_rows: Count = 200
    feature_share: Share = 0.2
    """Of the factors, offered to each tree."""
    day_step: Count = 3
    """Train on one day in this many. Labels that overlap make the days between nearly redundant."""
    max_rows: Count = 200_000
    """The step grows where it would leave more training rows than this."""
    l2: float = Field(100.0, ge=0)


class XGBoostSettings(TreeSettings):
    device: Device = "auto"


class LightGBMSettings(TreeSettings):
    rounds: Count = 400
    learning_rate: float = Field(0.05, gt=0)
    depth: int = Field(6, ge=1, le=16)
    feature_share: Share = 0.1
    """Of the factors, offered to each tree."""
    extra_trees: bool = True
    """Try one random threshold for each factor, which fits less of the noise."""


class RidgeSettings(Settings):
    penalty: float = Field(0.05, gt=0)
    """For each training row."""
    slow: bool = True
    """Learn only the longer half of `label.horizons`."""


class SklearnSettings(Settings):
    params: dict[str, dict[str, Any]] = {}
    """Constructor arguments by regressor, such as `RandomForestRegressor = {max_depth = 8}`."""
    max_rows: Count = 20_000
    """Training rows are sampled down to this many, since an SVR takes quadratic time."""


class EnsembleSettings(Settings):
    members: list[str] = ["resgat", "lightgbm", "ridge"]
    """The models to blend. If fewer than two of them are run, all that are."""
    min_days: Count = 120
    """Models weigh equally until this many days of scores have complete labels."""
    shrinkage: float = Field(0.3, ge=0, le=1)
    """The share of equal weights that always remains. The rest shifts towards the members that have lately earned."""
    half_life_days: int = Field(250, ge=20)
    """What a member earned this long ago counts half."""


class Range(Settings):
    low: int | float
    high: int | float
    log: bool = False

    @model_validator(mode="after")
    def _ordered(self) -> "Range":
        if self.low > self.high or (self.log and self.low <= 0):
            raise ValueError("low must not exceed high, and must be above 0 on a log scale.")
        return self


class TuningSettings(Settings):
    space: dict[str, dict[str, Annotated[list[Any], Field(min_length=1)] | Range]] = {}
    """By section and key: a list of values or, for Optuna, `{low, high, log}`. Empty means no tuning."""
    method: Literal["grid", "optuna"] = "grid"
    trials: Count = 20
    """For Optuna."""
    folds: Count = 2
    """Spans of `fold_days` before the test, on which each variant is judged."""
    fold_days: Count = 120

    @model_validator(mode="after")
    def _grid_has_lists(self) -> "TuningSettings":
        ranges = [key for keys in self.space.values() for key, values in keys.items() if isinstance(values, Range)]
        if ranges and self.method == "grid":
            raise ValueError(f"a grid needs a list of values for '{ranges[0]}'. Give one, or set method = 'optuna'.")
        return self
