"""What the headline holds at the last close, and why the models scored as they did."""

from collections.abc import Iterator

import numpy as np
import polars as pl
from matplotlib.ticker import FuncFormatter

from resgat.core.messages import message
from resgat.reports.backtest.derived import branch_means
from resgat.reports.render import charts
from resgat.reports.render.blocks import Block, block, chart, heat, shaded, table
from resgat.reports.render.chart_style import GREY
from resgat.reports.render.charts import Line, Plot
from resgat.reports.render.formats import number, percent
from resgat.reports.render.language import sentences, tr
from resgat.reports.stored import StoredRun

LISTED_HOLDINGS, LISTED_FACTORS, CONTRIBUTORS, INDUSTRIES = 20, 16, 3, 30
MEAN_DAYS = 20


def holdings(run: StoredRun) -> Iterator[Block]:
    if not run.has("positions"):
        return
    held, day = run.table("positions", portfolio=run.headline), run.nav()["date"][-1]
    yield block("section", tr("Current holdings"))
    if held.is_empty():
        yield block("text", tr("At the close of {date} the account held only cash.", date=day))
        return
    shown = held.head(LISTED_HOLDINGS)
    yield block(
        "lead",
        tr(
            "Stocks held at the close of {date}: {count}. The {listed} largest are {share} of the account.",
            date=day,
            count=held.height,
            listed=shown.height,
            share=percent(float(shown["weight"].abs().sum())),
        ),
    )
    labels = {
        key: title
        for key, title in {"name": message("Name"), "industry": message("Industry")}.items()
        if shown[key].count()
    }
    figures = {"weight": message("Weight"), "universe_weight": message("In the universe")}
    rows = [
        [
            row["symbol"],
            *(row[key] or "" for key in labels),
            *(percent(row[key], 2) for key in figures),
            percent(row["score_percentile"], 0),
        ]
        for row in shown.iter_rows(named=True)
    ]
    head = [message("Symbol"), *labels.values(), *figures.values(), message("Score's percentile")]
    yield table([tr(title) for title in head], rows, labels=1 + len(labels))
    yield block(
        "note",
        tr("positions.parquet has them all. The scores are the last that were traded on; a halted stock has none."),
    )


def reasons(run: StoredRun) -> Iterator[Block]:
    if run.has("importance"):
        yield block("section", tr("Why it picked these stocks"))
        yield block(
            "lead",
            tr(
                "A factor's contribution is what a stock's score loses when that factor is set to the day's mean. "
                "It shows what a model relies on, not what causes returns. Factors that are alike share their credit."
            ),
        )
        for part in (_contributors, _importance, _branches, _attention):
            yield from part(run)


def _contributors(run: StoredRun) -> Iterator[Block]:
    if not run.has("contributions"):
        return
    parts = run.table("contributions").sort(pl.col("contribution").abs(), descending=True, maintain_order=True)
    extent, rows = 1.5 * abs(parts["contribution"][0]), []
    for symbol, name in run.table("positions", portfolio=run.headline).select("symbol", "name").rows():
        main = parts.filter(symbol=symbol).head(CONTRIBUTORS).select("factor", "value", "contribution").rows()
        cells = [shaded(f"{factor} ({value:+z.1f}): {part:+z.2f}", part, extent) for factor, value, part in main]
        rows += [[f"{symbol} {name or ''}".strip(), *cells]] if cells else []
    yield block("heading", tr("The largest holdings: main contributors to the scores of {date}", date=parts["date"][0]))
    yield table(
        [tr("Stock"), *map(tr, [message("First"), message("Second"), message("Third")][: len(rows[0]) - 1])],
        rows,
        prose=True,
    )
    yield block(
        "note",
        tr(
            "Each cell is a factor, its value in brackets, and its contribution to the score of {model}. "
            "Both are in that day's deviations across stocks. contributions.parquet has every factor.",
            model=run.model,
        ),
    )


