"""A factor study's report, from its folder alone."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import NormalDist

import polars as pl

from resgat.core.messages import message
from resgat.factors.study import CLUSTER_CORRELATION, SPARSE_BELOW
from resgat.reports.backtest import ic, protocol
from resgat.reports.provenance import findings, provenance
from resgat.reports.render import charts
from resgat.reports.render.blocks import Block, Columns, block, bullets, cards, chart, figures, heat, table
from resgat.reports.render.columns import only
from resgat.reports.render.formats import number, percent, three_places, whole
from resgat.reports.render.language import in_language, listed, tr
from resgat.reports.render.pdf import typeset
from resgat.reports.run_format import REPORT
from resgat.reports.stored import StoredStudy

LEADERS, DRAWN, COMPARED = 12, 6, 30
FALSE_ALARMS, MIN_DAYS = 0.05, 60
FLAGS = {"empty": message("Empty"), "constant": message("Constant"), "sparse": message("Sparse")}
COLUMNS: Columns = {
    "coverage": (message("Coverage"), partial(percent, digits=0)),
    **only("ic", "rank_ic", "rank_icir", "rank_ic_t"),
    "spread": (message("Decile spread"), partial(percent, digits=2)),
    "turnover": (message("Daily turnover"), partial(percent, digits=0)),
    "cluster": (message("Cluster"), whole),
}
ADDED: Columns = {
    **only("rank_ic"),
    "unique": (message("Its own share"), partial(percent, digits=0)),
    "net_ic": (message("Net IC"), three_places),
    "net_ic_t": (message("t-statistic"), partial(number, digits=1)),
    "return_added": (message("Net return added"), partial(percent, digits=2)),
    "return_added_t": (message("t-statistic"), partial(number, digits=1)),
}


def write_report(folder: Path, language: str | None = None, out: Path | None = None) -> None:
    """By default in the run's own language, and as its report.pdf."""
    stored = StoredStudy(folder)
    with in_language(language := language or stored.language):
        typeset(out or folder / REPORT, stored.title, study_pages(stored), stored.warnings, language, contents=True)


def study_pages(study: StoredStudy) -> Iterator[Block]:
    leaders = study.factors.drop_nulls("rank_ic").unique("cluster", keep="first", maintain_order=True).head(LEADERS)
    yield from _summary(study, leaders)
    yield from _method(study)
    if leaders.height:
        yield from _added(study)
        yield from _leaders(study, leaders["factor"].to_list())
        yield from _clusters(study)
    for section in (_every_factor, findings, provenance):
        yield from section(study)


def _rows(factors: pl.DataFrame) -> dict[str, dict]:
    return {row["factor"]: row for row in factors.iter_rows(named=True)}


def _daily(study: StoredStudy, names: list[str]) -> dict[str, pl.DataFrame]:
    """Numbered, since a legend would drop a name that starts with an underscore."""
    return {
        f"{n}. {name}": study.table("factor_ic", factor=name).drop_nulls("rank_ic") for n, name in enumerate(names, 1)
    }


def _bar(study: StoredStudy) -> float:
    """Bonferroni's, for a t-statistic of either sign."""
    return NormalDist().inv_cdf(1 - FALSE_ALARMS / 2 / max(study.factors["rank_ic"].count(), 1))


def _summary(study: StoredStudy, leaders: pl.DataFrame) -> Iterator[Block]:
    factors = study.factors
    measured, dates = factors.drop_nulls("rank_ic"), study.table("factor_ic", factor=factors["factor"][0])["date"]
    bar = _bar(study)
    short = len(dates) < MIN_DAYS  # On fewer, the t-statistic of overlapping returns is far too large.
    clear, flagged = measured.filter(pl.col("rank_ic_t").abs() > bar, not short), factors.drop_nulls("flag")
    yield block("page", study.title)
    yield block(
        "lead",
        tr(
            "Each factor before preprocessing, from {first} to {last}: {days} days.",
            first=dates[0],
            last=dates[-1],
            days=whole(len(dates)),
        ),
    )
    yield cards(
        [
            (tr("Factors"), whole(factors.height), tr("{n} could be measured", n=measured.height)),
            (tr("Beyond chance"), whole(clear.height), tr("t-statistic beyond {bar}", bar=number(bar, 1))),
            (
                tr("Clusters"),
                whole(measured["cluster"].n_unique()),
                tr("correlation of {r} or more", r=CLUSTER_CORRELATION),
            ),
            (tr("Flagged"), whole(flagged.height), tr("empty, constant or sparse")),
        ]
    )
    found = [
        tr(
            "The bar for chance allows for the number of factors tried. Clusters among those that pass it: {n}.",
            n=clear["cluster"].n_unique(),
        )
        if clear.height
        else tr("The study is too short to judge any factor.")
        if short
        else tr("No factor's Rank IC can be told from zero, given the number tried."),
        tr("These figures are in sample. Test any choice made by them on days after {last}.", last=dates[-1]),
        *study.flattering,
    ]
    for flag, title in FLAGS.items():
        if names := flagged.filter(flag=flag)["factor"].to_list():
            more = [tr("{n} more", n=len(names) - DRAWN)] if len(names) > DRAWN else []
            found.append(tr("{flag}: {names}.", flag=tr(title), names=listed(names[:DRAWN] + more)))
    yield bullets(found)
    if leaders.height:
        yield block("heading", tr("The strongest factor of each of the strongest clusters, by Rank ICIR"))
        yield figures(tr("Factor"), COLUMNS, _rows(leaders))
        yield chart(ic.cumulative(_daily(study, leaders["factor"].head(DRAWN).to_list())), "factor_ic.parquet")


