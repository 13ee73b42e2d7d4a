"""Set a run's pages as a PDF."""

import json
from pathlib import Path

import matplotlib
import pylopdf_fonts_zh_cn
import typst

from resgat.reports.pages import pages
from resgat.reports.stored import StoredRun


def write_report(folder: Path) -> None:
    run = StoredRun(folder)
    report = {"title": "resgat backtest", "warnings": run.warnings, "blocks": list(pages(run))}
    fonts = [str(Path(matplotlib.get_data_path(), "fonts", "ttf")), str(pylopdf_fonts_zh_cn.sans_path().parent)]
    typst.compile(
        str(Path(__file__).with_name("report.typ")),
        output=str(folder / "report.pdf"),
        font_paths=fonts,
        ignore_system_fonts=True,
        sys_inputs={"report": json.dumps(report)},
    )
