"""The executions that a broker reports."""

import re
from collections.abc import Mapping
from datetime import UTC, date, datetime
from pathlib import Path
from typing import NamedTuple

from resgat.data.brokers.export import COLUMNS, Export, Line, date_of, read_export
from resgat.data.brokers.securities import Security, security_of
from resgat.data.brokers.statement import TRADES

SIGNED_PRICES = ["t._price", "tradeprice"]
"""Beside these, Interactive Brokers writes a sale as a negative quantity."""
NAMES = COLUMNS["fills"]
FEES = ["commission", "duty", "transfer_fee", "other_fees"]
NEEDS = "needs a header with the columns symbol, side, shares and price, or 证券代码, 操作, 成交数量 and 成交均价."
SIDE_CODES = {"order_type": {"23": 1, "24": -1}, "entrust_bs": {"1": 1, "2": -1}, "order_business": {"1": 1, "2": -1}}
SIDE_WORDS = {r"(?i)买|^(buy|bought|bot|b)$": 1, r"(?i)卖|^(sell|sold|sld|s|sshort|short)$": -1}
NO_TRADE = r"(?<!部)撤|废|红股|红利|股息|配号|入账|入帐|转存|转取|利息|指定|回购|申购|中签"
PRICE_SLACK = 0.01


class Fill(NamedTuple):
    place: str
    security: Security
    date: date | None
    shares: float
    """Negative for a sale."""
    value: float
    """Shares times price, signed alike."""
    fees: float | None
    """None if the file has no column of fees."""
    order: str


def read_fills(
    path: str | Path, currency: str = "CNY", columns: Mapping[str, str] | None = None, account: str = ""
) -> list[Fill]:
    """`columns` may also give the file's own codes as `buy` and `sell`."""
    columns = dict(columns or {})
    codes = {columns.pop(side): sign for side, sign in (("buy", 1), ("sell", -1)) if side in columns}
    export = read_export(Path(path).expanduser(), NAMES, ["shares", "price", "value", *FEES], columns, TRADES, NEEDS)
    fills, seen = [], set()
    for line in export.of_account(account)[0]:
        if re.search(NO_TRADE, export.text(line, "side") + export.text(line, "status")):
            continue
        if export.text(line, "id").strip("0") and tuple(line.row.cells) in seen:
            raise line.row.refusal("it repeats an execution. Export the file again.")
        seen.add(tuple(line.row.cells))
        if (shares := export.shares_in(line, line.column(export.names["shares"]))) is None:
            raise line.row.refusal("it gives no shares. Correct it, or remove it.")
        if shares:
            fills.append(_fill(export, line, abs(shares) * _sign(export, line, shares, codes), currency))
    return fills


def _fill(export: Export, line: Line, shares: float, currency: str) -> Fill:
    security, price, value = (
        security_of(export, line, currency),
        export.number(line, "price"),
        export.number(line, "value"),
    )
    if not price and not value:
        raise line.row.refusal("it gives no price. Correct it, or name the column as nightly.fill_columns.price.")
    # The value is exact, where an average price has been rounded. Bonds and foreign stocks have other units.
    if value and price and abs(abs(value / shares) / price - 1) > PRICE_SLACK and _is_stock(security):
        raise line.row.refusal(f"{abs(shares):,.0f} shares at {price} are not {abs(value):,.2f}. Check the columns.")
    paid = [abs(export.number(line, name) or 0.0) for name in FEES if line.column(export.names[name])]
    signed = shares * abs(value / shares if value else price or 0.0)
    day, order = _day(export.text(line, "date"), line), export.text(line, "order")
    return Fill(line.row.place, security, day, shares, signed, sum(paid) if paid else None, order)


def _is_stock(security: Security) -> bool:
    return not security.is_other and not re.match(r"(1\d|20)\d{4}", security.symbol)


def _sign(export: Export, line: Line, shares: float, codes: Mapping[str, int]) -> int:
    column, side = line.column(export.names["side"]), export.text(line, "side")
    if not column and line.column(SIGNED_PRICES):
        return 1 if shares > 0 else -1
    codes = codes or SIDE_CODES.get(column or "", {})
    signs = [codes[side]] if side in codes else [sign for words, sign in SIDE_WORDS.items() if re.search(words, side)]
    if len(signs) != 1 or (shares < 0 < signs[0]):
        raise line.row.refusal(
            f"'{side}' does not tell a purchase from a sale. Give side, buy and sell in nightly.fill_columns."
        )
    return signs[0]


def _day(text: str, line: Line) -> date | None:
    if re.fullmatch(r"1\d{9}", text):  # xtquant counts seconds. Neither market trades across midnight in UTC.
        return datetime.fromtimestamp(int(text), UTC).date()
    is_time = re.fullmatch(r"\d\d?:\d\d(:[\d.]+)?", text) or (
        line.column(NAMES["date"]) == "成交时间" and len(text) < 8
    )
    return None if is_time else date_of(text, line.row)
