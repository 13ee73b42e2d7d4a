"""Every method's positions on the test span, measured."""

from typing import Any, NamedTuple

import numpy as np
import polars as pl

from resgat.allocation.intraday.environment import Fee, account
from resgat.allocation.intraday.performance import performance, t_statistic
from resgat.allocation.intraday.spans import Spans
from resgat.allocation.intraday.training import Trained

KEY = {"method": pl.String, "fee_bp": pl.Float64, "seed": pl.Int64}


class Entry(NamedTuple):
    method: str
    fee_bp: float
    seed: int | None = None
    """None for a rule, which learns nothing."""

    @property
    def fee(self) -> Fee:
        return Fee(self.fee_bp / 1e4)


def evaluate(
    bars: pl.DataFrame, spans: Spans, positions: dict[Entry, np.ndarray], trained: dict[Entry, Trained]
) -> tuple[dict[str, Any], dict[str, pl.DataFrame]]:
    """The metrics and the tables of an intraday run."""
    test, times = spans.test, bars["datetime"].gather(spans.test.bar)
    days = np.unique(bars["datetime"].gather(test.bar + 1).dt.date().to_numpy(), return_inverse=True)[1]
    profits = {entry: account(test, entry.fee, held)[0] for entry, held in positions.items()}
    figures = {entry: performance(test, entry.fee, held, days) for entry, held in positions.items()}

    means = []
    for method, fee_bp in dict.fromkeys(entry[:2] for entry in positions):
        seeds = [entry for entry in positions if entry[:2] == (method, fee_bp)]
        mean = {name: np.mean([figures[entry][name] for entry in seeds]) for name in figures[seeds[0]]}
        ends = [figures[entry]["end_profit"] for entry in seeds]
        extremes = {"lowest": min(ends), "highest": max(ends)}
        # Seeds share one price series, so they are no independent evidence: t is that of their average.
        pooled = t_statistic(np.mean([profits[entry] for entry in seeds], axis=0), days)
        means.append({"method": method, "fee_bp": fee_bp} | mean | {"t": pooled} | extremes)
    chosen = {entry: {"checkpoint": result.steps} for entry, result in trained.items()}
    each = [entry._asdict() | row | chosen.get(entry, {}) for entry, row in figures.items()]

    def keyed(entry: Entry, **columns: Any) -> pl.DataFrame:
        key = [pl.lit(value, kind).alias(name) for value, (name, kind) in zip(entry, KEY.items(), strict=True)]
        return pl.DataFrame(columns).select(*key, pl.all())

    tables = {
        "prices": pl.DataFrame({"datetime": times, "close": test.price, "next": test.next_price, "last": test.last}),
        "positions": pl.concat(
            keyed(entry, datetime=times, position=held.astype(np.int8), profit=profits[entry])
            for entry, held in positions.items()
        ),
        "learning": pl.concat(
            keyed(entry, steps=list(result.validation), validation_profit=list(result.validation.values()))
            for entry, result in trained.items()
        ),
    }
    return {"means": means, "seeds": each}, tables
