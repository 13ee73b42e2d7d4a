"""One account in shares and cash. Deciles, allocators and every what-if go through these kernels and no others.

A day has one net order for each stock and one moment of filling, so nothing bought can be sold before the next day.
"""

from typing import NamedTuple

import numpy as np

from resgat.backtest.exchange import HALF_CENT, Quotes, Terms
from resgat.core.kernels import kernel, lean

REASONS = ["suspended", "limit_up", "limit_down", "volume", "cash", "restricted"]
FILLED, SUSPENDED, LIMIT_UP, LIMIT_DOWN, VOLUME, CASH, RESTRICTED = range(-1, 6)
COSTS = ["commission", "duty", "slippage", "impact", "dividend_tax", "borrowing"]
COMMISSION, DUTY, SLIPPAGE, IMPACT, DIVIDEND_TAX, BORROWING = range(6)
BALANCE, OWED = range(2)
SHARE_NOISE = 1e-6
MAX_PRICE_MOVE = 0.5
SMALLEST_SPLIT, SPLIT_STEP = 1.1, 0.05
MONTH_IN_YEARS = 1 / 12


class Book(NamedTuple):
    shares: np.ndarray
    cash: np.ndarray
    """The balance, which is never negative, and what is owed: credit, and fees that it could not yet pay."""
    years_held: np.ndarray
    """By stock: the mean age of its shares, which sets the tax on their dividends."""


class Journal(NamedTuple):
    """What became of each stock's order on one day, and the day's costs by kind."""

    ordered: np.ndarray
    filled: np.ndarray
    price: np.ndarray
    fees: np.ndarray
    reason: np.ndarray
    """Why the order was not filled whole."""
    fraction: np.ndarray
    """The shares that an ex-date turned into cash: those that paid the dividend tax, and a fraction of one."""
    tax: np.ndarray
    costs: np.ndarray
    lists: np.ndarray
    amounts: np.ndarray
    """Room to work in. The first list is of the stocks involved: the few that are held or wished for."""


@kernel
def open_account(stocks: int, capital: float) -> tuple[Book, Journal]:
    rows, lists = np.zeros((10, stocks)), np.zeros((3, stocks), np.uint32)
    reason, costs = np.full(stocks, FILLED), np.zeros(BORROWING + 1)
    journal = Journal(rows[0], rows[1], rows[2], rows[3], reason, rows[4], rows[5], costs, lists, rows[6:])
    return Book(np.zeros(stocks), np.array([capital, 0.0]), np.zeros(stocks)), journal


@kernel
def position_values(shares: np.ndarray, close: np.ndarray, written_down: np.ndarray) -> np.ndarray:
    """A short position is never written down: that would book a gain on a debt."""
    return shares * close * (np.logical_not(written_down) | (shares < 0))


@lean
def _list_active(shares: np.ndarray, wishes: np.ndarray, stocks: np.ndarray) -> int:
    count = 0
    for i in range(len(shares)):
        stocks[count] = i  # Without a branch, which the processor could not predict.
        count += (shares[i] != 0) | (wishes[i] != 0)
    return count


@kernel
def net_value(quotes: Quotes, day: int, book: Book) -> float:
    return value_within(quotes, day, book, np.arange(len(book.shares), dtype=np.uint32))


@lean
def value_within(quotes: Quotes, day: int, book: Book, stocks: np.ndarray) -> float:
    """The net value, given `stocks` that include all those held."""
    held, shares, close, written_down = 0.0, book.shares, quotes.close[day], quotes.written_down[day]
    for i in stocks:
        held += position_values(shares[i], close[i], written_down[i])
    return book.cash[BALANCE] - book.cash[OWED] + held


@lean
def _to_lots(quotes: Quotes, terms: Terms, day: int, i: int, order: float, held: float) -> float:
    """Round an order towards 0. One that closes the position goes whole, odd shares included."""
    if order == -held:
        return order
    size, minimum = abs(order), SHARE_NOISE
    if _in_lots(quotes, terms, day, i):
        size, minimum = np.floor((size + SHARE_NOISE) / quotes.lot_step[i]) * quotes.lot_step[i], quotes.min_lot[i]
    return np.copysign(size, order) if size >= minimum else 0.0


@lean
def _in_lots(quotes: Quotes, terms: Terms, day: int, i: int) -> bool:
    return terms.whole_lots and not quotes.is_adjusted[day, i]


@kernel
def size_orders(quotes: Quotes, terms: Terms, day: int, book: Book, targets: np.ndarray, rebalance: bool) -> np.ndarray:
    """Orders in shares, on this day's close. Between rebalances only exits are sent, until they fill."""
    orders = np.zeros(len(targets))
    _size(quotes, terms, day, book, targets, rebalance, np.arange(len(targets), dtype=np.uint32), orders)
    return orders


