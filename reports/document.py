"""Set blocks as a PDF, with the fonts that are installed with us and no others."""

import json
import tempfile
from collections.abc import Iterable
from pathlib import Path

import matplotlib
import pylopdf_fonts_zh_cn
import typst

from resgat.reports.blocks import Block
from resgat.reports.language import speaking, tr
from resgat.reports.pages import pages
from resgat.reports.stored import STUDY, StoredRun, StoredStudy, kind_of
from resgat.reports.study import study_pages


def typeset(
    path: Path,
    title: str,
    blocks: Iterable[Block],
    warnings: Iterable[str] = (),
    language: str = "en",
    contents: bool = False,
) -> None:
    """Every page carries `warnings` at its head and `title` at its foot. The contents follow the first `page`.

    Generators are read in `language`. Text that is translated before this call needs `speaking` around it.
    """
    with speaking(language):
        report = {"title": title, "language": language, "warnings": list(warnings), "blocks": list(blocks)}
        report["contents"] = tr("Contents") if contents else ""
    fonts = [str(Path(matplotlib.get_data_path(), "fonts", "ttf")), str(pylopdf_fonts_zh_cn.sans_path().parent)]
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=path.parent) as scratch:  # A failure keeps the old PDF.
        typst.compile(
            str(Path(__file__).with_name("report.typ")),
            output=str(draft := Path(scratch, "report.pdf")),
            font_paths=fonts,
            ignore_system_fonts=True,
            sys_inputs={"report": json.dumps(report)},
        )
        draft.replace(path)


def write_report(folder: Path, language: str | None = None, out: Path | None = None) -> None:
    """The PDF of a backtest's or a factor study's folder."""
    stored = StoredStudy(folder) if kind_of(folder) == STUDY else StoredRun(folder)
    with speaking(language := language or stored.language):
        blocks = study_pages(stored) if isinstance(stored, StoredStudy) else pages(stored)
        typeset(out or folder / "report.pdf", stored.title, blocks, stored.warnings, language, contents=True)
