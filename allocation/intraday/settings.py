"""The config sections of intraday trading. The defaults are the paper's wherever it gives one."""

from typing import Literal

from pydantic import Field, model_validator

from resgat.core.settings import Settings


class SpanSettings(Settings):
    window: int = Field(60, ge=1, le=1000)
    """The close differences in a state. A segment's first minutes only fill it."""
    overnight: Literal["hold", "flat"] = "hold"
    """Over a pause of more than four hours, keep the position and take the gap, or close it and ignore the gap."""
    test: float = Field(0.3, gt=0, lt=1)
    """The last share of the minutes, which is only reported on."""
    validation: float = Field(0.2, gt=0, lt=1)
    """The last share of the rest, which chooses the checkpoint."""


class AgentSettings(Settings):
    hidden: int = Field(128, ge=1, le=2048)
    """The width of the cell and of every dense layer."""
    replay: int = Field(50_000, ge=100, le=10_000_000)
    batch: int = Field(32, ge=1, le=4096)
    learning_rate: float = Field(1e-4, gt=0, le=1)
    discount: float = Field(0.95, ge=0, lt=1)
    soft_update: float = Field(0.01, gt=0, le=1)
    """The share of the way that a target network moves after each update."""

    steps: int = Field(100_000, ge=100)
    """Minutes of experience. The training span is repeated, or its start is left out, to make up the number."""
    steps_per_update: int = Field(4, ge=1, le=64)
    exploration: float = Field(0.6, ge=0, le=1)
    """The chance of a random position in each training minute."""
    saturation_penalty: float = Field(0.1, ge=0)
    """On the square of the actor's output before its tanh, which would otherwise stick at one end."""
    checkpoints: int = Field(10, ge=1)

    @model_validator(mode="after")
    def _can_train(self) -> "AgentSettings":
        if self.steps < self.checkpoints * self.steps_per_update:
            raise ValueError("steps leaves some checkpoints without an update. Raise it, or lower checkpoints.")
        return self
