"""What a user should know about a result, in a form that a report can translate."""

from typing import Any, Self


class Note(str):
    """An English sentence that remembers its template and values."""

    template: str
    values: dict[str, str]

    def __new__(cls, template: str, **values: object) -> Self:
        shown = {name: f"{value:,}" if isinstance(value, int) else str(value) for name, value in values.items()}
        note = super().__new__(cls, template.format(**shown))
        note.template, note.values = template, shown
        return note

    def __getnewargs_ex__(self) -> tuple[tuple[str], dict[str, str]]:
        return (self.template,), self.values

    @property
    def size(self) -> int:
        """Its count, if it has one."""
        return int(self.values.get("count", "0").replace(",", ""))

    def stored(self) -> dict[str, Any]:
        return {"template": self.template, "values": self.values}

    @classmethod
    def restored(cls, stored: dict[str, Any]) -> Self:
        return cls(stored["template"], **stored["values"])


def added_up(notes: list[Note]) -> list[Note]:
    """Notes about parts of the same data as one of each kind, with the sum of their counts."""
    kinds: dict[str, list[Note]] = {}
    for note in sorted(notes, key=lambda note: note.values.get("symbol", "")):
        kinds.setdefault(note.template, []).append(note)
    return [
        Note(template, **same[0].values | {"count": sum(note.size for note in same)})
        for template, same in sorted(kinds.items())
    ]
