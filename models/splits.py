"""Walk-forward folds. Their dates come from the calendar, so that a new bar moves none of them."""

from datetime import date
from itertools import groupby
from typing import Literal, NamedTuple

import numpy as np
from pydantic import Field, model_validator

from resgat.core.errors import InputError
from resgat.core.schedule import retraining_number
from resgat.core.settings import Settings

MIN_TRAIN_DAYS = 20
MAX_VALID_SHARE = 0.25
EARLIER_FOLD_DAYS = 240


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


def scored_days(dates: np.ndarray, first_day: int, settings: SplitSettings, tradable_from: int = 0) -> range:
    """From the close before the first fills to the last day of the test. `first_day` is the first to train on."""
    if settings.test_start:
        start = np.datetime64(settings.test_start)
    else:
        enough = max(_earliest(dates, first_day, settings) + settings.history_days - 1, tradable_from)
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


def fold_number(first_fill: date, day: date, settings: SplitSettings) -> int:
    """Of the fold that scores a day, counted from 0."""
    return 0 if settings.scheme == "fixed" else retraining_number(first_fill, day, settings.retrain_months)


def fold_spans(dates: np.ndarray, days: range, first_fill: date, settings: SplitSettings) -> dict[int, range]:
    """These days, by the number of the fold that scores them."""
    spans = {}
    for number, group in groupby(days, lambda day: fold_number(first_fill, dates[day].item(), settings)):
        inside = list(group)
        spans[number] = range(inside[0], inside[-1] + 1)
    return spans


def fold_for(test: range, dates: np.ndarray, first_day: int, purge_gap: int, settings: SplitSettings) -> Fold:
    """Purged twice: training labels end before validation begins, and validation labels before the first score."""
    start, stop = _earliest(dates, first_day, settings), test.start - purge_gap
    if settings.scheme == "rolling":
        start = max(start, stop - settings.window_days)
    valid = range(stop - min(settings.valid_days, int((stop - start) * MAX_VALID_SHARE)), stop)
    train = range(start, valid.start - purge_gap if valid else stop)
    if len(train) < MIN_TRAIN_DAYS:
        raise InputError(
            f"Scores from {dates[max(test.start, 0)]} would rest on {len(train)} days of training; "
            f"{MIN_TRAIN_DAYS} are the least. Give more history, or a later split.test_start."
        )
    return Fold(train, valid, test)


def _earliest(dates: np.ndarray, first_day: int, settings: SplitSettings) -> int:
    return max(first_day, int(np.searchsorted(dates, np.datetime64(settings.train_start or date.min))))


def earlier_spans(first: Fold, wanted: int, purge_gap: int) -> list[range]:
    """Days before the first fold for further folds to score: at most two thirds of its training, and none if short."""
    if len(first.train) < 6 * (MIN_TRAIN_DAYS + purge_gap):
        return []
    stop = first.test.start
    starts = range(stop - min(wanted, len(first.train) * 2 // 3), stop, EARLIER_FOLD_DAYS)
    return [range(start, min(start + EARLIER_FOLD_DAYS, stop)) for start in starts]
