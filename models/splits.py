"""Walk-forward folds. Their dates come from the calendar, so that a new bar moves none of them."""

from datetime import date
from typing import Literal, NamedTuple

import numpy as np
from pydantic import Field, model_validator

from resgat.data.errors import InputError
from resgat.data.settings import Settings

MIN_TRAIN_DAYS = 20
MAX_VALID_SHARE = 0.25


class SplitSettings(Settings):
    test_start: date | None = None
    """The first day of fills. Unset: the first calendar year that has `history_days` before it."""
    test_end: date | None = None
    """Unset: the last day of the data."""
    train_start: date | None = None
    """Unset: the first day of the membership table."""
    scheme: Literal["rolling", "expanding", "fixed"] = "rolling"
    retrain_months: int = Field(3, ge=1)
    """Counted from the month of `test_start`."""
    window_days: int = Field(750, ge=2 * MIN_TRAIN_DAYS)
    """For `rolling`: the most days that training and validation span together."""
    valid_days: int = Field(0, ge=0)
    """The latest days, held out for early stopping; at most a quarter of the span. 0 trains on all, to the end."""
    history_days: int = Field(480, ge=2 * MIN_TRAIN_DAYS)
    """The trading days that must precede the test, if `test_start` is unset."""

    @model_validator(mode="after")
    def _ordered(self) -> "SplitSettings":
        given = [day for day in (self.train_start, self.test_start, self.test_end) if day]
        if given != sorted(given):
            raise ValueError("train_start, test_start and test_end must be in that order.")
        return self


class Fold(NamedTuple):
    """Days, as positions in the panel's dates."""

    train: range
    valid: range
    test: range


def scored_days(dates: np.ndarray, first_day: int, settings: SplitSettings) -> range:
    """From the close before the first fills to the last day of the test."""
    if settings.test_start:
        start = np.datetime64(settings.test_start)
    else:
        enough = _earliest(dates, first_day, settings) + settings.history_days - 1
        start = dates[min(enough, len(dates) - 1)].astype("datetime64[Y]") + 1
    first_fill = int(np.searchsorted(dates, start))
    stop = int(np.searchsorted(dates, np.datetime64(settings.test_end or date.max), side="right"))
    covers = f"The data has members from {dates[first_day]} to {dates[-1]}"
    if first_fill >= stop and not settings.test_start:
        raise InputError(
            f"{covers}: no tested year has {settings.history_days} days of history before it. "
            "Give more data, or set split.test_start."
        )
    if not first_day < first_fill < stop:
        raise InputError(f"{covers}. Set split.test_start ({start}) to a day inside that span, after its first.")
    return range(first_fill - 1, stop)


def walk_forward(dates: np.ndarray, first_day: int, scored: range, reach: int, settings: SplitSettings) -> list[Fold]:
    """A fold from the first score, then one from the first day of every `retrain_months`-th month."""
    starts = [scored.start]
    if settings.scheme != "fixed":
        first, last = dates[[min(scored.start + 1, scored.stop - 1), scored.stop - 1]].astype("datetime64[M]")
        months = np.arange(first, last + 1, settings.retrain_months)[1:]
        starts += np.unique(np.searchsorted(dates, months.astype("datetime64[D]"))).tolist()
    stops = [*starts[1:], scored.stop]
    return [fold_for(range(*span), dates, first_day, reach, settings) for span in zip(starts, stops, strict=True)]


def fold_for(test: range, dates: np.ndarray, first_day: int, reach: int, settings: SplitSettings) -> Fold:
    """Purged twice: training labels end before validation begins, and validation labels before the first score."""
    start, stop = _earliest(dates, first_day, settings), test.start - reach
    if settings.scheme == "rolling":
        start = max(start, stop - settings.window_days)
    valid = range(stop - min(settings.valid_days, int((stop - start) * MAX_VALID_SHARE)), stop)
    train = range(start, valid.start - reach if valid else stop)
    if len(train) < MIN_TRAIN_DAYS:
        raise InputError(
            f"Scores from {dates[max(test.start, 0)]} would rest on {len(train)} days of training; "
            f"{MIN_TRAIN_DAYS} are the least. Give more history, or a later split.test_start."
        )
    return Fold(train, valid, test)


def _earliest(dates: np.ndarray, first_day: int, settings: SplitSettings) -> int:
    return max(first_day, int(np.searchsorted(dates, np.datetime64(settings.train_start or date.min))))
