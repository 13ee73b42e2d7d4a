"""The headline's bets on styles and industries, and what they returned."""

from collections.abc import Iterator
from functools import partial

import polars as pl

from resgat.core.messages import message
from resgat.reports.backtest.derived import exposure_means
from resgat.reports.render import charts
from resgat.reports.render.blocks import Block, bars, block, chart, figures, table
from resgat.reports.render.charts import Plot
from resgat.reports.render.formats import number, percent
from resgat.reports.render.language import tr
from resgat.reports.stored import StoredRun

KINDS = {
    "style": message("Styles"),
    "industry": message("Industries"),
    "market": message("Cash and leverage"),
    "selection": message("Stock selection"),
    "timing": message("Fills and write-downs"),
    "costs": message("Costs"),
}
STYLES = {
    "size": message("Size"),
    "beta": message("Beta"),
    "volatility": message("Own volatility"),
    "momentum": message("Momentum"),
    "reversal": message("Last month's return"),
    "value": message("Value"),
    "growth": message("Growth"),
    "liquidity": message("Share turnover"),
}
LISTED_INDUSTRIES, MEAN_DAYS = 32, 20
fine = partial(percent, digits=2)


def exposure(run: StoredRun) -> Iterator[Block]:
    if not run.has("exposures"):
        return
    rows = run.table("exposures", portfolio=run.headline)
    yield block("section", tr("Exposure and attribution"))
    columns = {key: (title, fine) for key, title in (KINDS | {"net": message("Annual excess")}).items()}
    yield figures("", columns, {run.headline: run.figures["attribution"] | {"net": run.figures["annual_excess"]}})
    yield block(
        "note",
        tr(
            "Each day's returns are regressed on the styles and the industries; stock selection is the rest. "
            "Fills are what trading at the fill price, and not at the close before it, gained or lost."
        ),
    )
    daily = rows.group_by("kind", "date", maintain_order=True).agg(pl.col("contribution").sum())
    curves = {
        tr(title): ((own := daily.filter(kind=kind))["date"], own["contribution"].cum_sum())
        for kind, title in KINDS.items()
    }
    plot = Plot(tr("Excess return by source, summed over the days"), charts.by_name(curves), percent=True)
    yield chart(charts.lines([plot], 1, 1.9), "exposures.parquet")

    means = exposure_means(run)
    styles = {name: rows.filter(kind="style", name=name) for name in means.filter(kind="style")["name"]}
    curves = {
        tr(STYLES[name]): (own["date"], own["exposure"].rolling_mean(MEAN_DAYS, min_samples=1))
        for name, own in styles.items()
    }
    title = tr("Style exposure beyond the universe, in deviations, mean of {n} days", n=MEAN_DAYS)
    plot = Plot(title, charts.by_name(curves), zero=True)
    yield block("heading", tr("Bets on styles"))
    yield chart(charts.lines([plot], 1, 1.9), "exposures.parquet")
    own = means.filter(kind="style")
    cells = [tr(STYLES[name]) for name in own["name"]], bars(own["mean"].to_list(), number)
    head = [tr("Style"), tr("Mean exposure"), tr("On the last day"), tr("Return a year")]
    yield table(
        head, zip(*cells, bars(own["last"].to_list(), number), bars(own["annual"].to_list(), fine), strict=True)
    )
    yield from _industries(means.filter(kind="industry"))


def _industries(means: pl.DataFrame) -> Iterator[Block]:
    if means.height < 2:
        return
    means = means.drop("kind").with_columns(pl.col("name").fill_null(tr("Unclassified")))
    means = means.sort(pl.col("mean").abs(), descending=True)
    shown = means.head(LISTED_INDUSTRIES).sort("mean", descending=True)
    if means.height > LISTED_INDUSTRIES:
        rest = means.tail(-LISTED_INDUSTRIES)
        shown = shown.vstack(rest.sum().with_columns(name=pl.lit(tr("The other {n}", n=rest.height))))
    head = [tr("Industry"), tr("Mean weight beyond the universe"), tr("On the last day"), tr("Return a year")]
    cells = (bars(shown[column].to_list(), fine) for column in ("mean", "last", "annual"))
    yield block("heading", tr("Bets on industries"))
    yield table(head, zip(shown["name"], *cells, strict=True))
