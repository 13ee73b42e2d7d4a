"""From target weights and an account to orders. The ledger sizes them, and cuts them as it would at their limits."""

from typing import NamedTuple

import numpy as np
import polars as pl

from resgat.backtest import ledger
from resgat.backtest.loop import Desk
from resgat.backtest.tape import HALF_CENT, Tape, Venue, tomorrows_limits
from resgat.data.holdings import Holdings
from resgat.data.symbols import spelt_as

NO_DATA, BELOW_LOT = "no_data", "below_lot"
MAX_IDLE, MAX_ASTRAY = 0.05, 0.25
"""As shares of the account. Between rebalances, prices alone seldom take it so far from its targets."""


class Ticket(NamedTuple):
    """One night's instructions for one account."""

    orders: pl.DataFrame
    blocked: pl.DataFrame
    holdings: pl.DataFrame
    value: float
    cash: float
    limits: np.ndarray
    """By stock: the limit price of its order."""


def desk_of(holdings: Holdings, venue: Venue) -> tuple[Desk, pl.DataFrame]:
    """The user's account, and the positions in it that the data does not know."""
    symbols, desk = venue.panel.symbols, Desk(len(venue.panel.symbols), holdings.cash or 0.0)
    positions = holdings.positions.with_columns(spelt_as(holdings.positions["symbol"], symbols))
    positions = positions.group_by("symbol", maintain_order=True).sum().filter(pl.col("shares") != 0)
    known = pl.col("symbol").is_in(symbols)
    for symbol, shares in positions.filter(known).rows():
        desk.book.shares[symbols.index(symbol)] = shares
    return desk, positions.filter(~known)


def write_ticket(
    venue: Venue, day: int, desk: Desk, targets: np.ndarray, due: bool, band: float, next_session: np.datetime64
) -> Ticket:
    """It leaves the orders on the desk. An account that has missed a rebalance makes up for it."""
    panel, tape, book, close = venue.panel, venue.tape, desk.book, venue.tape.close[day]
    terms = venue.terms._replace(whole_lots=True, slippage=0.0, impact=0.0)
    value, names = ledger.net_value(tape, day, book), panel.names_on(venue.days[day])
    weights = ledger.position_values(book.shares, close, tape.written_down[day]) / (value if value > 0 else np.inf)
    idle, astray = np.abs(targets).sum() - np.abs(weights[targets != 0]).sum(), np.abs(weights - targets).sum()
    rebalance, halted = due or idle > MAX_IDLE or astray > MAX_ASTRAY, ~panel.traded[venue.days[day]]
    wanted = ledger.size_orders(tape, terms, day, book, targets, rebalance)
    upper, lower = tomorrows_limits(venue, day, next_session)
    dearest = np.fmin(
        np.maximum(np.floor(close * (1 + band) * 100 + 1e-6) / 100, np.ceil(close * 100 - 1e-6) / 100), upper
    )
    cheapest = np.fmax(
        np.minimum(np.ceil(close * (1 - band) * 100 - 1e-6) / 100, np.floor(close * 100 + 1e-6) / 100), lower
    )
    limits = np.where(wanted > 0, dearest, cheapest)

    trial = Desk(len(close), 0.0)
    trial.book.shares[:], trial.book.cash[:] = book.shares, book.cash
    ledger.step(_at_prices(tape, day, np.where(halted, np.nan, limits)), terms, 1, trial.book, wanted, trial.journal)
    desk.standing, desk.orders = targets, trial.journal.filled.copy()

    reasons = np.array([*ledger.REASONS, ""], object)[trial.journal.reason]
    reasons[(wanted == 0) & (book.shares == 0) & (targets != 0) & tape.member[day] & rebalance] = BELOW_LOT
    reasons[(reasons == "cash") & (desk.orders != 0)] = ""  # Nearly every purchase is trimmed a little.
    stocks = pl.DataFrame(
        {
            "symbol": panel.symbols,
            "name": pl.Series([names.get(symbol) for symbol in panel.symbols], dtype=pl.String),
            "side": np.where(np.where(wanted != 0, wanted, targets) > 0, "buy", "sell"),
            "shares": np.abs(desk.orders),
            "reference_price": close.round(4),
            "limit_price": limits,
            "value": (np.abs(desk.orders) * close).round(2),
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
    return Ticket(orders.drop("wanted", "reason", "weight"), blocked, holdings, value, cash, limits)


def with_strangers(ticket: Ticket, strangers: pl.DataFrame) -> Ticket:
    """Positions without bars cannot be valued. They are left alone."""
    rows = strangers.select("symbol", wanted=0.0, reason=pl.lit(NO_DATA), ordered=0.0)
    return ticket._replace(blocked=pl.concat([ticket.blocked, rows], how="diagonal"))


def fill_on_paper(venue: Venue, day: int, desk: Desk, limits: np.ndarray) -> None:
    """The ledger's fills, but for orders whose limit price the market never offered."""
    price, bound = venue.tape.price[day], limits / venue.tape.rights[day]
    desk.orders[np.where(desk.orders > 0, price > bound + HALF_CENT, price < bound - HALF_CENT)] = 0.0
    desk.fill(venue.with_terms(whole_lots=True), day)


def _at_prices(tape: Tape, day: int, prices: np.ndarray) -> Tape:
    """This close, and a next day on which these prices are on offer and nothing else changes."""
    days = tape.part(slice(day, day + 1), np.arange(len(prices)))
    twice = Tape._make([*(values.repeat(2, axis=0) for values in days[:-2]), *days[-2:]])
    free = np.full_like(twice.price, np.nan)
    return twice._replace(price=np.array([prices, prices]), upper=free, lower=free, rights=np.ones_like(free))
