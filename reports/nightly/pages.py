"""A night's short report, from its folder alone."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import polars as pl

from resgat.core.messages import message
from resgat.reports.backtest.exposure import STYLES
from resgat.reports.nightly.execution import accepted_doubts, execution
from resgat.reports.nightly.tables import SIDE, STOCK, Shown, listing, read_csv, shares
from resgat.reports.render import charts
from resgat.reports.render.blocks import Block, bars, block, cards, chart, table
from resgat.reports.render.chart_style import GREY, PALETTE
from resgat.reports.render.charts import Line, Plot
from resgat.reports.render.formats import number, percent, span, three_places, whole
from resgat.reports.render.language import in_language, sentences, tr
from resgat.reports.render.pdf import typeset

LISTED_ORDERS, LISTED_INDUSTRIES, MEAN_DAYS = 28, 6, 20
CHARTED_NIGHTS = 5
ACCOUNTS = {"paper": message("the paper account"), "holdings": message("your holdings")}
REASONS = {
    "suspended": message("It did not trade today"),
    "volume": message("Cut to the cap on its volume"),
    "cash": message("No cash is left for it"),
    "below_lot": message("Its target is under one lot"),
    "restricted": message("It may not be bought"),
    "locked": message("Some of its shares are frozen"),
    "ex_rights": message("Its bonus shares may not be listed yet"),
}
LEFT_ALONE = {
    "no_data": message("It has no bars in the data"),
    "other_market": message("Another market or kind"),
    "left_alone": message("You named it"),
}
TARGET: Shown = {"target_weight": (message("Target weight"), lambda weight: percent(weight, 2))}
ORDERS: Shown = {
    **STOCK,
    **SIDE,
    "shares": (message("Shares"), shares),
    "reference_price": (message("Reference"), number),
    "limit_price": (message("Ceiling or floor"), number),
    "value": (message("Order value"), whole),
    "volume_share": (message("Of volume"), lambda share: percent(share, 2)),
    "after_sales": (message("After sales of"), lambda amount: whole(amount) if amount else ""),
    **TARGET,
}
BLOCKED: Shown = {
    **STOCK,
    "reason": (message("Reason"), lambda reason: tr(REASONS[reason])),
    "wanted": (message("Shares wanted"), whole),
    "ordered": (message("Shares ordered"), whole),
}
ALONE: Shown = {
    **STOCK,
    "reason": (message("Reason"), lambda reason: tr(LEFT_ALONE[reason])),
    "held": (message("Shares"), shares),
    "value": (message("Market value"), whole),
}
HOLDINGS: Shown = {
    **STOCK,
    "held": (message("Shares"), shares),
    "reference_price": (message("Close"), number),
    "weight": (message("Weight"), lambda weight: percent(weight, 2)),
    **TARGET,
}
FROZEN: Shown = {**STOCK, "held": (message("Shares"), shares), "locked": (message("Frozen shares"), shares)}


def write_nightly_report(folder: Path, language: str) -> None:
    status = json.loads((folder / "status.json").read_bytes())
    with in_language(language):
        warnings = [tr(note["template"], **note["values"]) for note in status["notes"].values()]
        warnings += [tr("A replay of a past night. It was never issued.")] if status["replay"] else []
        title = tr("Orders for {date}", date=status["next_session"])
        if status["account"] == "paper":
            title = tr("Paper orders for {date}", date=status["next_session"])
        blocks = [block("page", title), *_account(status), *_orders(folder), *accepted_doubts(status)]
        blocks += [*_holdings(folder), *_exposures(folder), *_record(folder), *execution(folder, status)]
        typeset(folder / "report.pdf", title, [*blocks, *_signal(folder, status["ic"])], warnings, language)


def _account(status: dict[str, Any]) -> Iterator[Block]:
    name, value = status["account"], status["value"] or None
    account = tr(ACCOUNTS[name]) if name in ACCOUNTS else tr("the account {name}", name=name)
    yield block("lead", tr("{portfolio} at the close of {date}, for {account}", **{**status, "account": account}))
    whole_value = status.get("whole_value", status["value"])
    managed = tr("{amount} of it is managed", amount=whole(status["value"]))
    first = (tr("Account value"), whole(whole_value), tr("at the close") if whole_value == status["value"] else managed)
    amounts = {"cash": tr("Cash"), "sold": tr("To sell"), "bought": tr("To buy")}
    others = [
        (label, whole(status[key]), tr("{share} of what is managed", share=percent(value and status[key] / value)))
        for key, label in amounts.items()
    ]
    yield cards([first, *others])
    if status["retrained"]:
        yield block("text", tr("The models were retrained tonight."))


def _orders(folder: Path) -> Iterator[Block]:
    orders, blocked = read_csv(folder, "orders.csv"), read_csv(folder, "blocked.csv")
    if orders.is_empty():
        yield block("text", tr("There is nothing to trade."))
    else:
        largest = orders.filter(pl.col("value").rank("ordinal", descending=True) <= LISTED_ORDERS)
        yield from listing(largest, ORDERS, "orders.csv", 3, orders.height)
        advice = [tr("Work each order over the day, never above a purchase's ceiling or below a sale's floor.")]
        if orders["cage_price"].count():
            advice += [tr("Price each slice within 2% of the best opposite quote, or the exchange rejects it.")]
        if orders["after_sales"].max():
            advice += [tr("Start a purchase only once the day's sales have raised the amount beside it.")]
        yield block("note", sentences(*advice))
    if (blocked := blocked.filter(pl.col("reason").is_in([*REASONS]))).height:
        yield block("section", tr("What cannot be traded"))
        yield from listing(blocked, BLOCKED, "blocked.csv", 3)


def _holdings(folder: Path) -> Iterator[Block]:
    holdings = read_csv(folder, "holdings.csv")
    yield block("section", tr("Holdings before these orders"))
    if holdings.is_empty():
        yield block("text", tr("The account holds only cash."))
    else:
        yield from listing(holdings, HOLDINGS, "holdings.csv", 2)
    if (frozen := holdings.filter(pl.col("locked") > 0)).height:
        yield block("heading", tr("Frozen, and so not sold"))
        yield from listing(frozen, FROZEN, "holdings.csv", 2)
    if (folder / "left_alone.csv").exists():
        alone = read_csv(folder, "left_alone.csv")
        yield block("heading", tr("Left alone"))
        yield from listing(alone, ALONE, "left_alone.csv", 3)
        if alone["value"].has_nulls():
            yield block("note", tr("The account's value leaves out those that have no market value here."))


def _exposures(folder: Path) -> Iterator[Block]:
    exposures = pl.read_parquet(folder / "exposures.parquet", glob=False)
    styles, industries = exposures.filter(kind="style"), exposures.filter(kind="industry")
    industries = industries.sort(pl.col("exposure").abs(), descending=True, maintain_order=True).head(LISTED_INDUSTRIES)
    left = list(
        zip([tr(STYLES[name]) for name in styles["name"]], bars(styles["exposure"].to_list(), number), strict=True)
    )
    names = [name or tr("Unclassified") for name in industries["name"]]
    right = list(zip(names, bars(industries["exposure"].to_list(), percent), strict=True))
    yield block("section", tr("The targets beyond the universe"))
    yield table([tr("Style"), tr("Standard deviations")], left)
    if len(right) > 1:
        yield table([tr("Industry"), tr("Weight")], right)


def _record(folder: Path) -> Iterator[Block]:
    paper = pl.read_parquet(folder / "paper.parquet", glob=False).rename({"value": "paper"})
    yield block("section", tr("The record so far"))
    if (folder / "account.parquet").exists():
        own = pl.read_parquet(folder / "account.parquet", glob=False)
        both = own.select("date", own="nav").join(paper, "date", maintain_order="left")
        if both.height > 1:
            yield from _returns(both)
            if flow := float(own["flow"].sum()):
                yield block(
                    "note", tr("A net {amount} was paid in. It counts as neither gain nor loss.", amount=whole(flow))
                )
            return
        yield block("text", tr("This account's record starts tonight."))
    if paper.height > 1:
        yield from _returns(paper)
    else:
        yield block("text", tr("The paper account starts tonight."))


def _returns(values: pl.DataFrame) -> Iterator[Block]:
    nav = values.with_columns(pl.exclude("date") / pl.exclude("date").first())
    figures = {name: percent(nav[name][-1] - 1, 2) for name in nav.columns[1:]} | {"date": nav["date"][0]}
    lines = [
        Line(tr("Paper account"), nav["date"], nav["paper"], {"color": PALETTE[1 if "own" in nav else 0]}),
        Line(tr("Universe"), nav["date"], nav["universe"], charts.UNIVERSE),
    ]
    sources = ["paper.parquet"]
    if "own" in nav:
        text = tr(
            "Since {date} this account has returned {own} after costs, the paper account {paper}, and their universe "
            "{universe}.",
            **figures,
        )
        lines.insert(0, Line(tr("This account"), nav["date"], nav["own"], {"color": PALETTE[0]}))
        sources.insert(0, "account.parquet")
    else:
        text = tr(
            "Since {date} the paper account has returned {paper} after costs, and its universe {universe}.", **figures
        )
    yield block("text", text)
    if nav.height >= CHARTED_NIGHTS:
        yield chart(charts.lines([Plot(tr("NAV after costs"), lines)], 1, 1.7), *sources)


def _signal(folder: Path, ic: dict[str, Any]) -> Iterator[Block]:
    daily = pl.read_parquet(folder / "ic.parquet", glob=False)
    yield block("section", tr("The scores so far"))
    if ic["days"]:
        yield block(
            "text",
            tr(
                "The last {days} issued scores whose returns are known had a Rank IC of {ic}.",
                days=ic["days"],
                ic=three_places(ic["recent"]),
            ),
        )
    else:
        yield block("text", tr("No issued score's return is known yet."))
    if ic["low"] is None:
        yield block("text", tr("The backtest is too short to give a range."))
        return
    figures = {"ic": three_places(ic["backtest"]), "range": span([ic["low"], ic["high"]], three_places)}
    yield block(
        "text", tr("The backtest's was {ic}, and nine in ten of its 20-day means were within {range}.", **figures)
    )
    means = daily.drop_nulls().with_columns(pl.col("rank_ic").rolling_mean(MEAN_DAYS)).drop_nulls()
    parts = {
        tr("Backtest"): (means.filter(~pl.col("issued")), GREY),
        tr("Issued"): (means.filter("issued"), PALETTE[0]),
    }
    lines = [
        Line(name, rows["date"], rows["rank_ic"], {"color": colour, "marker": ("." if rows.height < 3 else "")})
        for name, (rows, colour) in parts.items()
        if rows.height
    ]
    ends, dashed = means["date"].gather([0, -1]), {"color": PALETTE[1], "linestyle": "--"}
    lines += [Line(tr("The backtest's range"), ends, [ic[end]] * 2, dashed) for end in ("low", "high")]
    yield chart(charts.lines([Plot(tr("Rank IC, mean of 20 days"), lines, zero=True)], 1, 1.7), "ic.parquet")
