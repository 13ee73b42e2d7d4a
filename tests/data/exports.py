"""An account and its executions as terminals export them. Each function returns rows of text."""

import csv
import io
from datetime import UTC, datetime, time
from decimal import Decimal
from typing import NamedTuple


class Held(NamedTuple):
    symbol: str
    shares: int
    price: Decimal
    bought: int = 0
    sold: int = 0
    pledged: int = 0

    @property
    def code(self):
        return self.symbol[:6]

    @property
    def value(self):
        return self.shares * self.price

    @property
    def sellable(self):
        return self.shares - self.bought - self.pledged

    @property
    def yesterday(self):
        return self.shares - self.bought + self.sold


class Execution(NamedTuple):
    number: int
    order: int
    symbol: str
    buys: bool
    shares: int
    price: Decimal
    commission: Decimal
    duty: Decimal
    transfer_fee: Decimal

    @property
    def value(self):
        return self.shares * self.price

    @property
    def fees(self):
        return self.commission + self.duty + self.transfer_fee


def _by_exchange(row, shanghai, shenzhen):
    return shanghai if row.symbol.endswith("SH") else shenzhen


def tonghuashun(held, cash, day):
    total = sum(row.value for row in held)
    rows = [["币种", "资金余额", "可用金额", "股票市值", "总资产"], ["人民币", cash, cash, total, cash + total], []]
    rows.append(["操作", "证券代码", "证券名称", "股票余额", "可用余额", "冻结数量", "市价", "市值", "交易市场", ""])
    for row in held:
        market, counts = _by_exchange(row, "上海A股", "深圳A股"), [row.shares, row.sellable, row.shares - row.sellable]
        rows.append(["", f'="{row.code}"', "某股", *counts, f"{row.price:.3f}", f"{row.value:.3f}", market, ""])
    return rows


def before_clearing(held, cash, day):
    """The balance is still yesterday's, and sold-out stocks are still listed."""
    rows = [[f"人民币: 余额:0.00  可用:{cash}  参考市值:{sum(row.value for row in held)}"], ["-" * 40]]
    rows.append(["证券名称", "证券代码", "参考持股", "可用股份", "当前价", "最新市值"])
    rows[-1] += ["在途股份(买入成交)", "股份余额", "卖出成交数量"]
    for row in held:
        rows.append(
            ["某股", row.code, row.shares, row.sellable, row.price, row.value, row.bought, row.yesterday, row.sold]
        )
    return rows


def qmt(held, cash, day):
    rows = [["资金账号", "市场", "证券代码", "证券名称", "当前拥股", "可用数量", "市值"]]
    return rows + [
        ["8880001", _by_exchange(row, "沪市", "深市"), row.code, "某股", row.shares, row.sellable, row.value]
        for row in held
    ]


def xtquant(held, cash, day):
    rows = [["account_id", "stock_code", "volume", "can_use_volume", "market_value", "yesterday_volume"]]
    return rows + [["8880001", row.symbol, row.shares, row.sellable, row.value, row.yesterday] for row in held]


def ptrade(held, cash, day):
    rows = [["sid", "amount", "enable_amount", "last_sale_price", "cost_basis"]]
    return rows + [[row.symbol.replace(".SH", ".SS"), row.shares, row.sellable, row.price, 1] for row in held]


def _statement(day):
    return [
        ["Statement", "Header", "Field Name", "Field Value"],
        ["Statement", "Data", "Period", f"{day:%B} {day.day}, {day.year}"],
        ["Account Information", "Header", "Field Name", "Field Value"],
        ["Account Information", "Data", "Base Currency", "USD"],
    ]


def interactive_brokers(held, cash, day, currency="CNH"):
    rows = [*_statement(day), ["Cash Report", "Header", "Currency Summary", "Currency", "Total"]]
    rows += [["Cash Report", "Data", "Ending Cash", *pair] for pair in [("Base Currency Summary", 7), (currency, cash)]]
    table = [
        ["Header", "DataDiscriminator", "Asset Category", "Currency", "Symbol", "Quantity", "Close Price", "Value"]
    ]
    for row in held:
        symbol = row.symbol.removesuffix(".SH").removesuffix(".SZ")
        table += [
            ["Data", kind, "Stocks", currency, symbol, row.shares, row.price, row.value] for kind in ("Summary", "Lot")
        ]
    table.append(["Total", "", "Stocks", currency, "", "", "", sum(row.value for row in held)])
    return rows + [["Open Positions", *row] for row in table]


