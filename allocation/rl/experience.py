"""What the policy sees of each asset."""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import ndtri

from resgat.backtest.benchmarks import universe_returns
from resgat.backtest.exchange import Exchange
from resgat.core.arrays import centred_ranks, trailing_mean
from resgat.data.panel import Panel

Observation = dict[str, np.ndarray]
MONTH, KDJ_DAYS, KDJ_SMOOTHING, MAX_FEATURE = 20, 9, 3, 5.0


@dataclass(frozen=True)
class Experience:
    """A stretch of market to act in. Arrays are `[day, stock]` over the venue's days."""

    exchange: Exchange
    features: np.ndarray
    """`[day, stock, feature]`."""
    start: np.ndarray
    """The starting rule's targets."""
    scored: np.ndarray
    tradable: np.ndarray
    """The members that traded, with a score or without."""
    due: np.ndarray
    universe: np.ndarray
    """By day: the universe's return from that close to the next."""

    def observe(self, days: np.ndarray, weights: np.ndarray, lookback: int) -> Observation:
        """One observation for each of `days`, given the weights held then."""
        return {"features": self.recent(days, lookback), "weights": weights.astype(np.float32)} | self.today(days)

    def recent(self, days: np.ndarray, lookback: int) -> np.ndarray:
        """`[..., stock, day, feature]`, oldest first."""
        return self.features[(days[..., None] + np.arange(1 - lookback, 1)).clip(0)].swapaxes(-3, -2)

    def today(self, days: np.ndarray) -> Observation:
        flags = {
            "start": self.start,
            "scored": self.scored,
            "tradable": self.tradable,
            "member": self.exchange.quotes.member,
        }
        return {name: values[days].astype(np.float32) for name, values in flags.items()}

    def part(self, days: slice, stocks: np.ndarray) -> "Experience":
        """Only these days and stocks: what a fold may learn from."""
        exchange = self.exchange._replace(days=self.exchange.days[days], quotes=self.exchange.quotes.part(days, stocks))
        by_stock = (
            np.ascontiguousarray(values[days][:, stocks])
            for values in (self.features, self.start, self.scored, self.tradable)
        )
        return Experience(exchange, *by_stock, self.due[days], self.universe[days])  # type: ignore[call-arg]

    def split(self, later_share: float) -> tuple["Experience", "Experience"]:
        border, member = len(self.start) - 1 - int(later_share * (len(self.start) - 1)), self.exchange.quotes.member
        earlier, later = slice(border + 1), slice(border, None)
        return (
            self.part(earlier, np.flatnonzero(member[earlier].any(axis=0))),
            self.part(later, np.flatnonzero(member[later].any(axis=0))),
        )


def experience_of(exchange: Exchange, scores: np.ndarray, start: np.ndarray, due: np.ndarray, kind: str) -> Experience:
    """The arrays are over the exchange's days. `kind` names the features."""
    panel, days = exchange.panel, exchange.days
    features, universe = asset_features(panel, days, scores, kind), np.append(universe_returns(exchange), 0.0)
    return Experience(exchange, features, start, ~np.isnan(scores), panel.in_universe[days], due, universe)


def asset_features(panel: Panel, days: range, scores: np.ndarray, kind: str) -> np.ndarray:
    """Each is about unit size by construction, so no scaler has to be fitted."""
    first = max(days.start - 2 * MONTH, 0)
    panel, days = panel.part(range(first, days.stop)), range(days.start - first, days.stop - first)
    close, returns = panel.adjusted("close"), panel.returns
    volume = np.nan_to_num(panel.volume / panel.adjustment)
    volatility = np.sqrt(trailing_mean(np.square(returns), MONTH).clip(0)) + 1e-4
    columns = [returns / volatility, 2 * np.log((volume + 1) / (trailing_mean(volume, MONTH) + 1))]
    if kind == "technical":
        mean = trailing_mean(close, MONTH)
        band = np.sqrt(np.maximum(trailing_mean(np.square(close), MONTH) - np.square(mean), 0)) + 1e-4 * close
        columns += [(close / trailing_mean(close, span) - 1) / volatility / np.sqrt(span / 3) for span in (5, MONTH)]
        columns += [(close - mean) / band, *_kdj(panel, close)]
    else:
        columns.append(2 * np.log(volatility / 0.02))
    signal = ndtri(np.array([centred_ranks(row) for row in scores]) + 0.5)
    stacked = np.stack([signal, *(column[days.start : days.stop] for column in columns)], axis=-1, dtype=np.float32)
    return np.nan_to_num(stacked).clip(-MAX_FEATURE, MAX_FEATURE)


def _kdj(panel: Panel, close: np.ndarray) -> list[np.ndarray]:
    """The stochastic oscillator's K, D and J about their middle, smoothed over finite windows."""
    low, high = (np.pad(panel.adjusted(price), ((KDJ_DAYS - 1, 0), (0, 0)), "edge") for price in ("low", "high"))
    low, high = sliding_window_view(low, KDJ_DAYS, 0).min(-1), sliding_window_view(high, KDJ_DAYS, 0).max(-1)
    k = trailing_mean(4 * (close - (high + low) / 2) / (high - low + 1e-9), KDJ_SMOOTHING)
    d = trailing_mean(k, KDJ_SMOOTHING)
    return [k, d, 3 * k - 2 * d]
