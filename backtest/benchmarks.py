"""What a portfolio is measured against."""

import numpy as np

from resgat.backtest.tape import Venue


def universe_weights(venue: Venue) -> np.ndarray:
    """The members by float cap at each close. One that has been written down is left out until it trades again."""
    size = venue.panel.size[venue.days.start : venue.days.stop] * (venue.tape.member & ~venue.tape.written_down)
    total = size.cumsum(axis=1)[:, -1:]  # Summed in order, so that stocks listed later change no digit.
    return size / np.where(total > 0, total, np.inf)


def universe_returns(venue: Venue) -> np.ndarray:
    """The members' total return from the first day of fills, without costs."""
    returns = np.nan_to_num(venue.panel.returns[venue.days.start + 1 : venue.days.stop])
    return (universe_weights(venue)[:-1] * returns).cumsum(axis=1)[:, -1]


def index_nav(venue: Venue) -> np.ndarray:
    """The index relative to the close before the first fills; missing where its file does not reach."""
    closes = venue.panel.benchmark[venue.days.start : venue.days.stop]
    return closes / closes[0]


def index_returns(venue: Venue) -> np.ndarray:
    nav = index_nav(venue)
    return np.diff(nav) / nav[:-1]
