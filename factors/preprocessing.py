"""Steps that clean factors, run in the configured order.

A step across stocks sees one day's universe as a `[factor, stock]` matrix. A step through time sees each stock's own
earlier rows.
"""

from collections.abc import Sequence
from itertools import groupby
from typing import Annotated, Literal, NamedTuple

import numpy as np
import polars as pl
from pydantic import Field, model_validator

from resgat.core.arrays import centred_ranks
from resgat.core.kernels import kernel
from resgat.core.settings import Settings
from resgat.core.threads import in_threads
from resgat.data.panel import Panel
from resgat.factors.borrowing import borrow_missing
from resgat.factors.features import FLOAT32_MAX, Features
from resgat.factors.pointwise import finite

MAD_TO_SIGMA = 1.4826
Regressor = Literal["industry", "size"]


class Day(NamedTuple):
    industry: np.ndarray
    log_cap: np.ndarray
    trainable: np.ndarray


class _Step(Settings):
    @property
    def through_time(self) -> bool:
        return False

    def across(self, x: np.ndarray, day: Day) -> np.ndarray:
        raise NotImplementedError

    def along(self, x: pl.Expr) -> pl.Expr:
        raise NotImplementedError


class Drop(_Step):
    step: Literal["drop"] = "drop"
    max_missing: float = Field(0.5, ge=0, le=1)
    """A row that lacks a larger share of the day's available factors is not trained on."""

    def across(self, x: np.ndarray, day: Day) -> np.ndarray:
        missing = np.isnan(x)
        available = ~missing.all(axis=1)
        day.trainable[missing[available].sum(axis=0) > self.max_missing * available.sum()] = False
        return x


class Fill(_Step):
    step: Literal["fill"] = "fill"
    method: Literal["mean", "median", "constant", "last"] = "mean"
    value: float = 0.0
    """For `constant`."""
    limit: int = Field(20, ge=1)
    """For `last`: how many of the stock's rows a value is carried."""

    @property
    def through_time(self) -> bool:
        return self.method == "last"

    def across(self, x: np.ndarray, day: Day) -> np.ndarray:
        if self.method == "constant":
            return np.where(np.isnan(x), self.value, x)
        return np.where(np.isnan(x), _moments(x)[0] if self.method == "mean" else _quantile(np.sort(x), 0.5), x)

    def along(self, x: pl.Expr) -> pl.Expr:
        return x.forward_fill(self.limit)


class Winsorise(_Step):
    step: Literal["winsorise"] = "winsorise"
    method: Literal["mad", "std", "quantile"] = "mad"
    width: float = Field(3.0, gt=0)
    """For `mad` and `std`: deviations kept on each side. A MAD is scaled by 1.4826; where it is 0, `std` applies."""
    tail: float = Field(0.01, gt=0, lt=0.5)
    """For `quantile`: the share clipped on each side."""

    def across(self, x: np.ndarray, day: Day) -> np.ndarray:
        if self.method == "quantile":
            ordered = np.sort(x)
            return x.clip(_quantile(ordered, self.tail), _quantile(ordered, 1 - self.tail))
        if self.method == "std":
            centre, spread = _moments(x)
        else:
            ordered = np.sort(x.astype(np.float32))
            centre = _quantile(ordered, 0.5)
            spread = MAD_TO_SIGMA * _median_distance(ordered, centre)
            flat = spread[:, 0] == 0  # As a yes-or-no factor is. Clipping to that would erase it.
            centre[flat], spread[flat] = _moments(x[flat])
        return x.clip(centre - self.width * spread, centre + self.width * spread)


class Neutralise(_Step):
    step: Literal["neutralise"] = "neutralise"
    on: list[Regressor] = Field(["industry", "size"], min_length=1)

    def across(self, x: np.ndarray, day: Day) -> np.ndarray:
        return neutralise(x, day, self.on)


