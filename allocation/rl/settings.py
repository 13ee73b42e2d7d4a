"""The config section of the `rl` allocator, apart from the code that imports torch."""

from typing import Literal

from pydantic import Field, model_validator

from resgat.backtest import risk
from resgat.backtest.allocator import AllocatorSettings
from resgat.core.hardware import Device


class RLSettings(AllocatorSettings):
    start: Literal["optimizer", "buffer", "top", "dropout", "equal"] = "optimizer"
    """The rule that the policy follows until it has shown an improvement. Through `optimizer` it keeps all bounds."""
    learner: Literal["direct", "a3c", "ppo"] = "direct"
    device: Device = "auto"
    """For `direct` on free weights. All else steps the ledger, which is on the CPU, between any two actions."""
    seeds: int = Field(1, ge=1, le=100)
    """Independent runs to report. The portfolio is always the first."""

    reward: Literal["relative", "absolute"] = "relative"
    """Log growth after costs: over the universe's, or alone."""
    cash: bool = False
    """Whether the policy may choose to hold cash."""
    shorting: bool = False
    leverage: float = Field(1.0, ge=1, le=4)
    """The most that long and short positions may add up to. Above 1, purchases may be made on credit."""
    leverage_penalty: float = Field(0.1, ge=0)
    """A year, for each unit by which the L1 norm of the weights, cash included, exceeds 1."""

    features: Literal["scores", "technical"] = "scores"
    lookback: int = Field(3, ge=1, le=60)
    """Days of features that the policy reads."""
    lstm_size: int = Field(15, ge=1)
    dense_size: int = Field(32, ge=1)
    sparse_atoms: int = Field(0, ge=0, le=24)
    """Columns of the sparse-coding dictionary, best more than there are features. 0 leaves it out."""
    sparse_penalty: float = Field(0.5, gt=0)

    updates: int = Field(40, ge=1)
    episodes: int = Field(2, ge=1)
    """Side by side in each update."""
    rollout_days: int = Field(32, ge=2)
    """The length of an episode on free weights."""
    learning_rate: float = Field(0.01, gt=0)
    exploration: float = Field(1.0, gt=0)
    """For A3C and PPO: the Gaussian's deviation, in units of a typical holding."""
    discount: float = Field(0.5, ge=0, le=1)
    """For A3C and PPO."""
    positive_only: bool = True
    """For A3C: update the policy only where the advantage is positive."""
    workers: int = Field(1, ge=1, le=64)
    """For A3C. More than one update without waiting for each other, so results then vary from run to run."""

    history_days: int = Field(480, ge=0)
    """Out-of-sample days before the test that are scored for the policy to learn from."""
    min_days: int = Field(200, ge=20)
    """With fewer days of scores behind it, a fold follows the starting rule."""
    window_days: int = Field(750, ge=20)
    """The most days that a fold learns from."""
    retrain_months: int = Field(12, ge=1)
    checkpoints: int = Field(4, ge=1)
    """How often in a fold's training the policy is judged on validation days."""
    min_t: float = 0.5
    """The t-statistic by which the best checkpoint must beat the starting rule in validation, to replace it."""

    @property
    def bounded(self) -> bool:
        """Whether the policy acts through the optimizer, which is long only and fully invested, or on free weights."""
        return self.start == "optimizer" and not (self.cash or self.shorting or self.leverage > 1)

    @property
    def base(self) -> str:
        return self.start

    @property
    def earlier_days(self) -> int:
        return self.history_days

    @property
    def memory_days(self) -> int:
        return self.window_days + (risk.WINDOW if self.bounded else 0)

    @property
    def shorts(self) -> bool:
        return self.shorting

    @property
    def credit(self) -> float:
        return self.leverage - 1

    @model_validator(mode="after")
    def _can_train(self) -> "RLSettings":
        if self.window_days < self.min_days:
            raise ValueError("window_days is below min_days, so nothing would ever be trained. Raise it.")
        return self
