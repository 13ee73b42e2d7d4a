"""Apply an import's bars, halts, factors and caps to the stored bars."""

from functools import reduce

import polars as pl

from resgat.core.errors import InputError
from resgat.core.notes import Note
from resgat.data.schema import KEYS
from resgat.data.vendors import side_tables as side_tables
from resgat.data.vendors.layouts import PLAIN
from resgat.data.vendors.merging import IMPLIED_STEP, merge_bars, split_at
from resgat.data.vendors.prices import as_traded, by_stock

FACTORS = ["adj_factor", "event_factor"]


def with_stored(
    old: pl.DataFrame | None,
    new: pl.DataFrame | None,
    facts: list[pl.DataFrame],
    halts: list[pl.DataFrame],
    notes: list[Note],
) -> pl.DataFrame | None:
    """`halts` are the days on which the new files say that a stock did not trade."""
    if old is not None and (new is not None or facts):
        old = _with_own_factor(old)
    if old is not None and (halts := [rows for rows in halts if rows.height]):
        earlier, later = split_at(old, *halts)
        old = pl.concat([earlier, later.join(pl.concat(halts), on=[*KEYS], how="anti", maintain_order="left")])
    if old is not None and facts:
        old = _with_facts(old, facts, notes)
    bars = new if old is None else old if new is None else merge_bars(old, new)
    for table in facts:
        if bars is None or (
            table.join(split_at(bars, table)[1], on=[*KEYS], how="semi").is_empty()
            and "event_factor" not in table.columns
        ):
            names = ", ".join(name for name in table.columns if name not in KEYS)
            raise InputError(f"The table of {names} matches no bar. Import it together with its bars, or after them.")
    return bars


def _with_facts(old: pl.DataFrame, facts: list[pl.DataFrame], notes: list[Note]) -> pl.DataFrame:
    """Stocks that new factors do not cover, or that are adjusted already, keep their own."""
    earlier, later = split_at(old, *facts)
    others = [rows.drop(FACTORS, strict=False) for rows in facts]
    revised = pl.concat([earlier, reduce(side_tables.with_facts, others, later)], how="diagonal")
    if not any(name in FACTORS for rows in facts for name in rows.columns):
        return revised
    adjusted = pl.col("is_adjusted") if "is_adjusted" in old.columns else pl.lit(False)
    refactored = reduce(side_tables.with_facts, facts, later.drop("adj_factor", strict=False))
    covered = refactored.filter(pl.col("adj_factor").is_not_null() & ~adjusted)
    if covered.is_empty():
        return revised
    return merge_bars(
        revised, as_traded(by_stock(covered.with_columns(_source=pl.lit("The stored bars"))), PLAIN, notes)
    )


def _with_own_factor(bars: pl.DataFrame) -> pl.DataFrame:
    """Stored bars whose ex-dates show only in `pre_close` need a factor before any stock gets one."""
    if "adj_factor" in bars.columns or "pre_close" not in bars.columns:
        return bars
    return bars.with_columns(adj_factor=IMPLIED_STEP.fill_null(1.0)).with_columns(
        pl.col("adj_factor").cum_prod().over("symbol")
    )