class Normalise(_Step):
    step: Literal["normalise"] = "normalise"
    method: Literal["zscore", "minmax", "rank"] = "zscore"
    """`minmax` spans 0 to 1 and `rank` -0.5 to 0.5. A flat factor becomes the middle of the range."""
    window: int = Field(0, ge=0)
    """0 compares a stock with the day's others; more compares it with that many of its own latest rows."""

    @model_validator(mode="after")
    def _has_a_past(self) -> "Normalise":
        if self.window == 1:
            raise ValueError("a window of 1 compares a value with itself. Use 0, or 2 or more.")
        return self

    @property
    def through_time(self) -> bool:
        return self.window > 0

    def across(self, x: np.ndarray, day: Day) -> np.ndarray:
        if self.method == "rank":
            return np.array([centred_ranks(row) for row in x])
        if self.method == "zscore":
            mean, deviation = _moments(x)
            return (x - mean) / np.where(deviation > 0, deviation, np.inf)
        low, high = np.fmin.reduce(x, axis=1, keepdims=True), np.fmax.reduce(x, axis=1, keepdims=True)
        return (x - (low + high) / 2) / np.where(high > low, high - low, np.inf) + 0.5

    def along(self, x: pl.Expr) -> pl.Expr:
        size = self.window
        if self.method == "rank":
            count = x.is_not_null().cast(pl.Int32).rolling_sum(size, min_samples=1)
            return (x.rolling_rank(size, min_samples=1) - 0.5) / count - 0.5
        low, high = x.rolling_min(size, min_samples=1), x.rolling_max(size, min_samples=1)
        if self.method == "minmax":
            return pl.when(high > low).then((x - low) / (high - low)).otherwise(x * 0 + 0.5)
        zscore = (x - x.rolling_mean(size, min_samples=1)) / x.rolling_std(size, min_samples=1, ddof=0)
        return pl.when(high > low).then(zscore).otherwise(x * 0)


Step = Annotated[Drop | Fill | Winsorise | Neutralise | Normalise, Field(discriminator="step")]


def preprocess(features: Features, panel: Panel, steps: Sequence[Step], finish: bool = True) -> Features:
    """Apply the steps in place. With `finish`, whatever is still missing afterwards becomes 0."""
    borrow_missing(features, panel.symbols)
    for through_time, group in groupby(steps, lambda step: step.through_time):
        (_through_time if through_time else _across_stocks)(features, panel, list(group))
    if finish:
        _zero_missing(features.values.ravel("K"))
    return features


def describe_day(features: Features, panel: Panel, rows: slice) -> Day:
    day, stocks = features.day[rows.start], features.stock[rows]
    return Day(panel.industries[day, stocks], np.log(panel.float_cap[day, stocks]), features.trainable[rows])


def neutralise(x: np.ndarray, day: Day, on: Sequence[Regressor]) -> np.ndarray:
    """Least-squares residuals of each row of `x` on the stocks that have a value. An unknown cap is the mean one."""
    groups = np.unique(day.industry if "industry" in on else day.industry * 0, return_inverse=True)[1]
    size = day.log_cap - _moments(day.log_cap[None])[0][0] if "size" in on else day.log_cap * 0
    return _residuals(x, groups, int(groups.max(initial=0)) + 1, np.nan_to_num(size))


def _across_stocks(features: Features, panel: Panel, steps: list[Step]) -> None:
    def clean(rows: slice) -> None:
        day = describe_day(features, panel, rows)
        x = _by_factor(features.values[rows])
        for step in steps:
            x = step.across(x, day)
        features.values[rows] = x.clip(-FLOAT32_MAX, FLOAT32_MAX, out=x).T

    in_threads(clean, features.days)


def _through_time(features: Features, panel: Panel, steps: list[Step]) -> None:
    order = np.argsort(features.stock, kind="stable")

    def clean(rows: np.ndarray) -> None:
        history = pl.DataFrame(_by_factor(features.values[rows]), orient="col").fill_nan(None)
        for step in steps:
            history = history.select(step.along(pl.all()))
        features.values[rows] = history.to_numpy()

    in_threads(clean, np.split(order, np.flatnonzero(np.diff(features.stock[order])) + 1))


