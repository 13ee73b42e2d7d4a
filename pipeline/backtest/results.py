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
    parts: dict[str, list[pl.LazyFrame]] = field(default_factory=dict)

    def add(self, table: str, rows: pl.DataFrame, **labels: str) -> None:
        """Append rows to a table, with the labels as further columns. Text is spelt out only as it is written."""
        if "symbol" in rows.columns:
            part = rows.cast({"symbol": pl.Categorical}).lazy().cast({"symbol": pl.String})
        else:
            part = rows.lazy()
        part = part.with_columns(**{key: pl.lit(value) for key, value in labels.items()})
        self.parts.setdefault(table, []).append(part.select(BACKTEST_TABLES[table].split()))

    def tables(self) -> dict[str, pl.LazyFrame]:
        return {name: pl.concat(parts) for name, parts in self.parts.items()}
