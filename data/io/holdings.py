"""An account's positions and cash, from a file as a person or a broker saves it."""

import math
import re
from datetime import UTC, datetime
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

import polars as pl

from resgat.core.errors import InputError
from resgat.data.io.sheets import Sheet, cells, column_name, open_sheets
from resgat.data.io.tables import Schema, conform, refuse_rows

# In each list the first name that the file has counts. A broker's "available" shares leave out today's purchases.
SYMBOL = ["symbol", "证券代码", "股票代码", "代码", "ticker", "code", "ts_code", "instrument"]
SHARES = [
    "shares",
    "held",
    "股票余额",
    "证券数量",
    "持仓数量",
    "当前持仓",
    "股份余额",
    "参考持股",
    "实际数量",
    "持股数量",
]
SHARES += ["持仓", "股数", "数量", "quantity", "qty", "position"]
CASH = ["cash", "可用资金", "可用金额", "可用", "现金", "资金余额", "余额"]
WORTH = ["value", "market_value", "current_value", "amount", "市值", "最新市值", "金额"]
DATES, SIDES = ["date", "日期", "交易日期"], ["side", "direction", "方向", "买卖方向"]
CASH_ROW = r"(?i)^\W*(cash|cash & cash investments|cash balance|现金|可用资金|资金|人民币|cny|rmb|usd)\W*$"
LABELLED = r"([^\W\d][\w-]*?)\s*[:\uff1a ]\s*(-?\d(?:[\d,.]| \d{3}\b)*[万亿kKmM]?)"
COLUMNS: Schema = {"symbol": pl.String, **dict.fromkeys(["shares", "cash", "worth"], pl.Float64)}


class Holdings(NamedTuple):
    source: str
    positions: pl.DataFrame
    """`symbol, shares`, with the symbols as written."""
    cash: float | None
    saved: datetime | None


def read_holdings(path: str | Path | None, cash: float | None = None) -> Holdings | None:
    """`cash` takes the place of any that the file gives. With cash alone, the account holds no stock yet."""
    if cash is not None and not (math.isfinite(cash) and cash >= 0):
        raise InputError(f"The cash is {cash}. Give an amount of 0 or more.")
    if path is None:
        nothing = pl.DataFrame(schema={"symbol": pl.String, "shares": pl.Float64})
        return None if cash is None else Holdings("--cash", nothing, cash, None)
    path, source = Path(path).expanduser(), str(path)
    sheet = open_sheets(path, [*SYMBOL, *SHARES, "name", "证券名称"])[0]
    names = [column_name(name).partition("(")[0].rstrip("_") for name in sheet.header]
    places = {"symbol": SYMBOL, "shares": SHARES, "cash": CASH[:3], "worth": WORTH}
    found = {ours: next((names.index(name) for name in theirs if name in names), -1) for ours, theirs in places.items()}
    if min(found["symbol"], found["shares"]) < 0:
        raise InputError(f"{source} needs a header with the columns symbol and shares, or 证券代码 and 股票余额.")
    if re.search(r"(?i)手|万|千|lots?\b", sheet.header[found["shares"]]):
        raise InputError(f"{source} counts in lots or thousands. Give shares.")
    for n, name in enumerate(names):
        values = (
            cells(sheet)[str(n)].drop_nulls().cast(pl.String) if name in DATES + SIDES else pl.Series(dtype=pl.String)
        )
        if (name in DATES and values.n_unique() > 1) or values.str.contains("(?i)short|sell|空|卖").any():
            raise InputError(f"{source}: by its column '{name}', it is not one day's holdings, with shorts negative.")
    text = cells(sheet).select(pl.col(str(n)).alias(ours) for ours, n in found.items() if n >= 0)
    if text.schema["shares"] == pl.String:  # Nobody holds 1.2 shares as 1,200, nor as 1.200 between semicolons.
        thousands = r"\.(\d{3})\b" if sheet.separator == ";" else r",(\d{3})\b"
        text = text.with_columns(pl.col("shares").str.replace_all(thousands, "$1"))
    is_cash = pl.col("symbol").cast(pl.String).str.contains(CASH_ROW)
    text = text.with_columns(pl.when(is_cash).then(pl.col("^worth$")).name.keep())
    plain = pl.col(pl.String).exclude("symbol").str.replace(r"^\s*[$¥￥]|[股元]\s*$", "")
    rows = pl.concat(
        [pl.DataFrame(schema=COLUMNS), conform(text.with_columns(plain), COLUMNS, [], source)], how="diagonal"
    )
    positions, shares = (
        rows.filter(~is_cash.fill_null(False), pl.col("symbol").is_not_null() | pl.col("shares").is_not_null()),
        pl.col("shares"),
    )
    refuse_rows(
        positions,
        pl.col("symbol").is_null() | shares.is_null() | shares.is_infinite(),
        source,
        "give a symbol and its shares.",
    )
    if rows.filter(is_cash, (pl.col("shares") - pl.col("worth")).abs() > 1, pl.col("shares") != 0).height:
        raise InputError(f"{source}: a row of cash has shares and another value, as the stock CASH would. Remove it.")
    if cash is None:
        cash = _cash(
            sheet, rows.filter(is_cash).select(pl.coalesce("cash", "worth", "shares")).to_series(), rows["cash"]
        )
    saved = datetime.fromtimestamp(path.stat().st_mtime, UTC)
    return Holdings(source, positions.select("symbol", "shares"), cash, saved)


def _cash(sheet: Sheet, rows: pl.Series, column: pl.Series) -> float | None:
    """From a row named CASH, a column, or the summary that brokers put above the table."""
    amounts = rows.drop_nulls().to_list() or column.filter(column != 0).unique().to_list() or _summary(sheet)
    if len(amounts) > 1 or not all(0 <= amount < math.inf for amount in amounts):
        raise InputError(f"{sheet.source} gives the cash as {amounts}. Leave one amount of 0 or more, or give --cash.")
    return amounts[0] if amounts else None


def _summary(sheet: Sheet) -> list[float]:
    """Every amount under the first of the labels that occurs, beside it or in a small table of its own."""
    lines = [*(" ".join(row) for row in sheet.above), sheet.footer]
    pairs = [pair for line in lines for pair in re.findall(LABELLED, line)]
    for n, row in enumerate(sheet.above):
        below = takewhile(lambda other: len(other) == len(row), sheet.above[n + 1 :])  # noqa: B023
        pairs += [pair for other in below for pair in zip(row, other, strict=True) if re.match(r"-?\d", pair[1])]
    for label in CASH:
        if amounts := [text.strip(" ,") for name, text in pairs if column_name(name) == label]:
            return conform(pl.DataFrame({"cash": amounts}), COLUMNS, [], sheet.source)["cash"].unique().to_list()
    return []
