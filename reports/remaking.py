"""`resgat report`: a PDF from folders that exist already."""

import time
from collections.abc import Callable, Iterable
from os import PathLike
from pathlib import Path
from typing import get_args

from resgat.core.arguments import expect
from resgat.core.errors import InputError, suggest
from resgat.reports.backtest import pages
from resgat.reports.intraday.pages import write_intraday_report
from resgat.reports.render.language import in_language, tr
from resgat.reports.render.pdf import typeset
from resgat.reports.research import mining, study, sweep
from resgat.reports.research.comparison import comparison, warnings
from resgat.reports.run_format import BACKTEST, INTRADAY, MINING, STUDY, SWEEP
from resgat.reports.settings import Language
from resgat.reports.stored import StoredRun, kind_of

WRITERS: dict[str, Callable[[Path, str | None, Path], object]] = {
    BACKTEST: pages.write_report,
    STUDY: study.write_report,
    MINING: mining.write_report,
    SWEEP: sweep.write_report,
    INTRADAY: write_intraday_report,
}


def report(
    runs: str | PathLike | Iterable[str | PathLike], *, language: str | None = None, out: str | Path | None = None
) -> Path:
    """Make one folder's report again, or compare several backtests. Returns the PDF's path.

    Args:
        runs: A run or its folder, or several.
        language: `en` or `zh`. By default the first run's own.
        out: The PDF to write. By default one folder's `report.pdf`, or for a comparison a new file under `runs/`.

    Example:
        report(["runs/a", "runs/b"], language="zh", out="both.pdf")
    """
    expect("runs", runs, str | PathLike | Iterable, "a run or its folder, or a list of them")
    expect("out", out, str | PathLike | None, "a PDF's path")
    given = [runs] if isinstance(runs, str | PathLike) else list(runs)
    for run in given:
        expect("A run", run, str | PathLike, "a run or its folder")
    folders = [Path(run).expanduser() for run in given]
    if not folders:
        raise InputError("There is no run to report on. Give at least one folder.")
    if language not in (None, *get_args(Language)):
        raise InputError(f"'{language}' is not a language of the reports. {suggest(str(language), get_args(Language))}")
    for folder in folders:
        if (kind := kind_of(folder)) != BACKTEST and (kind not in WRITERS or len(folders) > 1):
            action = "compared" if len(folders) > 1 else "remade"
            raise InputError(f"{folder} is from `resgat {kind}`, whose report cannot be {action}. Give a backtest's.")
    default = (
        folders[0] / "report.pdf" if len(folders) == 1 else f"runs/comparison-{time.strftime('%Y%m%d-%H%M%S')}.pdf"
    )
    path = Path(out or default).expanduser()
    if path.suffix.lower() != ".pdf" or path.is_dir():
        raise InputError(f"{path} is not a PDF's name. Give a file that ends in .pdf.")
    path.parent.mkdir(parents=True, exist_ok=True)
    if len(folders) == 1:
        WRITERS[kind](folders[0], language, path)
        return path
    stored = [StoredRun(folder) for folder in folders]
    with in_language(language := language or stored[0].language):
        typeset(path, tr("Comparison of {n} runs", n=len(stored)), comparison(stored), warnings(stored), language)
    return path
