"""How a night ended, for people and for schedulers."""

import json
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import Any

from resgat.core.errors import InputError
from resgat.core.notes import Note
from resgat.data.store import is_ours

FORMAT = 1
STATUS = "status.json"
EXIT_CODES = {
    "ok": 0,
    "holiday": 0,
    "error": 1,
    "stale": 3,
    "partial": 4,
    "implausible": 5,
    "fetch_failed": 6,
    "locked": 7,
    "calendar_ended": 8,
    "no_holdings": 10,
    "unexplained": 11,
}
FLAGGED = 9
PAPER, UNNAMED, NOBODY = "paper", "holdings", "none"
"""Whose orders a folder has, unless those of a named account."""
Flags = dict[str, Note]


class NoOrders(Exception):
    """The night ends with this status, and issues no orders."""

    def __init__(self, status: str, message: str) -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True)
class Night:
    date: date | None
    """The session whose close was used, or should have been."""
    status: str
    message: str
    folder: Path | None = None
    """Where the orders are, if there are any."""
    flags: dict[str, str] = field(default_factory=dict)
    fail_on_flags: bool = False

    @property
    def exit_code(self) -> int:
        return FLAGGED if self.status == "ok" and self.flags and self.fail_on_flags else EXIT_CODES[self.status]

    def stored(self) -> dict[str, Any]:
        about = {"product": "resgat", "format": FORMAT, "date": self.date and str(self.date), "status": self.status}
        return about | {"exit_code": self.exit_code, "message": self.message, "flags": self.flags}


def read_status(folder: Path) -> dict[str, Any]:
    """Empty unless the folder has a status of ours."""
    file = folder / STATUS
    try:
        return json.loads(file.read_bytes()) if file.is_file() and is_ours(file) else {}
    except ValueError as error:
        raise InputError(f"{file} is damaged ({error}). Restore it, or move its folder away.") from error


def write_status(file: Path, status: dict[str, Any]) -> None:
    file.write_text(json.dumps(status, indent=2, ensure_ascii=False), encoding="utf-8")


def is_issued(folder: Path) -> bool:
    """Whether the night has its scores. It may have no orders."""
    return "portfolio" in read_status(folder)
