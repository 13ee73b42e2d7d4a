"""The market as the ledger meets it: for each day, the price on offer and the rules in force."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from resgat.backtest.risk import RiskModels
from resgat.backtest.settings import CostSettings, TradingSettings
from resgat.core.arrays import previous, trailing_mean
from resgat.core.threads import in_threads
from resgat.data.markets import MARKETS, Market, limit_price, market_of, rates_on
from resgat.data.panel import Panel

TRAILING_DAYS = 20
DAYS_A_YEAR = 365.25
TICK_NOISE, HALF_CENT = 1e-6, 0.005
ADJUSTED_SLACK = 0.005
"""How far a price may be off where it was adjusted, or recovered from an adjusted one."""
AUCTIONS = ("open", "close")


class Quotes(NamedTuple):
    """`[day, stock]` unless noted. Day 0 is the close before the first fills."""

    price: np.ndarray
    """At which the day's orders fill; missing in a halt."""
    upper: np.ndarray
    lower: np.ndarray
    """Limit prices; missing where none applies."""
    close: np.ndarray
    """The last one; 0 before the first."""
    split_ratio: np.ndarray
    """What one share of the day before has become."""
    written_down: np.ndarray
    bought_out: np.ndarray
    """Where every holding is closed at `price`, without an order or a cost."""
    member: np.ndarray
    buyable: np.ndarray
    barred: np.ndarray
    """As in the panel."""
    is_adjusted: np.ndarray
    """Where the price is not as traded, so that lots mean nothing."""
    volume: np.ndarray
    volatility: np.ndarray
    """Trailing means as of the close. They price and cap the next day's fills."""
    duty: np.ndarray
    transfer_fee: np.ndarray
    years: np.ndarray
    """By day: two rates, and the time since the last close."""
    min_lot: np.ndarray
    lot_step: np.ndarray
    """By stock."""

    def part(self, days: slice | np.ndarray, stocks: np.ndarray) -> "Quotes":
        def cut(name: str, values: np.ndarray) -> np.ndarray:
            if name in BY_STOCK:
                return values[stocks]
            return np.array(values[days]) if name in BY_DAY else np.ascontiguousarray(values[days][:, stocks])

        return Quotes._make(cut(name, values) for name, values in self._asdict().items())


BY_DAY, BY_STOCK = ("duty", "transfer_fee", "years"), ("min_lot", "lot_step")


class Terms(NamedTuple):
    """An account's own conditions. Rates are fractions."""

    capital: float
    commission: float = 0.0
    min_commission: float = 0.0
    slippage: float = 0.0
    impact: float = 0.0
    borrow: float = 0.0
    volume_share: float = 0.0
    whole_lots: bool = True
    credit: float = 0.0
    """The share of the account's value that it may borrow in cash, at `interest`."""
    interest: float = 0.0
    dividend_tax: tuple[float, float, float] = (0.0, 0.0, 0.0)
    """On shares held up to a month, up to a year, and longer."""


class Exchange(NamedTuple):
    """Everything that portfolios over the same days share."""

    panel: Panel
    days: range
    market: Market
    trading: TradingSettings
    costs: CostSettings
    quotes: Quotes
    terms: Terms
    risk: RiskModels

    @property
    def dates(self) -> np.ndarray:
        return self.panel.dates[self.days.start : self.days.stop]

    def with_terms(self, **changes: float) -> "Exchange":
        return self._replace(terms=self.terms._replace(**changes))  # type: ignore[arg-type]

    def in_whole_lots(self) -> "Exchange":
        """Even where prices are adjusted: real orders cannot have fractions."""
        return self._replace(quotes=self.quotes._replace(is_adjusted=np.zeros_like(self.quotes.is_adjusted)))

    def frictionless(self) -> "Exchange":
        """No costs, limits or volume cap, and a halted stock trades at its last close."""
        quotes, nothing = self.quotes, np.full_like(self.quotes.price, np.nan)
        price = np.where(np.isnan(quotes.price), previous(quotes.close) / quotes.split_ratio, quotes.price)
        free = quotes._replace(
            price=price, upper=nothing, lower=nothing, duty=quotes.duty * 0, transfer_fee=quotes.duty * 0
        )
        return self._replace(
            quotes=free, terms=Terms(self.terms.capital, whole_lots=self.terms.whole_lots, credit=self.terms.credit)
        )


def market_for(panel: Panel, trading: TradingSettings) -> Market:
    return market_of(panel.symbols) if trading.market == "auto" else MARKETS[trading.market]


def impact_coefficient(impact: float, trading: TradingSettings, costs: CostSettings) -> float:
    """The coefficient on the whole day's volume. An order in an auction meets only a small share of that volume."""
    return impact / costs.auction_share**0.5 if trading.fill in AUCTIONS else impact


def open_exchange(panel: Panel, days: range, trading: TradingSettings, costs: CostSettings) -> Exchange:
    market, tax = market_for(panel, trading), costs.dividend_tax
    terms = Terms(
        capital=trading.capital,
        commission=costs.commission_bp / 1e4,
        min_commission=market.min_commission if costs.min_commission is None else costs.min_commission,
        slippage=costs.slippage_bp / 1e4,
        impact=impact_coefficient(costs.impact, trading, costs),
        borrow=costs.borrow_bp / 1e4,
        volume_share=trading.volume_share,
        interest=costs.margin_bp / 1e4,
        dividend_tax=market.dividend_tax if tax is None else (tax, tax, tax),
    )
    quotes = _quotes(panel, slice(days.start, days.stop), market, trading, costs)
    return Exchange(panel, days, market, trading, costs, quotes, terms, RiskModels(panel, trading.write_down_days))


