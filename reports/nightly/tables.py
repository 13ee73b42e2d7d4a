"""A night's CSV files as tables of its report."""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import polars as pl

from resgat.core.messages import message
from resgat.reports.render.blocks import Block, block, table
from resgat.reports.render.formats import number
from resgat.reports.render.language import tr

LISTED_ROWS = 15
Shown = Mapping[str, tuple[str, Callable[[Any], str]]]
"""For each column of a file, its heading in English and its format."""
STOCK: Shown = {"symbol": (message("Symbol"), str), "name": (message("Name"), str)}
SIDES = {"buy": message("Buy"), "sell": message("Sell")}
SIDE: Shown = {"side": (message("Side"), lambda side: tr(SIDES[side]))}


def read_csv(folder: Path, name: str) -> pl.DataFrame:
    rows = pl.read_csv(folder / name, infer_schema=False, glob=False)
    words = [column for column in rows.columns if column in ("symbol", "name", "side", "reason", "account", "date")]
    return rows.with_columns(
        pl.col(words).fill_null("").str.replace(r"^'([=+\-@])", "$1"), pl.exclude(words).cast(pl.Float64)
    )


def shares(count: float) -> str:
    return number(count, 3 if count % 1 else 0)


def listing(rows: pl.DataFrame, shown: Shown, file: str, labels: int, count: int | None = None) -> Iterator[Block]:
    """The first rows of a file. With `count`, they are all listed, and are a choice among so many."""
    listed = rows if count else rows.head(LISTED_ROWS)
    cells = [[show(row[name]) for name, (_, show) in shown.items()] for row in listed.iter_rows(named=True)]
    yield table([tr(heading) for heading, _ in shown.values()], cells, labels=labels)
    if (count := count or rows.height) > listed.height:
        text = tr("{listed} of {count} are listed. {file} has them all.", listed=listed.height, count=count, file=file)
        yield block("note", text)