@kernel
def step(quotes: Quotes, terms: Terms, day: int, book: Book, orders: np.ndarray, journal: Journal) -> None:
    """Live through one day with the orders sized on the close before it."""
    for i in range(len(orders)):
        journal.ordered[i] = orders[i]
    _trade_day(
        quotes, terms, day, book, journal, journal.lists[0][: _list_active(book.shares, orders, journal.lists[0])]
    )


@lean
def size_and_step(
    quotes: Quotes, terms: Terms, day: int, book: Book, targets: np.ndarray, rebalance: bool, journal: Journal
) -> int:
    """`size_orders` on the close before the day, and then `step`. Returns how many stocks were involved."""
    stocks = journal.lists[0][: _list_active(book.shares, targets, journal.lists[0])]
    journal.ordered[:] = 0.0
    _size(quotes, terms, day - 1, book, targets, rebalance, stocks, journal.ordered)
    _trade_day(quotes, terms, day, book, journal, stocks)
    return len(stocks)


@lean
def _size(
    quotes: Quotes,
    terms: Terms,
    day: int,
    book: Book,
    targets: np.ndarray,
    rebalance: bool,
    stocks: np.ndarray,
    orders: np.ndarray,
) -> None:
    shares, close, member = book.shares, quotes.close[day], quotes.member[day]
    value = max(value_within(quotes, day, book, stocks), 0.0)
    for i in stocks:
        if targets[i] == 0 or not member[i]:
            orders[i] -= shares[i]
        elif rebalance:
            order = targets[i] * value / close[i] - shares[i]
            if not quotes.buyable[day, i]:
                order = min(order, max(-shares[i], 0.0))
            orders[i] = _to_lots(quotes, terms, day, i, order, shares[i])


@lean
def _trade_day(quotes: Quotes, terms: Terms, day: int, book: Book, journal: Journal, stocks: np.ndarray) -> None:
    journal.filled[:], journal.fees[:], journal.fraction[:], journal.costs[:] = 0.0, 0.0, 0.0, 0.0
    journal.tax[:], journal.reason[:] = 0.0, FILLED
    credit = terms.credit * max(value_within(quotes, day - 1, book, stocks), 0.0) if terms.credit else 0.0
    _overnight(quotes, terms, day, book, journal, stocks)
    sales, purchases = _match_orders(quotes, terms, day, book, journal, stocks)
    _settle(quotes, terms, day, book, journal, journal.lists[1][:sales])
    _cut_to_cash(quotes, terms, day, book, journal, stocks, journal.lists[2][:purchases], credit)
    _settle(quotes, terms, day, book, journal, journal.lists[2][:purchases])


@lean
def _overnight(quotes: Quotes, terms: Terms, day: int, book: Book, journal: Journal, stocks: np.ndarray) -> None:
    """Pay for borrowed shares and cash, tax dividends, and restate holdings and orders that go ex rights."""
    shares, cash, orders, split_ratio, close = (
        book.shares,
        book.cash,
        journal.ordered,
        quotes.split_ratio[day],
        quotes.close[day - 1],
    )
    borrowed, years_held = 0.0, book.years_held
    for i in stocks:
        years_held[i] += quotes.years[day]
        if shares[i] < 0:
            borrowed -= shares[i] * close[i]
        if split_ratio[i] != 1 and (shares[i] or orders[i]):
            closing, exact = orders[i] == -shares[i], shares[i] * split_ratio[i]
            taxed = max(exact, 0.0) * dividend_yield(close[i], split_ratio[i]) * _tax_rate(terms, years_held[i])
            shares[i] = np.floor(exact - taxed + SHARE_NOISE) if _in_lots(quotes, terms, day, i) else exact - taxed
            journal.fraction[i], journal.tax[i] = max(exact - shares[i], 0.0), taxed * close[i] / split_ratio[i]
            journal.costs[DIVIDEND_TAX] += journal.tax[i]
            cash[BALANCE] += max(journal.fraction[i] - taxed, 0.0) * close[i] / split_ratio[i]
            order = -shares[i] if closing else orders[i] * split_ratio[i]
            order = max(order, -shares[i]) if exact >= -order > 0 else order
            orders[i] = _to_lots(quotes, terms, day, i, order, shares[i])
    loan = max(cash[OWED] - cash[BALANCE] + borrowed, 0.0) if terms.credit else 0.0  # Collateral repays nothing.
    journal.costs[BORROWING] = (borrowed * terms.borrow + loan * terms.interest) * quotes.years[day]
    due = cash[OWED] + journal.costs[BORROWING]
    paid = min(due, cash[BALANCE])
    cash[BALANCE], cash[OWED] = cash[BALANCE] - paid, due - paid


