"""Reports are written in English, and `tr` gives each string in the language being spoken.

A language is a folder beside this file. Every TOML file in it maps English templates to their translations, so a
module brings its own strings in its own file.
"""

import tomllib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from pathlib import Path

_language = ContextVar("language", default="en")


@contextmanager
def speaking(language: str) -> Iterator[None]:
    token = _language.set(language)
    try:
        yield
    finally:
        _language.reset(token)


@cache
def catalogue(language: str) -> dict[str, str]:
    files = sorted(Path(__file__).with_name(language).glob("*.toml"))
    return {key: text for file in files for key, text in tomllib.loads(file.read_text(encoding="utf-8")).items()}


def translation(key: str) -> str | None:
    return catalogue(_language.get()).get(key)


def tr(template: str, /, **values: object) -> str:
    """The template, translated if it can be, with its `{fields}` filled. Users' text goes in `values`."""
    text = translation(template) or template
    return text.format(**values) if values else text


def listed(items: Iterable[object]) -> str:
    return tr(", ").join(map(str, items))


def sentences(*parts: str) -> str:
    """Those that are not empty, as one paragraph."""
    return ("" if _language.get() == "zh" else " ").join(filter(None, parts))
