"""`resgat report`: a PDF from folders that exist already."""

import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import get_args

from resgat.data.errors import InputError, suggest
from resgat.reports.comparison import comparison, warnings
from resgat.reports.document import typeset, write_report
from resgat.reports.intraday import write_intraday_report
from resgat.reports.language import speaking, tr
from resgat.reports.settings import Language
from resgat.reports.stored import BACKTEST, INTRADAY, STUDY, StoredRun, kind_of

WRITERS: dict[str, Callable[[Path, str | None, Path], object]] = {
    BACKTEST: write_report,
    STUDY: write_report,
    INTRADAY: write_intraday_report,
}


def report(
    runs: str | Path | Iterable[str | Path], *, language: str | None = None, out: str | Path | None = None
) -> Path:
    """Make one folder's report again, or compare several backtests. Returns the PDF's path.

    Without `out`, one folder's `report.pdf` is replaced, and a comparison is a new file under `runs/`.
    """
    folders = [Path(run).expanduser() for run in ([runs] if isinstance(runs, str | Path) else runs)]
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
    with speaking(language := language or stored[0].language):
        typeset(path, tr("Comparison of {n} runs", n=len(stored)), comparison(stored), warnings(stored), language)
    return path
