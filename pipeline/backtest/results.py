"""What a backtest has found, as it is gathered for the run folder."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import polars as pl

from resgat.backtest.portfolio import Portfolio
from resgat.reports.run_format import BACKTEST_TABLES


@dataclass
class Results:
    metrics: dict[str, Any]
    portfolios: dict[str, Portfolio] = field(default_factory=dict)
    models: dict[str, Path] = field(default_factory=dict)
    """For each place under `models/`, the folder to copy there."""
    parts: dict[str, list[pl.DataFrame]] = field(default_factory=dict)

    def add(self, table: str, rows: pl.DataFrame, **labels: str) -> None:
        """Append rows to a table, with the labels as further columns."""
        constants = [pl.Series(key, [value]).new_from_index(0, rows.height) for key, value in labels.items()]
        self.parts.setdefault(table, []).append(rows.with_columns(constants).select(BACKTEST_TABLES[table].split()))

    def tables(self) -> dict[str, pl.DataFrame]:
        return {name: pl.concat(parts) for name, parts in self.parts.items()}
