"""From target weights and an account to orders. The ledger sizes them, and cuts them as it would at their limits."""

from datetime import date
from typing import NamedTuple

import numpy as np
import polars as pl

from resgat.allocation.placing import FEE_ROUNDING, in_lots, ready_to_place
from resgat.backtest import ledger
from resgat.backtest.account import Account
from resgat.backtest.exchange import HALF_CENT, Exchange, Quotes, tomorrows_limits
from resgat.data.actions import ex_rights
from resgat.data.markets import to_cents
from resgat.data.universes import listed_between

BELOW_LOT, LOCKED, EX_RIGHTS = "below_lot", "locked", "ex_rights"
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
    """By stock: the limit price of its order, for today's shares."""


def order_sheet(
    exchange: Exchange,
    day: int,
    account: Account,
    due: bool,
    band: float,
    session: date,
    locked: np.ndarray | None = None,
) -> OrderSheet:
    """Orders for `session` towards the account's targets, which are also left with it. `locked` shares are not sold.

    An account that lies idle or far from its targets is traded back to them, even if no rebalance is `due`.
    """
    exchange = exchange.in_whole_lots()
    panel, quotes, book, close = exchange.panel, exchange.quotes, account.book, exchange.quotes.close[day]
    terms, targets = exchange.terms._replace(slippage=0.0, impact=0.0), account.targets
    value, names = ledger.net_value(quotes, day, book), panel.names_on(exchange.days[day])
    weights = ledger.position_values(book.shares, close, quotes.written_down[day]) / (value if value > 0 else np.inf)
    idle, drift = np.abs(targets).sum() - np.abs(weights[targets != 0]).sum(), np.abs(weights - targets).sum()
    rebalance, halted = due or idle > MAX_IDLE or drift > MAX_DRIFT, ~panel.traded[exchange.days[day]]

    split, dividend, goes_ex = ex_rights(panel.actions, panel.symbols, session)
    reference = np.where(goes_ex, to_cents((close - dividend) / split) / 100, close)
    upper, lower = tomorrows_limits(exchange, day, np.datetime64(session), np.where(close > 0, reference, np.nan))
    wanted = ledger.size_orders(quotes, terms, day, book, targets, rebalance)
    limits = _limit_prices(wanted, reference, band, upper, lower)
    locked = np.zeros(len(close)) if locked is None else locked
    wanted, allowed, held = _within_holdings(exchange, wanted, book.shares, locked, split)

    trial = Account.opened(len(close), 0.0)
    trial.shares[:], trial.cash[:] = held, book.cash
    trial.cash[ledger.OWED] += 2 * FEE_ROUNDING * np.count_nonzero(allowed)
    tomorrow = _at_prices(quotes, day, np.where(halted, np.nan, limits), split)
    if panel.restricted is not None:
        tomorrow.barred[:] |= listed_between(panel.restricted, np.array([session], "datetime64[D]"), panel.symbols)
    ledger.step(tomorrow, terms, 1, trial.book, allowed, trial.journal)
    ordered = trial.journal.filled
    account.orders = ordered / split

    reasons = np.array([*ledger.REASONS, ""], object)[trial.journal.reason]
    reasons[(wanted == 0) & (book.shares == 0) & (targets != 0) & quotes.member[day] & rebalance] = BELOW_LOT
    reasons[(reasons == BELOW_LOT) & ~quotes.buyable[day]] = ledger.REASONS[ledger.RESTRICTED]
    reasons[(reasons == "cash") & (ordered != 0)] = ""  # Nearly every purchase is trimmed a little.
    reasons = np.where((reasons == "") & (allowed != wanted), np.where(locked > 0, LOCKED, EX_RIGHTS), reasons)
    stocks = pl.DataFrame(
        {
            "symbol": panel.symbols,
            "name": pl.Series([names.get(symbol) for symbol in panel.symbols], dtype=pl.String),
            "side": np.where(np.where(wanted != 0, wanted, targets) > 0, "buy", "sell"),
            "shares": np.abs(ordered),
            "reference_price": reference.round(4),
            "limit_price": limits,
            "value": np.abs(ordered) * reference,
            "held": book.shares,
            "target_weight": targets,
            "limit_up": upper,
            "limit_down": lower,
            "volume": tomorrow.volume[0],
        },
        nan_to_null=True,
    )
    cash = float(book.cash[ledger.BALANCE] - book.cash[ledger.OWED])
    orders = stocks.filter(pl.col("shares") > 0).sort("side", "value", "symbol", descending=[True, True, False])
    blocked = stocks.select(
        "symbol",
        "name",
        "side",
        wanted=np.abs(wanted),
        reason=pl.Series(reasons.tolist(), dtype=pl.String),
        ordered="shares",
    ).filter(pl.col("reason") != "")
    holdings = stocks.with_columns(reference_price=close.round(4), weight=weights, locked=locked)
    holdings = holdings.filter(pl.col("held") != 0).sort("weight", "symbol", descending=[True, False])
    holdings = holdings.select("symbol", "name", "held", "reference_price", "weight", "target_weight", "locked")
    todays_limits = limits * np.divide(close, reference, out=np.ones(len(close)), where=reference > 0)
    return OrderSheet(ready_to_place(orders, exchange, day, cash), blocked, holdings, value, cash, todays_limits)


def fill_on_paper(exchange: Exchange, day: int, account: Account, limits: np.ndarray) -> None:
    """The ledger's fills, but for orders whose limit price the market never offered."""
    price, bound = exchange.quotes.price[day], limits / exchange.quotes.split_ratio[day]
    account.orders[np.where(account.orders > 0, price > bound + HALF_CENT, price < bound - HALF_CENT)] = 0.0
    account.fill(exchange.in_whole_lots(), day)


def _limit_prices(
    wanted: np.ndarray, price: np.ndarray, band: float, upper: np.ndarray, lower: np.ndarray
) -> np.ndarray:
    """A purchase's ceiling or a sale's floor, in whole cents."""
    ceiling = np.maximum(np.floor(price * (1 + band) * 100 + 1e-6), np.ceil(price * 100 - 1e-6)) / 100
    floor = np.minimum(np.ceil(price * (1 - band) * 100 - 1e-6), np.floor(price * 100 + 1e-6)) / 100
    return np.where(wanted > 0, np.fmin(ceiling, upper), np.fmax(floor, lower))


def _within_holdings(
    exchange: Exchange, orders: np.ndarray, shares: np.ndarray, locked: np.ndarray, split: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """In tomorrow's shares: the orders, those cut to what is sure to be sellable, and the holdings.

    The bonus shares of an A-share may be listed only a day after its ex-date.
    """
    lots, is_split = (exchange.quotes.min_lot, exchange.quotes.lot_step), split != 1
    orders, held = np.where(is_split, in_lots(orders * split, *lots), orders), shares * split
    sellable = (shares - locked) * (split if exchange.market.shorts else np.minimum(split, 1.0))
    is_cut = (sellable < held) & (orders < 0) & (shares > 0)
    return orders, np.where(is_cut, in_lots(np.maximum(orders, -sellable), *lots), orders), held


def _at_prices(quotes: Quotes, day: int, prices: np.ndarray, split: np.ndarray) -> Quotes:
    """This close, and a next day on which these prices are on offer and nothing else changes."""
    twice = quotes.part(np.array([day, day]), np.arange(len(prices)))
    free = np.full_like(twice.price, np.nan)
    return twice._replace(
        price=np.array([prices, prices]),
        upper=free,
        lower=free,
        split_ratio=np.ones_like(free),
        bought_out=np.zeros_like(twice.bought_out),
        volume=twice.volume * split,
    )
