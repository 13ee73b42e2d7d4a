"""Every allocator on every model."""

from collections.abc import Iterator

from resgat.core.messages import message
from resgat.reports.backtest.summary import benchmarks
from resgat.reports.render import charts
from resgat.reports.render.blocks import Block, block, chart, figures
from resgat.reports.render.charts import Plot
from resgat.reports.render.columns import only
from resgat.reports.render.language import tr
from resgat.reports.stored import StoredRun

COLUMNS = only(
    *("final_nav", "annual_return", "sharpe", "max_drawdown", "annual_excess", "annual_excess_over_index"),
    *("tracking_error", "information_ratio", "turnover"),
)


def allocators(run: StoredRun) -> Iterator[Block]:
    yield block("section", tr("Allocators"))
    if len(run.allocators) > 1:
        curves = {name: charts.relative(run.nav(f"{run.model}/{name}")) for name in run.allocators}
        title = tr("NAV after costs, relative to the universe, on {model}", model=run.model)
        yield chart(charts.lines([Plot(title, charts.by_allocator(curves), percent=True)], 1, 2.0), "nav.parquet")
    for allocator in run.allocators:
        rows = {model: run.metrics["portfolios"][f"{model}/{allocator}"] for model in run.models}
        marked = run.model if run.headline == f"{run.model}/{allocator}" else ""
        yield block("heading", tr("Allocator {allocator}, after costs", allocator=allocator))
        yield figures(tr("Model"), COLUMNS, rows | benchmarks(run) if allocator == run.allocator else rows, marked)
        if allocator == "optimizer":
            outcomes = {"bounds_missed": 0} | rows[run.model]["outcomes"]
            template = message(
                "On {model}, {turnover_lifted} rebalances met the other bounds only by exceeding the one on turnover, "
                "{bounds_missed} could not meet them all, and {held} had no solution and kept their holdings."
            )
            yield block("note", tr(template, model=run.model, **outcomes))
