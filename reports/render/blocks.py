"""The pieces that report.typ knows how to set. They take text as it is to be printed, already translated."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal

from resgat.reports.render.language import tr

Block = dict[str, Any]
Columns = Mapping[str, tuple[str, Callable[..., str]]]
"""For each key of a row, its heading in English and its format."""


def block(kind: Literal["page", "section", "heading", "lead", "text", "note"], text: str) -> Block:
    """A `page` starts a new one under a title, which a `section` does not. A `lead` is the line under a title."""
    return {"kind": kind, "text": text}


def chart(svg: str, *sources: str) -> Block:
    """`sources` are the files that hold its numbers."""
    return {"kind": "chart", "svg": svg, "source": tr("Data: {files}", files=", ".join(sources)) if sources else ""}


def bullets(items: Iterable[str]) -> Block:
    return {"kind": "bullets", "items": list(items)}


def cards(items: Iterable[tuple[str, str, str]]) -> Block:
    """A row of key figures, each as its label, its value and a line of small print."""
    return {"kind": "cards", "items": list(items)}


def table(
    head: Sequence[object], rows: Iterable[Sequence[object]], prose: bool = False, labels: int = 1, marked: str = ""
) -> Block:
    """The first `labels` columns are text and the rest figures, set flush right, unless `prose`.

    A cell may be `shaded` or a `bar`. The row whose first cell is `marked` stands out.
    """
    cells = [[cell if isinstance(cell, dict) else str(cell) for cell in row] for row in rows]
    layout = {"prose": prose, "labels": labels, "marked": marked or None}
    return {"kind": "table", "head": list(map(str, head)), "rows": cells} | layout


def figures(corner: str, columns: Columns, rows: Mapping[str, Mapping[str, Any]], marked: str = "") -> Block:
    """A table of named rows. A figure that a row lacks is left blank."""
    cells = [
        [name, *(show(row[key]) if key in row else "" for key, (_, show) in columns.items())]
        for name, row in rows.items()
    ]
    return table([corner, *(tr(title) for title, _ in columns.values())], cells, marked=marked)


def heat(
    corner: str, rows: Mapping[str, Mapping[str, float | None]], show: Callable[..., str], most: int = 13
) -> Iterator[Block]:
    """Shaded figures by row and column, in as many tables as it takes to have at `most` so many columns in each."""
    columns = list(dict.fromkeys(column for row in rows.values() for column in row))
    extent = extent_of(value for row in rows.values() for value in row.values())
    for first in range(0, len(columns), most):
        part = columns[first : first + most]
        cells = [
            [name, *(shaded(show(row[key]), row[key], extent) if key in row else "" for key in part)]
            for name, row in rows.items()
        ]
        yield table([corner, *part], cells)


def bars(values: Sequence[float | None], show: Callable[..., str]) -> list[Block]:
    """A column of cells with bars, on one scale."""
    extent = extent_of(values)
    return [bar(show(value), value, extent) for value in values]


def shaded(text: str, value: float | None, extent: float) -> Block:
    """A cell that is blue above 0 and orange below, and deepest at `reach`."""
    return {"text": text, "shade": _share(value, extent)}


def bar(text: str, value: float | None, extent: float) -> Block:
    """A cell with a bar in the same colours, which is longest at `reach`."""
    return {"text": text, "bar": _share(value, extent)}


def extent_of(values: Iterable[float | None]) -> float:
    return max((abs(value) for value in values if value is not None and math.isfinite(value)), default=0.0)


def _share(value: float | None, extent: float) -> float:
    return max(-1.0, min(value / extent, 1.0)) if value and extent and math.isfinite(value) else 0.0
