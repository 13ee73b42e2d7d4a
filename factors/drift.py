"""Whether today's raw factors look like those that the models were trained on."""

import numpy as np
import polars as pl

from resgat.core.notes import Note
from resgat.data.panel import Panel
from resgat.factors.features import Features

LOST_COVERAGE = 0.25


def profile(raw: Features, panel: Panel) -> pl.DataFrame:
    """Each factor's coverage, median and spread on each day. Preprocessing would hide any change in them."""
    days = []
    for rows in raw.days:
        ordered = np.sort(raw.values[rows].T)
        known = np.isfinite(ordered).sum(axis=1)
        low, median, high = (ordered[np.arange(len(known)), known * n // 4] for n in (1, 2, 3))
        figures = {"coverage": known / ordered.shape[1], "median": median, "spread": high - low}
        days.append(pl.DataFrame({"date": panel.dates[raw.day[rows.start]].item(), "factor": raw.names} | figures))
    return pl.concat(days).fill_nan(None)


def usual_ranges(days: pl.DataFrame) -> pl.DataFrame:
    """A median is usual within the range that it had, widened on each side by that range and by the day's spread."""
    median = pl.col("median")
    width = median.max() - median.min() + pl.col("spread").median()
    ranges = {"low": median.min() - width, "high": median.max() + width, "least": pl.col("coverage").min()}
    return days.group_by("factor", maintain_order=True).agg(**ranges)


def drifted(tonight: pl.DataFrame, usual: pl.DataFrame, max_share: float) -> Note | None:
    both = tonight.join(usual, on="factor", maintain_order="left")
    emptied = both.filter(pl.col("coverage") < pl.col("least") - LOST_COVERAGE)["factor"]
    moved = both.filter(~pl.col("median").is_between("low", "high"))["factor"]
    if len(emptied):
        return Note("factors_emptied", count=len(emptied), factor=emptied[0])
    if len(moved) > max_share * both.height:
        return Note("factors_drifted", count=len(moved), factor=moved[0])
    return None
