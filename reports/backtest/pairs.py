"""Paired tests: one model or portfolio less another, over the days that both have."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from resgat.backtest.statistics import growth_gap, mean_interval, periods_a_year
from resgat.core.messages import message
from resgat.factors.statistics import known_mean, overlap_t
from resgat.reports.render.blocks import Block, table
from resgat.reports.render.formats import number, percent, span, three_places
from resgat.reports.render.language import tr
from resgat.reports.stored import StoredRun

Interval = Sequence[float | None]


class Gap(NamedTuple):
    rank_ic: float
    t: float
    rank_ic_interval: Interval
    annual: float
    interval: Interval


def side(interval: Interval) -> int | None:
    """1 or -1 if the interval lies on one side of zero, 0 if it does not, and None if there is none."""
    low, high = interval
    return None if low is None or high is None or math.isnan(low) else int(low > 0) - int(high < 0)


def gap(ours: tuple[StoredRun, str], theirs: tuple[StoredRun, str]) -> Gap:
    """Each is a run and one of its portfolios."""
    ics = [run.table("ic", model=name.split("/")[0]) for run, name in (ours, theirs)]
    both = ics[0].join(ics[1], on="date", maintain_order="left")
    daily, horizon = (both["rank_ic"] - both["rank_ic_right"]).to_numpy(), max(ours[0].horizon, theirs[0].horizon)
    navs = ours[0].nav(ours[1]).join(theirs[0].nav(theirs[1]), on="date", maintain_order="left")
    growth: dict[str, Any] = {"annual": np.nan, "interval": [np.nan, np.nan]}
    if navs.height > 1:
        own, rival = (navs[column].pct_change().fill_nan(0).to_numpy()[1:] for column in ("nav", "nav_right"))
        growth = growth_gap(own, rival, periods_a_year(navs["date"].to_numpy()))
    return Gap(known_mean(daily), overlap_t(daily, horizon), mean_interval(daily), **growth)


def model_gap(run: StoredRun, model: str, other: str) -> Gap:
    return gap((run, f"{model}/{run.allocator}"), (run, f"{other}/{run.allocator}"))


def gaps_table(gaps: dict[tuple[str, str], Gap]) -> Block:
    def starred(text: str, interval: Interval) -> str:
        return ("* " if side(interval) else "") + text

    rows = [
        [
            *names,
            starred(three_places(found.rank_ic), found.rank_ic_interval),
            span(found.rank_ic_interval, three_places),
            number(found.t, 1),
            starred(percent(found.annual), found.interval),
            span(found.interval),
        ]
        for names, found in gaps.items()
    ]
    head = [
        message("This"),
        message("Less"),
        message("Rank IC"),
        message("95% interval"),
        message("t-statistic"),
        message("Annual return"),
        message("95% interval"),
    ]
    return table([tr(title) for title in head], rows, labels=2)


def gaps_note() -> str:
    return tr(
        "* The interval leaves out zero. Of many such tests, one in twenty does so by chance. "
        "Returns are a year's log growth after costs."
    )
