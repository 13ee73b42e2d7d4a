"""From a panel and formulas to factor values: a frame for users, and a row per member and day for the models."""

import tomllib
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import polars as pl
from pydantic import Field, field_validator

from resgat.core.arrays import read_only
from resgat.core.errors import InputError, suggest
from resgat.core.kernels import kernel
from resgat.core.settings import Settings
from resgat.data.panel import Panel, build_panel
from resgat.data.schema import MarketData
from resgat.data.validation import check_bars, check_members
from resgat.factors.engine import evaluate
from resgat.factors.formula import MAX_WINDOW, Node, constant, derive, parse
from resgat.factors.operators import INPUTS

SETS = {file.stem: file for file in sorted((Path(__file__).parent / "sets").glob("*.toml"))}
FLOAT32_MAX = float(np.finfo(np.float32).max)


class FactorSettings(Settings):
    sets: list[str] = ["alpha101", "slow"]
    """Shipped formula sets."""
    formulas: dict[str, str] = {}
    """Your own, as name = formula."""
    columns: list[str] = []
    """Extra columns of the data to use as factors."""
    alpha_windows: list[Annotated[int, Field(ge=1, le=MAX_WINDOW)]] = Field([1], min_length=1)
    """Each Alpha101 factor enters once for each window: as it is for 1, else as smooth(alpha, window)."""

    @field_validator("sets")
    @classmethod
    def _shipped(cls, names: list[str]) -> list[str]:
        for name in names:
            formula_set(name)
        return names


@dataclass(frozen=True)
class Features:
    """One row for each member that traded, in order of day and then stock."""

    names: list[str]
    values: np.ndarray
    """`[row, factor]`, float32."""
    day: np.ndarray
    stock: np.ndarray
    trainable: np.ndarray
    """False for the rows that preprocessing dropped. They are still scored."""

    @cached_property
    def days(self) -> list[slice]:
        """The rows of each day that has any."""
        return day_slices(self.day)

    def rows(self, days: range) -> slice:
        return slice(*np.searchsorted(self.day, np.array([days.start, days.stop], self.day.dtype)))

    def head(self, count: int) -> "Features":
        """The first rows, as views that cannot be written to."""
        arrays = self.values, self.day, self.stock, self.trainable
        return Features(self.names, *(read_only(values[:count]) for values in arrays))


def day_slices(day: np.ndarray) -> list[slice]:
    starts = np.flatnonzero(np.diff(day, prepend=-1)).tolist()
    return [slice(start, stop) for start, stop in zip(starts, [*starts[1:], len(day)], strict=False)]


def formula_set(name: str) -> dict[str, str]:
    if name not in SETS:
        raise InputError(f"'{name}' is not a factor set. {suggest(name, SETS)}")
    return tomllib.loads(SETS[name].read_text(encoding="utf-8"))


def formula_texts(settings: FactorSettings) -> list[object]:
    """Everything that defines the factors, for keys and fingerprints: a set's name alone would not do."""
    return [settings, *map(formula_set, settings.sets)]


def compute(bars: Any, formulas: str | Mapping[str, str] = "alpha101", members: Any = None) -> pl.DataFrame:
    """Factor values before preprocessing, as `date, symbol` and a column for each formula, one row per traded bar.

    Args:
        bars: A polars or pandas frame with the columns of a data folder's bars.
        formulas: The name of a shipped set, or formulas by name.
        members: A frame of `symbol, start, end`. Only members shape a cross-section; by default every stock does.

    Example:
        compute(read_bars("my_data"), {"gap": "open / delay(close, 1)"})
    """
    texts = formula_set(formulas) if isinstance(formulas, str) else formulas
    if {"date", "symbol"} & set(texts):
        raise InputError("A formula cannot be named 'date' or 'symbol'. Rename it.")
    panel = build_panel(MarketData(check_bars(bars), None if members is None else check_members(members)))
    nodes = [parse(name, text, panel.extras) for name, text in texts.items()]
    columns: dict[int, pl.Series] = {}
    rows = np.count_nonzero(panel.traded)

    def receive(position: int, values: np.ndarray) -> None:
        _gather(values, panel.traded, np.inf, column := np.empty(rows))
        columns[position] = pl.Series(column, nan_to_null=True)

    evaluate(panel, nodes, receive)
    return panel.table(*np.nonzero(panel.traded)).hstack([columns[n].alias(name) for n, name in enumerate(texts)])


def parse_factors(settings: FactorSettings, columns: Collection[str]) -> dict[str, Node]:
    nodes: dict[str, Node] = {}
    for set_name in settings.sets:
        for name, text in formula_set(set_name).items():
            node = parse(name, text)
            for window in settings.alpha_windows if set_name == "alpha101" else [1]:
                smoothed = {f"{name}_smooth{window}": derive("smooth", node, constant(window))}
                nodes |= smoothed if window > 1 else {name: node}
    for name in settings.columns:
        if name.lower() in INPUTS:
            raise InputError(f"factors.columns: '{name}' is the name of a built-in input. Rename the column.")
        if name.lower() not in columns:
            remedy = suggest(name, columns) if columns else "The data has no extra columns."
            raise InputError(f"factors.columns: '{name}' is not an extra column of the data. {remedy}")
    own = [(name, Node(name.lower())) for name in settings.columns]
    for name, node in own + [(name, parse(name, text, columns)) for name, text in settings.formulas.items()]:
        if name in nodes:
            raise InputError(f"Two factors are named '{name}'. Rename yours.")
        nodes[name] = node
    if not nodes:
        raise InputError("There are no factors. Name a set in factors.sets, or add to factors.formulas.")
    return nodes


def feature_rows(panel: Panel, days: range) -> tuple[np.ndarray, np.ndarray]:
    """The day and stock of every member that traded, from the first day of the membership table."""
    first = max(days.start, panel.first_day)
    day, stock = np.nonzero(panel.in_universe[first : days.stop])
    return (day + first).astype(np.int32), stock.astype(np.int32)


def compute_features(
    panel: Panel, settings: FactorSettings, days: range | None = None, scratch: np.ndarray | None = None
) -> Features:
    """The universe's factors before preprocessing, on all days or on `days`. They go into `scratch`, if given."""
    nodes, days = parse_factors(settings, panel.extras), days or range(len(panel.dates))
    days = range(max(days.start, panel.first_day), days.stop)
    day, stock = feature_rows(panel, days)
    size = len(day) * len(nodes)
    columns = (np.empty(size, np.float32) if scratch is None else scratch[:size]).reshape(len(nodes), len(day))
    in_universe = panel.in_universe[days.start : days.stop]
    evaluate(panel, list(nodes.values()), lambda n, values: _gather(values, in_universe, FLOAT32_MAX, columns[n]), days)
    return Features(list(nodes), columns.T, day, stock, np.ones(len(day), bool))


@kernel
def _gather(values: np.ndarray, chosen: np.ndarray, bound: float, out: np.ndarray) -> None:
    row = np.uint64(0)
    for day in range(len(chosen)):
        for stock in range(chosen.shape[1]):
            if chosen[day, stock]:
                value = values[day, stock]
                out[row] = bound if value > bound else -bound if value < -bound else value
                row += np.uint64(1)
