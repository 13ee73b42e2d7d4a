import gettext
import io
from functools import cache
from pathlib import Path

import pypdf

from resgat.reports.backtest.pages import pages
from resgat.reports.render import language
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
    missing = set()

    class Watcher(gettext.NullTranslations):
        def gettext(self, english):
            missing.add(english)
            return english

    monkeypatch.setattr(language.translations("zh"), "_fallback", Watcher())
    return missing
