"""A night's short report, from its folder alone."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import polars as pl

from resgat.core.messages import message
from resgat.reports.backtest.exposure import STYLES
from resgat.reports.render import charts
from resgat.reports.render.blocks import Block, bars, block, cards, chart, table
from resgat.reports.render.chart_style import GREY, PALETTE
from resgat.reports.render.charts import Line, Plot
from resgat.reports.render.formats import number, percent, span, three_places, whole
from resgat.reports.render.language import in_language, tr
from resgat.reports.render.pdf import typeset

LISTED_ORDERS, LISTED_ROWS, LISTED_INDUSTRIES, MEAN_DAYS = 28, 15, 6, 20
CHARTED_NIGHTS = 5
SIDES = {"buy": message("Buy"), "sell": message("Sell")}
REASONS = {
    "suspended": message("It did not trade today"),
    "volume": message("Cut to the cap on its volume"),
    "cash": message("No cash is left for it"),
    "below_lot": message("Its target is under one lot"),
    "restricted": message("It may not be bought"),
    "no_data": message("It has no bars in the data"),
}


def write_nightly_report(folder: Path, language: str) -> None:
    status = json.loads((folder / "status.json").read_bytes())
    with in_language(language):
        warnings = [tr(note["template"], **note["values"]) for note in status["notes"].values()]
        warnings += [tr("A replay of a past night. It was never issued.")] if status["replay"] else []
        blocks = [*_orders(folder, status), *_holdings(folder), *_exposures(folder), *_record(folder, status["ic"])]
        typeset(folder / "report.pdf", tr("Orders for {date}", date=status["next_session"]), blocks, warnings, language)


def _csv(folder: Path, name: str) -> pl.DataFrame:
    texts = dict.fromkeys(["symbol", "name"], pl.String)
    rows = pl.read_csv(folder / f"{name}.csv", schema_overrides=texts, infer_schema_length=None, glob=False)
    return rows.with_columns(pl.col("symbol", "name").fill_null("").str.replace(r"^'([=+\-@])", "$1"))


def _shares(count: float) -> str:
    return number(count, 3 if count % 1 else 0)


def _rest(rows: pl.DataFrame, listed: int, name: str) -> Iterator[Block]:
    if rows.height > listed:
        yield block(
            "note",
            tr("{listed} of {count} are listed. {file} has them all.", listed=listed, count=rows.height, file=name),
        )


def _orders(folder: Path, status: dict[str, Any]) -> Iterator[Block]:
    orders, blocked = _csv(folder, "orders"), _csv(folder, "blocked")
    account = tr("the paper account") if status["account"] == "paper" else tr("your holdings")
    yield block("page", tr("Orders for {date}", date=status["next_session"]))
    yield block("lead", tr("{portfolio} at the close of {date}, for {account}", **{**status, "account": account}))
    value = status["value"] or None
    shares = {
        key: tr("{share} of the account", share=percent(value and status[key] / value))
        for key in ("cash", "bought", "sold")
    }
    yield cards(
        [
            (tr("Account value"), whole(status["value"]), tr("at the close")),
            (tr("Cash"), whole(status["cash"]), shares["cash"]),
            (tr("To sell"), whole(status["sold"]), shares["sold"]),
            (tr("To buy"), whole(status["bought"]), shares["bought"]),
        ]
    )
    if status["retrained"]:
        yield block("text", tr("The models were retrained tonight."))
    if orders.is_empty():
        yield block("text", tr("There is nothing to trade."))
    else:
        largest = orders.filter(pl.col("value").rank("ordinal", descending=True) <= LISTED_ORDERS)
        head = [
            message("Symbol"),
            message("Name"),
            message("Side"),
            message("Shares"),
            message("Close"),
            message("Limit price"),
            message("Order value"),
            message("Target weight"),
        ]
        rows = [
            [
                r["symbol"],
                r["name"],
                tr(SIDES[r["side"]]),
                _shares(r["shares"]),
                number(r["reference_price"]),
                number(r["limit_price"]),
                whole(r["value"]),
                percent(r["target_weight"], 2),
            ]
            for r in largest.iter_rows(named=True)
        ]
        yield table([*map(tr, head)], rows, labels=3)
        yield from _rest(orders, LISTED_ORDERS, "orders.csv")
        yield block(
            "note", tr("Send the sales first. Once they fill, the cash covers every purchase at its limit price.")
        )
    if blocked.height:
        yield block("section", tr("What cannot be traded"))
        rows = [
            [r["symbol"], r["name"], tr(REASONS[r["reason"]]), whole(r["wanted"]), whole(r["ordered"])]
            for r in blocked.head(LISTED_ROWS).iter_rows(named=True)
        ]
        yield table(
            [
                *map(
                    tr,
                    [
                        message("Symbol"),
                        message("Name"),
                        message("Reason"),
                        message("Shares wanted"),
                        message("Shares ordered"),
                    ],
                )
            ],
            rows,
            labels=3,
        )
        yield from _rest(blocked, LISTED_ROWS, "blocked.csv")


def _holdings(folder: Path) -> Iterator[Block]:
    holdings = _csv(folder, "holdings")
    yield block("section", tr("Holdings before these orders"))
    if holdings.is_empty():
        yield block("text", tr("The account holds only cash."))
        return
    rows = [
        [symbol, name, _shares(held), number(price), percent(weight, 2), percent(target, 2)]
        for symbol, name, held, price, weight, target in holdings.head(LISTED_ROWS).rows()
    ]
    yield table(
        [
            *map(
                tr,
                [
                    message("Symbol"),
                    message("Name"),
                    message("Shares"),
                    message("Close"),
                    message("Weight"),
                    message("Target weight"),
                ],
            )
        ],
        rows,
        labels=2,
    )
    yield from _rest(holdings, LISTED_ROWS, "holdings.csv")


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


def _record(folder: Path, ic: dict[str, Any]) -> Iterator[Block]:
    paper, daily = (pl.read_parquet(folder / f"{name}.parquet", glob=False) for name in ("paper", "ic"))
    nav = paper["value"] / paper["value"][0]
    yield block("section", tr("The record so far"))
    if paper.height == 1:
        yield block("text", tr("The paper account starts tonight."))
    else:
        figures = {
            "date": paper["date"][0],
            "own": percent(nav[-1] - 1, 2),
            "universe": percent(paper["universe"][-1] - 1, 2),
        }
        yield block(
            "text",
            tr(
                "Since {date} the paper account has returned {own} after costs, and its universe {universe}.", **figures
            ),
        )
        lines = [
            Line(tr("Paper account"), paper["date"], nav, {}),
            Line(tr("Universe"), paper["date"], paper["universe"], charts.UNIVERSE),
        ]
        if paper.height >= CHARTED_NIGHTS:
            yield chart(charts.lines([Plot(tr("NAV after costs"), lines)], 1, 1.7), "paper.parquet")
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
