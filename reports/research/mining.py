"""The report of a search for factors, from its folder alone."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from resgat.core.messages import message
from resgat.reports.backtest import protocol
from resgat.reports.provenance import findings, provenance
from resgat.reports.render import charts
from resgat.reports.render.blocks import Block, Columns, block, bullets, cards, chart, figures, table
from resgat.reports.render.chart_style import pen
from resgat.reports.render.charts import Line, Plot
from resgat.reports.render.formats import number, percent, whole
from resgat.reports.render.language import in_language, listed, tr
from resgat.reports.render.pdf import typeset
from resgat.reports.run_format import REPORT
from resgat.reports.stored import Stored

MINED, FINALISTS, FACTS = "mined.toml", "finalists.toml", "mining"
DRAWN = 6
four_places, one_place = partial(number, digits=4), partial(number, digits=1)
COLUMNS: Columns = {
    "search_ic": (message("Net IC, search"), four_places),
    "holdout_ic": (message("Net IC, holdout"), four_places),
    "holdout_t": (message("t, holdout"), one_place),
    "overall_t": (message("t, all days"), one_place),
    "turnover": (message("Turnover"), partial(percent, digits=0)),
}


def write_report(folder: Path, language: str | None = None, out: Path | None = None) -> None:
    """By default in the run's own language, and as its report.pdf."""
    stored = Stored(folder)
    with in_language(language := language or stored.language):
        title = tr("Factors mined on {data}", data=stored.data_name)
        typeset(out or folder / REPORT, title, _pages(stored, title), stored.warnings, language)


def _pages(stored: Stored, title: str) -> Iterator[Block]:
    facts, finalists = stored.json(FACTS), stored.table("finalists")
    survivors, failed = finalists.filter("survived"), finalists.filter(~pl.col("survived"))
    yield block("page", title)
    yield from _summary(stored, facts, finalists)
    if survivors.height:
        yield block("heading", tr("The survivors, as they stand in {file}", file=MINED))
        yield from _listing(survivors)
    if finalists.height:
        yield _cumulative(stored, (survivors if survivors.height else finalists)["factor"].head(DRAWN).to_list())
    if failed.height:
        yield block("section", tr("Finalists that failed"))
        yield from _listing(failed)
    yield block("section", tr("Method"))
    yield table([tr("Term"), tr("Meaning")], _method(stored, facts).items(), prose=True)
    yield _progress(stored.table("generations"))
    for section in (findings, provenance):
        yield from section(stored)


def _summary(stored: Stored, facts: dict[str, Any], finalists: pl.DataFrame) -> Iterator[Block]:
    survivors = int(finalists["survived"].sum())
    days = dict(zip(["first", "last", "start", "end"], facts["search"] + facts["holdout"], strict=True))
    yield block("lead", tr("Searched from {first} to {last}, and tested from {start} to {end}.", **days))
    yield cards(
        [
            (tr("Formulas tried"), whole(facts["tried"]), tr("beside {n} factors in use", n=facts["factors"])),
            (tr("Finalists"), whole(finalists.height), tr("chosen on the search's days")),
            (tr("Survivors"), whole(survivors), tr("passed the holdout")),
            (tr("Last day seen"), facts["last_day"], tr("test the set only after it")),
        ]
    )
    found = [tr("No formula on its own adds to the factors in use beyond chance, so the set is empty.")]
    if survivors:
        search, holdout = finalists.select("search_ic", "holdout_ic").mean().row(0)
        found = [
            tr(
                "The finalists' mean net IC was {search} in the search, and {holdout} on the holdout.",
                search=four_places(search),
                holdout=four_places(holdout),
            ),
            tr(
                "The holdout chose the survivors, so it flatters them too. To learn what they earn, backtest the days "
                "after {last} with and without {file} in factors.sets.",
                last=facts["last_day"],
                file=MINED,
            ),
        ]
    yield bullets([*found, *together(facts, finalists), *stored.flattering])


