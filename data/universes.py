"""A data folder's dated lists of stocks, and who belongs to one on each day."""

from collections.abc import Mapping
from datetime import date, timedelta
from typing import NamedTuple

import numpy as np
import polars as pl

from resgat.data.schema import KEYS, MEMBER_COLUMNS, MarketData

MEMBERS, ALL = "members", "all"
STORED_WEIGHT = "index_weight"
"""The column of `extras` that holds the weights of the universe `members`."""
OPENING_DAYS = 5


class Universe(NamedTuple):
    memberships: pl.DataFrame
    """`symbol, start, end`."""
    weights: pl.DataFrame | None = None
    """`date, symbol, weight`: the official lists, each as of its date's close."""

    @property
    def begins(self) -> date:
        return min(self.memberships["start"])


def universes_of(data: MarketData) -> dict[str, Universe]:
    found = {}
    if data.members is not None:
        weights = None
        if data.extras is not None and STORED_WEIGHT in data.extras.columns:
            weights = data.extras.select(*KEYS, weight=STORED_WEIGHT).filter(pl.col("weight") > 0)
        found[MEMBERS] = Universe(data.members, weights if weights is not None and weights.height else None)
    for name, table in data.universes.items():
        if "weight" in table.columns:
            weights = table.filter(pl.col("weight") > 0)
            found[name] = Universe(memberships_of(weights.with_columns(pl.col("date") + timedelta(1))), weights)
        else:
            found[name] = Universe(table)
    return found


def memberships_of(lists: pl.DataFrame) -> pl.DataFrame:
    """From `date, symbol` lists to `symbol, start, end`. A list holds from its date until the next."""
    dates, symbols = lists["date"].unique().sort(), lists["symbol"].unique().sort()
    member = np.zeros((len(symbols), len(dates) + 2), np.int8)
    member[symbols.search_sorted(lists["symbol"]), dates.search_sorted(lists["date"]) + 1] = 1
    (stocks, joins), (_, leaves) = np.nonzero(np.diff(member) == 1), np.nonzero(np.diff(member) == -1)
    ends = (dates - timedelta(1)).extend_constant(None, 1)
    return pl.DataFrame({"symbol": symbols[stocks], "start": dates[joins], "end": ends[leaves]}, MEMBER_COLUMNS)


def listed_between(table: pl.DataFrame, dates: np.ndarray, symbols: list[str]) -> np.ndarray:
    """`[day, stock]`, from a table of `symbol, start, end`. An empty date is open."""
    stocks = {symbol: stock for stock, symbol in enumerate(symbols)}
    inside = np.zeros((len(dates), len(symbols)), bool)
    firsts = np.searchsorted(dates, table["start"].fill_null(date.min).to_numpy())
    stops = np.searchsorted(dates, table["end"].fill_null(date.max).to_numpy(), side="right")
    for symbol, first, stop in zip(table["symbol"], firsts, stops, strict=True):
        if symbol in stocks:
            inside[first:stop, stocks[symbol]] = True
    return inside


def first_day_of(universes: Mapping[str, Universe], dates: np.ndarray) -> int:
    """Of the earliest of these lists."""
    return min((int(np.searchsorted(dates, np.datetime64(each.begins))) for each in universes.values()), default=0)


def members_of(universes: Mapping[str, Universe], dates: np.ndarray, symbols: list[str], first_day: int) -> np.ndarray:
    """`[day, stock]`: in any of these lists. Days before `first_day` are warm-up, and take the opening members."""
    member = np.zeros((len(dates), len(symbols)), bool)
    for name, universe in universes.items():
        own, opening = listed_between(universe.memberships, dates, symbols), first_day_of({name: universe}, dates)
        if opening < min(first_day + OPENING_DAYS, len(dates)):
            own[: min(first_day, opening)] = own[opening]
        member |= own
    return member