def by_hand(held, cash, day):
    return [["symbol", "shares"], *([row.symbol, row.shares] for row in held), ["CASH", cash]]


def tonghuashun_fills(executions, day):
    rows = [
        ["成交日期", "证券代码", "操作", "成交数量", "成交均价", "成交金额", "成交编号", "手续费", "印花税", "过户费"]
    ]
    for row in executions:
        rows.append([f"{day:%Y%m%d}", f'="{row.symbol[:6]}"', "证券买入" if row.buys else "证券卖出", row.shares])
        rows[-1] += [row.price, row.value, row.number, row.commission, row.duty, row.transfer_fee]
    return rows


def qmt_fills(executions, day):
    rows = [["成交时间", "证券代码", "市场", "买卖标记", "成交数量", "成交价格", "合同编号"]]
    for row in executions:
        market, side = _by_exchange(row, "沪市", "深市"), "限价买入" if row.buys else "限价卖出"
        rows.append(["10:30:00", row.symbol[:6], market, side, row.shares, row.price, row.order])
    return rows


def xtquant_fills(executions, day):
    rows, when = [["stock_code", "order_type", "traded_time", "traded_volume", "traded_price", "order_id"]], time(2, 30)
    stamp = int(datetime.combine(day, when, UTC).timestamp())
    return rows + [[row.symbol, 23 if row.buys else 24, stamp, row.shares, row.price, row.order] for row in executions]


def ptrade_fills(executions, day):
    rows = [["stock_code", "entrust_bs", "business_amount", "business_price", "entrust_no"]]
    for row in executions:
        side = [1, row.shares] if row.buys else [2, -row.shares]
        rows.append([row.symbol.replace(".SH", ".SS"), *side, row.price, row.order])
    return rows


def interactive_brokers_fills(executions, day):
    table = [
        ["Header", "DataDiscriminator", "Asset Category", "Currency", "Symbol", "Date/Time", "Quantity", "T. Price"]
    ]
    table[0] += ["Proceeds", "Comm/Fee"]
    for row in executions:
        sign = 1 if row.buys else -1
        table.append(["Data", "Order", "Stocks", "CNH", row.symbol[:6], f"{day}, 10:30:00", f"{sign * row.shares:,}"])
        table[-1] += [row.price, -sign * row.value, -row.fees]
    return _statement(day) + [["Trades", *row] for row in [*table, ["Total", "", "Stocks", "CNH"]]]


class Terminal(NamedTuple):
    holdings: object
    fills: object
    separator: str = ","
    encoding: str = "utf-8"
    gives_cash: bool = True


TERMINALS = {
    "tonghuashun": Terminal(tonghuashun, tonghuashun_fills, "\t", "gbk"),
    "before_clearing": Terminal(before_clearing, tonghuashun_fills, "\t", "gbk"),
    "qmt": Terminal(qmt, qmt_fills, encoding="gbk", gives_cash=False),
    "xtquant": Terminal(xtquant, xtquant_fills, gives_cash=False),
    "ptrade": Terminal(ptrade, ptrade_fills, gives_cash=False),
    "interactive_brokers": Terminal(interactive_brokers, interactive_brokers_fills, encoding="utf-8-sig"),
}


def as_bytes(rows, separator=",", encoding="utf-8", line_end="\r\n"):
    text = io.StringIO()
    for row in rows:
        if any(str(cell).startswith('="') for cell in row):
            text.write(separator.join(f'"{cell}"' if separator in str(cell) else str(cell) for cell in row) + line_end)
        else:
            csv.writer(text, delimiter=separator, lineterminator=line_end).writerow(row)
    return text.getvalue().encode(encoding)
