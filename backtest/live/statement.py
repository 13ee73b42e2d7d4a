"""A broker's holdings, matched to the data's stocks and checked against their own prices and values."""

from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from typing import NamedTuple

import numpy as np
import polars as pl

from resgat.backtest.exchange import HALF_CENT, Exchange
from resgat.core.errors import InputError
from resgat.core.notes import Note
from resgat.data.brokers.holdings import VALUE_SLACK, Holdings, Position, is_worth
from resgat.data.brokers.securities import stock_finder
from resgat.data.panel import Panel

NO_DATA, OTHER_MARKET, LEFT_ALONE = "no_data", "other_market", "left_alone"
ALONE_COLUMNS = pl.Schema(
    {"symbol": pl.String, "name": pl.String, "held": pl.Float64, "value": pl.Float64, "reason": pl.String}
)
FAR_FROM_CLOSE, NEAR_CLOSE = 1.5, 0.02
MOST_PRICES, FEW_PRICES, EARLIER_DAYS = 0.8, 3, 250


class Statement(NamedTuple):
    """Arrays are by stock, and of the part that is managed."""

    shares: np.ndarray
    unavailable: np.ndarray
    bought: np.ndarray
    """Today, as far as the file tells."""
    cash: float | None
    alone: pl.DataFrame
    """The other holdings, with the reason."""
    spared: np.ndarray
    """The stocks that the user leaves alone, held or not."""
    matched: list[tuple[Position, int]]
    """The file's managed rows, each with its stock."""


def statement_of(holdings: Holdings, exchange: Exchange, leave_alone: Sequence[str]) -> Statement:
    panel, close = exchange.panel, exchange.quotes.close[-1]
    find, spared = stock_finder(panel.symbols, panel.renamed), np.zeros(len(close), bool)
    spared[[stock for stock in map(find, leave_alone) if stock is not None]] = True
    is_named = stock_finder(leave_alone, {})
    counts, alone, matched = np.zeros((3, len(close))), [], []
    for position in (position for position in holdings.positions if position.shares):
        symbol, is_other, _ = position.security
        stock, value = None if is_other else find(symbol), position.value
        if stock is None or not close[stock]:
            value = position.shares * position.price if value is None and position.price and not is_other else value
            reason = LEFT_ALONE if is_named(symbol) is not None else OTHER_MARKET if is_other else NO_DATA
            alone.append((symbol, position.name, position.shares, value, reason))
        elif spared[stock]:
            alone.append(
                (panel.symbols[stock], position.name, position.shares, position.shares * close[stock], LEFT_ALONE)
            )
        elif not exchange.market.shorts and (position.shares < 0 or position.shares % 1):
            raise InputError(f"{position.place}: a negative or fractional holding of an A-share. Give whole shares.")
        else:
            counts[:, stock] += position.shares, position.unavailable, position.bought or 0.0
            matched.append((position, stock))
    table = pl.DataFrame(alone, ALONE_COLUMNS, orient="row")
    return Statement(counts[0], counts[1], counts[2], holdings.cash, table, spared, matched)


def misspelt(leave_alone: Sequence[str], statement: Statement, panel: Panel) -> Iterator[Note]:
    """Symbols to leave alone that name nothing, though they are close to a holding, which would then be sold."""
    find, held = stock_finder(panel.symbols, panel.renamed), stock_finder(statement.alone["symbol"].to_list(), {})
    words = {
        word: panel.symbols[stock]
        for position, stock in statement.matched
        for word in (panel.symbols[stock], panel.symbols[stock].partition(".")[0], position.name)
    }
    for symbol in leave_alone:
        if (
            find(symbol) is None
            and held(symbol) is None
            and (near := get_close_matches(symbol.upper(), words, 1, 0.75))
        ):
            yield Note("leave_alone_unknown", written=symbol, symbol=words[near[0]])


def doubts_in(holdings: Holdings, statement: Statement, panel: Panel, expected: np.ndarray) -> Iterator[Note]:
    """What the file itself gives cause for. `expected` are the stocks that the account held or ordered last night."""
    closes, names = panel.last_close[-1], panel.names_on(len(panel.dates) - 1)
    for position, stock in statement.matched:
        row, price, value = {"place": position.place, "symbol": panel.symbols[stock]}, _price(position), position.value
        if position.price and value is not None and not is_worth(position.shares, position.price, value):
            yield Note(
                "value_differs", **row, shares=round(position.shares), price=position.price, value=f"{value:,.2f}"
            )
        elif price and panel.traded[-1, stock] and not 1 / FAR_FROM_CLOSE < price / closes[stock] < FAR_FROM_CLOSE:
            yield Note("price_far_off", **row, price=f"{price:.2f}", close=f"{closes[stock]:.2f}")
        same_name = bool(position.name) and position.name.replace(" ", "") == _plain(names.get(row["symbol"], ""))
        same_price = bool(price) and abs(price / closes[stock] - 1) < NEAR_CLOSE
        if position.security.is_doubtful and not (same_name or same_price or expected[stock]):
            yield Note("code_cut", **row)
    listed = sum(position.value or 0.0 for position in holdings.positions)
    has_values = all(position.value is not None for position, _ in statement.matched)
    if (total := holdings.total) is not None:
        listed = listed if has_values else statement.shares @ np.nan_to_num(closes) + statement.alone["value"].sum()
        slack, apart = (
            (VALUE_SLACK / 10 if has_values else NEAR_CLOSE) * abs(total) + 1,
            float(statement.alone["value"].abs().sum()),
        )
        if not -slack - apart <= total - listed <= slack:  # A broker may leave repos and foreign holdings out.
            yield Note("total_differs", total=f"{total:,.2f}", listed=f"{listed:,.2f}")
    agreement = _agreement(statement, panel)
    if len(agreement) and agreement.max() >= MOST_PRICES > agreement[-1]:
        yield Note("prices_old", date=panel.dates[-len(agreement) + np.flatnonzero(agreement == agreement.max())[-1]])


def are_closing_prices(statement: Statement, panel: Panel) -> bool:
    """If not, the holdings or the bars were saved while the market was open."""
    agreement = _agreement(statement, panel)
    return not len(agreement) or agreement[-1] >= 0.5


def _agreement(statement: Statement, panel: Panel) -> np.ndarray:
    """For each of the latest days, the share of the file's prices that are its closes. Empty if there are too few."""
    priced = [(price, stock) for position, stock in statement.matched if (price := _price(position))]
    if len(priced) < FEW_PRICES:
        return np.empty(0)
    prices, stocks = map(np.array, zip(*priced, strict=True))
    return (np.abs(panel.last_close[-EARLIER_DAYS:, stocks] - prices) < HALF_CENT).mean(axis=1)


def _price(position: Position) -> float:
    return position.price or (position.value or 0.0) / position.shares


def _plain(name: str) -> str:
    return pl.Series([name]).str.normalize("NFKC")[0].replace(" ", "")
