"""One account in shares and cash. Deciles, allocators and every what-if go through these kernels and no others.

A day has one net order for each stock and one moment of filling, so nothing bought can be sold before the next day.
"""

from typing import NamedTuple

import numpy as np

from resgat.backtest.tape import HALF_CENT, Tape, Terms
from resgat.data.arrays import kernel

REASONS = ["suspended", "limit_up", "limit_down", "volume", "cash"]
FILLED, SUSPENDED, LIMIT_UP, LIMIT_DOWN, VOLUME, CASH = range(-1, 5)
COSTS = ["commission", "duty", "slippage", "impact", "borrowing"]
COMMISSION, DUTY, SLIPPAGE, IMPACT, BORROWING = range(5)
BALANCE, OWED = range(2)
SHARE_NOISE = 1e-6
MAX_PRICE_MOVE = 0.5


class Book(NamedTuple):
    shares: np.ndarray
    cash: np.ndarray
    """The balance, which is never negative, and what is owed: credit, and fees that it could not yet pay."""


class Journal(NamedTuple):
    """What became of each stock's order on one day, and the day's costs by kind."""

    ordered: np.ndarray
    filled: np.ndarray
    price: np.ndarray
    fees: np.ndarray
    reason: np.ndarray
    """Why the order was not filled whole."""
    fraction: np.ndarray
    """Of a share, paid out in cash on an ex-date."""
    costs: np.ndarray


@kernel
def open_account(stocks: int, capital: float) -> tuple[Book, Journal]:
    rows = np.zeros((5, stocks))
    journal = Journal(rows[0], rows[1], rows[2], rows[3], np.full(stocks, FILLED), rows[4], np.zeros(BORROWING + 1))
    return Book(np.zeros(stocks), np.array([capital, 0.0])), journal


@kernel
def position_values(shares: np.ndarray, close: np.ndarray, written_down: np.ndarray) -> np.ndarray:
    """A short position is never written down: that would book a gain on a debt."""
    return shares * close * (np.logical_not(written_down) | (shares < 0))


@kernel
def net_value(tape: Tape, day: int, book: Book) -> float:
    held, shares, close, written_down = 0.0, book.shares, tape.close[day], tape.written_down[day]
    for i in range(len(shares)):
        held += position_values(shares[i], close[i], written_down[i])
    return book.cash[BALANCE] - book.cash[OWED] + held


@kernel
def _to_lots(order: float, held: float, minimum: float, step: float, whole_lots: bool) -> float:
    """Round an order towards 0. One that closes the position goes whole, odd shares included."""
    if order == -held:
        return order
    size = np.floor((abs(order) + SHARE_NOISE) / step) * step if whole_lots else abs(order)
    return np.copysign(size, order) if size >= (minimum if whole_lots else SHARE_NOISE) else 0.0


@kernel
def size_orders(tape: Tape, terms: Terms, day: int, book: Book, targets: np.ndarray, rebalance: bool) -> np.ndarray:
    """Orders in shares, on this day's close. Between rebalances only exits are sent, until they fill."""
    shares, close, member, minimum, step = book.shares, tape.close[day], tape.member[day], tape.min_lot, tape.lot_step
    orders, value = np.zeros(len(shares)), max(net_value(tape, day, book), 0.0)
    for i in range(len(shares)):
        if targets[i] == 0 or not member[i]:
            orders[i] -= shares[i]
        elif rebalance:
            orders[i] = _to_lots(
                targets[i] * value / close[i] - shares[i], shares[i], minimum[i], step[i], terms.whole_lots
            )
    return orders


@kernel
def step(tape: Tape, terms: Terms, day: int, book: Book, orders: np.ndarray, journal: Journal) -> None:
    """Live through one day with the orders sized on the close before it."""
    ordered = journal.ordered
    for i in range(len(orders)):  # numba copies a slice several times slower.
        ordered[i] = orders[i]
    journal.filled[:], journal.fees[:], journal.fraction[:], journal.costs[:] = 0.0, 0.0, 0.0, 0.0
    journal.reason[:] = FILLED
    credit = terms.credit * max(net_value(tape, day - 1, book), 0.0) if terms.credit else 0.0
    _overnight(tape, terms, day, book, journal)
    sales, purchases = _admit(tape, terms, day, book, journal)
    _settle(tape, terms, day, book, journal, sales)
    _ration(tape, terms, day, book, journal, purchases, credit)
    _settle(tape, terms, day, book, journal, purchases)