def _importance(run: StoredRun) -> Iterator[Block]:
    """Each model's first factors, then its seconds, and so on while there is room."""
    signed = pl.col("share") * pl.when(pl.col("direction") < 0).then(-1).otherwise(1)
    place = pl.col("share").fill_null(0).rank("ordinal", descending=True).over("model")
    found = run.table("importance").with_columns(signed=signed, place=place)
    names = found.sort("place", maintain_order=True)["factor"].unique(maintain_order=True)
    found = found.filter(pl.col("factor").is_in(names.head(max(LISTED_FACTORS, len(run.models))).to_list()))
    order = found.filter(model=run.model).sort("place")["factor"]
    rows = {name: dict(found.filter(factor=name).select("model", "signed").rows()) for name in order}
    yield block("heading", tr("Factor importance"))
    yield from heat(tr("Factor"), rows, percent, most=8)
    yield block(
        "note",
        tr(
            "Each factor's share of all contributions, over a sample of days and stocks. A minus means that a higher "
            "value mostly lowers the score. Every model's foremost factors are shown; importance.parquet has all {n}.",
            n=len(names),
        ),
    )
    for model, fit in found.select("model", "linear_fit").drop_nulls().unique(maintain_order=True).rows():
        template = message(
            "{model} is your own. Its figures are those of a linear fit to its scores, which explains {share} of them."
        )
        yield block("note", tr(template, model=model, share=percent(fit, 0)))


def _branches(run: StoredRun) -> Iterator[Block]:
    model = _foremost(run, "branches")
    if model is None or (rows := run.table("branches", model=model).drop_nulls()).is_empty():
        return
    parts = {tr("Shared return"): "shared_ic", tr("Own return"): "own_ic"}
    curves = charts.by_name({name: (rows["date"], rows[column].cum_sum()) for name, column in parts.items()})
    share = Line("", rows["date"], rows["shared_share"].rolling_mean(MEAN_DAYS, min_samples=1), {"color": GREY})
    shared, own, variance = branch_means(run).filter(model=model).drop("model").row(0)
    yield block("heading", tr("{model}: shared against own return", model=model))
    yield block(
        "lead",
        tr(
            "The score is a return shared with linked stocks plus the stock's own. The shared part has a Rank IC of "
            "{shared} and makes {variance} of the score's variance; the own part has a Rank IC of {own}.",
            shared=number(shared, 3),
            own=number(own, 3),
            variance=percent(variance, 0),
        ),
    )
    right = Plot(tr("Shared part of the variance, mean of {n} days", n=MEAN_DAYS), [share], percent=True)
    yield chart(charts.lines([Plot(tr("Cumulative Rank IC"), curves), right], 2, 1.8), "branches.parquet")


def _attention(run: StoredRun) -> Iterator[Block]:
    if (model := _foremost(run, "attention")) is None:
        return
    rows = run.table("attention", model=model).with_columns(pl.col("industry", "source").fill_null(tr("Unclassified")))
    largest = rows.sort("stocks", "industry", descending=[True, False])["industry"].unique(maintain_order=True)
    names = largest.head(INDUSTRIES).to_list()
    ratios = np.full((len(names), len(names)), np.nan)
    shown = rows.filter(pl.col("industry").is_in(names), pl.col("source").is_in(names), pl.col("weight") > 0)
    for target, source, weight, even in shown.select("industry", "source", "weight", "even").rows():
        ratios[names.index(target), names.index(source)] = np.log2(weight / even)
    extent = max(float(np.nanquantile(np.abs(ratios), 0.98)), 0.05)
    scale = FuncFormatter(lambda power, _: f"{2**power:.3g}x")
    title = tr("{model}: attention between industries", model=model)
    yield chart(charts.matrix(title, ratios, names, extent, scale), "attention.parquet")
    within = rows.filter(pl.col("industry") != pl.col("source"))["weight"].sum() == 0
    yield block(
        "note",
        sentences(
            tr(
                "How much the stocks of each row attend to those of each column, as a multiple of what an even spread "
                "over all stocks would give. It is the mean over heads, seeds and a sample of days. Grey is none."
            ),
            (tr("This graph links stocks only within an industry.") if within else ""),
        ),
    )


def _foremost(run: StoredRun, name: str) -> str | None:
    return run.foremost(run.table(name)["model"].unique(maintain_order=True).to_list() if run.has(name) else [])