def _method(study: StoredStudy) -> Iterator[Block]:
    rows = {
        tr("Data"): protocol.data(study),
        tr("Factors"): protocol.factors(study, study.factors.height),
        message("IC"): protocol.judged_on(study),
        tr("Coverage"): tr("The share of the members that traded for which the factor has a value."),
        tr("Decile spread"): tr("The top decile's mean {n}-day return less the bottom one's.", n=study.horizon),
        tr("Daily turnover"): tr("The share of those two deciles that is replaced from one day to the next."),
        tr("Flags"): tr(
            "Empty: no value at all. Constant: never differs between stocks. Sparse: coverage below {share}.",
            share=percent(SPARSE_BELOW, 0),
        ),
    }
    yield block("section", tr("Method"))
    yield table([tr("Term"), tr("Meaning")], rows.items(), prose=True)
    if formulas := study.config["factors"]["formulas"]:
        yield block("heading", tr("Your formulas"))
        yield table([tr("Factor"), tr("Formula")], formulas.items(), prose=True)


def _added(study: StoredStudy) -> Iterator[Block]:
    if "net_ic" not in study.factors.columns:  # A study by 0.2.0.
        return
    ranked = study.factors.drop_nulls("net_ic").sort(pl.col("net_ic_t").abs(), descending=True, nulls_last=True)
    own = ranked.filter(
        pl.col("factor").is_in(study.config["factors"]["columns"] + list(study.config["factors"]["formulas"]))
    )
    clear = ranked.filter(pl.col("net_ic_t").abs() > _bar(study))
    yield block("section", tr("What each adds to the others"))
    if study.table("factor_ic", factor=study.factors["factor"][0]).height >= MIN_DAYS:
        yield block(
            "text", tr("Factors whose net IC is beyond chance: {n} of {all}.", n=clear.height, all=ranked.height)
        )
    if 0 < own.height < ranked.height:
        yield block("heading", tr("Your factors"))
        yield figures(tr("Factor"), ADDED, _rows(own))
    yield block("heading", tr("The most certain net ICs"))
    yield figures(tr("Factor"), ADDED, _rows(ranked.head(LEADERS)))
    yield block(
        "note",
        tr(
            "A factor's own share is what a regression on all the others leaves of its ranks, and its net IC is the "
            "Rank IC of that part. The return added is a year's, after fees and impact: a portfolio on a ridge "
            "regression of all the factors, fitted on earlier days and renewed every {n} days, less the same without "
            "this one. Two factors that are alike each add little, since the other remains.",
            n=study.horizon,
        ),
    )


def _leaders(study: StoredStudy, names: list[str]) -> Iterator[Block]:
    daily = _daily(study, names)
    numbered = dict(zip(daily, names, strict=True))
    yield block("section", tr("The strongest factors"))
    yield from ic.by_year(tr("Factor"), daily)
    yield block("heading", tr("Decay"))
    points = {label: study.table("factor_decay", factor=name) for label, name in numbered.items()}
    yield from ic.decay(tr("Factor"), points, study.horizon, "factor_decay.parquet", DRAWN)
    layers = {
        label: {f"D{layer}": excess for _, layer, excess in study.table("factor_deciles", factor=name).rows()}
        for label, name in numbered.items()
    }
    yield block("heading", tr("Mean {n}-day return by decile, less that of all stocks", n=study.horizon))
    yield from heat(tr("Factor"), layers, partial(percent, digits=2))


def _clusters(study: StoredStudy) -> Iterator[Block]:
    measured = study.factors.drop_nulls("rank_ic")
    if measured.height < 2:
        return
    names = measured.head(COMPARED).sort("cluster", maintain_order=True)["factor"].to_list()
    pairs = study.table("factor_correlations").filter(pl.col("factor").is_in(names), pl.col("other").is_in(names))
    square = (
        pairs.sort(pl.col("factor", "other").cast(pl.Enum(names)))["correlation"].to_numpy().reshape(len(names), -1)
    )
    title = tr("Rank correlation of the {n} strongest factors, by cluster", n=len(names))
    yield block("section", tr("Clusters"))
    yield chart(charts.matrix(title, square, names, 1, "{x:.1f}"), "factor_correlations.parquet")
    yield block(
        "note",
        tr(
            "From the strongest down, a factor joins the cluster whose first factor it is most like, if their "
            "correlation is {r} or more of either sign. Otherwise it starts a new one.",
            r=CLUSTER_CORRELATION,
        ),
    )
    groups = measured.group_by("cluster").agg("factor").filter(pl.col("factor").list.len() > 1).sort("cluster")
    if groups.height:
        rows = [[cluster, listed(members)] for cluster, members in groups.rows()]
        yield table([tr("Cluster"), tr("Factors")], rows, prose=True)


def _every_factor(study: StoredStudy) -> Iterator[Block]:
    decay = study.table("factor_decay")
    late = decay.filter(lag=1).select("factor", late="rank_ic")
    long = decay.filter(lag=0, horizon=20).select("factor", long="rank_ic")
    factors = study.factors.join(late, "factor", maintain_order="left").join(long, "factor", maintain_order="left")
    columns: Columns = {
        **COLUMNS,
        "late": (message("Rank IC, a day late"), three_places),
        "long": (message("Rank IC, 20 days"), three_places),
        "flag": (message("Flag"), lambda flag: tr(FLAGS[flag]) if flag else ""),
    }
    yield block("section", tr("Every factor"))
    yield figures(tr("Factor"), columns, _rows(factors))
