"""Set blocks as a PDF, with the fonts that are installed with us and no others."""

import json
from collections.abc import Iterable
from pathlib import Path

import matplotlib
import pylopdf_fonts_zh_cn
import typst

from resgat.core.files import atomic_write
from resgat.reports.render.assets import LAYOUT
from resgat.reports.render.blocks import Block
from resgat.reports.render.language import in_language, tr


def typeset(
    path: Path,
    title: str,
    blocks: Iterable[Block],
    warnings: Iterable[str] = (),
    language: str = "en",
    contents: bool = False,
) -> None:
    """Every page carries `warnings` at its head and `title` at its foot. The contents follow the first `page`.

    Generators are read in `language`. Text that is translated before this call needs `in_language` around it.
    """
    with in_language(language):
        report = {"title": title, "language": language, "warnings": list(warnings), "blocks": list(blocks)}
        report["contents"] = tr("Contents") if contents else ""
    fonts = [str(Path(matplotlib.get_data_path(), "fonts", "ttf")), str(pylopdf_fonts_zh_cn.sans_path().parent)]
    with atomic_write(path) as draft:
        inputs = {"report": json.dumps(report)}
        typst.compile(str(LAYOUT), output=str(draft), font_paths=fonts, ignore_system_fonts=True, sys_inputs=inputs)