@lean
def dividend_yield(close: float, split_ratio: float) -> float:
    """The share of a holding's value that an ex-date pays in cash.

    Bars give one ratio for a split and a dividend together. Splits come in round steps, and the rest is the dividend.
    """
    most = (
        split_ratio * close / max(close - split_ratio * HALF_CENT, HALF_CENT)
    )  # The ex-rights price was rounded to a cent.
    split = np.floor(most / SPLIT_STEP) * SPLIT_STEP if most >= SMALLEST_SPLIT else 1.0
    return max(1 - split / split_ratio, 0.0)


@lean
def _tax_rate(terms: Terms, years_held: float) -> float:
    within_a_month, within_a_year, later = terms.dividend_tax
    if years_held <= MONTH_IN_YEARS:
        return within_a_month
    return within_a_year if years_held <= 1 else later


@kernel
def at_limits(price: np.ndarray, upper: np.ndarray, lower: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where nothing can be bought, and where nothing can be sold."""
    return price > upper - HALF_CENT, price < lower + HALF_CENT


@lean
def _match_orders(
    quotes: Quotes, terms: Terms, day: int, book: Book, journal: Journal, stocks: np.ndarray
) -> tuple[int, int]:
    """Write what the market would take as `filled`. List and count the stocks to sell and those to buy."""
    orders, filled, reason, shares = journal.ordered, journal.filled, journal.reason, book.shares
    price, volume, split_ratio = quotes.price[day], quotes.volume[day - 1], quotes.split_ratio[day]
    upper, lower = quotes.upper[day], quotes.lower[day]
    to_sell, to_buy, sales, purchases = journal.lists[1], journal.lists[2], 0, 0
    for i in stocks:
        if quotes.bought_out[day, i]:
            orders[i] = -shares[i]
        order = orders[i]
        if not order:
            continue
        at_upper, at_lower = at_limits(price[i], upper[i], lower[i])
        if quotes.bought_out[day, i]:
            filled[i] = order
        elif np.isnan(price[i]):
            reason[i] = SUSPENDED
        elif order > max(-shares[i], 0.0) and quotes.barred[day, i]:
            reason[i] = RESTRICTED
        elif order > 0 and at_upper:
            reason[i] = LIMIT_UP
        elif order < 0 and at_lower:
            reason[i] = LIMIT_DOWN
        elif terms.volume_share and abs(order) > terms.volume_share * volume[i] * split_ratio[i] + SHARE_NOISE:
            most = np.copysign(terms.volume_share * volume[i] * split_ratio[i], order)
            filled[i], reason[i] = _to_lots(quotes, terms, day, i, most, shares[i]), VOLUME
        else:
            filled[i] = order
        to_sell[sales] = to_buy[purchases] = i
        sales, purchases = sales + (filled[i] < 0), purchases + (filled[i] > 0)
    return sales, purchases


@lean
def _price_fill(
    quotes: Quotes, terms: Terms, day: int, i: int, size: float
) -> tuple[float, float, float, float, float]:
    """The cash that a fill takes, the price paid, the impact within that, the commission and the duties."""
    market, impact = quotes.price[day, i], 0.0
    if quotes.bought_out[day, i]:
        return size * market, market, 0.0, 0.0, 0.0
    if terms.impact and quotes.volume[day - 1, i]:
        volume = quotes.volume[day - 1, i] * quotes.split_ratio[day, i]
        impact = terms.impact * quotes.volatility[day - 1, i] * np.sqrt(abs(size) / volume)
    move = terms.slippage + impact
    price = market * (1 + np.copysign(min(move, MAX_PRICE_MOVE), size))
    if size > 0 and price > quotes.upper[day, i]:
        price = quotes.upper[day, i]
    elif size < 0 and price < quotes.lower[day, i]:
        price = quotes.lower[day, i]
    value = abs(size) * price
    commission = max(value * terms.commission, terms.min_commission) if size else 0.0
    duty = value * (quotes.transfer_fee[day] + (quotes.duty[day] if size < 0 else 0.0))
    return (
        size * price + commission + duty,
        price,
        (price - market) * impact / move if impact else 0.0,
        commission,
        duty,
    )


def impact_costs(volatility: np.ndarray, amount: np.ndarray, impact: float, value: float) -> np.ndarray:
    """The k for which trading a weight x costs an account of this value k x^1.5 in impact, as a fill is charged."""
    return impact * volatility * np.sqrt(value / np.where(amount > 0, amount, np.inf))


@lean
def _outlay(quotes: Quotes, terms: Terms, day: int, stocks: np.ndarray, shares: np.ndarray) -> float:
    total = 0.0
    for n in range(len(stocks)):
        total += _price_fill(quotes, terms, day, stocks[n], shares[n])[0]
    return total


@lean
def _cut_to_cash(
    quotes: Quotes,
    terms: Terms,
    day: int,
    book: Book,
    journal: Journal,
    involved: np.ndarray,
    stocks: np.ndarray,
    credit: float,
) -> None:
    """Cut purchases to the cash there is. Closing shorts comes first, and the value of the rest stays as collateral."""
    filled, shares, budget = journal.filled, book.shares, book.cash[BALANCE] - book.cash[OWED] + credit
    nothing, covers, wanted, granted = journal.amounts[0], journal.amounts[1], journal.amounts[2], journal.amounts[3]
    collateral, covering = 0.0, False
    for i in involved:
        if shares[i] < 0:
            price = quotes.close[day - 1, i] if np.isnan(quotes.price[day, i]) else quotes.price[day, i]
            collateral -= min(shares[i] + max(filled[i], 0.0), 0.0) * price
    for n, i in enumerate(stocks):
        wanted[n], covers[n] = filled[i], min(filled[i], max(-shares[i], 0.0))
        covering |= shares[i] < 0
    owed = _outlay(quotes, terms, day, stocks, covers) if covering else 0.0
    if covering and owed > budget:
        _afford(quotes, terms, day, stocks, shares, nothing, covers, 0.0, budget, granted)
    else:
        _afford(quotes, terms, day, stocks, shares, covers, wanted, owed, budget - collateral, granted)
    for n, i in enumerate(stocks):
        if granted[n] < wanted[n]:
            filled[i], journal.reason[i] = granted[n], CASH


@lean
def _afford(
    quotes: Quotes,
    terms: Terms,
    day: int,
    stocks: np.ndarray,
    held: np.ndarray,
    least: np.ndarray,
    most: np.ndarray,
    committed: float,
    budget: float,
    granted: np.ndarray,
) -> None:
    """Grant what fits the budget, between `least`, which costs `committed`, and `most`. All are cut in proportion."""
    outlay, share, margin = _outlay(quotes, terms, day, stocks, most), 1.0, 1e-12
    if outlay <= budget or committed >= budget:
        for n in range(len(stocks)):
            granted[n] = most[n] if outlay <= budget else least[n]
        return
    while outlay > budget:
        share *= max((budget - committed) / (outlay - committed) - margin, 0.0)
        margin *= 10  # Minimum commissions do not shrink with the order, so each round cuts a little deeper.
        for n, i in enumerate(stocks):
            cut = least[n] + share * (most[n] - least[n])
            granted[n] = _to_lots(quotes, terms, day, i, cut, held[i])
        outlay = _outlay(quotes, terms, day, stocks, granted)
    if terms.whole_lots:
        _top_up(quotes, terms, day, stocks, most, budget - outlay, granted)


@kernel
def _top_up(
    quotes: Quotes, terms: Terms, day: int, stocks: np.ndarray, most: np.ndarray, left: float, granted: np.ndarray
) -> None:
    """Rounding down to lots frees cash, and would otherwise cancel every order of a single lot."""
    short = np.empty(len(stocks))
    for n, i in enumerate(stocks):
        short[n] = (granted[n] - most[n]) * quotes.price[day, i]
    for n in np.argsort(short, kind="mergesort"):
        i = stocks[n]
        more = min(max(granted[n] + quotes.lot_step[i], quotes.min_lot[i]), most[n])
        extra = _price_fill(quotes, terms, day, i, more)[0] - _price_fill(quotes, terms, day, i, granted[n])[0]
        if extra <= left and _in_lots(quotes, terms, day, i):
            granted[n], left = more, left - extra


@lean
def _settle(quotes: Quotes, terms: Terms, day: int, book: Book, journal: Journal, stocks: np.ndarray) -> None:
    shares, balance, market = book.shares, book.cash[BALANCE], quotes.price[day]
    filled, paid, fees, reason, costs = journal.filled, journal.price, journal.fees, journal.reason, journal.costs
    for i in stocks:
        outlay, price, impact, commission, duty = _price_fill(quotes, terms, day, i, filled[i])
        if filled[i] < 0 and outlay > balance:  # A sale too small to pay its own commission.
            filled[i], reason[i] = 0.0, CASH
            continue
        balance -= outlay
        if filled[i]:  # A purchase adds new shares, and a sale takes the oldest.
            before, after = max(shares[i], 0.0), max(shares[i] + filled[i], 0.0)
            book.years_held[i] *= min(before, after) / max(before, after, SHARE_NOISE)
        shares[i] += filled[i]
        paid[i], fees[i] = price, commission + duty
        costs[COMMISSION] += commission
        costs[DUTY] += duty
        costs[SLIPPAGE] += filled[i] * (price - market[i] - impact)
        costs[IMPACT] += filled[i] * impact
    book.cash[BALANCE] = max(balance, 0.0)
    book.cash[OWED] -= min(balance, 0.0)
