"""Factor values as a frame, for use outside the pipeline."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from resgat.core.arguments import expect
from resgat.core.errors import InputError
from resgat.data.frames import market_data
from resgat.data.panel_building import build_panel
from resgat.factors.engine import evaluate
from resgat.factors.features import gather, parse_for
from resgat.factors.formula_sets import FormulaSet, read_set, shipped_formulas


def compute(
    bars: Any,
    formulas: str | Path | Mapping[str, str] = "alpha101",
    members: Any = None,
    *,
    extras: Any = None,
    fundamentals: Any = None,
) -> pl.DataFrame:
    """Factor values before preprocessing, as `date, symbol` and a column for each formula, one row per traded bar.

    Args:
        bars: A data folder, or a polars or pandas frame with the columns of its bars. Formulas can name any further
            numeric column.
        formulas: The name of a shipped set, a set's .toml file, or formulas by name.
        members: A frame of `symbol, start, end`. Only members shape a cross-section; by default every stock does.
        extras: A frame of `date, symbol` and your own columns. A value holds from its date until the next.
        fundamentals: A frame of `symbol, period, announced` and the items of financial statements.

    Example:
        compute(read_bars("my_data"), {"gap": "open / delay(close, 1)", "calm": "-stddev(gap, 20)"})
    """
    texts, named = _texts(formulas)
    data = market_data(bars, members=members, extras=extras, fundamentals=fundamentals)
    panel = build_panel(data if members is None else replace(data, universes={}))
    nodes = [parse_for(panel, name, text, named) for name, text in texts.items()]
    columns: dict[int, pl.Series] = {}
    rows = np.count_nonzero(panel.traded)

    def receive(position: int, values: np.ndarray) -> None:
        gather(values, panel.traded, np.inf, column := np.empty(rows))
        columns[position] = pl.Series(column, nan_to_null=True)

    evaluate(panel, nodes, receive)
    return panel.table(*np.nonzero(panel.traded)).hstack([columns[n].alias(name) for n, name in enumerate(texts)])


def _texts(formulas: str | Path | Mapping[str, str]) -> tuple[Mapping[str, str], Mapping[str, str]]:
    """The formulas to compute, and all that they may name."""
    expect("formulas", formulas, str | Path | Mapping, 'a set, or formulas by name as in {"gap": "open / close"}')
    if isinstance(formulas, str | Path):
        found = read_set(formulas)
        texts = found.factors
    else:
        found = FormulaSet(texts := dict(formulas))
    for name, text in texts.items():
        expect("A formula's name", name, str, "text")
        expect(f"The formula '{name}'", text, str, "text")
    if {"date", "symbol"} & set(texts):
        raise InputError("A formula cannot be named 'date' or 'symbol'. Rename it.")
    return texts, {**shipped_formulas(), **found.formulas}
