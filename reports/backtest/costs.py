"""From gross to net, and how much money the portfolio could run."""

import math
from collections.abc import Iterator
from functools import partial

from resgat.core.messages import message
from resgat.reports.render import charts
from resgat.reports.render.blocks import Block, block, chart, figures
from resgat.reports.render.charts import Plot
from resgat.reports.render.columns import only
from resgat.reports.render.formats import percent, whole
from resgat.reports.render.language import listed, sentences, tr
from resgat.reports.stored import StoredRun

STEPS = {
    "gross": message("Gross"),
    "blocked_orders": message("Blocked"),
    "commission": message("Commission"),
    "duty": message("Duty"),
    "slippage": message("Slippage"),
    "impact": message("Impact"),
    "dividend_tax": message("Dividend tax"),
    "borrowing": message("Borrowing"),
    "net": message("Net"),
}
REASONS = {
    "suspended": message("halt"),
    "limit_up": message("limit up"),
    "limit_down": message("limit down"),
    "volume": message("volume cap"),
    "restricted": message("restriction"),
    "cash": message("lack of cash"),
}


def costs(run: StoredRun) -> Iterator[Block]:
    names = dict.fromkeys([run.headline, *(f"{run.model}/{allocator}" for allocator in run.allocators)])
    portfolios = {name: run.metrics["portfolios"][name] for name in names}
    steps = {tr(title): run.figures["bridge"][key] for key, title in STEPS.items() if key in run.figures["bridge"]}
    yield block("section", tr("Costs and capacity"))
    title = tr("Annual excess of {portfolio}, from gross to net", portfolio=run.headline)
    yield chart(charts.waterfall(title, steps), "metrics.json")
    columns = {key: (title, partial(percent, digits=2)) for key, title in STEPS.items() if tr(title) in steps}
    yield figures(tr("Portfolio"), columns, {name: row["bridge"] for name, row in portfolios.items()})
    blocked = listed(f"{tr(REASONS.get(key, key))} {count:,}" for key, count in run.figures["blocked_orders"].items())
    even = run.figures["break_even_bp"] or 0
    yield block(
        "note",
        sentences(
            tr("Gross is the same targets with no costs and no order blocked."),
            tr("The headline's orders that were blocked or cut: {counts}.", counts=blocked),
            (tr("Costs of {bp} bp on each side would leave it no excess.", bp=whole(even)) if even > 0 else ""),
        ),
    )

    sizes = {math.log10(row["capital"]): whole(row["capital"]) for row in run.figures["capacity"]}
    curves = {
        name: (list(sizes), [row["annual_excess"] for row in own["capacity"]]) for name, own in portfolios.items()
    }
    if len(sizes) > 1:
        title, ticks = tr("Annual excess by account size, with market impact"), _apart(sizes)
        plot = Plot(title, charts.by_allocator(curves, marker="o"), True, tr("Account"), ticks)
        yield chart(charts.lines([plot], 1, 1.8), "metrics.json")
    yield block("heading", tr("{portfolio} by account size, with market impact", portfolio=run.headline))
    rows = {whole(row["capital"]): row for row in run.figures["capacity"]}
    sized = run.figures["capacity"][0]
    shown = only(*(key for key in sized if key != "capital"))
    yield figures(tr("Account"), shown, rows, whole(run.config["trading"]["capital"]))
    anew = "turnover" in sized  # Runs that lack it replayed the same targets at every size.
    yield block(
        "note",
        sentences(
            tr("The allocator is run again at each size.") if anew else tr("Every size has the same targets."),
            tr(
                "The impact is a square-root model with a coefficient of {size}, which is an assumption. A small "
                "account suffers from whole lots and minimum fees.",
                size=f"{max(run.config['costs']['impact'], run.config['costs']['capacity_impact']):g}",
            ),
        ),
    )


def _apart(ticks: dict[float, str]) -> dict[float, str]:
    """Those that leave each other room to be read."""
    kept: dict[float, str] = {}
    for place, label in ticks.items():
        if not kept or place - max(kept) > (max(ticks) - min(ticks)) / 7:
            kept[place] = label
    return kept
