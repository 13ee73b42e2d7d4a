"""A sweep's report, from its folder alone."""

import json
import textwrap
from collections.abc import Iterator
from pathlib import Path

import polars as pl

from resgat.core.messages import message
from resgat.reports.provenance import findings, provenance
from resgat.reports.render import charts
from resgat.reports.render.blocks import Block, Columns, bars, block, bullets, cards, chart, table
from resgat.reports.render.chart_style import GREY
from resgat.reports.render.charts import Line, Plot
from resgat.reports.render.columns import only
from resgat.reports.render.formats import number, percent, whole
from resgat.reports.render.language import in_language, listed, sentences, tr
from resgat.reports.render.pdf import typeset
from resgat.reports.research.selection import NAMED, verdict, verdict_note
from resgat.reports.run_format import REPORT
from resgat.reports.stored import MAX_MARKET_BET, Stored

TABLE, VERDICT = "sweep.csv", "sweep"
COLOURED, DRAWN, LINE_LETTERS = 3, 40, 44
COLUMNS: Columns = {
    **only("annual_excess", "information_ratio", "max_drawdown", "turnover", "rank_ic"),
    "p_value": (message("p-value"), number),
}


def by_setting(variants: pl.DataFrame) -> pl.DataFrame:
    """With a column of text for each setting that was varied."""
    settings = pl.DataFrame([json.loads(each) for each in variants["settings"]])
    return variants.select("variant").hstack(settings).hstack(variants.drop("variant", "settings"))


class StoredSweep(Stored):
    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self.verdict = self.json(VERDICT)

    @property
    def conclusions(self) -> list[str]:
        found = list(verdict(self.verdict, _name))
        if self.table("variant_nav")["date"].n_unique() > self.verdict["days"] + 1:
            found.append(tr("The variants test different days. Excess and ties use only those in common."))
        return found

    @property
    def warnings(self) -> list[str]:
        doubts = {
            message("Cannot be traded, for a fill at the signal's close or ignored price limits: {variants}."): (
                self.verdict["untradable"]
            ),
            message("Far from fully invested, so that the excess is partly a bet on the market: {variants}."): [
                abs(invested - 1) > MAX_MARKET_BET for invested in self.verdict["exposure"]
            ],
        }
        found = super().warnings
        for template, applies in doubts.items():
            ranked = [_name(n) for n in self.table("variants")["variant"] if applies[n - 1]]
            more = [tr("{n} more", n=len(ranked) - NAMED)] if len(ranked) > NAMED else []
            found += [tr(template, variants=listed(ranked[:NAMED] + more))] if ranked else []
        return found


def write_report(folder: Path, language: str | None = None, out: Path | None = None) -> None:
    """By default in the run's own language, and as its report.pdf."""
    stored = StoredSweep(folder)
    with in_language(language := language or stored.language):
        title = tr("Sweep of {n} variants on {data}", n=stored.verdict["variants"], data=stored.data_name)
        typeset(out or folder / REPORT, title, _pages(stored, title), stored.warnings, language)


def _name(variant: int) -> str:
    return tr("Variant {n}", n=variant)


def _pages(sweep: StoredSweep, title: str) -> Iterator[Block]:
    found, variants = sweep.verdict, sweep.table("variants")
    first, last = found["span"]
    yield block("page", title)
    yield block("lead", tr("The headline of each, after costs, from {first} to {last}.", first=first, last=last))
    yield cards(
        [
            (tr("The best's annual excess"), percent(found["annual_excess"]), _name(found["best"])),
            (tr("After allowing for the choice"), percent(found["worth"]), tr("on days not used to choose")),
            (tr("Tied with it"), whole(len(found["tied"])), tr("of {n} others", n=variants.height - 1)),
            (tr("p-value, benchmark"), number(found["luck"], 3), tr("allowing for the number tried")),
        ]
    )
    yield bullets([*sweep.conclusions, *sweep.flattering])
    yield _curves(sweep, variants["variant"].head(DRAWN).to_list())
    yield block("heading", tr("Every variant, best first"))
    yield _listing(variants, found["varied"])
    yield block("note", sentences(tr("* The best, or tied with it."), verdict_note()))
    if len(found["varied"]) > 1:
        yield from _effects(by_setting(variants), found["varied"])
    for section in (findings, provenance):
        yield from section(sweep)


def _curves(sweep: StoredSweep, ranked: list[int]) -> Block:
    navs = sweep.table("variant_nav").partition_by("variant", as_dict=True)
    rest = [Line("", *charts.relative(navs[n,]), {"color": GREY, "linewidth": 0.3}) for n in ranked[COLOURED:]]
    first = charts.by_name({_name(n): charts.relative(navs[n,]) for n in ranked[:COLOURED]})
    plot = Plot(tr("NAV relative to the universe"), rest + first, True)
    return chart(charts.lines([plot], 1, 2.2), "variant_nav.parquet")


def _listing(variants: pl.DataFrame, varied: list[str]) -> Block:
    rows = [
        [
            f"{row['variant']}{' *' if row['tied'] else ''}",
            "\n".join(
                _wrapped(value if len(varied) == 1 else f"{key} = {value}")
                for key, value in json.loads(row["settings"]).items()
            ),
            *(show(row[key]) for key, (_, show) in COLUMNS.items()),
        ]
        for row in variants.iter_rows(named=True)
    ]
    head = [
        tr("Variant"),
        varied[0] if len(varied) == 1 else tr("Settings"),
        *(tr(title) for title, _ in COLUMNS.values()),
    ]
    return table(head, rows, labels=2)


def _wrapped(text: str) -> str:
    """A formula or a path would otherwise push the figures off the page."""
    return "\n".join(textwrap.wrap(text, LINE_LETTERS))


def _effects(variants: pl.DataFrame, varied: list[str]) -> Iterator[Block]:
    summary = pl.mean("annual_excess"), pl.sum("tied")
    means = pl.concat(
        variants.sort("variant").group_by(value=key, maintain_order=True).agg(*summary, key=pl.lit(key))
        for key in varied
    )
    drawn = bars(means["annual_excess"].to_list(), percent)
    rows = zip(means["key"], map(_wrapped, means["value"]), drawn, means["tied"], strict=True)
    yield block("section", tr("Each setting, averaged over the others"))
    yield table([tr("Setting"), tr("Value"), tr("Annual excess"), tr("Variants tied")], rows, labels=2)
