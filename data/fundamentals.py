"""Financial statements as they were known on each day.

A row counts from the first session after its announcement. The newest period is the current one, and a restatement
changes its own period from the day that it is announced.
"""

from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from resgat.core.kernels import kernel
from resgat.data.schema import STATEMENT_KEYS

AS_REPORTED, QUARTER, TTM, ANNOUNCED = range(4)
"""What to take from an item: its value; one or four quarters of a year-to-date value; or its period's first date."""
ANY_ITEM = ""
# Days after a period's end by which the next is overdue: for a company that reports within the year, and once a year.
INTERIM_EXPIRY, ANNUAL_EXPIRY = 310, 490


class Steps(NamedTuple):
    """A step function of time for each stock. Dates are counted in days."""

    starts: np.ndarray
    """By stock: its first row."""
    announced: np.ndarray
    expires: np.ndarray
    value: np.ndarray


@dataclass(frozen=True)
class Fundamentals:
    _rows: pl.DataFrame
    _stocks: np.ndarray
    """For each of the panel's stocks, its number in `_rows`."""
    _steps: dict[tuple[str, int, int], Steps] = field(default_factory=dict)

    @classmethod
    def of(cls, statements: pl.DataFrame, symbols: list[str]) -> Self:
        rows = statements.filter(pl.col("symbol").is_in(symbols))
        # A fiscal period that ends a few days into a month belongs to the month before.
        middle = pl.col("period").dt.offset_by("-15d")
        rows = rows.with_columns(
            _stock=pl.col("symbol").cast(pl.Enum(symbols)).to_physical().cast(pl.Int64),
            _quarter=4 * middle.dt.year().cast(pl.Int64) + middle.dt.quarter() - 1,
        )
        return cls(rows.sort("_stock", "announced", "period"), np.arange(len(symbols)))

    @property
    def items(self) -> list[str]:
        """A year-to-date item `x_ytd` also gives `x_ttm`."""
        given = [name for name in self._rows.columns if name not in (*STATEMENT_KEYS, "_stock", "_quarter")]
        implied = [name.removesuffix("_ytd") + "_ttm" for name in given if name.endswith("_ytd")]
        return list(dict.fromkeys(given + implied))

    def only(self, stocks: np.ndarray) -> Self:
        return replace(self, _stocks=self._stocks[stocks])

    def values(self, item: str, dates: np.ndarray, take: int = AS_REPORTED, lag: int = 0) -> np.ndarray:
        """`[day, stock]`, for the period `lag` quarters before the latest that has the item."""
        if item != ANY_ITEM and item not in self._rows.columns:
            item, take = item.removesuffix("_ttm") + "_ytd", TTM
        if (key := (item, take, lag)) not in self._steps:
            rows = self._rows if item == ANY_ITEM else self._rows.filter(pl.col(item).is_finite())
            columns = rows.select("_stock", "_quarter", pl.col("period", "announced").to_physical().cast(pl.Int64))
            stock, quarter, period, announced = (column.to_numpy(writable=True) for column in columns)
            value = np.zeros(rows.height) if item == ANY_ITEM else rows[item].to_numpy(writable=True)
            starts = np.searchsorted(stock, np.arange(stock.max(initial=0) + 2))
            self._steps[key] = Steps(starts, announced, *_replay(starts, quarter, period, announced, value, take, lag))
        return _on_days(self._steps[key], self._stocks, dates.astype(np.int64))

    def days_since_report(self, dates: np.ndarray) -> np.ndarray:
        """Calendar days since the latest period was first announced."""
        return dates.astype(float)[:, None] - self.values(ANY_ITEM, dates, ANNOUNCED)


@kernel
def _replay(
    starts: np.ndarray,
    quarter: np.ndarray,
    period: np.ndarray,
    announced: np.ndarray,
    value: np.ndarray,
    take: int,
    lag: int,
) -> tuple[np.ndarray, np.ndarray]:
    """After each announcement: when the latest period expires, and what is asked for."""
    expires, result = np.zeros(len(value), np.int64), np.empty(len(value))
    for stock in range(len(starts) - 1):
        first = latest = starts[stock]
        for row in range(first, starts[stock + 1]):
            latest = row if quarter[row] > quarter[latest] else latest
            known, values, now = quarter[first : row + 1], value[first : row + 1], quarter[latest] - lag
            interim = np.any((known == quarter[latest] - 1) | (known == quarter[latest] - 2))
            expires[row] = period[latest] + (INTERIM_EXPIRY if interim else ANNUAL_EXPIRY)
            result[row], in_year = _of_quarter(known, values, now), now % 4
            if take == ANNOUNCED:
                result[row] = announced[latest]
            elif take == QUARTER and in_year > 0:
                result[row] -= _of_quarter(known, values, now - 1)
            elif take == TTM and in_year < 3:
                result[row] += _of_quarter(known, values, now - in_year - 1) - _of_quarter(known, values, now - 4)
    return expires, result


@kernel
def _of_quarter(quarters: np.ndarray, values: np.ndarray, wanted: int) -> float:
    """As last announced."""
    for row in range(len(quarters) - 1, -1, -1):
        if quarters[row] == wanted:
            return values[row]
    return np.nan


@kernel
def _on_days(steps: Steps, stocks: np.ndarray, days: np.ndarray) -> np.ndarray:
    values = np.full((len(days), len(stocks)), np.nan)
    for column, stock in enumerate(stocks):
        if stock + 1 >= len(steps.starts):
            continue
        row = first = steps.starts[stock]
        for n, day in enumerate(days):
            while row < steps.starts[stock + 1] and steps.announced[row] < day:
                row += 1
            if row > first and day <= steps.expires[row - 1]:
                values[n, column] = steps.value[row - 1]
    return values
