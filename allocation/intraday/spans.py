"""From one instrument's bars to the minutes on which a decision is taken, split by time."""

from datetime import timedelta
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.lib.stride_tricks import sliding_window_view

from resgat.allocation.intraday.settings import SpanSettings
from resgat.core.errors import InputError

NIGHT = timedelta(hours=4)
BREAK = timedelta(days=12)
"""Longer than any exchange holiday: the bars on its two sides are separate segments."""
MAX_INPUT = 5.0
MIN_MINUTES = 30


class Span(NamedTuple):
    """One row a decision. It is taken at `price`, and earns the change to `next_price`."""

    recent: np.ndarray
    """`[minute, window]`: the scaled close differences up to the decision, the latest last."""
    price: np.ndarray
    next_price: np.ndarray
    last: np.ndarray
    """Where the position is closed at `next_price`, because a segment, the span or a flat day ends."""
    bar: np.ndarray
    """The decision's row in the bars."""
    scale: float
    """The standard deviation of a price change in training."""


class Spans(NamedTuple):
    train: Span
    validation: Span
    test: Span


def split(bars: pl.DataFrame, settings: SpanSettings) -> Spans:
    """`bars` are one instrument's `datetime, close` and perhaps `segment`, in order of time."""
    changes, rows = _decisions(bars, settings)
    known = round(len(rows) * (1 - settings.test))
    edges = [0, round(known * (1 - settings.validation)), known, len(rows)]
    if min(np.diff(edges)) < MIN_MINUTES:
        raise InputError(
            f"{len(bars):,} bars leave {len(rows):,} minutes to trade once each segment has filled a window of "
            f"{settings.window}, and training, validation and test each need {MIN_MINUTES}. Give more minute bars, "
            "or change spans.window, spans.test or spans.validation."
        )
    scale = float(changes[rows[: edges[1]] + 1].std())
    if scale == 0:
        raise InputError("The price never changes in the training span. Check the column close.")
    return Spans(*(_span(bars, changes, rows[a:b], settings.window, scale) for a, b in pairwise(edges)))


def whole_span(bars: pl.DataFrame, settings: SpanSettings, scale: float) -> Span:
    """All the bars as one span, for a trader that was trained at this scale."""
    changes, rows = _decisions(bars, settings)
    if not len(rows):
        raise InputError(f"No segment is long enough to fill a window of {settings.window} and trade. Give more bars.")
    return _span(bars, changes, rows, settings.window, scale)


def _decisions(bars: pl.DataFrame, settings: SpanSettings) -> tuple[np.ndarray, np.ndarray]:
    """The change into each bar, 0 where none is taken; and the bars with a full window and a change to earn."""
    pause, close = bars["datetime"].diff(), bars["close"].cast(pl.Float64).to_numpy()
    if (pause <= timedelta(0)).any():
        raise InputError("The bars are not one instrument's in order of time. Filter and sort them.")
    if len(wrong := np.flatnonzero(~np.isfinite(close) | (close <= 0))):
        raise InputError(f"The close at {bars['datetime'][int(wrong[0])]} is not a positive price. Remove that bar.")
    begins = (pause > BREAK).fill_null(True).to_numpy()
    if "segment" in bars.columns:
        begins = begins | bars["segment"].ne_missing(bars["segment"].shift()).to_numpy()
    cut = begins | (pause > NIGHT).fill_null(True).to_numpy() & (settings.overnight == "flat")
    index = np.arange(len(bars))
    age = index - np.maximum.accumulate(index * begins)
    changes = np.where(cut, 0.0, np.diff(close, prepend=close[:1]))
    return changes, np.flatnonzero((age[:-1] >= settings.window) & ~cut[1:])


def _span(bars: pl.DataFrame, changes: np.ndarray, rows: np.ndarray, window: int, scale: float) -> Span:
    inputs = (changes / scale).clip(-MAX_INPUT, MAX_INPUT).astype(np.float32)
    close, last = bars["close"].cast(pl.Float64).to_numpy(), np.append(np.diff(rows) > 1, True)
    return Span(sliding_window_view(inputs, window)[rows - window + 1], close[rows], close[rows + 1], last, rows, scale)
