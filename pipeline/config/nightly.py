"""The config section of the nightly job."""

from datetime import date
from typing import Literal

from pydantic import Field

from resgat.core.settings import Settings


class NightlySettings(Settings):
    source: Literal["baostock", "tushare", "yfinance"] | None = None
    """Fetch from it first. Unset: something else keeps the data folder up to date."""
    universe: str | None = None
    """For `source`, if the data folder does not yet remember one."""
    price_band: float = Field(0.03, gt=0, le=0.3)
    """How far from the close an order's limit price lies. Purchases are cut so that cash suffices at those prices."""
    max_missing: float = Field(0.08, ge=0, le=1)
    """The day is partial if this share fewer members have a bar than on the last night with orders."""
    accept: list[date] = []
    """Days whose bars look partial or implausible, and are known to be right."""
    max_drifting: float = Field(0.1, ge=0, le=1)
    """Drift is flagged once this share of the factors has left the range that it had at training."""
    fail_on_flags: bool = False
    """Exit with 9 when orders were written but something is flagged."""
    keep_reports: int = Field(250, ge=1)
    """Nights whose PDF and chart data are kept. Scores, weights, orders and status are kept for ever."""
