"""The tables that close a run on the command line."""

from pathlib import Path

import polars as pl
from rich import box
from rich.console import Console
from rich.table import Column, Table

from resgat.reports.render.formats import number, percent
from resgat.reports.stored import StoredRun, StoredStudy

HEADINGS = ["Rank IC", "Return", "Excess", "IR", "Drawdown", "Turnover"]
STUDY_HEADINGS = ["Coverage", "Rank IC", "ICIR", "Turnover", "Net IC", "Net t", "Adds"]
LISTED_FACTORS = 20


def print_results(folder: Path) -> None:
    run = StoredRun(folder)
    table = _table("Portfolio", HEADINGS)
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
    Console(markup=False, highlight=False, emoji=False).print(table)
    print("* The headline. Returns are a year and net of costs; excess is over the universe; turnover is a day.")
    print(*run.warnings, f"Report: {folder / 'report.pdf'}", sep="\n")


def print_study(folder: Path) -> None:
    study, table = StoredStudy(folder), _table("Factor", STUDY_HEADINGS)
    own = [*study.config["factors"]["columns"], *study.config["factors"]["formulas"]]
    shown = study.factors.filter((pl.int_range(pl.len()) < LISTED_FACTORS) | pl.col("factor").is_in(own))
    for row in shown.iter_rows(named=True):
        table.add_row(
            row["factor"],
            percent(row["coverage"], 0),
            number(row["rank_ic"], 3),
            number(row["rank_icir"]),
            percent(row["turnover"], 0),
            number(row["net_ic"], 3),
            number(row["net_ic_t"], 1),
            percent(row["return_added"], 2),
        )
    Console(markup=False, highlight=False, emoji=False).print(table)
    dates = study.table("factor_ic")["date"]
    print(f"Your own and the strongest of {study.factors.height} by Rank ICIR, in sample, {dates[0]} to {dates[-1]}.")
    print("Net IC is net of the other factors. Adds is to a portfolio on them all: a year's return after costs.")
    for flag, names in study.factors.drop_nulls("flag").group_by("flag").agg("factor").sort("flag").rows():
        print(f"{flag.capitalize()}: {', '.join(names)}")
    print(*study.warnings, f"Table: {folder / 'factors.csv'}", f"Report: {folder / 'report.pdf'}", sep="\n")


def _table(corner: str, headings: list[str]) -> Table:
    columns = Column(corner, no_wrap=True), *(Column(heading, justify="right") for heading in headings)
    return Table(*columns, box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
