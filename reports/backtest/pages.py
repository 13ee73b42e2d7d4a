"""A backtest's report, from its run folder alone."""

from collections.abc import Iterator
from pathlib import Path

from resgat.reports.backtest.allocators import allocators
from resgat.reports.backtest.costs import costs
from resgat.reports.backtest.deciles import deciles
from resgat.reports.backtest.exposure import exposure
from resgat.reports.backtest.holdings import holdings, reasons
from resgat.reports.backtest.ic import ic
from resgat.reports.backtest.models import models
from resgat.reports.backtest.protocol import protocol
from resgat.reports.backtest.reinforcement import reinforcement
from resgat.reports.backtest.returns import returns
from resgat.reports.backtest.summary import summary
from resgat.reports.provenance import findings, provenance
from resgat.reports.render.blocks import Block
from resgat.reports.render.language import in_language
from resgat.reports.render.pdf import typeset
from resgat.reports.run_format import REPORT
from resgat.reports.stored import StoredRun


def pages(run: StoredRun) -> Iterator[Block]:
    signal = [models, deciles, ic] if run.scored else []
    portfolio = [returns, costs, exposure, allocators, reinforcement, holdings, reasons]
    for section in (summary, protocol, *signal, *portfolio, findings, provenance):
        yield from section(run)


def write_report(folder: Path, language: str | None = None, out: Path | None = None) -> None:
    """By default in the run's own language, and as its report.pdf."""
    stored = StoredRun(folder)
    with in_language(language := language or stored.language):
        typeset(out or folder / REPORT, stored.title, pages(stored), stored.warnings, language, contents=True)
