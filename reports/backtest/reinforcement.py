"""The `rl` allocator, on the headline's model."""

from collections.abc import Iterator

import polars as pl

from resgat.core.messages import message
from resgat.reports.render import charts
from resgat.reports.render.blocks import Block, block, chart, table
from resgat.reports.render.chart_style import pen
from resgat.reports.render.charts import Line, Plot
from resgat.reports.render.columns import only
from resgat.reports.render.formats import percent
from resgat.reports.render.language import listed, sentences, tr
from resgat.reports.stored import StoredRun

SEED = "rl, seed "
LEAST_LOSS = 5e-4


def reinforcement(run: StoredRun) -> Iterator[Block]:
    if "rl" not in run.allocators:
        return
    settings, figures = run.config["rl"], run.metrics["portfolios"][f"{run.model}/rl"]
    yield block("section", tr("Reinforcement learning on {model}", model=run.model))
    yield block("text", verdict(settings, figures))
    columns = only("annual_return", "annual_excess", "information_ratio", "turnover")
    rows = [
        [
            tr("rl, seed {seed}", seed=name.removeprefix(SEED)) if name.startswith(SEED) else name,
            *(show(row[key]) for key, (_, show) in columns.items()),
            *_own_cells(row, figures["differences"].get(name)),
        ]
        for name, row in figures["comparison"].items()
    ]
    head = [
        *(title for title, _ in columns.values()),
        message("Folds off the rule"),
        message("rl less it"),
        message("95% from"),
        message("95% to"),
    ]
    yield table([tr("After costs"), *map(tr, head)], rows)
    yield chart(_seeds(run.table("rl_nav", model=run.model)), "rl_nav.parquet")
    if (curves := run.table("rl_learning", model=run.model)).height:
        yield chart(_learning(curves), "rl_learning.parquet")
    else:
        yield block(
            "note", tr("Nothing was trained: no fold had {n} days of scores behind it.", n=settings["min_days"])
        )
    if (targets := run.table("weights", portfolio=f"{run.model}/rl")).height:
        yield chart(charts.weights(targets), "weights.parquet")


def verdict(settings: dict, figures: dict) -> str:
    outcomes, differences = figures["outcomes"], figures["differences"]
    losses = [
        tr("{rule} by {gap}", rule=name, gap=percent(-gap["annual"]))
        for name, gap in differences.items()
        if gap["annual"] < -LEAST_LOSS
    ]
    lost = tr("RL lost to {rules} a year, in log growth.", rules=listed(losses)) if losses else ""
    if not outcomes["left_start"]:
        stayed = tr(
            "No RL policy beat {rule} in validation, so rl has that rule's own results.", rule=settings["start"]
        )
        return sentences(stayed, lost)
    clear = [name for name, gap in differences.items() if (gap["interval"][0] or 0) > 0]
    return sentences(
        tr(
            "The RL policy began from {start}, was trained by the learner {learner}, and left that rule in "
            "{left_start} of {folds} folds.",
            start=settings["start"],
            learner=settings["learner"],
            **outcomes,
        ),
        lost,
        tr("It beat {rules} beyond chance.", rules=listed(clear)) if clear else tr("It clearly beat no simple rule."),
    )


def _own_cells(row: dict, difference: dict | None) -> list[str]:
    if difference is None:
        return [f"{row['left_start']} / {row['folds']}", "", "", ""]
    return ["", *map(percent, (difference["annual"], *difference["interval"]))]


def _seeds(navs: pl.DataFrame) -> str:
    seeds: list[Line] = []
    rules: list[Line] = []
    for nav in navs.partition_by("policy"):
        if (name := nav["policy"][0]).startswith(SEED):
            seeds.append(Line(tr("rl, each seed"), nav["date"], nav["nav"], pen(0) | {"zorder": 3}))
        else:
            rules.append(Line(name, nav["date"], nav["nav"], pen(len(rules) + 1) | {"linestyle": "--"}))
    return charts.lines([Plot(tr("NAV after costs"), seeds + rules)], 1, 1.9)


def _learning(curves: pl.DataFrame) -> str:
    folds = curves["fold"].unique().sort().to_list()

    def plot(title: str, column: str) -> Plot:
        drawn = []
        for curve in curves.partition_by("fold", "seed"):
            fold = curve["fold"][0]
            style = pen(folds.index(fold)) | {"marker": "o"}
            drawn.append(Line(tr("Fold of {date}", date=fold), curve["update"], curve[column] * 1e4, style))
        return Plot(title, drawn, xlabel=tr("Updates"))

    training = plot(tr("Training reward, bp a day"), "train_reward")
    return charts.lines([training, plot(tr("Validation reward over the rule's, bp a day"), "valid_gain")], 2, 1.7)
