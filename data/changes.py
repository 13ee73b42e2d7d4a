"""What an import read and what it changed, as the user is told."""

from collections.abc import Iterator
from pathlib import Path

import polars as pl

from resgat.data.doubts import IS_NAMED, problems
from resgat.data.vendors.kinds import Reading
from resgat.data.vendors.updating import Counts

ROW_KEYS = ["date", "symbol", "start", "period", "announced", "action"]
NAMED_FILES = 3


def counts_between(old: pl.DataFrame | None, new: pl.DataFrame) -> Counts:
    if old is None:
        return Counts(added=new.height)
    keys = [name for name in ROW_KEYS if name in new.columns and name in old.columns]
    added, removed = (one.join(other, on=keys, how="anti").height for one, other in ((new, old), (old, new)))
    old = pl.concat([new.clear(), old], how="diagonal_relaxed")
    return Counts(added, new.join(old, on=new.columns, how="anti", nulls_equal=True).height - added, removed)


def figures_in(waiting: pl.DataFrame) -> int:
    """How many of the rows that have no bar hold a factor, a cap or the like."""
    figures = waiting.drop("date", "symbol", "^_.*$")
    return figures.select(pl.any_horizontal(pl.all().is_not_null()).sum()).item() if figures.width else 0


def of_readings(readings: dict[Reading, list[str]]) -> Iterator[str]:
    for reading, files in readings.items():
        names = ", ".join(Path(file).name for file in files[:NAMED_FILES])
        more = f" and {len(files) - NAMED_FILES:,} more files" if len(files) > NAMED_FILES else ""
        used = (
            theirs if theirs.lower() == ours else f"{theirs or 'the first'} as {ours.lstrip('_')}"
            for theirs, ours in reading.used
        )
        yield f"{names}{more}: {reading.kind}" + (f" ({reading.layout})." if reading.layout != reading.kind else ".")
        yield f"  Used: {', '.join(used)}."
        if reading.dropped:
            yield f"  Dropped: {', '.join(reading.dropped)}."


def of_counts(counts: dict[str, Counts]) -> Iterator[str]:
    for name, (added, replaced, removed) in counts.items():
        yield f"{name}: {added:,} rows added, {replaced:,} replaced, {removed:,} removed."


def of_doubts(doubts: pl.DataFrame) -> Iterator[str]:
    titles = {
        "Set aside, in set_aside.csv. Import corrected rows, or take these with --accept SYMBOL:DATE": ~IS_NAMED,
        "Stored, and named in set_aside.csv": IS_NAMED,
    }
    for title, chosen in titles.items():
        if lines := list(problems(doubts.filter(chosen))):
            yield f"{title}:"
            yield from (f"  {line}" for line in lines)
