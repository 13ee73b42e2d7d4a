"""Reasons to issue no orders, and reasons to look twice at those that are issued."""

from typing import Any

import numpy as np
import polars as pl

from resgat.data.findings import implausible_returns
from resgat.data.notes import Note
from resgat.data.panel import Panel
from resgat.factors.features import Features
from resgat.pipeline.nightly.settings import NightlySettings
from resgat.pipeline.nightly.status import Flags, NoOrders

FEW_STOCKS = 3
VOLUME_RANGE, CAP_RANGE = (0.1, 20.0), (0.5, 2.0)
REFERENCE_DAYS, LOST_COVERAGE = 120, 0.25
IC_DAYS, IC_RANGE, IC_BACKTEST_DAYS = 20, (0.05, 0.95), 60


def refusals(panel: Panel, nights: range, accepted: int, settings: NightlySettings) -> dict[int, NoOrders]:
    """The nights whose bars are not to be traded on. Each is judged against the last that was, first `accepted`."""
    found = {}
    for day in nights:
        if panel.dates[day].item() not in settings.accept and (refusal := _refusal(panel, day, accepted, settings)):
            remedy = f" If the bars are right, add {panel.dates[day]} to nightly.accept."
            found[day] = NoOrders(refusal.status, f"{refusal}{remedy}")
        else:
            accepted = day
    return found


def _refusal(panel: Panel, day: int, accepted: int, settings: NightlySettings) -> NoOrders | None:
    date, then = panel.dates[[day, accepted]]
    peers, usual = panel.peers[day], int(panel.peers[accepted].sum())
    if not peers.any() or usual - peers.sum() > max(FEW_STOCKS, settings.max_missing * usual):
        return NoOrders("partial", f"{peers.sum()} members have a bar on {date}, and {usual} on {then}. Complete it.")
    both = peers & panel.traded[day - 1] & panel.traded[accepted]
    same = (panel.close[day] == panel.close[day - 1]) & (panel.volume[day] == panel.volume[day - 1])
    if both.any() and same[both].mean() > 0.5:
        return NoOrders("stale", f"The bars of {date} repeat those of the day before. Download that day again.")
    since = range(accepted + 1, day + 1)
    if (wrong := implausible_returns(panel, since) & panel.member[since]).any():
        when, stock = np.argwhere(wrong)[0]
        return NoOrders(
            "implausible",
            f"{panel.symbols[stock]} moved by {panel.returns[since[when], stock]:.0%} on {panel.dates[since[when]]}, "
            "which is more than it can. Check its prices and adjustment.",
        )
    for name, values, (low, high) in (("volumes", panel.volume, VOLUME_RANGE), ("caps", panel.float_cap, CAP_RANGE)):
        change = values[day, both] / values[accepted, both]
        if np.isfinite(change).any() and not low < (middle := np.nanmedian(change)) < high:
            return NoOrders(
                "implausible",
                f"The {name} of {date} are {middle:.3g} times those of {then}. Check their units, and that "
                "the day had ended when they were saved.",
            )
    return None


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


def drift(tonight: pl.DataFrame, usual: pl.DataFrame, settings: NightlySettings) -> Flags:
    both = tonight.join(usual, on="factor", maintain_order="left")
    emptied = both.filter(pl.col("coverage") < pl.col("least") - LOST_COVERAGE)["factor"]
    moved = both.filter(~pl.col("median").is_between("low", "high"))["factor"]
    if len(emptied):
        template = "{count} factors are missing for many more stocks than at training, such as {factor}."
        return {"drift": Note(template, count=len(emptied), factor=emptied[0])}
    if len(moved) > settings.max_drifting * both.height:
        template = "{count} factors have left the range that they had at training, such as {factor}."
        return {"drift": Note(template, count=len(moved), factor=moved[0])}
    return {}


def ic_summary(ic: pl.DataFrame) -> dict[str, Any]:
    """The issued scores' latest mean Rank IC, and the range of such means in the backtest."""
    issued, tested = (ic.filter(issued=flag)["rank_ic"].drop_nulls() for flag in (True, False))
    means = tested.rolling_mean(IC_DAYS).drop_nulls()
    low, high = (means.quantile(share) if len(tested) >= IC_BACKTEST_DAYS else None for share in IC_RANGE)
    recent = {"days": min(len(issued), IC_DAYS), "recent": issued.tail(IC_DAYS).mean()}
    return recent | {"backtest_days": len(tested), "backtest": tested.mean(), "low": low, "high": high}


def decay(summary: dict[str, Any]) -> Flags:
    """Without a backtest to compare with, 0 is the bar."""
    if summary["days"] < IC_DAYS or summary["recent"] >= (low := summary["low"] or 0.0):
        return {}
    template = "The Rank IC of the last 20 scored days is {recent}, below the usual {low}."
    return {"ic_decay": Note(template, recent=f"{summary['recent']:.3f}", low=f"{low:.3f}")}
