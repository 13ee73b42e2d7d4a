"""How orders are filled and what they cost."""

from typing import Annotated, Literal

from pydantic import Field

from resgat.core.settings import Settings

BasisPoints = Annotated[float, Field(ge=0, le=1000)]
Money = Annotated[float, Field(gt=0, le=1e15)]


class TradingSettings(Settings):
    market: Literal["auto", "cn", "us"] = "auto"
    """`auto` tells it from the symbols."""
    capital: Money = 1e8
    """The account's value at the start."""
    fill: Literal["open", "vwap", "close", "same_close"] = "vwap"
    """The next day's price. `same_close`, the close that made the score, cannot be had: it reproduces studies."""
    rebalance: Annotated[int, Field(ge=1)] | Literal["weekly", "monthly"] = 1
    """Every so many days, or at the first close of each week or month."""
    price_limits: bool = True
    """Whether a price at its daily limit blocks the order."""
    volume_share: float = Field(0.1, ge=0)
    """The most that a day's order may take of the 20-day mean volume. 0 is no cap."""
    write_down_days: int = Field(120, ge=1)
    """Days without a bar after which a holding is valued at 0, until it trades again."""
    capacity_sizes: list[Money] = [1e6, 1e7, 1e8, 1e9, 1e10]
    """Account sizes, besides `capital`, at which each allocator is run again."""


class CostSettings(Settings):
    commission_bp: BasisPoints = 3.0
    """On each side."""
    min_commission: float | None = Field(None, ge=0)
    """For each order. Unset: the market's, which is 5 yuan for A-shares."""
    slippage_bp: BasisPoints = 5.0
    """On each side."""
    duties: bool = True
    """The market's stamp duty and transfer fee."""
    impact: float = Field(0.7, ge=0, le=10)
    """The price moves by impact x daily volatility x the square root of the order's share of mean volume."""
    auction_share: float = Field(0.02, gt=0, le=1)
    """An auction's share of the day's volume. A fill at the open or the close has its impact judged against that."""
    dividend_tax: float | None = Field(None, ge=0, le=1)
    """A flat rate on cash dividends. Unset: the market's, which for A-shares falls from 20% with the time held."""
    capacity_impact: float = Field(0.7, ge=0, le=10)
    """The least impact used in the figures by account size."""
    borrow_bp: float = Field(50.0, ge=0, le=10_000)
    """A year, on the value of short positions."""
    margin_bp: float = Field(600.0, ge=0, le=10_000)
    """A year, on cash that `rl.leverage` borrows."""
