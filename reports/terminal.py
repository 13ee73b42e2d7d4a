"""The table that closes a run on the command line."""

from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Column, Table

from resgat.reports.formats import number, percent
from resgat.reports.stored import StoredRun

HEADINGS = ["Rank IC", "Return", "Excess", "IR", "Drawdown", "Turnover"]


def print_results(folder: Path) -> None:
    run = StoredRun(folder)
    columns = Column("Portfolio", no_wrap=True), *(Column(heading, justify="right") for heading in HEADINGS)
    table = Table(*columns, box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for model in run.models:
        for allocator in run.config["allocators"]:
            figures = run.metrics["portfolios"][name := f"{model}/{allocator}"]
            table.add_row(
                name + " *" * (name == run.headline),
                number(run.metrics["models"][model]["rank_ic"], 3),
                percent(figures["annual_return"]),
                percent(figures["annual_excess"]),
                number(figures["information_ratio"]),
                percent(figures["max_drawdown"]),
                percent(figures["turnover"]),
            )
    Console(markup=False, highlight=False).print(table)
    print("* The headline. Returns are a year and net of costs; excess is over the universe; turnover is a day.")
    print(*run.warnings, f"Report: {folder / 'report.pdf'}", sep="\n")
