"""A seeded A-share market with a planted signal, for first runs and for tests that need to know the truth."""

from dataclasses import dataclass
from datetime import date

import numpy as np
import polars as pl
from pydantic import Field, model_validator

from resgat.core.arrays import previous
from resgat.core.errors import InputError
from resgat.core.settings import Settings
from resgat.data.markets import CHINA, limit_price, to_cents
from resgat.data.panel import MAX_CELLS
from resgat.data.schema import MarketData

STOCKS_PER_SECTOR, MAX_SECTORS = 6, 31
MEMBER_SHARE, REVIEW_DAYS = 0.85, 120
PERSISTENCE = 0.85
"""How much of each planted state survives a day."""


class SimulationSettings(Settings):
    seed: int = Field(0, ge=0)
    """The market's own, so that changing the models' `seed` leaves it as it is."""
    stocks: int = Field(150, ge=10, le=20_000)
    days: int = Field(780, ge=30, le=10_000)
    start: date = date(2016, 1, 4)
    own_signal: float = Field(0.05, ge=0, le=0.5)
    """Daily return per unit of a stock's own reversal, in its daily volatilities. 0 removes it."""
    neighbour_signal: float = Field(0.1, ge=0, le=0.5)
    """The same for unusual volume among the other stocks of its sector. With both at 0 the market is pure noise."""

    @model_validator(mode="after")
    def _fits(self) -> "SimulationSettings":
        if self.stocks * self.days > MAX_CELLS:
            raise InputError(f"stocks x days is over the limit of {MAX_CELLS:,}. Use fewer.")
        return self


@dataclass(frozen=True)
class Simulation:
    data: MarketData
    truth: pl.DataFrame
    """`date, symbol, own, neighbours`: the planted signals, which move the next day's return."""


