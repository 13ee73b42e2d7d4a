"""From target weights and an account to orders. The ledger sizes them, and cuts them as it would at their limits."""

from typing import NamedTuple

import numpy as np
import polars as pl

from resgat.backtest import ledger
from resgat.backtest.account import Account
from resgat.backtest.exchange import HALF_CENT, Exchange, Quotes, tomorrows_limits
from resgat.data.io.holdings import Holdings
from resgat.data.symbols import spelt_as
from resgat.data.universes import listed_between

NO_DATA, BELOW_LOT = "no_data", "below_lot"
MAX_IDLE, MAX_DRIFT = 0.05, 0.25
"""As shares of the account. Between rebalances, prices alone seldom take it so far from its targets."""


class OrderSheet(NamedTuple):
    """One night's instructions for one account."""

    orders: pl.DataFrame
    blocked: pl.DataFrame
    holdings: pl.DataFrame
    value: float
    cash: float
    limits: np.ndarray
    """By stock: the limit price of its order."""


def account_of(holdings: Holdings, exchange: Exchange) -> tuple[Account, pl.DataFrame]:
    """The user's account, and the positions in it that the data does not know."""
    symbols, account = exchange.panel.symbols, Account.opened(len(exchange.panel.symbols), holdings.cash or 0.0)
    positions = holdings.positions.with_columns(spelt_as(holdings.positions["symbol"], symbols))
    positions = positions.group_by("symbol", maintain_order=True).sum().filter(pl.col("shares") != 0)
    known = pl.col("symbol").is_in(symbols)
    for symbol, shares in positions.filter(known).rows():
        account.book.shares[symbols.index(symbol)] = shares
    return account, positions.filter(~known)


def order_sheet(
    exchange: Exchange,
    day: int,
    account: Account,
    targets: np.ndarray,
    due: bool,
    band: float,
    next_session: np.datetime64,
) -> OrderSheet:
    """It leaves the orders with the account. An account that has missed a rebalance makes up for it."""
    exchange = exchange.in_whole_lots()
    panel, quotes, book, close = exchange.panel, exchange.quotes, account.book, exchange.quotes.close[day]
    terms = exchange.terms._replace(slippage=0.0, impact=0.0)
    value, names = ledger.net_value(quotes, day, book), panel.names_on(exchange.days[day])
    weights = ledger.position_values(book.shares, close, quotes.written_down[day]) / (value if value > 0 else np.inf)
    idle, drift = np.abs(targets).sum() - np.abs(weights[targets != 0]).sum(), np.abs(weights - targets).sum()
    rebalance, halted = due or idle > MAX_IDLE or drift > MAX_DRIFT, ~panel.traded[exchange.days[day]]
    wanted = ledger.size_orders(quotes, terms, day, book, targets, rebalance)
    upper, lower = tomorrows_limits(exchange, day, next_session)
    dearest = np.fmin(
        np.maximum(np.floor(close * (1 + band) * 100 + 1e-6) / 100, np.ceil(close * 100 - 1e-6) / 100), upper
    )
    cheapest = np.fmax(
        np.minimum(np.ceil(close * (1 - band) * 100 - 1e-6) / 100, np.floor(close * 100 + 1e-6) / 100), lower
    )
    limits = np.where(wanted > 0, dearest, cheapest)

    trial = Account.opened(len(close), 0.0)
    trial.book.shares[:], trial.book.cash[:] = book.shares, book.cash
    tomorrow = _at_prices(quotes, day, np.where(halted, np.nan, limits))
    if panel.restricted is not None:
        tomorrow.barred[:] |= listed_between(panel.restricted, np.array([next_session]), panel.symbols)
    ledger.step(tomorrow, terms, 1, trial.book, wanted, trial.journal)
    account.targets, account.orders = targets, trial.journal.filled.copy()

    reasons = np.array([*ledger.REASONS, ""], object)[trial.journal.reason]
    reasons[(wanted == 0) & (book.shares == 0) & (targets != 0) & quotes.member[day] & rebalance] = BELOW_LOT
    reasons[(reasons == BELOW_LOT) & ~quotes.buyable[day]] = ledger.REASONS[ledger.RESTRICTED]
    reasons[(reasons == "cash") & (account.orders != 0)] = ""  # Nearly every purchase is trimmed a little.
    stocks = pl.DataFrame(
        {
            "symbol": panel.symbols,
            "name": pl.Series([names.get(symbol) for symbol in panel.symbols], dtype=pl.String),
            "side": np.where(np.where(wanted != 0, wanted, targets) > 0, "buy", "sell"),
            "shares": np.abs(account.orders),
            "reference_price": close.round(4),
            "limit_price": limits,
            "value": (np.abs(account.orders) * close).round(2),
            "held": book.shares,
            "weight": weights,
            "target_weight": targets,
            "limit_up": upper,
            "limit_down": lower,
            "wanted": np.abs(wanted),
            "reason": pl.Series(reasons.tolist(), dtype=pl.String),
        },
        nan_to_null=True,
    )
    orders = stocks.filter(pl.col("shares") > 0).sort("side", "value", "symbol", descending=[True, True, False])
    blocked = stocks.filter(pl.col("reason") != "").select(
        "symbol", "name", "side", "wanted", "reason", ordered="shares"
    )
    held = stocks.filter(pl.col("held") != 0).sort("weight", "symbol", descending=[True, False])
    holdings = held.select("symbol", "name", "held", "reference_price", "weight", "target_weight")
    cash = float(book.cash[ledger.BALANCE] - book.cash[ledger.OWED])
    return OrderSheet(orders.drop("wanted", "reason", "weight"), blocked, holdings, value, cash, limits)


def with_unknown_symbols(sheet: OrderSheet, unknown_symbols: pl.DataFrame) -> OrderSheet:
    """Positions without bars cannot be valued. They are left alone."""
    rows = unknown_symbols.select("symbol", wanted=0.0, reason=pl.lit(NO_DATA), ordered=0.0)
    return sheet._replace(blocked=pl.concat([sheet.blocked, rows], how="diagonal"))


def fill_on_paper(exchange: Exchange, day: int, account: Account, limits: np.ndarray) -> None:
    """The ledger's fills, but for orders whose limit price the market never offered."""
    price, bound = exchange.quotes.price[day], limits / exchange.quotes.split_ratio[day]
    account.orders[np.where(account.orders > 0, price > bound + HALF_CENT, price < bound - HALF_CENT)] = 0.0
    account.fill(exchange.in_whole_lots(), day)


def _at_prices(quotes: Quotes, day: int, prices: np.ndarray) -> Quotes:
    """This close, and a next day on which these prices are on offer and nothing else changes."""
    twice = quotes.part(np.array([day, day]), np.arange(len(prices)))
    free = np.full_like(twice.price, np.nan)
    return twice._replace(price=np.array([prices, prices]), upper=free, lower=free, split_ratio=np.ones_like(free))
