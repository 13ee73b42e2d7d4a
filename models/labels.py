"""What the models learn to predict: the return that follows a score."""

from typing import Annotated, Literal

import numpy as np
from pydantic import Field, model_validator

from resgat.core.arrays import centred_ranks
from resgat.core.settings import Settings
from resgat.data.panel import Panel
from resgat.factors.features import Features
from resgat.factors.preprocessing import Normalise, Regressor, Winsorise, describe_day, neutralise

RANK_SCALE = np.sqrt(12)
"""Gives centred ranks unit variance."""
MIN_GROUP = 3
"""Smaller industries count as one, or a stock that is alone in its own would always have the label 0."""


class LabelSettings(Settings):
    horizons: list[Annotated[int, Field(ge=1, le=250)]] = Field([5, 10, 20, 40], min_length=1)
    """Holding periods in days. Networks predict each, other models their mean. IC is reported on the first."""
    price: Literal["fill", "open", "vwap", "close"] = "fill"
    """From which to which returns run. `fill` is the price of `trading.fill`."""
    delay: int = Field(1, ge=0, le=20)
    """Days from the score to the price at which the return starts."""
    transform: Literal["both", "rank", "zscore"] = "both"
    """Of each day's returns. Ranks reward calm stocks, and z-scores, clipped at 3, the mean. `both` averages them."""
    neutralise: list[Regressor] = ["industry", "size"]
    """Train on returns net of these."""
    size_weight: float = Field(0.8, ge=0, lt=1)
    """In training, the day's largest stock weighs this much more than 1, and its smallest this much less."""

    @model_validator(mode="after")
    def _starts_after_the_score(self) -> "LabelSettings":
        if self.delay == 0 and self.price != "close":
            raise ValueError("with delay = 0 the return would start before the score exists. Use price = 'close'.")
        return self

    @property
    def known_after(self) -> int:
        """Days after its score on which the return that IC is measured on is known."""
        return self.delay + self.horizons[0]

    @property
    def purge_gap(self) -> int:
        """Days after its score on which a label is complete: training must end this long before a test begins."""
        return self.purge_gaps[-1]

    @property
    def purge_gaps(self) -> tuple[int, ...]:
        """The same for each horizon, the shortest first."""
        return tuple(self.delay + horizon for horizon in sorted(self.horizons))


def ic_returns(panel: Panel, settings: LabelSettings) -> np.ndarray:
    """What IC is measured on: the return over the first horizon."""
    return panel.forward_returns(settings.horizons[0], settings.price, settings.delay)


def training_labels(panel: Panel, features: Features, settings: LabelSettings) -> np.ndarray:
    """For each row, the mean over the horizons."""
    return horizon_labels(panel, features, settings).mean(axis=1)


def horizon_labels(panel: Panel, features: Features, settings: LabelSettings) -> np.ndarray:
    """`[row, horizon]`, the shortest first: each day's standardised returns. Missing masks the loss."""
    returns = np.empty((len(settings.horizons), len(features.day)))
    for row, horizon in zip(returns, sorted(settings.horizons), strict=True):
        row[:] = panel.forward_returns(horizon, settings.price, settings.delay)[features.day, features.stock]
    labels = np.empty(returns.shape[::-1], np.float32)
    for rows in features.days:
        day, parts = describe_day(features, panel, rows), []
        group, sizes = np.unique(day.industry, return_inverse=True, return_counts=True)[1:]
        day = day._replace(industry=np.where(sizes[group] < MIN_GROUP, -1, day.industry))
        if settings.transform != "zscore":
            parts += [centred_ranks(horizon) for horizon in returns[:, rows]]
        if settings.transform != "rank":
            clipped = Winsorise(method="std").across(returns[:, rows].copy(), day)
            parts += list(Normalise().across(clipped, day) / RANK_SCALE)
        values = neutralise(np.array(parts), day, settings.neutralise) if settings.neutralise else np.array(parts)
        labels[rows] = values.reshape(-1, len(returns), values.shape[1]).mean(axis=0).T * RANK_SCALE
    labels[~features.trainable] = np.nan
    return labels


def training_weights(panel: Panel, features: Features, settings: LabelSettings) -> np.ndarray:
    """By row. Small stocks are the easiest to predict, and would otherwise teach what an account can least trade."""
    weights = np.empty(len(features.day), np.float32)
    for rows in features.days:
        ranks = centred_ranks(panel.size[features.day[rows.start], features.stock[rows]])
        weights[rows] = 1 + 2 * settings.size_weight * ranks
    return weights
