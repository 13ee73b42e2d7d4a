"""Minute bars with a slowly changing hidden drift."""

import numpy as np
import polars as pl
from pydantic import Field
from scipy.signal import lfilter

from resgat.core.settings import Settings

MINUTES_A_DAY = 240
FIRST_PRICE = 3000.0


class MinuteSimulation(Settings):
    bars: int = Field(145_000, ge=1000, le=10_000_000)
    noise_bp: float = Field(6.0, gt=0, le=50)
    """The standard deviation of a minute's return about the drift."""
    drift: float = Field(0.2, ge=0, le=1)
    """The standard deviation of the hidden drift, as a share of the noise. 0 gives a random walk."""
    half_life: float = Field(60.0, gt=0, le=10_000)
    """Of the drift, in minutes."""
    seed: int = Field(0, ge=0)

    @property
    def persistence(self) -> float:
        return 0.5 ** (1 / self.half_life)


def simulate_minutes(settings: MinuteSimulation) -> pl.DataFrame:
    """`datetime, symbol, close`. A simple return is an AR(1) drift plus noise, so no drift means a fair game."""
    shocks, noise = np.random.default_rng(settings.seed).standard_normal((2, settings.bars))
    shocks[1:] *= np.sqrt(1 - settings.persistence**2)
    drift = settings.drift * lfilter([1], [1, -settings.persistence], shocks)
    day, minute = np.divmod(np.arange(settings.bars), MINUTES_A_DAY)
    times = np.busday_offset(np.datetime64("2018-01-02"), day) + (9 * 60 + 31 + minute).astype("timedelta64[m]")
    close = FIRST_PRICE * np.cumprod(1 + settings.noise_bp / 1e4 * (drift + noise))
    return pl.DataFrame({"datetime": times.astype("datetime64[us]"), "symbol": "SIM", "close": close})
