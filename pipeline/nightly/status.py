"""How a night ended, for people and for schedulers."""

from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import Any

from resgat.core.notes import Note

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
}
FLAGGED = 9
Flags = dict[str, Note]


class NoOrders(Exception):
    """The night ends with this status, and issues nothing."""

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
    flags: dict[str, str] = field(default_factory=dict)
    fail_on_flags: bool = False

    @property
    def exit_code(self) -> int:
        return FLAGGED if self.status == "ok" and self.flags and self.fail_on_flags else EXIT_CODES[self.status]

    def stored(self) -> dict[str, Any]:
        about = {"product": "resgat", "format": FORMAT, "date": self.date and str(self.date), "status": self.status}
        return about | {"exit_code": self.exit_code, "message": self.message, "flags": self.flags}
