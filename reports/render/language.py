"""Reports are written in English, and `tr` gives each string in the current language, from a gettext catalogue."""

import gettext
import io
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache

from resgat.reports.render.assets import CATALOGUES

_language = ContextVar("language", default="en")


@contextmanager
def in_language(language: str) -> Iterator[None]:
    token = _language.set(language)
    try:
        yield
    finally:
        _language.reset(token)


@cache
def translations(language: str) -> gettext.NullTranslations:
    """Compiled when first used, so that no built file can fall behind its source."""
    if language not in CATALOGUES:
        return gettext.NullTranslations()
    from babel.messages import Catalog, mofile, pofile

    whole = Catalog()
    for path in CATALOGUES[language]:
        for entry in pofile.read_po(io.BytesIO(path.read_bytes())):
            whole[entry.id] = entry
    mofile.write_mo(compiled := io.BytesIO(), whole)
    return gettext.GNUTranslations(io.BytesIO(compiled.getvalue()))


def tr(template: str, /, **values: object) -> str:
    """The template, translated if it can be, with its `{fields}` filled. Users' text goes in `values`."""
    text = translations(_language.get()).gettext(template) if template else template
    return text.format(**values) if values else text


def listed(items: Iterable[object]) -> str:
    return tr(", ").join(map(str, items))


def sentences(*parts: str) -> str:
    """Those that are not empty, as one paragraph."""
    return ("" if _language.get() == "zh" else " ").join(filter(None, parts))
