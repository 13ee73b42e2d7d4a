"""A broker for A-shares that rejects what the exchange would, and a desk that follows the manual.

It shares no code with the product, and counts money in decimals.
"""

import csv
import math
import random
from collections import Counter
from datetime import date
from decimal import ROUND_HALF_UP, Decimal
from pathlib import Path
from typing import NamedTuple

import polars as pl

from tests.data.exports import TERMINALS, Execution, Held, as_bytes

CENT = Decimal("0.01")


def cents(amount):
    return Decimal(str(amount)).quantize(CENT, ROUND_HALF_UP)


class Order(NamedTuple):
    symbol: str
    buys: bool
    shares: int
    limit: Decimal
    """The worst price at which it may fill."""
    price: Decimal
    """That at which it is first sent."""


class Rejected(Exception):
    pass


def announced_ex_dates(bars):
    """A table of actions that gives each ex-rights price of the bars. Splits come in steps of 0.05."""
    rows, before = [], pl.col("close").shift().over("symbol")
    changed = (
        bars.sort("date").with_columns(before=before).filter((pl.col("before") - pl.col("pre_close")).abs() > 0.005)
    )
    for day, symbol, close, price in changed["date", "symbol", "before", "pre_close"].rows():
        most = close / (price - 0.005)
        ratio = math.floor(most * 20) / 20 if most >= 1.1 else 1.0
        rows.append((day, symbol, "dividend", None, max(round(close - price * ratio, 3), 0.0)))
        rows += [(day, symbol, "split", ratio, None)] * (ratio != 1)
    schema = {"date": pl.Date, "symbol": pl.String, "action": pl.String, "ratio": pl.Float64, "cash": pl.Float64}
    return pl.DataFrame(rows, schema, orient="row")


class Market:
    """Each day's bars, with the volatility and mean volume of the 20 sessions before it."""

    def __init__(self, bars, first):
        self.actions = announced_ex_dates(bars)
        bars = bars.sort("date").with_columns(session=pl.col("date").rank("dense").cast(pl.Int64))
        trailing = {
            "square": (pl.col("close") / pl.col("pre_close") - 1) ** 2,
            "usual": pl.col("volume") / pl.col("adj_factor"),
        }
        means = {name: e.rolling_mean_by("session", "20i").shift().over("symbol") for name, e in trailing.items()}
        rows = bars.with_columns(**means).filter(pl.col("date") >= first).partition_by("date", as_dict=True)
        self.days = {day: {bar["symbol"]: bar for bar in part.to_dicts()} for (day,), part in rows.items()}


