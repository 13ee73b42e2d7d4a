"""The page on the `rl` allocator, for the headline's model."""

from collections.abc import Iterator

from resgat.reports import run_charts as charts
from resgat.reports.blocks import Block, block, chart, table
from resgat.reports.formats import number, percent
from resgat.reports.stored import StoredRun


def reinforcement(run: StoredRun) -> Iterator[Block]:
    model = run.headline.split("/")[0]
    if "rl" not in run.config["allocators"]:
        return
    settings, figures = run.config["rl"], run.metrics["portfolios"][f"{model}/rl"]
    yield block("page", f"Reinforcement learning on {model}")
    yield block("text", _verdict(settings, figures))
    columns = {"annual_return": percent, "annual_excess": percent, "information_ratio": number, "turnover": percent}
    rows = [
        [name, *(show(row[key]) for key, show in columns.items()), *_own_cells(row, figures["differences"].get(name))]
        for name, row in figures["comparison"].items()
    ]
    head = ["After costs", "Annual return", "Annual excess", "IR", "Daily turnover", "Folds off the rule", "rl less it"]
    yield table([*head, "95% from", "95% to"], rows)
    yield chart(charts.seeds(run.table("rl_nav", model=model)))
    curves = run.table("rl_learning", model=model)
    if curves.height:
        yield chart(charts.learning(curves))
    else:
        yield block("note", f"Nothing was trained: no fold had {settings['min_days']} days of scores behind it.")
    if (targets := run.table("weights", portfolio=f"{model}/rl")).height:
        yield chart(charts.weights(targets))


def _own_cells(row: dict, difference: dict | None) -> list[str]:
    if difference is None:
        return [f"{row['left_start']} of {row['folds']}", "", "", ""]
    return ["", *map(percent, (difference["annual"], *difference["interval"]))]


def _verdict(settings: dict, figures: dict) -> str:
    outcomes, differences = figures["outcomes"], figures["differences"]
    lost = [f"{name} by {percent(-gap['annual'])}" for name, gap in differences.items() if gap["annual"] < -5e-4]
    verdict = f"RL lost to {', '.join(lost)} a year, in log growth. " if lost else ""
    if not outcomes["left_start"]:
        return f"No policy beat {settings['start']} in validation, so these are that rule's own results. {verdict}"
    clear = [name for name, gap in differences.items() if (gap["interval"][0] or 0) > 0]
    return (
        f"The policy began from {settings['start']}, was trained by the learner {settings['learner']}, and left that "
        f"rule in {outcomes['left_start']} of {outcomes['folds']} folds. {verdict}"
        + (f"It beat {', '.join(clear)} beyond chance." if clear else "It clearly beat no simple rule.")
    )
