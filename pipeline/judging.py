"""What the factor study and mining share: the days before the test, and what trading on them would have met."""

from datetime import date

import numpy as np

from resgat.backtest.exchange import open_exchange
from resgat.backtest.ledger import at_limits
from resgat.backtest.statistics import periods_a_year
from resgat.core.errors import InputError
from resgat.data.mandate import Panels
from resgat.data.panel import Panel
from resgat.factors.marginal import Frictions
from resgat.models.splits import scored_days
from resgat.pipeline.config.schema import Config


def days_to_choose_on(panels: Panels, config: Config, first: date | None, last: date | None) -> range:
    """From `first`, or the first day of training, to `last`, or the close before the test's first fills."""
    panel, split = panels.research, config.split
    start = max(
        panel.first_day, int(np.searchsorted(panel.dates, np.datetime64(first or split.train_start or date.min)))
    )
    if last:
        return range(start, panel.day_after(last))
    if split.test_start:
        return range(start, int(np.searchsorted(panel.dates, np.datetime64(split.test_start))))
    return range(start, first_tested_day(panels, config) or len(panel.dates))


def first_tested_day(panels: Panels, config: Config) -> int | None:
    """None if this config cannot be backtested on the data."""
    research, trading = panels
    try:
        return scored_days(research.dates, research.first_day, config.split, trading.first_day).start + 1
    except InputError:
        return None


def known_by(panels: Panels, days: range) -> Panel:
    """The research panel without any later day, nor any stock that is no member by then."""
    research = panels.research.with_members(panels.research.member, buyable=panels.trading.buyable)
    past = research.part(range(days.stop))
    return past.only(np.flatnonzero(past.in_universe.any(axis=0)))


def frictions(panel: Panel, config: Config) -> Frictions:
    exchange = open_exchange(panel, range(len(panel.dates)), config.trading, config.costs)
    quotes, terms, delay = exchange.quotes, exchange.terms, max(config.label.delay, 1)
    at_upper, at_lower = at_limits(quotes.price, quotes.upper, quotes.lower)
    tradable = panel.in_universe & quotes.buyable
    tradable[:-delay] &= ~(at_upper | at_lower | np.isnan(quotes.price))[delay:]
    tradable[-delay:] = False
    amount = quotes.volume * quotes.close
    impact = terms.impact * quotes.volatility * np.sqrt(terms.capital / np.where(amount > 0, amount, np.inf))
    rate = terms.commission + terms.slippage + quotes.transfer_fee + quotes.duty / 2
    return Frictions(tradable, rate, impact, periods_a_year(panel.dates))
