"""Ten portfolios by score, before and after costs."""

from collections.abc import Iterator

import polars as pl

from resgat.backtest.deciles import DECILES
from resgat.core.deciles import DECILE_COUNT
from resgat.reports.backtest.derived import SPREAD, decile_years
from resgat.reports.render import charts
from resgat.reports.render.blocks import Block, block, chart, heat
from resgat.reports.render.charts import Line, Plot
from resgat.reports.render.formats import percent
from resgat.reports.render.language import tr
from resgat.reports.stored import StoredRun

SMALL_CHARTS = 9


def deciles(run: StoredRun) -> Iterator[Block]:
    curves = run.table("deciles").partition_by("model", "decile", as_dict=True)
    costs = {"gross": tr("before costs"), "net": tr("after costs")}

    def layers(model: str, column: str) -> Plot:
        drawn = []
        for n, name in enumerate(DECILES):
            curve, style = (
                curves[model, name],
                {"color": charts.decile_colour(n / (DECILE_COUNT - 1)), "linewidth": 0.8},
            )
            drawn.append(Line(name, curve["date"], curve[column], style))
        return Plot(tr("{model}: NAV {costs}", model=model, costs=costs[column]), drawn)

    def spreads(column: str) -> Plot:
        drawn = {model: (curves[model, SPREAD]["date"], curves[model, SPREAD][column]) for model in run.models}
        return Plot(tr("D10 less D1: NAV {costs}", costs=costs[column]), charts.by_name(drawn))

    yield block("section", tr("Deciles"))
    yield block(
        "lead", tr("Equal weights in fractional shares; D10 has the highest scores. The net spread pays for both legs.")
    )
    yield chart(charts.lines([layers(run.model, column) for column in costs], 2, 2.0, shared=True), "deciles.parquet")
    for column, key in {"gross": "gross_annual_excess", "net": "annual_excess"}.items():
        portfolios = run.metrics["portfolios"]
        rows = {model: {name: portfolios[f"{model}/{name}"][key] for name in DECILES} for model in run.models}
        yield block("heading", tr("Annual excess {costs}", costs=costs[column]))
        yield from heat(tr("Model"), rows, percent)
    years = decile_years(run).filter(model=run.model).with_columns(pl.col("decile").replace(SPREAD, tr("Spread")))
    for column, words in costs.items():
        rows = {year: dict(years.filter(year=year).select("decile", column).rows()) for year in years["year"]}
        yield block(
            "heading", tr("{model}: each year's return less the universe's, {costs}", model=run.model, costs=words)
        )
        yield from heat(tr("Year"), rows, percent)
    yield chart(charts.lines([spreads(column) for column in costs], 2, 2.0, shared=True), "deciles.parquet")
    others = [layers(model, "gross") for model in run.models if model != run.model]
    for first in range(0, len(others), SMALL_CHARTS):
        part = others[first : first + SMALL_CHARTS]
        yield chart(charts.lines(part, 2 if len(part) in (2, 4) else min(len(part), 3), 1.5, True), "deciles.parquet")