@kernel
def _overnight(tape: Tape, terms: Terms, day: int, book: Book, journal: Journal) -> None:
    """Pay for borrowed shares and cash, and restate holdings and orders that go ex rights."""
    shares, cash, orders, rights, close = book.shares, book.cash, journal.ordered, tape.rights[day], tape.close[day - 1]
    borrowed = 0.0
    for i in range(len(shares)):
        if shares[i] < 0:
            borrowed -= shares[i] * close[i]
        if rights[i] != 1 and (shares[i] or orders[i]):
            closing, exact = orders[i] == -shares[i], shares[i] * rights[i]
            shares[i] = np.floor(exact + SHARE_NOISE) if terms.whole_lots else exact
            journal.fraction[i] = max(exact - shares[i], 0.0)
            cash[BALANCE] += journal.fraction[i] * close[i] / rights[i]
            order = -shares[i] if closing else orders[i] * rights[i]
            order = max(order, -shares[i]) if exact >= -order > 0 else order
            orders[i] = _to_lots(order, shares[i], tape.min_lot[i], tape.lot_step[i], terms.whole_lots)
    loan = max(cash[OWED] - cash[BALANCE] + borrowed, 0.0) if terms.credit else 0.0  # Collateral repays nothing.
    journal.costs[BORROWING] = (borrowed * terms.borrow + loan * terms.interest) * tape.years[day]
    due = cash[OWED] + journal.costs[BORROWING]
    paid = min(due, cash[BALANCE])
    cash[BALANCE], cash[OWED] = cash[BALANCE] - paid, due - paid


