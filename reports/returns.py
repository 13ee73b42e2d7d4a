"""The headline's years, months and drawdowns."""

from collections.abc import Iterator

import polars as pl

from resgat.backtest.statistics import drawdowns
from resgat.reports import plots
from resgat.reports.blocks import Block, Columns, block, chart, figures, heat, table
from resgat.reports.charts import pen
from resgat.reports.columns import only
from resgat.reports.formats import percent
from resgat.reports.language import tr
from resgat.reports.plots import UNIVERSE, Line, Plot
from resgat.reports.stored import StoredRun

MONTHS = ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"]
PERIOD: Columns = {
    "days": ("Days", str),
    "return": ("Return", percent),
    "universe": ("Universe", percent),
    "excess": ("Excess", percent),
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
    yield chart(plots.lines([Plot(tr("Drawdown from the last peak"), falls, percent=True)], 1, 1.8), "nav.parquet")
    if worst := run.table("drawdowns", portfolio=run.headline).drop("portfolio").rows():
        cells = [[percent(depth), peak, trough, recovery or tr("not yet")] for peak, trough, recovery, depth in worst]
        yield block("heading", tr("Worst drawdowns"))
        yield table([tr("Depth"), tr("Peak"), tr("Trough"), tr("Recovery")], cells)
