"""The models side by side."""

from collections.abc import Iterator

from resgat.core.messages import message
from resgat.reports.backtest import derived
from resgat.reports.backtest.pairs import Gap, gaps_note, gaps_table
from resgat.reports.render import charts
from resgat.reports.render.blocks import Block, Columns, block, chart, figures, table
from resgat.reports.render.charts import Plot
from resgat.reports.render.columns import only
from resgat.reports.render.formats import number, three_places
from resgat.reports.render.language import tr
from resgat.reports.stored import StoredRun

SEEDS: Columns = {
    "seeds": (message("Seeds"), str),
    "low": (message("Worst seed"), three_places),
    "high": (message("Best seed"), three_places),
    "rank_ic": (message("Scores averaged"), three_places),
}


def models(run: StoredRun) -> Iterator[Block]:
    signals, several = run.metrics["models"], len(run.models) > 1
    yield block("section", tr("Models"))
    rows = {model: run.metrics["portfolios"][f"{model}/{run.allocator}"] | signals[model] for model in run.models}
    columns = only("ic", "rank_ic", "rank_icir", "rank_ic_t", "spread_gross", "spread_net")
    yield figures(
        tr("Model"), {**columns, **only("annual_excess", "information_ratio")}, rows, (run.model if several else "")
    )
    yield block(
        "note",
        tr(
            "The t-statistic is Newey-West's. The spread is the top decile less the bottom one, a year. "
            "Excess and IR are after costs, under the allocator {allocator}.",
            allocator=run.allocator,
        ),
    )
    if several:
        curves = {model: charts.relative(run.nav(f"{model}/{run.allocator}")) for model in run.models}
        title = tr("NAV after costs, relative to the universe, under {allocator}", allocator=run.allocator)
        yield chart(charts.lines([Plot(title, charts.by_name(curves), percent=True)], 1, 2.3), "nav.parquet")
        yield from _pairs(run)
    yield from _edges(run)
    yield from _seeds(run)


def _pairs(run: StoredRun) -> Iterator[Block]:
    yield block("heading", tr("Paired tests, on the same days"))
    yield gaps_table({(model, other): Gap(*found) for model, other, *found in derived.pairs(run).rows()})
    yield block("note", gaps_note())


def _edges(run: StoredRun) -> Iterator[Block]:
    """Each graph model beside the same network without edges, if that was run."""
    twins = {model: f"{model.partition('-')[0]}-none" for model in run.models}
    portfolios = run.metrics["portfolios"]
    rows = [
        [
            model,
            *(three_places(run.metrics["models"][name]["rank_ic"]) for name in (model, twin)),
            *(number(portfolios[f"{name}/{run.allocator}"]["information_ratio"]) for name in (model, twin)),
        ]
        for model, twin in twins.items()
        if twin in run.models and twin != model
    ]
    if rows:
        yield block("heading", tr("What the edges add"))
        yield table([tr("Model"), message("Rank IC"), tr("Without edges"), tr("IR"), tr("Without edges")], rows)


def _seeds(run: StoredRun) -> Iterator[Block]:
    found = run.table("seeds").partition_by("model") if run.has("seeds") else []
    rows = {
        (model := seeds["model"][0]): {
            "seeds": seeds.height,
            "low": seeds["rank_ic"].min(),
            "high": seeds["rank_ic"].max(),
            "rank_ic": run.metrics["models"][model]["rank_ic"],
        }
        for seeds in found
        if seeds.height > 1
    }
    if rows:
        yield block("heading", tr("Rank IC by seed"))
        yield figures(tr("Model"), SEEDS, rows)
    if "scores" not in run.config:
        yield block(
            "note",
            tr(
                "A network averages the scores of its seeds; other models have one. For the spread of whole runs, "
                "repeat this one with other values of seed, and give the folders to resgat report."
            ),
        )