class Broker:
    def __init__(self, market, cash, impact=0.0, slippage=0.0, noise=0.0, seed=0):
        self.market, self.cash, self.costs, self.random = (
            market,
            cents(cash),
            (impact, slippage, noise),
            random.Random(seed),
        )
        self.shares, self.pledged, self.closes, self.counts = Counter(), Counter(), {}, Counter()

    def open(self, day):
        self.day, self.bars, self.executions, self.live = day, self.market.days[day], [], []
        self.bought, self.sold, self.raised = Counter(), Counter(), Decimal(0)
        self.sellable = self.shares - self.pledged  # Bonus shares are listed on the day after.
        for _, symbol, action, ratio, cash in self.market.actions.filter(date=day).rows():
            self.counts[action] += bool(self.shares[symbol])
            if action == "dividend":
                self.cash += cents(self.shares[symbol] * Decimal(str(cash)))
            else:
                extra = int(self.shares[symbol] * Decimal(str(ratio))) - self.shares[symbol]
                self.shares[symbol] += extra
        self.closes |= {symbol: cents(bar["close"]) for symbol, bar in self.bars.items()}

    @property
    def value(self):
        return self.cash + sum(shares * self.closes[symbol] for symbol, shares in self.shares.items())

    def limits(self, symbol):
        bar = self.bars[symbol]
        is_wide = symbol.startswith("688") or (symbol.startswith("30") and self.day >= date(2020, 8, 24))
        move = Decimal(20 if is_wide else 5 if bar["is_st"] else 10) / 100
        return cents(cents(bar["pre_close"]) * (1 - move)), cents(cents(bar["pre_close"]) * (1 + move))

    def quote(self, symbol):
        return cents(self.bars[symbol]["open"])

    def submit(self, order):
        """Cash and shares stay frozen until `match`."""
        symbol, buys, shares, limit, price = order
        is_star, held, quote = symbol.startswith("688"), self.shares[symbol], self.quote(symbol)
        offered = sum(other.shares for other in self.live if other.symbol == symbol and not other.buys)
        if not 0 < shares <= (100_000 if is_star else 300_000 if symbol.startswith("30") else 1_000_000):
            raise Rejected("size")
        if not buys and shares + offered > held:
            raise Rejected("not held")
        if not buys and shares + offered > self.sellable[symbol]:
            raise Rejected("T+1")
        is_rest = not buys and (shares == held - offered if is_star else shares % 100 == (held - offered) % 100)
        if (shares < 200 if is_star else shares % 100) and not is_rest:
            raise Rejected("lots")
        lowest, highest = self.limits(symbol)
        if not all(lowest <= each <= highest and each == cents(each) for each in (price, limit)):
            raise Rejected("limits")
        if price > cents(quote * Decimal("1.02")) if buys else price < cents(quote * Decimal("0.98")):
            raise Rejected("cage")
        purchases = [other for other in [*self.live, order] if other.buys]
        if buys and sum(o.shares * o.limit + sum(self._fees(o.shares * o.limit, True)) for o in purchases) > self.cash:
            raise Rejected("cash")
        self.live.append(order)
        self.counts["orders"] += 1

    def match(self):
        """A stock's orders fill at its VWAP, moved by their joint impact. A quarter of them fill only in part."""
        sizes = [order.shares if self.random.random() < 0.75 else self._part(order.shares) for order in self.live]
        totals = Counter()
        for order, size in zip(self.live, sizes, strict=True):
            totals[order.symbol] += size
        prices = {order.symbol: self._price(order, totals[order.symbol]) for order in self.live}
        for order, size in zip(self.live, sizes, strict=True):
            bar, price = self.bars[order.symbol], prices[order.symbol]
            is_within = price <= order.limit if order.buys else price >= order.limit
            if is_within and bar["low"] < price < bar["high"]:
                self._execute(order, size, price)
                self.counts["partly" if size < order.shares else "filled"] += 1
        self.live = []

    def export(self, name, folder):
        """Returns the options with which a user would run the night."""
        terminal, holdings, fills = TERMINALS[name], Path(folder, "holdings.txt"), Path(folder, "fills.txt")
        held = [
            Held(symbol, shares, self.closes[symbol], self.bought[symbol], self.sold[symbol], self.pledged[symbol])
            for symbol, shares in self.shares.items()
            if shares or self.sold[symbol]
        ]
        holdings.write_bytes(
            as_bytes(terminal.holdings(held, self.cash, self.day), terminal.separator, terminal.encoding)
        )
        fills.write_bytes(as_bytes(terminal.fills(self.executions, self.day), terminal.separator, terminal.encoding))
        return {"holdings": holdings, "fills": fills, "cash": None if terminal.gives_cash else float(self.cash)}

    def _part(self, shares):
        return (
            self.random.randint(1, shares)
            if self.random.random() < 0.2
            else self.random.randint(1, shares // 100 or 1) * min(shares, 100)
        )

    def _price(self, order, shares):
        bar, (impact, slippage, noise) = self.bars[order.symbol], self.costs
        move = slippage + impact * math.sqrt(bar["square"] * shares / (bar["usual"] * bar["adj_factor"]))
        move += self.random.gauss(0, noise)
        return bar["amount"] / bar["volume"] * (1 + move if order.buys else 1 - move)

    def _execute(self, order, shares, price):
        """In two executions, at the cents on either side of the price."""
        lower = Decimal(math.floor(price * 100)) / 100
        dearer = round(shares * (price - float(lower)) * 100)
        parts = [(size, at) for size, at in [(shares - dearer, lower), (dearer, lower + CENT)] if size]
        value = sum(size * at for size, at in parts)
        fees, number = self._fees(value, order.buys), len(self.executions) + 1
        for n, (size, at) in enumerate(parts):
            charged = fees if n == 0 else [Decimal(0)] * 3
            self.executions.append(Execution(number + n, number, order.symbol, order.buys, size, at, *charged))
        self.cash += (-value if order.buys else value) - sum(fees)
        self.shares[order.symbol] += shares if order.buys else -shares
        (self.bought if order.buys else self.sold)[order.symbol] += shares
        if not order.buys:
            self.raised += value - sum(fees)
            self.sellable[order.symbol] -= shares

    def _fees(self, value, buys):
        duty = 0 if buys else value / 1000
        return [cents(max(value * Decimal("0.0003"), 5)), cents(duty), cents(value * Decimal("0.00002"))]


def work_orders(broker, folder):
    """The desk. Stock, side, size and limit come from the MyQuant baskets, and the rest from `orders.csv`."""

    def rows(name):
        with Path(folder, name).open(encoding="utf-8-sig") as file:
            return list(csv.DictReader(file))

    def send(pairs):
        for line, row in pairs:
            exchange, code = line["symbol"].split(".")
            symbol, buys = f"{code}.{exchange[:2]}", line["order_business(order_biz)"] == "1"
            if symbol in broker.bars and Decimal(row["after_sales"]) <= broker.raised:
                limit, quote, cage = Decimal(line["price"]), broker.quote(symbol), Decimal(row["cage_price"])
                is_inside = quote >= cage if buys else quote <= cage
                broker.submit(Order(symbol, buys, int(line["volume"]), limit, limit if is_inside else quote))
                broker.counts["waited"] += Decimal(row["after_sales"]) > 0
                broker.counts["caged"] += not is_inside
        broker.match()

    first, later, orders = rows("basket.csv"), rows("basket_after_sales.csv"), rows("orders.csv")
    assert len({line["sid"] for line in first + later}) == len(orders)
    broker.counts["pieces"] += len(orders) - len({row["symbol"] for row in orders})
    send(zip(first, orders[: len(first)], strict=True))
    send(zip(later, orders[len(first) :], strict=True))
