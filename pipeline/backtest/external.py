"""Scores that are not trained here: someone else's from a file, or none at all."""

from pathlib import Path

import numpy as np
import polars as pl

from resgat.core.errors import InputError
from resgat.core.notes import Note
from resgat.data.panel import Panel
from resgat.data.reading import read_scores
from resgat.models.labels import ic_returns
from resgat.models.scored import Scored
from resgat.models.splits import SplitSettings, scored_days
from resgat.pipeline.config.schema import EXTERNAL, NO_MODEL, Config


def no_scores(panel: Panel, config: Config) -> Scored:
    """The same score for every member, for an allocator that needs no predictor."""
    scores = np.where(panel.in_universe, 0.0, np.nan)
    scores[: panel.first_day] = scores[panel.dates < np.datetime64(config.split.train_start or "0001-01-01")] = np.nan
    return _scored(panel, config, NO_MODEL, scores, scored_days(panel.dates, panel.first_day, config.split))


def external_scores(panel: Panel, config: Config, path: Path) -> Scored:
    """A file's scores for the members that traded. Unless the config says otherwise, all its days are tested."""
    given = read_scores(path, known := [*panel.symbols, *panel.renamed])
    scores = _on_the_panel(panel, given)
    dated = np.flatnonzero(~np.isnan(scores[:-1]).all(axis=1))
    if not len(dated):
        raise InputError(
            f"{path}: no score is for a member on a day when it traded, before the data's last. "
            f"Check the dates, and spell symbols as '{panel.symbols[0]}'."
        )
    held_for = int(np.median(np.diff(dated))) if len(dated) > 1 else 1
    first, last = panel.dates[np.minimum([dated[0] + 1, dated[-1] + held_for], len(panel.dates) - 1)].tolist()
    start, end = config.split.test_start or first, config.split.test_end or last
    if not (first <= end and start <= min(last, end)):
        raise InputError(f"{path} has no score to trade from {start} to {end}. Change split.test_start or test_end.")
    days = scored_days(panel.dates, panel.first_day, SplitSettings(test_start=start, test_end=end))

    notes = []
    if unknown_symbols := set(given["symbol"]) - set(known):
        notes.append(
            Note("scores_unknown_symbols", count=len(unknown_symbols), file=path.name, symbol=min(unknown_symbols))
        )
    if unused := given.height - int(np.count_nonzero(~np.isnan(scores))):
        notes.append(Note("scores_left_out", count=unused, total=given.height))
    if dated[0] > days.start:
        notes.append(Note("scores_begin_late", file=path.name, date=panel.dates[dated[0]]))
    else:  # A signal that is renewed only now and then enters the test as it last stood.
        scores[days.start] = np.where(panel.in_universe[days.start], scores[dated[dated <= days.start][-1]], np.nan)
    return _scored(panel, config, EXTERNAL, scores, days, notes)


def _on_the_panel(panel: Panel, given: pl.DataFrame) -> np.ndarray:
    """A score dated between two trading days goes to the earlier close, and so is first traded after its own date."""
    known = given.filter(pl.col("date").is_between(*panel.dates[[panel.first_day, -1]].tolist()))
    closes = panel.dates[np.searchsorted(panel.dates, known["date"].to_numpy(), side="right") - 1]
    rows, day, stock = panel.locate(known.with_columns(date=closes).unique(["date", "symbol"], keep="last"))
    scores = np.full(panel.close.shape, np.nan)
    scores[day, stock] = rows["score"].to_numpy()
    return np.where(panel.in_universe, scores, np.nan)


def _scored(
    panel: Panel, config: Config, name: str, scores: np.ndarray, days: range, notes: list[Note] | None = None
) -> Scored:
    span, first = slice(days.start, days.stop), int(np.argmax(~np.isnan(scores).all(axis=1)))
    memory = max(config.section(allocator).memory_days for allocator in config.allocators)
    earlier = scores[max(first, days.start - memory) : days.start]
    return Scored(
        days, ic_returns(panel, config.resolved_label)[span], {name: scores[span]}, {name: earlier}, notes or []
    )
