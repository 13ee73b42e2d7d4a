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

    def stored(self) -> dict[str, Any]:
        return {"template": self.template, "values": self.values}

    @classmethod
    def restored(cls, stored: dict[str, Any]) -> Self:
        return cls(stored["template"], **stored["values"])
