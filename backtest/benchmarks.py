"""What a portfolio is measured against."""

import numpy as np

from resgat.backtest.exchange import Exchange


def universe_weights(exchange: Exchange) -> np.ndarray:
    """The benchmark's weights at each close. One that has been written down is left out until it trades again."""
    panel, span = exchange.panel, slice(exchange.days.start, exchange.days.stop)
    size = panel.size[span] * panel.member[span] if panel.benchmark_weights is None else panel.benchmark_weights[span]
    size = size * ~exchange.quotes.written_down
    total = size.cumsum(axis=1)[:, -1:]  # Summed in order, so that stocks listed later change no digit.
    return size / np.where(total > 0, total, np.inf)


def universe_returns(exchange: Exchange) -> np.ndarray:
    """The members' total return from the first day of fills, without costs."""
    returns = np.nan_to_num(exchange.panel.returns[exchange.days.start + 1 : exchange.days.stop])
    return (universe_weights(exchange)[:-1] * returns).cumsum(axis=1)[:, -1]


def index_nav(exchange: Exchange) -> np.ndarray:
    """The index relative to the close before the first fills; missing where its file does not reach."""
    closes = exchange.panel.benchmark[exchange.days.start : exchange.days.stop]
    return closes / closes[0]


def index_returns(exchange: Exchange) -> np.ndarray:
    nav = index_nav(exchange)
    return np.diff(nav) / nav[:-1]
