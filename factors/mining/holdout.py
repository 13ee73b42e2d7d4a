"""Put the finalists to days that the search never saw."""

import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
from scipy.stats import false_discovery_control, norm
from scipy.stats import t as student

from resgat.factors.mining.fitness import Judge, Pool
from resgat.factors.mining.search import Finalist
from resgat.factors.sample import Sample
from resgat.factors.statistics import known_mean, overlap_t

FALSE_ALARMS, ANYTHING_FOUND = 0.05, 0.01
"""The false discovery rate among the finalists, and the stricter one that at least one of them must meet."""
FINALISTS = {"factor": pl.String, "formula": pl.String, "size": pl.Int64}
FINALISTS |= dict.fromkeys(["turnover", "fitness", "search_ic", "holdout_ic", "holdout_t", "overall_t"], pl.Float64)
FINALISTS |= {"nearest": pl.String, "likeness": pl.Float64, "survived": pl.Boolean}
DAILY = {"factor": pl.String, "date": pl.Date, "span": pl.String, "ic": pl.Float64}


def overall_bar(tried: int) -> float:
    """Bonferroni's, for a t-statistic of either sign."""
    return float(norm.isf(FALSE_ALARMS / 2 / tried))


def put_to_holdout(
    finalists: Sequence[Finalist], tried: int, searched: Sample, pool: Pool, judge: Judge, names: Sequence[str]
) -> dict[str, pl.DataFrame]:
    """In the order found, each net of the factors in use, which `names` lists, and of the finalists before it.

    The holdout has met only the finalists, so its p-values are corrected for those. Over all days, it is for all tried.
    """
    sample, dates = pool.sample, judge.panel.dates
    periods = np.count_nonzero(sample.counts) / (2 * sample.lag)  # Those that the t-statistic takes as independent.
    rows: list[dict[str, Any]] = []
    days = [pl.DataFrame(schema=DAILY)]
    for finalist in finalists:
        daily = pool.daily_ic(ranks := judge.ranks(finalist.formula))
        # A fit's residuals understate the noise.
        freedom = np.sqrt(max(1 - len(pool) * sample.lag / sample.rows, 0))
        ic, t = known_mean(daily), overlap_t(daily, sample.lag) * freedom
        name = f"mined_{zlib.crc32(finalist.formula.encode()):08x}"[:12]
        likeness = np.abs(pool.ranks @ ranks.ravel()) / sample.rows
        rows.append(
            {"factor": name, **finalist._asdict(), "search_ic": known_mean(finalist.daily_ic)}
            | {"holdout_ic": ic, "holdout_t": t, "p": np.nan_to_num(student.sf(t, periods), nan=1.0)}
            | {"overall_t": _pooled_t([(searched, finalist.daily_ic), (sample, daily)]) * freedom}
            | {"pays": ic > judge.settings.turnover_penalty * sample.turnover(ranks)}
            | ({"nearest": names[likeness.argmax()], "likeness": likeness.max()} if names else {})
        )
        for span, each, values in (("search", searched, finalist.daily_ic), ("holdout", sample, daily)):
            days.append(pl.DataFrame({"factor": name, "date": dates[each.days], "span": span, "ic": values}, DAILY))
        pool.add(ranks)
    corrected = false_discovery_control([row["p"] for row in rows])
    passed = (corrected < FALSE_ALARMS) & (corrected.min(initial=1) < ANYTHING_FOUND)
    for row, passes in zip(rows, passed, strict=True):
        row["survived"] = bool(passes and row["overall_t"] > overall_bar(tried) and row["pays"])
    table = pl.DataFrame([[row.get(column) for column in FINALISTS] for row in rows], FINALISTS, orient="row")
    return {"finalists": table.fill_nan(None), "finalist_ic": pl.concat(days).fill_nan(None)}


def joint_t(daily: pl.DataFrame, sample: Sample) -> float:
    """Of the finalists' mean net IC on the holdout: one test, which many weak formulas can pass together."""
    means = daily.filter(span="holdout").group_by("date").agg(pl.mean("ic")).sort("date")["ic"]
    return overlap_t(means.to_numpy(), sample.lag)


def _pooled_t(spans: list[tuple[Sample, np.ndarray]]) -> float:
    """Of the mean over several spans, whose days may have been sampled at different steps."""
    sums = np.array([known_mean(daily) * len(sample.span) for sample, daily in spans])
    return float(sums.sum() / np.linalg.norm(sums / [overlap_t(daily, sample.lag) for sample, daily in spans]))
