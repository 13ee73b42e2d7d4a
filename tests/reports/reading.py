import io
from functools import cache
from pathlib import Path

import pypdf

from resgat.reports import language
from resgat.reports.pages import pages
from resgat.reports.stored import StoredRun


def pages_of(pdf):
    return _pages(Path(pdf).read_bytes())


@cache
def _pages(content):
    return [" ".join(page.extract_text().split()) for page in pypdf.PdfReader(io.BytesIO(content)).pages]


def squeezed(text):
    return "".join(text.split())


def first_page(folder):
    """Its sentences, without setting a PDF."""
    return " ".join(next(block for block in pages(StoredRun(folder)) if block["kind"] == "bullets")["items"])


def watch_for_english(monkeypatch):
    """The set that will hold every template asked for in Chinese that has none."""
    missing, real = set(), language.translation

    def translation(key):
        if (text := real(key)) is None:
            missing.add(key)
        return text

    monkeypatch.setattr(language, "translation", translation)
    return missing
