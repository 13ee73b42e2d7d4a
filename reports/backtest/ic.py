"""Rank IC through time, and how fast it fades."""

from collections.abc import Iterator, Mapping

import polars as pl

from resgat.reports.backtest.derived import yearly_ic
from resgat.reports.render import charts
from resgat.reports.render.blocks import Block, block, chart, heat
from resgat.reports.render.chart_style import GREY, pen
from resgat.reports.render.charts import Line, Plot
from resgat.reports.render.formats import three_places
from resgat.reports.render.language import tr
from resgat.reports.stored import StoredRun

MEAN_DAYS = 20


def ic(run: StoredRun) -> Iterator[Block]:
    daily = {model: rows for model in run.models if (rows := run.table("ic", model=model).drop_nulls()).height}
    if run.model not in daily:
        return
    own = daily[run.model]
    smooth = own["rank_ic"].rolling_mean(MEAN_DAYS)
    drawn = [Line(tr("Each day"), own["date"], own["rank_ic"], {"color": GREY, "linewidth": 0.4})]
    drawn += [Line(tr("Mean of {n} days", n=MEAN_DAYS), own["date"], smooth, pen(0) | {"linewidth": 1.4})]
    yield block("section", tr("Rank IC through time"))
    yield chart(charts.lines([Plot(tr("Rank IC of {model}", model=run.model), drawn, zero=True)], 1, 1.8), "ic.parquet")
    if len(daily) > 1:
        yield chart(cumulative(daily), "ic.parquet")
    yield from by_year(tr("Model"), daily)
    if run.has("decay"):
        points = {model: run.table("decay", model=model) for model in daily}
        yield block("heading", tr("Decay"))
        yield from decay(tr("Model"), points, run.horizon, "decay.parquet", len(points))


def cumulative(daily: Mapping[str, pl.DataFrame]) -> str:
    curves = {name: (rows["date"], rows["rank_ic"].cum_sum()) for name, rows in daily.items()}
    return charts.lines([Plot(tr("Cumulative Rank IC"), charts.by_name(curves))], 1, 2.0)


def by_year(corner: str, daily: Mapping[str, pl.DataFrame]) -> Iterator[Block]:
    years = {name: yearly_ic(rows.with_columns(name=pl.lit(name)), "name") for name, rows in daily.items()}
    means = {name: dict(rows.select("year", "rank_ic").rows()) for name, rows in years.items()}
    if len(every := sorted({key for row in means.values() for key in row})) > 1:
        yield block("heading", tr("Rank IC by year"))
        yield from heat(
            corner, {name: {key: row.get(key) for key in every} for name, row in means.items()}, three_places
        )


def decay(corner: str, points: Mapping[str, pl.DataFrame], horizon: int, source: str, drawn: int) -> Iterator[Block]:
    """`points` has each signal's `horizon, lag, rank_ic`. The first so many are `drawn`."""

    def plot(title: str, axis: str, xlabel: str, **equal: int) -> Plot:
        rows = {name: points[name].filter(**equal) for name in list(points)[:drawn]}
        curves = charts.by_name({name: (row[axis], row["rank_ic"]) for name, row in rows.items()}, marker="o")
        return Plot(title, curves, xlabel=xlabel, ticks={day: str(day) for day in curves[0].x}, zero=True)

    held = plot(tr("Rank IC by horizon"), "horizon", tr("Days held"), lag=0)
    late = plot(tr("{n}-day Rank IC, begun late", n=horizon), "lag", tr("Days late"), horizon=horizon)
    yield chart(charts.lines([held, late], 2, 1.8), source)
    rows = {
        name: {
            tr("{n}d late", n=lag) if lag else tr("Held {n}d", n=days): value
            for days, lag, value in table.select("horizon", "lag", "rank_ic").rows()
        }
        for name, table in points.items()
    }
    yield from heat(corner, rows, three_places)
