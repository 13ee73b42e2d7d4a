"""What a user should know about a result. Programs go by a note's code and severity, never by its wording."""

import re
from typing import Any, Literal, Self

from resgat.core.data_notes import FLATTERING, OTHERS
from resgat.core.nightly_notes import FLAGS

Severity = Literal["flatters", "notice"]
TEMPLATES = FLATTERING | OTHERS | FLAGS
CODES = {template: code for code, template in TEMPLATES.items()}


class Note(str):
    """An English sentence that remembers its code and values, so that a report can translate it."""

    code: str
    template: str
    values: dict[str, str]

    def __new__(cls, code: str, template: str | None = None, /, **values: object) -> Self:
        shown = {name: f"{value:,}" if isinstance(value, int) else str(value) for name, value in values.items()}
        template = template or TEMPLATES[code]
        note = super().__new__(cls, template.format(**shown))
        note.code, note.template, note.values = code, template, shown
        return note

    def __getnewargs_ex__(self) -> tuple[tuple[str, str], dict[str, str]]:
        return (self.code, self.template), self.values

    @property
    def severity(self) -> Severity:
        return "flatters" if self.code in FLATTERING else "notice"

    @property
    def size(self) -> int:
        """Its count, if it has one."""
        return int(self.values.get("count", "0").replace(",", ""))

    def stored(self) -> dict[str, Any]:
        return {"code": self.code, "severity": self.severity, "template": self.template, "values": self.values}

    @classmethod
    def restored(cls, stored: dict[str, Any]) -> Self:
        """0.2.0 stored no codes, so its notes are known by their templates."""
        template = stored["template"]
        return cls(stored.get("code") or CODES.get(template, template), template, **stored["values"])

    @classmethod
    def from_sentence(cls, sentence: str) -> Self:
        """0.1.0 stored nothing else."""
        for code, template in TEMPLATES.items():
            if match := re.fullmatch(re.sub(r"\\{(\w+)\\}", r"(?P<\1>.*)", re.escape(template)), sentence):
                return cls(code, **match.groupdict())
        return cls(sentence, "{text}", text=sentence)


def added_up(notes: list[Note]) -> list[Note]:
    """Notes about parts of the same data as one of each kind, with the sum of their counts."""
    kinds: dict[str, list[Note]] = {}
    for note in sorted(notes, key=lambda note: note.values.get("symbol", "")):
        kinds.setdefault(note.code, []).append(note)
    return [
        Note(code, **same[0].values | {"count": sum(note.size for note in same)})
        for code, same in sorted(kinds.items())
    ]