@kernel
def _zero_missing(values: np.ndarray) -> None:
    for i in range(len(values)):
        values[i] = 0.0 if np.isnan(values[i]) else values[i]


@kernel
def _by_factor(values: np.ndarray) -> np.ndarray:
    """`[row, factor]` as `[factor, row]` in float64, with infinities missing."""
    x = np.empty(values.shape[::-1])
    for factor in range(len(x)):
        for row in range(len(values)):
            x[factor, row] = finite(values[row, factor])
    return x


@kernel
def _moments(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's mean and standard deviation over its values, as columns. A flat row has a deviation of exactly 0."""
    mean, deviation = np.empty((len(x), 1)), np.empty((len(x), 1))
    for row in range(len(x)):
        origin, total, squares, count = np.nan, 0.0, 0.0, 0.0
        for value in x[row]:
            if not np.isnan(value):
                origin = origin if count else value
                total, squares, count = total + (value - origin), squares + (value - origin) ** 2, count + 1
        mean[row], deviation[row] = origin + total / count, np.sqrt(max(squares / count - (total / count) ** 2, 0.0))
    return mean, deviation


@kernel
def _count_finite(ordered: np.ndarray) -> int:
    """np.searchsorted would do, but is slow to compile."""
    count = len(ordered)
    while count and not ordered[count - 1] < np.inf:
        count -= 1
    return count


@kernel
def _quantile(ordered: np.ndarray, share: float) -> np.ndarray:
    """Each sorted row's interpolated quantile, as a column. Missing values sort last."""
    result = np.empty((len(ordered), 1))
    for row in range(len(ordered)):
        place = share * max(_count_finite(ordered[row]) - 1, 0)
        low, high = np.float64(ordered[row, int(place)]), np.float64(ordered[row, int(np.ceil(place))])
        result[row] = low + (high - low) * (place - int(place))
    return result


@kernel
def _median_distance(ordered: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """Each sorted row's median distance from its centre. The k nearest values are adjacent, so no second sort."""
    result = np.zeros((len(ordered), 1))
    for row in range(len(ordered)):
        values, middle = ordered[row], float(centre[row, 0])
        count = _count_finite(values)
        for reach in ((count - 1) // 2, count // 2):
            nearest = np.inf
            for first in range(count - reach if count else 0):
                nearest = min(nearest, max(middle - values[first], values[first + reach] - middle))
            result[row, 0] += nearest / 2
    return result


@kernel
def _residuals(x: np.ndarray, groups: np.ndarray, kinds: int, size: np.ndarray) -> np.ndarray:
    """Remove group means, then the slope on size within groups: together, the regression on both."""
    out, own_size = np.empty_like(x), np.empty(len(size))
    for row in range(len(x)):
        sums = np.zeros((kinds, 3))
        for i, value in enumerate(x[row]):
            if not np.isnan(value):
                sums[groups[i], 0] += value
                sums[groups[i], 1] += size[i]
                sums[groups[i], 2] += 1
        for group in range(kinds):  # They become means.
            sums[group, 0], sums[group, 1] = sums[group, 0] / sums[group, 2], sums[group, 1] / sums[group, 2]
        cross, squares, magnitude = 0.0, 0.0, 0.0
        for i, value in enumerate(x[row]):
            out[row, i], own_size[i] = value - sums[groups[i], 0], size[i] - sums[groups[i], 1]
            if not np.isnan(value):
                cross, squares = cross + out[row, i] * own_size[i], squares + own_size[i] ** 2
                magnitude = abs(value) if abs(value) > magnitude else magnitude
        slope, largest = cross / squares if squares > 1e-18 else 0.0, 0.0
        for i in range(len(size)):
            out[row, i] -= slope * own_size[i]
            largest = abs(out[row, i]) if abs(out[row, i]) > largest else largest
        if largest < 1e-6 * magnitude:  # Only float32 rounding is left, which normalising would blow up.
            for i in range(len(size)):
                out[row, i] *= 0.0
    return out
