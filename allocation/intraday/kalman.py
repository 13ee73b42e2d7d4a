"""The yardstick on simulated minutes: a Kalman filter that knows the model, and trades with the fee in mind."""

from itertools import product

import numpy as np
import polars as pl
from scipy.linalg import solve_discrete_are
from scipy.signal import lfilter

from resgat.allocation.intraday.environment import Fee, account
from resgat.allocation.intraday.settings import SpanSettings
from resgat.allocation.intraday.spans import Span, whole_span
from resgat.core.kernels import kernel
from resgat.data.simulation.minutes import MinuteSimulation, simulate_minutes

TUNING_BARS = 200_000
THRESHOLDS = np.concatenate([np.linspace(0, 1, 21), np.linspace(1.25, 3, 8)])
"""In standard deviations of the forecast."""


def forecasts(close: np.ndarray, model: MinuteSimulation) -> np.ndarray:
    """At each bar, the expected next return. The filter is in its steady state."""
    persistence = model.persistence
    variance = solve_discrete_are([[persistence]], [[1]], [[model.drift**2 * (1 - persistence**2)]], [[1]]).item()
    gain = variance / (variance + 1)
    returns = np.append(0, close[1:] / close[:-1] - 1)
    return lfilter([persistence * gain], [1, -persistence * (1 - gain)], returns)


def kalman_positions(
    bars: pl.DataFrame, span: Span, model: MinuteSimulation, settings: SpanSettings, rate: float
) -> np.ndarray:
    """The two thresholds are those that earn most on another, longer simulation of the same model."""
    other = simulate_minutes(model.changed(bars=TUNING_BARS, seed=model.seed + 1_000_003))
    tuning = whole_span(other, settings.changed(window=1), span.scale)
    seen = forecasts(other["close"].to_numpy(), model)[tuning.bar]
    # Each minute earns its expected return: the same on average, and the noise does not blur the choice.
    tuning = tuning._replace(price=np.ones(len(seen)), next_price=1 + seen)
    levels = THRESHOLDS * seen.std()
    pairs = [(enter, leave) for enter, leave in product(levels, levels) if leave <= enter]
    best = max(pairs, key=lambda pair: account(tuning, Fee(rate), _follow(seen, tuning.last, *pair))[0].sum())
    return _follow(forecasts(bars["close"].to_numpy(), model)[span.bar], span.last, *best)


@kernel
def _follow(expected: np.ndarray, last: np.ndarray, enter: float, leave: float) -> np.ndarray:
    """Take the forecast's side once it is beyond `enter`, and keep it until the forecast is `leave` against it."""
    positions, held = np.empty(len(expected), np.int64), 0
    for minute in range(len(expected)):
        if abs(expected[minute]) > enter:
            held = 1 if expected[minute] > 0 else -1
        elif held * expected[minute] < -leave:
            held = 0
        positions[minute] = held
        held *= not last[minute]
    return positions
