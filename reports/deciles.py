"""Ten portfolios by score, before and after costs."""

from collections.abc import Iterator

import polars as pl

from resgat.backtest.deciles import DECILES, LAYERS
from resgat.reports import plots
from resgat.reports.blocks import Block, block, chart, heat
from resgat.reports.formats import percent
from resgat.reports.language import tr
from resgat.reports.plots import Line, Plot
from resgat.reports.stored import StoredRun

SPREAD = "spread"
SMALL_CHARTS = 9


def deciles(run: StoredRun) -> Iterator[Block]:
    curves = run.table("deciles").partition_by("model", "decile", as_dict=True)
    costs = {"gross": tr("before costs"), "net": tr("after costs")}

    def layers(model: str, column: str) -> Plot:
        drawn = []
        for n, name in enumerate(DECILES):
            curve, style = curves[model, name], {"color": plots.decile_colour(n / (LAYERS - 1)), "linewidth": 0.8}
            drawn.append(Line(name, curve["date"], curve[column], style))
        return Plot(tr("{model}: NAV {costs}", model=model, costs=costs[column]), drawn)

    def spreads(column: str) -> Plot:
        drawn = {model: (curves[model, SPREAD]["date"], curves[model, SPREAD][column]) for model in run.models}
        return Plot(tr("D10 less D1: NAV {costs}", costs=costs[column]), plots.by_name(drawn))

    yield block("section", tr("Deciles"))
    yield block(
        "lead", tr("Equal weights in fractional shares; D10 has the highest scores. The net spread pays for both legs.")
    )
    yield chart(plots.lines([layers(run.model, column) for column in costs], 2, 2.0, shared=True), "deciles.parquet")
    for column, key in {"gross": "gross_annual_excess", "net": "annual_excess"}.items():
        portfolios = run.metrics["portfolios"]
        rows = {model: {name: portfolios[f"{model}/{name}"][key] for name in DECILES} for model in run.models}
        yield block("heading", tr("Annual excess {costs}", costs=costs[column]))
        yield from heat(tr("Model"), rows, percent)
    universe = _by_year(run.nav(), "universe")
    for column, words in costs.items():
        years = {name: _by_year(curves[run.model, name], column) for name in [*DECILES, SPREAD]}
        rows = {
            year: {name: years[name][year] - theirs for name in DECILES} | {tr("Spread"): years[SPREAD][year]}
            for year, theirs in universe.items()
        }
        yield block(
            "heading", tr("{model}: each year's return less the universe's, {costs}", model=run.model, costs=words)
        )
        yield from heat(tr("Year"), rows, percent)
    yield chart(plots.lines([spreads(column) for column in costs], 2, 2.0, shared=True), "deciles.parquet")
    others = [layers(model, "gross") for model in run.models if model != run.model]
    for first in range(0, len(others), SMALL_CHARTS):
        part = others[first : first + SMALL_CHARTS]
        yield chart(plots.lines(part, 2 if len(part) in (2, 4) else min(len(part), 3), 1.5, True), "deciles.parquet")


def _by_year(curve: pl.DataFrame, column: str) -> dict[str, float]:
    growth = (pl.col(column) / pl.col(column).shift()).fill_nan(1)
    days = curve.select(year=pl.col("date").dt.year().cast(str), growth=growth).tail(-1)
    return dict(days.group_by("year", maintain_order=True).agg(pl.col("growth").product() - 1).rows())
