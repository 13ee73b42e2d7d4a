"""The headline's years, months and drawdowns."""

from collections.abc import Iterator

import polars as pl

from resgat.backtest.statistics import drawdowns
from resgat.core.messages import message
from resgat.reports.render import charts
from resgat.reports.render.blocks import Block, Columns, block, chart, figures, heat, table
from resgat.reports.render.chart_style import pen
from resgat.reports.render.charts import UNIVERSE, Line, Plot
from resgat.reports.render.columns import only
from resgat.reports.render.formats import percent
from resgat.reports.render.language import tr
from resgat.reports.stored import StoredRun

MONTHS = [
    message("Jan"),
    message("Feb"),
    message("Mar"),
    message("Apr"),
    message("May"),
    message("Jun"),
    message("Jul"),
    message("Aug"),
    message("Sep"),
    message("Oct"),
    message("Nov"),
    message("Dec"),
]
PERIOD: Columns = {
    "days": (message("Days"), str),
    "return": (message("Return"), percent),
    "universe": (message("Universe"), percent),
    "excess": (message("Excess"), percent),
    **only("max_drawdown", "information_ratio", "turnover"),
}


def returns(run: StoredRun) -> Iterator[Block]:
    periods, is_year = run.table("periods", portfolio=run.headline), pl.col("period").str.len_chars() == 4
    years = {row["period"]: row for row in periods.filter(is_year).iter_rows(named=True)}
    yield block("section", tr("Returns and drawdowns of {portfolio}", portfolio=run.headline))
    yield figures(tr("Year"), PERIOD, years)
    titles = {"return": tr("Monthly return after costs"), "excess": tr("Monthly return less the universe's")}
    for column, title in titles.items():
        rows: dict[str, dict] = {year: dict.fromkeys(map(tr, MONTHS)) for year in years}
        for period, value in periods.filter(~is_year).select("period", column).rows():
            rows[period[:4]][tr(MONTHS[int(period[5:]) - 1])] = value
        yield block("heading", title)
        yield from heat(tr("Year"), rows, lambda value: "" if value is None else percent(value))

    nav = run.nav()
    falls = [
        Line(label, nav["date"], -drawdowns(nav[column].to_numpy()), style)
        for label, column, style in ((run.headline, "nav", pen(0)), (tr("Universe"), "universe", UNIVERSE))
    ]
    yield chart(charts.lines([Plot(tr("Drawdown from the last peak"), falls, percent=True)], 1, 1.8), "nav.parquet")
    if worst := run.table("drawdowns", portfolio=run.headline).drop("portfolio").rows():
        cells = [[percent(depth), peak, trough, recovery or tr("not yet")] for peak, trough, recovery, depth in worst]
        yield block("heading", tr("Worst drawdowns"))
        yield table([tr("Depth"), tr("Peak"), tr("Trough"), tr("Recovery")], cells)