def _quotes(panel: Panel, span: slice, market: Market, trading: TradingSettings, costs: CostSettings) -> Quotes:
    dates, adjustment = panel.dates[span], panel.adjustment[span]
    split_ratio = adjustment / previous(adjustment)
    split_ratio[0] = 1.0
    price = np.array(getattr(panel, trading.fill.removeprefix("same_"))[span])
    if trading.fill == "vwap":  # A rounded amount must not give a price at which nothing traded.
        price = price.clip(panel.low[span], panel.high[span])

    def limits() -> Any:
        return _limits(panel, span, market, price) if trading.price_limits else np.full((2, *price.shape), np.nan)

    def trailing() -> Any:
        return [trailing_mean(values, TRAILING_DAYS)[span] for values in _activity(panel)]

    (upper, lower), (volume, variance) = in_threads(lambda work: work(), [limits, trailing])
    if trading.fill == "same_close":  # Booked on the next day, in that day's shares.
        price, upper, lower = (previous(values) / split_ratio for values in (price, upper, lower))
    boards, bought_out = market.boards_of(panel.symbols), np.zeros(price.shape, bool)
    if panel.payout is not None:
        bought_out = ~np.isnan(panel.payout[span])
        price[bought_out] = panel.payout[span][bought_out]
    return Quotes(
        price=price,
        upper=upper,
        lower=lower,
        close=np.fmax(panel.last_close[span], 0.0),
        split_ratio=split_ratio,
        written_down=panel.days_missing[span] >= trading.write_down_days,
        bought_out=bought_out,
        member=np.array(panel.member[span]),
        buyable=np.ones(price.shape, bool) if panel.buyable is None else np.array(panel.buyable[span]),
        barred=np.zeros(price.shape, bool) if panel.barred is None else np.array(panel.barred[span]),
        is_adjusted=np.array(panel.is_adjusted[span]),
        volume=np.fmax(volume * adjustment, 0.0),
        volatility=np.sqrt(np.fmax(variance, 0.0)),
        duty=rates_on(dates, market.sale_duty) * costs.duties,
        transfer_fee=rates_on(dates, market.transfer_fee) * costs.duties,
        years=np.diff(dates, prepend=dates[0]).astype(float) / DAYS_A_YEAR,
        min_lot=np.array([board.min_lot for board in boards], float),
        lot_step=np.array([board.lot_step for board in boards], float),
    )


def _activity(panel: Panel) -> Iterator[np.ndarray]:
    yield panel.volume / panel.adjustment
    yield np.where(panel.traded, np.square(panel.returns), np.nan)


def tomorrows_limits(
    exchange: Exchange, day: int, session: np.datetime64, pre_close: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The limit prices of the session after a day, from its ex-rights previous close, unless a stock turns ST."""
    panel = exchange.panel.part(range(exchange.days[day] + 1))
    up, down = _limit_percents(panel, exchange.market, session)
    pre_close = panel.last_close[-1] if pre_close is None else pre_close
    inwards = exchange.market.rounds_inwards(panel.symbols)
    return limit_price(pre_close, up[-1], inwards), limit_price(pre_close, -down[-1], inwards)


def _limit_percents(panel: Panel, market: Market, *later: np.datetime64) -> tuple[np.ndarray, np.ndarray]:
    first_bar = panel.listed_on - panel.offset
    is_st = np.zeros_like(panel.member) if panel.is_st is None else panel.is_st
    dates, is_st = np.array([*panel.dates, *later]), np.pad(is_st, ((0, len(later)), (0, 0)), "edge")
    return market.limit_percents(dates, panel.symbols, is_st, np.where(first_bar > 0, first_bar, -1))


def _limits(panel: Panel, span: slice, market: Market, price: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    up, down = _limit_percents(panel, market)
    inwards = market.rounds_inwards(panel.symbols)
    upper, lower = (limit_price(panel.pre_close[span], percents, inwards) for percents in (up[span], -down[span]))
    # A price beyond a limit shows that none applied. Within a cent of it, it is an ex-rights price rounded otherwise.
    lifted = (price > upper + 0.01 + TICK_NOISE) | (price < lower - 0.01 - TICK_NOISE)
    upper[lifted] = lower[lifted] = np.nan
    cents = panel.close[span] * 100
    off_tick = panel.is_adjusted[span] | (np.abs(cents - np.rint(cents)) > 1e-6 * cents)
    if off_tick.any():  # No tick to go by, so anything near the limit is taken to be at it.
        move = price / panel.pre_close[span] - 1
        at_upper, at_lower = (
            np.abs(move - up[span] / 100) <= ADJUSTED_SLACK,
            np.abs(move + down[span] / 100) <= ADJUSTED_SLACK,
        )
        upper[off_tick] = np.where(at_upper & (up[span] > 0), price, np.nan)[off_tick]
        lower[off_tick] = np.where(at_lower & (down[span] > 0), price, np.nan)[off_tick]
    return upper, lower
