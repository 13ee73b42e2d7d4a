"""The tables that close a run on the command line."""

from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Column, Table

from resgat.reports.render.formats import number, percent
from resgat.reports.stored import StoredRun

HEADINGS = ["Rank IC", "Return", "Excess", "IR", "Drawdown", "Turnover"]


def print_results(folder: Path) -> None:
    run = StoredRun(folder)
    table = new_table("Portfolio", HEADINGS)
    for model in run.models:
        for allocator in run.config["allocators"]:
            figures = run.metrics["portfolios"][name := f"{model}/{allocator}"]
            table.add_row(
                name + (" *" if name == run.headline else ""),
                number(run.metrics["models"][model]["rank_ic"], 3),
                percent(figures["annual_return"]),
                percent(figures["annual_excess"]),
                number(figures["information_ratio"]),
                percent(figures["max_drawdown"]),
                percent(figures["turnover"]),
            )
    show(table)
    print("* The headline. Returns are a year and net of costs; excess is over the universe; turnover is a day.")
    print(*run.warnings, f"Report: {folder / 'report.pdf'}", sep="\n")


def show(table: Table) -> None:
    Console(markup=False, highlight=False, emoji=False).print(table)


def new_table(corner: str, headings: list[str]) -> Table:
    columns = Column(corner, no_wrap=True), *(Column(heading, justify="right") for heading in headings)
    return Table(*columns, box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
