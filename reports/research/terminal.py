"""The tables that close a study, a search and a sweep on the command line."""

from pathlib import Path

import polars as pl

from resgat.reports.render.formats import number, percent
from resgat.reports.research import sweep
from resgat.reports.research.mining import FACTS, MINED, together
from resgat.reports.run_format import CONFIG, REPORT
from resgat.reports.stored import Stored, StoredStudy
from resgat.reports.terminal import new_table, show

STUDY_HEADINGS = ["Coverage", "Rank IC", "ICIR", "Turnover", "Net IC", "Net t", "Adds"]
LISTED = 20


def print_study(folder: Path) -> None:
    study, table = StoredStudy(folder), new_table("Factor", STUDY_HEADINGS)
    own = [*study.config["factors"]["columns"], *study.config["factors"]["formulas"]]
    shown = study.factors.filter((pl.int_range(pl.len()) < LISTED) | pl.col("factor").is_in(own))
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
    show(table)
    dates = study.table("factor_ic")["date"]
    print(f"Your own and the strongest of {study.factors.height} by Rank ICIR, in sample, {dates[0]} to {dates[-1]}.")
    print("Net IC is net of the other factors. Adds is to a portfolio on them all: a year's return after costs.")
    for flag, names in study.factors.drop_nulls("flag").group_by("flag").agg("factor").sort("flag").rows():
        print(f"{flag.capitalize()}: {', '.join(names)}")
    print(*study.warnings, f"Table: {folder / 'factors.csv'}", f"Report: {folder / 'report.pdf'}", sep="\n")


def print_mining(folder: Path) -> None:
    stored = Stored(folder)
    facts, finalists = stored.json(FACTS), stored.table("finalists")
    survivors = finalists.filter("survived")
    for row in survivors.iter_rows(named=True):
        print(f"{row['factor']} = {row['formula']}")
        print(f"    net IC {number(row['holdout_ic'], 4)} on the holdout, t {number(row['holdout_t'], 1)}")
    print(f"Formulas tried: {facts['tried']:,}. Finalists: {finalists.height}. Survivors: {survivors.height}.")
    print(*together(facts, finalists), f"Name a set in factors.sets, and test it after {facts['last_day']}.", sep="\n")
    print(*stored.warnings, f"Set: {folder / MINED}", f"Report: {folder / REPORT}", sep="\n")


def print_sweep(folder: Path) -> None:
    stored = sweep.StoredSweep(folder)
    varied = stored.verdict["varied"]
    table = new_table("", [*(key.replace(".", ".\n") for key in varied), "Excess", "IR", "Turnover", "Rank IC", "p"])
    for column in table.columns:
        column.overflow = "fold"
    for row in sweep.by_setting(stored.table("variants")).head(LISTED).iter_rows(named=True):
        table.add_row(
            f"{row['variant']}{'*' if row['tied'] else ''}",
            *(row[key] for key in varied),
            percent(row["annual_excess"]),
            number(row["information_ratio"]),
            percent(row["turnover"]),
            number(row["rank_ic"], 3),
            number(row["p_value"]),
        )
    show(table)
    print("* The best, or tied with it. Excess is a year, over the universe and net of costs.")
    print(*stored.conclusions, *stored.warnings, sep="\n")
    print(f"Table: {folder / sweep.TABLE}", f"Best: {folder / CONFIG}", f"Report: {folder / REPORT}", sep="\n")
