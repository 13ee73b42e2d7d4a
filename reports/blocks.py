"""The pieces that report.typ knows how to set."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal

Block = dict[str, Any]


def block(kind: Literal["page", "heading", "text", "note", "chart"], text: str) -> Block:
    """`page` starts a new one under a title. A chart's text is its SVG."""
    return {"kind": kind, "text": text}


def table(head: Sequence[str], rows: Iterable[Sequence[object]], prose: bool = False) -> Block:
    """Columns after the first are figures, set flush right, unless `prose`."""
    return {"kind": "table", "head": head, "rows": [[str(cell) for cell in row] for row in rows], "prose": prose}
