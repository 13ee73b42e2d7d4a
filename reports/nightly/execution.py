"""What only a real account's report has: the doubts that were accepted, and what its fills cost."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import polars as pl

from resgat.core.messages import message
from resgat.reports.nightly.tables import LISTED_ROWS, SIDE, STOCK, Shown, listing, read_csv, shares
from resgat.reports.render.blocks import Block, block, bullets, cards
from resgat.reports.render.formats import number, percent, span, three_places, whole
from resgat.reports.render.language import tr

LISTED_FILLS = 10
FILLS: Shown = {
    "symbol": STOCK["symbol"],
    **SIDE,
    "ordered": (message("Shares ordered"), shares),
    "filled": (message("Shares filled"), shares),
    "price": (message("Mean price"), three_places),
    "vwap": (message("VWAP"), three_places),
    "shortfall_bp": (message("Shortfall, bp"), lambda value: number(value, 1)),
}


def accepted_doubts(status: dict[str, Any]) -> Iterator[Block]:
    if doubts := status.get("doubts"):
        yield block("section", tr("Doubts that were accepted"))
        yield bullets(tr(doubt["template"], **doubt["values"]) for doubt in doubts[:LISTED_ROWS])
        if len(doubts) > LISTED_ROWS:
            figures = {"listed": LISTED_ROWS, "count": len(doubts), "file": "status.json"}
            yield block("note", tr("{listed} of {count} are listed. {file} has them all.", **figures))


def execution(folder: Path, status: dict[str, Any]) -> Iterator[Block]:
    if not (summary := status.get("execution")):
        return
    yield block("section", tr("What the fills cost"))
    since = tr("{fills} fills on {days} days", fills=whole(summary["fills"]), days=summary["days"])
    impact, error = summary["impact"], summary["impact_error"]
    yield cards(
        [
            (tr("Orders filled"), percent(summary["fill_rate"]), tr("by value")),
            (tr("Shortfall from VWAP"), tr("{value} bp", value=number(summary["shortfall_bp"], 1)), since),
            (tr("Fees paid"), tr("{value} bp", value=number(summary["fees_bp"], 1)), tr("of the value traded")),
            (tr("Implied impact"), number(impact), tr("{value} is assumed", value=number(summary["assumed_impact"]))),
        ]
    )
    if impact is None:
        yield block("text", tr("There are too few fills to tell the impact."))
    else:
        text = tr(
            "These fills imply a costs.impact of {impact}, with a 95% interval of {range}, and a costs.slippage_bp of "
            "{slippage}. Orders that their limit price stopped are not among them, so the true cost may be higher.",
            impact=number(impact),
            range=span([impact - 1.96 * error, impact + 1.96 * error], number),
            slippage=number(summary["slippage_bp"], 1),
        )
        yield block("text", text)
    if (folder / "reconciled.csv").exists() and (rows := read_csv(folder, "reconciled.csv")).height:
        left = (pl.col("ordered") - pl.col("filled")).abs() * pl.coalesce("vwap", "limit_price")
        rows = rows.sort(
            left, pl.col("filled") * pl.col("price"), descending=True, nulls_last=True, maintain_order=True
        )
        yield block("heading", tr("The latest fills, those furthest from their orders first"))
        yield from listing(rows.head(LISTED_FILLS), FILLS, "reconciled.csv", 2, rows.height)
        if (difference := status["cash_difference"]) is not None:
            yield block(
                "note", tr("The broker's cash less that which the fills give: {amount}.", amount=number(difference))
            )
