"""Orders in the layouts that brokers' terminals import."""

import csv
import hashlib
import io
from string import Formatter
from typing import Any, Literal

import polars as pl
from pydantic import Field, field_validator

from resgat.core.errors import InputError, suggest
from resgat.core.settings import Settings

FIELDS = ["symbol", "code", "exchange", "name", "side", "shares", "price", "id", "account", "date"]


class Template(Settings):
    columns: dict[str, str] = Field(min_length=1)
    """Each header with its cell, in which any of FIELDS may stand in braces."""
    buy: str
    sell: str
    exchanges: dict[str, str] = {}
    """The terminal's codes for SH, SZ and BJ. If any is given, an order for another exchange is refused."""
    encoding: Literal["utf-8", "utf-8-sig", "gbk"] = "utf-8"
    separator: Literal[",", ";", "\t"] = ","

    @field_validator("columns")
    @classmethod
    def _known_fields(cls, columns: dict[str, str]) -> dict[str, str]:
        for cell in columns.values():
            for _, name, spec, conversion in Formatter().parse(cell):
                if name is not None and (name not in FIELDS or spec or conversion):
                    raise ValueError(f"'{cell}' has a field that is not known. {suggest(name, FIELDS)}")
        return columns

    def uses(self, name: str) -> bool:
        return any(f"{{{name}}}" in cell for cell in self.columns.values())


def _template(header: str, cells: str, **rest: Any) -> Template:
    return Template(columns=dict(zip(header.split(","), cells.split(","), strict=True)), **rest)


TEMPLATES = {
    "ib": _template(
        "Action,Quantity,Symbol,SecType,Exchange,Currency,TimeInForce,OrderType,LmtPrice,BasketTag",
        "{side},{shares},{code},STK,SMART,USD,DAY,LMT,{price},resgat-{date}",
        buy="BUY",
        sell="SELL",
        exchanges={"": ""},
    ),
    "myquant": _template(
        "sid,account_id,symbol,volume,order_type,order_business(order_biz),price,comment",
        "{id},{account},{exchange}.{code},{shares},1,{side},{price},resgat",
        buy="1",
        sell="2",
        exchanges={"SH": "SHSE", "SZ": "SZSE"},
    ),
    "ptrade": _template(
        "股票代码,股票名称,委托数量,证券市场,相对权重,绝对权重(导入后自动计算\uff0c可不填),委托方式",
        "{code},{name},{shares},{exchange},1,,{side}",
        buy="10",
        sell="20",
        exchanges={"SH": "1", "SZ": "2"},
        encoding="gbk",
    ),
    "qmt": _template(
        "代码,市场,数量,相对权重,方向",
        "{code},{exchange},{shares},1,{side}",
        buy="0",
        sell="1",
        exchanges={"SH": "SH", "SZ": "SZ"},
        encoding="gbk",
    ),
}
UNCONFIRMED = ["ptrade", "qmt"]
"""Their side codes rest on one public script each."""


def order_file(orders: pl.DataFrame, template: Template, account: str, session: str) -> bytes:
    """`orders` are as in `orders.csv`, and `account` is the number at the broker."""
    text, seen = io.StringIO(), set()
    writer = csv.writer(text, delimiter=template.separator)
    writer.writerow(template.columns)
    for order in orders.iter_rows(named=True):
        code, exchange = _code(order["symbol"])
        if template.exchanges and exchange not in template.exchanges:
            raise InputError(f"The broker's layout has no code for the exchange of {order['symbol']}. Give another.")
        fields = {
            "symbol": _inert(order["symbol"]),
            "code": _inert(code),
            "exchange": template.exchanges.get(exchange, exchange),
            "name": _inert(order["name"] or ""),
            "side": template.buy if order["side"] == "buy" else template.sell,
            "shares": f"{order['shares']:.6f}".rstrip("0").rstrip("."),
            "price": f"{order['limit_price']:.2f}",
            "account": account,
            "date": session.replace("-", ""),
        }
        # A terminal skips an id that it has seen, so an order that is loaded twice is sent once.
        key = f"{order['account']} {order['after_sales']} {fields}"
        while key in seen:
            key += "+"
        seen.add(key)
        fields["id"] = hashlib.sha256(key.encode()).hexdigest()[:32]
        writer.writerow(cell.format_map(fields) for cell in template.columns.values())
    return text.getvalue().encode(template.encoding, "replace")


def _code(symbol: str) -> tuple[str, str]:
    """An A-share's digits and exchange. A ticker has no exchange, and a space before its class, as in BRK B."""
    code, _, exchange = symbol.partition(".")
    return (code, exchange) if code.isdigit() and exchange else (symbol.replace(".", " ").replace("-", " "), "")


def _inert(text: str) -> str:
    """Without a beginning that a spreadsheet would run as a formula."""
    return text.lstrip("=+-@\t\r ")
