"""A backtest's report, from its run folder alone."""

from collections.abc import Iterator

from resgat.reports.allocators import allocators
from resgat.reports.blocks import Block
from resgat.reports.costs import costs
from resgat.reports.deciles import deciles
from resgat.reports.exposure import exposure
from resgat.reports.holdings import holdings, reasons
from resgat.reports.ic import ic
from resgat.reports.models import models
from resgat.reports.protocol import protocol
from resgat.reports.provenance import findings, provenance
from resgat.reports.reinforcement import reinforcement
from resgat.reports.returns import returns
from resgat.reports.stored import StoredRun
from resgat.reports.summary import summary


def pages(run: StoredRun) -> Iterator[Block]:
    signal = [models, deciles, ic] * run.scored
    portfolio = [returns, costs, exposure, allocators, reinforcement, holdings, reasons]
    for section in (summary, protocol, *signal, *portfolio, findings, provenance):
        yield from section(run)
