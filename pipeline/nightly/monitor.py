"""Watch the issued scores: have the factors drifted, and has the Rank IC decayed?"""

from dataclasses import dataclass, field
from datetime import date
from typing import Any

import numpy as np
import polars as pl

from resgat.core.notes import Note
from resgat.core.state import ScoreRows
from resgat.data.panel import Panel
from resgat.factors import drift
from resgat.factors.features import Features, compute_features
from resgat.factors.statistics import daily_ic
from resgat.models.labels import ic_returns
from resgat.pipeline.config.schema import Config
from resgat.pipeline.nightly.status import Flags

REFERENCE_DAYS = 120
IC_DAYS, IC_RANGE, IC_BACKTEST_DAYS = 20, (0.05, 0.95), 60


@dataclass
class MonitorState:
    first_issued: date = date.max
    waiting: ScoreRows = field(default_factory=list)
    """The latest scores, whose returns are not yet known."""
    usual: pl.DataFrame = field(default_factory=pl.DataFrame)
    """Each factor's range in the days before the last training."""


class Monitor:
    def __init__(self, config: Config, panel: Panel, state: MonitorState) -> None:
        self.config, self.panel, self.state = config, panel, state
        self.profile = pl.DataFrame()

    def watch(self, raw: Features) -> None:
        self.profile = drift.profile(raw, self.panel)

    def profile_nights(self, nights: range, trained_on: int | None) -> None:
        """After a training, the usual ranges are renewed. Otherwise the scorer has shown these nights to `watch`."""
        if trained_on is not None:
            days = range(max(nights.start - REFERENCE_DAYS, 0), nights.stop)
            self.watch(compute_features(self.panel, self.config.factors, days))
            before = pl.col("date") <= self.panel.dates[max(trained_on, nights.start)].item()
            self.state.usual = drift.usual_ranges(self.profile.filter(before))

    def realised_ic(self, scores: np.ndarray, nights: range) -> pl.DataFrame:
        """The Rank IC of the days whose returns have now become known. `scores` end with the nights."""
        state, panel, lag = self.state, self.panel, self.config.label.known_after
        state.first_issued = min(state.first_issued, panel.dates[nights.start].item())
        scores = np.array([*state.waiting, *scores])[-nights.stop :]
        state.waiting, known = list(scores[-lag:]), scores[:-lag]
        days = range(nights.stop - len(scores), nights.stop)
        rank_ic = daily_ic(known, ic_returns(panel.part(days), self.config.resolved_label)[: len(known)])[1]
        dates = {"date": panel.dates[days][:-lag], "known": panel.dates[days][lag:]}
        found = pl.DataFrame(dates | {"rank_ic": rank_ic}, nan_to_null=True)
        return found.with_columns(issued=pl.col("date") >= state.first_issued)

    def flags(self, day: date, summary: dict[str, Any]) -> Flags:
        note = drift.drifted(self.profile.filter(date=day), self.state.usual, self.config.nightly.max_drifting)
        return ({"drift": note} if note else {}) | decay(summary)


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
    return {"ic_decay": Note("ic_decay", recent=f"{summary['recent']:.3f}", low=f"{low:.3f}")}
