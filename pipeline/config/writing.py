"""A config as TOML in which every setting stands, under its meaning."""

import re
from collections.abc import Iterator
from textwrap import wrap

import tomli_w
from pydantic.fields import FieldInfo

from resgat.core.settings import Settings


def as_toml(config: Settings) -> str:
    sections = {name: value for name, value in config if isinstance(value, Settings) and dict(value)}
    lines = list(_entries(config))
    for name, section in sections.items():
        lines += ["", f"[{name}]", *_entries(section)]
    return "\n".join(lines) + "\n"


def meaning(field: FieldInfo) -> str:
    choices = re.findall(r"'(\w+)'", "".join(re.findall(r"Literal\[(.*?)\]", str(field.annotation))))
    return (f"One of {', '.join(choices)}. " if choices else "") + (field.description or "")


def _entries(settings: Settings) -> Iterator[str]:
    values = settings.model_dump(mode="json")
    for name, field in type(settings).model_fields.items():
        if isinstance(getattr(settings, name), Settings):
            continue
        yield from wrap(meaning(field), 110, initial_indent="# ", subsequent_indent="# ")
        yield f"# {name} =" if values[name] is None else f"{name} = {inline(values[name])}"


def inline(value: object) -> str:
    """tomli-w would give a table a header of its own, which would swallow the keys that follow it."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{inline(key)} = {inline(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(inline, value)) + "]"
    return tomli_w.dumps({"_": value}).removeprefix("_ = ").strip()