@kernel
def at_limits(price: np.ndarray, upper: np.ndarray, lower: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where nothing can be bought, and where nothing can be sold."""
    return price > upper - HALF_CENT, price < lower + HALF_CENT


@kernel
def _admit(tape: Tape, terms: Terms, day: int, book: Book, journal: Journal) -> tuple[np.ndarray, np.ndarray]:
    """Write what the market would take as `filled`, and return the stocks to sell and those to buy."""
    orders, filled, reason, shares = journal.ordered, journal.filled, journal.reason, book.shares
    price, volume = tape.price[day], tape.volume[day]
    upper, lower = tape.upper[day], tape.lower[day]
    admitted, sales, purchases = np.empty((2, len(orders)), np.int64), 0, 0
    for i in range(len(orders)):
        order = orders[i]
        if not order:
            continue
        at_upper, at_lower = at_limits(price[i], upper[i], lower[i])
        if np.isnan(price[i]):
            reason[i] = SUSPENDED
        elif order > 0 and at_upper:
            reason[i] = LIMIT_UP
        elif order < 0 and at_lower:
            reason[i] = LIMIT_DOWN
        elif terms.volume_share and abs(order) > terms.volume_share * volume[i]:
            most = np.copysign(terms.volume_share * volume[i], order)
            filled[i], reason[i] = (
                _to_lots(most, shares[i], tape.min_lot[i], tape.lot_step[i], terms.whole_lots),
                VOLUME,
            )
        else:
            filled[i] = order
        if filled[i] < 0:
            admitted[0, sales], sales = i, sales + 1
        elif filled[i] > 0:
            admitted[1, purchases], purchases = i, purchases + 1
    return admitted[0, :sales], admitted[1, :purchases]


@kernel
def _quotes(tape: Tape, terms: Terms, day: int, stocks: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """For each fill: the cash that it takes, the price paid, the impact within that, the commission and the duties."""
    quotes, volume, volatility = np.empty((len(stocks), 5)), tape.volume[day], tape.volatility[day]
    market, upper, lower, fee, stamp = (
        tape.price[day],
        tape.upper[day],
        tape.lower[day],
        tape.transfer_fee[day],
        tape.duty[day],
    )
    for n in range(len(stocks)):
        i, size, impact = stocks[n], shares[n], 0.0
        if terms.impact and volume[i]:
            impact = terms.impact * volatility[i] * np.sqrt(abs(size) / volume[i])
        move = terms.slippage + impact
        price = market[i] * (1 + np.copysign(min(move, MAX_PRICE_MOVE), size))
        if size > 0 and price > upper[i]:
            price = upper[i]
        elif size < 0 and price < lower[i]:
            price = lower[i]
        value = abs(size) * price
        commission = max(value * terms.commission, terms.min_commission) if size else 0.0
        duty = value * (fee + (stamp if size < 0 else 0.0))
        quotes[n, 0], quotes[n, 1] = size * price + commission + duty, price
        quotes[n, 2] = (price - market[i]) * impact / move if impact else 0.0
        quotes[n, 3], quotes[n, 4] = commission, duty
    return quotes


@kernel
def _outlays(tape: Tape, terms: Terms, day: int, stocks: np.ndarray, shares: np.ndarray) -> np.ndarray:
    return _quotes(tape, terms, day, stocks, shares)[:, 0].copy()


@kernel
def _ration(
    tape: Tape, terms: Terms, day: int, book: Book, journal: Journal, stocks: np.ndarray, credit: float
) -> None:
    """Cut purchases to the cash there is. Closing shorts comes first, and the value of the rest stays as collateral."""
    wanted, held, budget = journal.filled[stocks], book.shares[stocks], book.cash[BALANCE] - book.cash[OWED] + credit
    covers = np.minimum(wanted, np.maximum(-held, 0.0))
    granted = _affordable(tape, terms, day, stocks, held, np.zeros(len(stocks)), covers, budget)
    price, close, filled, shares, reason = (
        tape.price[day],
        tape.close[day - 1],
        journal.filled,
        book.shares,
        journal.reason,
    )
    for i in range(len(shares)):
        if shares[i] < 0:
            budget += min(shares[i] + max(filled[i], 0.0), 0.0) * (close[i] if np.isnan(price[i]) else price[i])
    if (granted == covers).all():
        granted = _affordable(tape, terms, day, stocks, held, covers, wanted, budget)
    for n, i in enumerate(stocks):
        if granted[n] < wanted[n]:
            filled[i], reason[i] = granted[n], CASH


@kernel
def _affordable(
    tape: Tape,
    terms: Terms,
    day: int,
    stocks: np.ndarray,
    held: np.ndarray,
    least: np.ndarray,
    most: np.ndarray,
    budget: float,
) -> np.ndarray:
    """Purchases between `least` and `most` that fit the budget: cut in proportion, then topped up in whole lots."""
    if (least == most).all():
        return least
    granted, outlays, share = most.copy(), _outlays(tape, terms, day, stocks, most), 1.0
    if outlays.sum() <= budget:
        return most
    committed = _outlays(tape, terms, day, stocks, least).sum() if least.any() else 0.0
    if committed >= budget:
        return least
    minimum, lot, margin = tape.min_lot[stocks], tape.lot_step[stocks], 1e-12
    while outlays.sum() > budget:
        share *= max((budget - committed) / (outlays.sum() - committed) - margin, 0.0)
        margin *= 10  # Minimum commissions do not shrink with the order, so each round cuts a little deeper.
        for n in range(len(stocks)):
            granted[n] = _to_lots(
                least[n] + share * (most[n] - least[n]), held[n], minimum[n], lot[n], terms.whole_lots
            )
        outlays = _outlays(tape, terms, day, stocks, granted)
    if terms.whole_lots:  # Rounding down frees cash, and would otherwise cancel every order of a single lot.
        more = np.minimum(np.maximum(granted + lot, minimum), most)
        left, extra = budget - outlays.sum(), _outlays(tape, terms, day, stocks, more) - outlays
        for n in np.argsort((granted - most) * tape.price[day][stocks], kind="mergesort"):
            if extra[n] <= left:
                granted[n], left = more[n], left - extra[n]
    return granted


@kernel
def _settle(tape: Tape, terms: Terms, day: int, book: Book, journal: Journal, stocks: np.ndarray) -> None:
    shares, balance, market = book.shares, book.cash[BALANCE], tape.price[day]
    _, filled, paid, fees, reason, _, costs = journal
    quotes = _quotes(tape, terms, day, stocks, filled[stocks])
    for n in range(len(stocks)):
        i, outlay, price, impact, commission, duty = (
            stocks[n],
            quotes[n, 0],
            quotes[n, 1],
            quotes[n, 2],
            quotes[n, 3],
            quotes[n, 4],
        )
        if filled[i] < 0 and outlay > balance:  # A sale too small to pay its own commission.
            filled[i], reason[i] = 0.0, CASH
            continue
        balance -= outlay
        shares[i] += filled[i]
        paid[i], fees[i] = price, commission + duty
        costs[COMMISSION] += commission
        costs[DUTY] += duty
        costs[SLIPPAGE] += filled[i] * (price - market[i] - impact)
        costs[IMPACT] += filled[i] * impact
    book.cash[BALANCE] = max(balance, 0.0)
    book.cash[OWED] -= min(balance, 0.0)
