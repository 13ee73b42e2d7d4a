"""Trading rules as dated tables. A later row overrides an earlier one. docs/markets.md has the evidence."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from resgat.core.errors import InputError

A_SHARE = r"^\d{6}\.(SH|SZ|BJ)$"
ALWAYS = "1900-01-01"


class Board(NamedTuple):
    name: str
    pattern: str
    min_lot: int
    lot_step: int
    max_order: float = math.inf
    """The most shares in one limit order."""
    rounds_inwards: bool = False
    """Whether its limit prices are rounded towards the previous close, and not half up."""


class Limit(NamedTuple):
    """Daily limits in percent, for ordinary and for ST stocks."""

    board: str
    since: str
    ordinary: int
    st: int


class Listing(NamedTuple):
    """The limits in a stock's first `days`, for listings from `since`. 0 percent is no limit."""

    board: str
    since: str
    days: int
    up: int = 0
    down: int = 0


class Rate(NamedTuple):
    since: str
    basis_points: float


@dataclass(frozen=True)
class Market:
    name: str
    boards: Sequence[Board]
    min_commission: float
    shorts: bool
    sale_duty: Sequence[Rate]
    transfer_fee: Sequence[Rate] = (Rate(ALWAYS, 0.0),)
    limits: Sequence[Limit] = field(default=())
    listings: Sequence[Listing] = field(default=())
    dividend_tax: tuple[float, float, float] = (0.0, 0.0, 0.0)
    """On shares held up to a month, up to a year, and longer."""
    currency: str = "USD"
    cage: float | None = None
    """How far beyond the best opposite quote an order may be priced in continuous trading."""

    def boards_of(self, symbols: Sequence[str]) -> list[Board]:
        return [next(board for board in self.boards if re.search(board.pattern, symbol)) for symbol in symbols]

    def rounds_inwards(self, symbols: Sequence[str]) -> np.ndarray:
        """By stock, for `limit_price`."""
        return np.array([board.rounds_inwards for board in self.boards_of(symbols)], bool)

    def limit_percents(
        self, dates: np.ndarray, symbols: Sequence[str], is_st: np.ndarray, listed: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Upper and lower limits by day and stock, 0 where there is none.

        `listed` is each stock's listing day as a position in `dates`, or beyond them; -1 if it came earlier.
        """
        boards = np.array([board.name for board in self.boards_of(symbols)])
        up = np.zeros(is_st.shape, np.int8)
        for limit in self.limits:
            days = slice(np.searchsorted(dates, np.datetime64(limit.since)), None)
            percents = np.where(is_st[days], np.int8(limit.st), np.int8(limit.ordinary))
            np.copyto(up[days], percents, where=boards == limit.board)
        down = up.copy()
        for stock in np.flatnonzero((listed >= 0) & (listed < len(dates))):
            day = listed[stock]
            rules = [r for r in self.listings if r.board == boards[stock] and np.datetime64(r.since) <= dates[day]]
            if rules:
                first_days = slice(day, day + rules[-1].days)
                up[first_days, stock], down[first_days, stock] = rules[-1].up, rules[-1].down
        return up, down


CHINA = Market(
    name="cn",
    boards=[
        Board("beijing", r"\.BJ$", 100, 1, 1_000_000, rounds_inwards=True),
        Board("star", r"(^|\D)68[89]\d{3}", 200, 1, 100_000),
        Board("chinext", r"(^|\D)30\d{4}", 100, 100, 300_000),
        Board("main", r"", 100, 100, 1_000_000),
    ],
    min_commission=5.0,
    shorts=False,
    sale_duty=[Rate("2008-09-19", 10.0), Rate("2023-08-28", 5.0)],
    transfer_fee=[Rate("2015-08-01", 0.2), Rate("2022-04-29", 0.1)],
    limits=[
        Limit("main", ALWAYS, 10, 5),
        Limit("main", "2026-07-06", 10, 10),
        Limit("chinext", ALWAYS, 10, 5),
        Limit("chinext", "2020-08-24", 20, 20),
        Limit("star", "2019-07-22", 20, 20),
        Limit("beijing", "2021-11-15", 30, 30),
    ],
    listings=[
        Listing("main", ALWAYS, 1),
        Listing("main", "2014-01-01", 1, 44, 36),
        Listing("main", "2023-04-10", 5),
        Listing("chinext", ALWAYS, 1),
        Listing("chinext", "2014-01-01", 1, 44, 36),
        Listing("chinext", "2020-08-24", 5),
        Listing("star", ALWAYS, 5),
        Listing("beijing", ALWAYS, 1),
    ],
    dividend_tax=(0.2, 0.1, 0.0),
    currency="CNY",
    cage=0.02,
)
UNITED_STATES = Market(
    name="us", boards=[Board("all", r"", 1, 1)], min_commission=0.0, shorts=True, sale_duty=[Rate(ALWAYS, 0.3)]
)
MARKETS = {market.name: market for market in (CHINA, UNITED_STATES)}


def is_a_share(symbol: str) -> bool:
    return bool(re.match(A_SHARE, symbol))


def likely_market(symbols: Sequence[str]) -> str:
    """That of most of the symbols, for checks that need a calendar or limits and must not refuse."""
    return CHINA.name if 2 * sum(map(is_a_share, symbols)) > len(symbols) else UNITED_STATES.name


def market_of(symbols: Sequence[str]) -> Market:
    """Tell the market from the symbols. Doubt is an error, since US rules would flatter A-shares."""
    others = [symbol for symbol in symbols if not is_a_share(symbol)]
    if not others:
        return CHINA
    if any(re.search(r"\d{6}|^\d+$", symbol) for symbol in symbols):
        example = next((symbol for symbol in others if re.search(r"\d", symbol)), others[0])
        raise InputError(
            f"The market cannot be told from the symbol '{example}'. Write A-shares as 600000.SH, 000001.SZ or "
            "920001.BJ, as resgat import does, or set trading.market to 'cn' or 'us'."
        )
    return UNITED_STATES


def rates_on(dates: np.ndarray, table: Sequence[Rate]) -> np.ndarray:
    """The rate in force on each date, as a fraction. The first row also serves the dates before it."""
    row = np.searchsorted(np.array([rate.since for rate in table], "datetime64[D]"), dates, side="right") - 1
    return np.array([rate.basis_points for rate in table])[np.maximum(row, 0)] / 1e4


def to_cents(price: np.ndarray) -> np.ndarray:
    """Whole cents, rounded half up. The nudge keeps a half cent that binary floats store just too low."""
    return np.floor(price * 100 + 0.500001)


def limit_price(pre_close: np.ndarray, percent: np.ndarray, inwards: np.ndarray | bool = False) -> np.ndarray:
    """The price `percent` from the previous close, worked in whole cents as the exchanges do. Missing at 0 percent."""
    rounding = np.where(inwards, np.where(percent > 0, 0, 99), 50) if np.any(inwards) else 50
    return np.where(percent != 0, np.floor((to_cents(pre_close) * (100.0 + percent) + rounding) / 100) / 100, np.nan)
