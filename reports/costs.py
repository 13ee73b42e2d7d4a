"""From gross to net, and how much money the portfolio could run."""

import math
from collections.abc import Iterator
from functools import partial

from resgat.reports import plots
from resgat.reports.blocks import Block, block, chart, figures
from resgat.reports.columns import only
from resgat.reports.formats import percent, whole
from resgat.reports.language import listed, sentences, tr
from resgat.reports.plots import Plot
from resgat.reports.stored import StoredRun

STEPS = {
    "gross": "Gross",
    "blocked_orders": "Blocked orders",
    "commission": "Commission",
    "duty": "Duty",
    "slippage": "Slippage",
    "impact": "Impact",
    "dividend_tax": "Dividend tax",
    "borrowing": "Borrowing",
    "net": "Net",
}
REASONS = {
    "suspended": "halt",
    "limit_up": "limit up",
    "limit_down": "limit down",
    "volume": "volume cap",
    "cash": "lack of cash",
}


def costs(run: StoredRun) -> Iterator[Block]:
    names = dict.fromkeys([run.headline, *(f"{run.model}/{allocator}" for allocator in run.allocators)])
    portfolios = {name: run.metrics["portfolios"][name] for name in names}
    steps = {tr(title): run.figures["bridge"][key] for key, title in STEPS.items() if key in run.figures["bridge"]}
    yield block("section", tr("Costs and capacity"))
    title = tr("Annual excess of {portfolio}, from gross to net", portfolio=run.headline)
    yield chart(plots.waterfall(title, steps), "metrics.json")
    columns = {key: (title, partial(percent, digits=2)) for key, title in STEPS.items() if tr(title) in steps}
    yield figures(tr("Portfolio"), columns, {name: row["bridge"] for name, row in portfolios.items()})
    blocked = listed(f"{tr(REASONS.get(key, key))} {count:,}" for key, count in run.figures["blocked_orders"].items())
    even = run.figures["break_even_bp"] or 0
    yield block(
        "note",
        sentences(
            tr("Gross is the same targets with no costs and no order blocked."),
            tr("The headline's orders that were blocked or cut: {counts}.", counts=blocked),
            tr("Costs of {bp} bp on each side would leave it no excess.", bp=whole(even)) * (even > 0),
        ),
    )

    sizes = {math.log10(row["capital"]): whole(row["capital"]) for row in run.figures["capacity"]}
    curves = {
        name: (list(sizes), [row["annual_excess"] for row in own["capacity"]]) for name, own in portfolios.items()
    }
    if len(sizes) > 1:
        title, ticks = tr("Annual excess by account size, with market impact"), _apart(sizes)
        plot = Plot(title, plots.by_allocator(curves, marker="o"), True, tr("Account"), ticks)
        yield chart(plots.lines([plot], 1, 1.8), "metrics.json")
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