def simulate(settings: SimulationSettings) -> Simulation:
    """A market's tables, and the signals that were planted in it.

    Args:
        settings: Its size, its seed and the signals' strengths.

    Example:
        bars = simulate(SimulationSettings(stocks=50, days=500)).data.bars
    """
    rng = np.random.default_rng(settings.seed)
    days, stocks = shape = settings.days, settings.stocks
    dates = np.busday_offset(np.datetime64(settings.start), np.arange(days), roll="forward")
    symbols = [f"{(600000, 1, 300001)[n % 3] + n // 3:06}.{('SH', 'SZ', 'SZ')[n % 3]}" for n in range(stocks)]
    sector = rng.permutation(stocks) % np.clip(stocks // STOCKS_PER_SECTOR, 2, MAX_SECTORS)
    listed, traded = _lives(rng, days, stocks)
    is_st = (rng.random(stocks) < 0.03) & (np.arange(days)[:, None] >= rng.integers(0, days, stocks))

    volatility = rng.uniform(0.012, 0.024, stocks)
    shocks, interest = rng.standard_normal(shape), _persistent(rng.standard_normal(shape))
    own, neighbours = -_persistent(shocks), _others_in_sector(interest * traded, sector)
    planted = previous(settings.own_signal * own + settings.neighbour_signal * neighbours, 0.0)
    common = rng.normal(0.0003, 0.011, (days, 1)) * rng.uniform(0.8, 1.2, stocks)
    common += rng.normal(0, 0.009, (days, sector.max() + 1))[:, sector]
    news = (rng.random(shape) < 0.002) * rng.choice([-0.11, 0.11], shape)
    overnight = rng.normal(0, 0.3, shape) * volatility + news
    whole_day = overnight + common + volatility * (shocks + planted)

    split_ratio = np.where(rng.random(shape) < 1 / 300, rng.choice([1.01, 1.01, 1.02, 1.02, 1.3, 2.0], shape), 1.0)
    up, down = CHINA.limit_percents(dates, symbols, is_st, np.where(listed > 0, listed, -1))
    prices = _prices(rng, overnight, whole_day, split_ratio, traded, up, down)
    adj_factor = np.nancumprod(previous(prices["close"]) / prices["pre_close"], axis=0)
    shares = np.round(rng.lognormal(20.3, 0.6, stocks) * adj_factor)
    turnover = 0.012 * np.exp(rng.normal(0, 0.3, stocks) + 0.5 * interest + rng.normal(0, 0.1, shape))
    volume = np.ceil(shares * turnover / 100) * 100
    float_cap = shares * prices["close"]
    columns = prices | {
        "volume": volume,
        "amount": volume * (prices["open"] + prices["high"] + prices["low"] + prices["close"]) / 4,
        "adj_factor": adj_factor,
        "float_cap": float_cap,
        "total_cap": float_cap * rng.uniform(1, 1.6, stocks),
        "is_st": is_st,
    }

    day, stock = np.nonzero(traded)
    keys = pl.DataFrame({"date": dates[day], "symbol": pl.Series(symbols).gather(stock)})
    groups = {
        level: pl.Series([f"{level} {code}-{n % parts}" for n, code in enumerate(sector)]).gather(stock)
        for level, parts in {"sector": 1, "industry": 2, "subindustry": 4}.items()
    }
    bars = keys.with_columns(**{name: values[traded] for name, values in columns.items()}, **groups)
    member = _members(float_cap, traded)
    weights = previous(float_cap * member, 0.0)[1:]
    moves = (prices["close"] / prices["pre_close"])[1:]
    index = 1000 * np.cumprod([1.0, *((weights * moves).sum(axis=1) / weights.sum(axis=1))])
    data = MarketData(
        bars.sort("date", "symbol"), _memberships(member, dates, symbols), pl.DataFrame({"date": dates, "close": index})
    )
    return Simulation(data, keys.with_columns(own=own[traded], neighbours=neighbours[traded]))


def _lives(rng: np.random.Generator, days: int, stocks: int) -> tuple[np.ndarray, np.ndarray]:
    """Listing days, and the days on which each stock trades between its listing, its halts and its delisting."""
    day = np.arange(days)[:, None]
    listed = np.where(rng.random(stocks) < 0.1, rng.integers(1, days, stocks), 0)
    delisted = np.where(rng.random(stocks) < 0.04, rng.integers(days // 2, days, stocks), days)
    halt_ends = np.where(rng.random((days, stocks)) < 0.002, day + rng.geometric(0.15, (days, stocks)), 0)
    halted = day < np.maximum.accumulate(halt_ends, axis=0)
    return listed, (day == listed) | ((day > listed) & (day < delisted) & ~halted)


def _persistent(shocks: np.ndarray) -> np.ndarray:
    """An exponential average of the shocks, with unit variance."""
    state = shocks.copy()
    for day in range(1, len(state)):
        state[day] = PERSISTENCE * state[day - 1] + np.sqrt(1 - PERSISTENCE**2) * shocks[day]
    return state


def _others_in_sector(values: np.ndarray, sector: np.ndarray) -> np.ndarray:
    """The sum over the other stocks of the sector, with unit variance."""
    totals = np.array([np.bincount(sector, row) for row in values])
    return (totals[:, sector] - values) / np.sqrt(np.bincount(sector)[sector] - 1)


def _prices(
    rng: np.random.Generator,
    overnight: np.ndarray,
    whole_day: np.ndarray,
    split_ratio: np.ndarray,
    traded: np.ndarray,
    up: np.ndarray,
    down: np.ndarray,
) -> dict[str, np.ndarray]:
    """Prices in whole cents inside the limits. A move that a limit cuts off is lost, or it would be a signal."""
    prices = {name: np.empty(traded.shape) for name in ("open", "high", "low", "close", "pre_close")}
    last = to_cents(np.exp(rng.normal(2.9, 0.5, len(traded[0])))) / 100
    for day in range(len(traded)):
        pre_close = to_cents(last / np.where(traded[day] & (last > 8), split_ratio[day], 1.0)) / 100
        ends = 1 + np.array([overnight[day], whole_day[day]])
        wicks = np.abs(rng.normal(0, 0.007, ends.shape))
        moves = np.array([ends[0], ends.max(axis=0) + wicks[0], ends.min(axis=0) - wicks[1], ends[1]])
        bar = to_cents(pre_close * np.where(traded[day], moves, 1.0)) / 100
        bar = np.fmax(np.fmin(bar, limit_price(pre_close, up[day])), np.fmax(limit_price(pre_close, -down[day]), 0.01))
        for name, values in zip(prices, [*bar, pre_close], strict=True):
            prices[name][day] = values
        last = prices["close"][day]
    return prices


def _members(float_cap: np.ndarray, traded: np.ndarray) -> np.ndarray:
    """The largest stocks that traded on the day of the last review."""
    member = np.zeros(traded.shape, bool)
    for day in range(0, len(traded), REVIEW_DAYS):
        smallest = np.quantile(float_cap[day, traded[day]], 1 - MEMBER_SHARE)
        member[day : day + REVIEW_DAYS] = traded[day] & (float_cap[day] >= smallest)
    return member


def _memberships(member: np.ndarray, dates: np.ndarray, symbols: list[str]) -> pl.DataFrame:
    change = np.diff(member.T.astype(np.int8), prepend=0, append=0)
    (stock, start), (_, stop) = np.nonzero(change == 1), np.nonzero(change == -1)
    end = pl.Series(dates[stop - 1]).set(pl.Series(stop == len(dates)), None)
    return pl.DataFrame({"symbol": pl.Series(symbols).gather(stock), "start": dates[start], "end": end})
