"""The config section of `resgat mine`."""

from datetime import date

from pydantic import Field

from resgat.core.settings import Settings


class MiningSettings(Settings):
    end: date | None = None
    """The last day that mining may see. Unset: the last before the test."""
    budget: int = Field(20_000, ge=10, le=10_000_000)
    """The number of formulas to try."""
    horizon: int | None = Field(None, ge=1, le=250)
    """The holding period in days. Unset: the first of `label.horizons`."""
    holdout: float = Field(0.35, ge=0.1, le=0.7)
    """The latest share of the days, which the search never sees and the finalists must pass."""
    inputs: list[str] | None = Field(None, min_length=1)
    """What formulas may read. Unset: prices, volumes and caps, the statements' items, and `factors.columns`."""
    stocks: int = Field(1000, ge=10)
    """The search runs on at most so many, drawn by `seed`. Finalists are chosen and tested on all."""
    max_size: int = Field(15, ge=3, le=60)
    """The most inputs and operators in a formula."""
    size_penalty: float = Field(0.25, ge=0, le=100)
    """What each of them costs, in standard errors of the IC of pure noise: less data, shorter formulas."""
    turnover_penalty: float = Field(0.01, ge=0, le=1)
    """The IC that it costs to replace a whole portfolio in each holding period."""