def together(facts: dict[str, Any], finalists: pl.DataFrame) -> list[str]:
    if finalists.height < 2 or finalists["survived"].all():
        return []
    return [
        tr(
            "Taken together, the finalists' net IC on the holdout has a t-statistic of {t}. Above 3 or so, they may "
            "add as a group what few can alone: {file} holds them all, to be tested on later days.",
            t=one_place(facts["joint_t"]),
            file=FINALISTS,
        )
    ]


def _listing(finalists: pl.DataFrame) -> Iterator[Block]:
    rows = [
        [name, formula, f"{nearest} ({number(likeness)})" if nearest else ""]
        for name, formula, nearest, likeness in finalists.select("factor", "formula", "nearest", "likeness").rows()
    ]
    yield table([tr("Factor"), tr("Formula"), tr("Most like (correlation)")], rows, prose=True)
    yield figures(tr("Factor"), COLUMNS, {row["factor"]: row for row in finalists.iter_rows(named=True)})


def _cumulative(stored: Stored, names: list[str]) -> Block:
    plots = []
    for span, title in {
        "search": tr("Net IC as it accrued, search"),
        "holdout": tr("Net IC as it accrued, holdout"),
    }.items():
        daily = {name: stored.table("finalist_ic", factor=name, span=span).drop_nulls() for name in names}
        curves = {name: (days["date"], days["ic"].cum_sum() / days.height) for name, days in daily.items()}
        plots.append(Plot(title, charts.by_name(curves), zero=True))
    return chart(charts.lines(plots, 2, 2.0), "finalist_ic.parquet")


def _progress(generations: pl.DataFrame) -> Block:
    last = generations["round"].diff(-1).fill_null(1).to_numpy() != 0

    def broken(column: str) -> np.ndarray:
        """With a gap after each round, since the next starts afresh."""
        return np.insert(generations[column].to_numpy().astype(float), np.flatnonzero(last) + 1, np.nan)

    titles = {"best": tr("The fittest"), "median": tr("The median")}
    drawn = [Line(title, broken("tried"), broken(column), pen(n)) for n, (column, title) in enumerate(titles.items())]
    plot = Plot(tr("Fitness in each round"), drawn, xlabel=tr("Formulas tried"), zero=True)
    return chart(charts.lines([plot], 1, 1.8), "generations.parquet")


def _method(stored: Stored, facts: dict[str, Any]) -> dict[str, str]:
    settings, start = stored.config["mining"], stored.config["label"]["delay"]
    return {
        tr("Data"): protocol.data(stored),
        tr("Factors in use"): protocol.factors(stored, facts["factors"]) if facts["factors"] else tr("none"),
        tr("Inputs"): listed(facts["inputs"]),
        tr("Net IC"): tr(
            "The covariance of a formula's standardised ranks with what a regression on the factors in use leaves of "
            "the models' label, from {price} of T+{start} to that of T+{end}. Stocks that may not be bought, or are "
            "halted or at a limit when the return starts, are left out.",
            price=tr(protocol.PRICES[stored.label_price]),
            start=start,
            end=start + facts["horizon"],
        ),
        tr("Turnover"): tr("The share of a rank-weighted portfolio that is replaced in {n} days.", n=facts["horizon"]),
        tr("Fitness"): tr(
            "The net IC of either sign, less its standard error, {turnover} x turnover, and for each input and "
            "operator {size} of the standard error of noise. Each round evolves a new population on {stocks} stocks, "
            "and its best join the factors in use.",
            turnover=settings["turnover_penalty"],
            size=settings["size_penalty"],
            stocks=whole(facts["stocks"]),
        ),
        tr("Survival"): tr(
            "On the holdout, a net IC that pays for its turnover, and is above zero at a false discovery rate of 5% "
            "among the finalists, of which one at least must pass at 1%. On all days, a t-statistic above {bar}, which "
            "allows for every formula tried.",
            bar=one_place(facts["bar"]),
        ),
    }
