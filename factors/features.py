"""From a panel and formulas to factor values: a frame for users, and a row per member and day for the models."""

import tomllib
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import polars as pl
from pydantic import Field, field_validator

from resgat.core.arrays import read_only
from resgat.core.errors import InputError, suggest
from resgat.core.kernels import kernel
from resgat.core.settings import Settings
from resgat.data.fundamentals import AS_REPORTED
from resgat.data.panel import Panel, build_panel
from resgat.data.reading import read_folder
from resgat.data.schema import MarketData
from resgat.data.validation import BY_PERIOD, check_bars, check_members
from resgat.factors.engine import evaluate
from resgat.factors.formula import MAX_WINDOW, Node, constant, derive, parse
from resgat.factors.operators import INPUTS, REPORT_AGE

SETS = {file.stem: file for file in sorted((Path(__file__).parent / "sets").glob("*.toml"))}
FUNDAMENTAL, FUNDAMENTAL_ITEMS = "fundamental", ["net_profit_ttm", "revenue_ttm", "equity"]
CAPS = {"cap", "float_cap", "turnover"}
FLOAT32_MAX = float(np.finfo(np.float32).max)


class FactorSettings(Settings):
    sets: list[str] = ["alpha101", "slow", FUNDAMENTAL]
    """Shipped formula sets. `fundamental` gives the factors for which the data has statements."""
    formulas: dict[str, str] = {}
    """Your own, as name = formula."""
    columns: list[str] = []
    """Extra columns of the data, or items of its statements, to use as factors."""
    missing: Literal["borrow", "keep"] = "borrow"
    """A stock that lacks a factor of statements, caps or extra columns borrows another's. The lack may be hindsight."""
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
    borrowed: tuple[int, ...] = ()
    """The factors whose gaps preprocessing fills from other stocks."""

    @cached_property
    def days(self) -> list[slice]:
        """The rows of each day that has any."""
        return day_slices(self.day)

    def rows(self, days: range) -> slice:
        return slice(*np.searchsorted(self.day, np.array([days.start, days.stop], self.day.dtype)))

    def head(self, count: int) -> "Features":
        """The first rows, as views that cannot be written to."""
        values, day, stock, trainable = (
            read_only(each[:count]) for each in (self.values, self.day, self.stock, self.trainable)
        )
        return Features(self.names, values, day, stock, trainable)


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
        bars: A data folder, or a polars or pandas frame with the columns of its bars.
        formulas: The name of a shipped set, or formulas by name.
        members: A frame of `symbol, start, end`. Only members shape a cross-section; by default every stock does.

    Example:
        compute(read_bars("my_data"), {"gap": "open / delay(close, 1)"})
    """
    texts = formula_set(formulas) if isinstance(formulas, str) else formulas
    if {"date", "symbol"} & set(texts):
        raise InputError("A formula cannot be named 'date' or 'symbol'. Rename it.")
    data = read_folder(bars) if isinstance(bars, str | Path) else MarketData(check_bars(bars))
    panel = build_panel(data if members is None else replace(data, members=check_members(members), universes={}))
    nodes = [parse_for(panel, name, text) for name, text in texts.items()]
    columns: dict[int, pl.Series] = {}
    rows = np.count_nonzero(panel.traded)

    def receive(position: int, values: np.ndarray) -> None:
        _gather(values, panel.traded, np.inf, column := np.empty(rows))
        columns[position] = pl.Series(column, nan_to_null=True)

    evaluate(panel, nodes, receive)
    return panel.table(*np.nonzero(panel.traded)).hstack([columns[n].alias(name) for n, name in enumerate(texts)])


def parse_for(panel: Panel, name: str, formula: str) -> Node:
    return _usable(parse(name, formula, panel.extras, panel.items), panel)


def panel_factors(settings: FactorSettings, panel: Panel) -> dict[str, Node]:
    return {name: _usable(node, panel) for name, node in parse_factors(settings, panel.extras, panel.items).items()}


def may_be_absent(node: Node, panel: Panel) -> bool:
    """Whether it reads anything that a vendor may have for some stocks and not for others."""
    return any(leaf.take is not None or leaf.name in CAPS or leaf.name in panel.extras for leaf in node.leaves())


def _usable(node: Node, panel: Panel) -> Node:
    if panel.dated_by_period and (early := {leaf.name for leaf in node.leaves()} & {*panel.dated_by_period}):
        raise InputError(f"The column '{min(early)}' cannot be used: {BY_PERIOD}")
    return node


def parse_factors(settings: FactorSettings, columns: Collection[str], items: Collection[str] = ()) -> dict[str, Node]:
    nodes: dict[str, Node] = {}
    for set_name in settings.sets:
        for name, text in formula_set(set_name).items():
            node = parse(name, text, items=FUNDAMENTAL_ITEMS)
            needed = (
                {leaf.name for leaf in node.leaves() if leaf.take is not None} if set_name == FUNDAMENTAL else set()
            )
            if needed and not (items and needed <= {*items, REPORT_AGE}):
                continue
            for window in settings.alpha_windows if set_name == "alpha101" else [1]:
                smoothed = {f"{name}_smooth{window}": derive("smooth", node, constant(window))}
                nodes |= smoothed if window > 1 else {name: node}
    own = []
    for name in settings.columns:
        if name.lower() in INPUTS:
            raise InputError(f"factors.columns: '{name}' is the name of a built-in input. Rename the column.")
        if name.lower() not in (known := [*columns, *items]):
            remedy = suggest(name, known) if known else "The data has no extra columns."
            raise InputError(f"factors.columns: '{name}' is not an extra column of the data. {remedy}")
        own.append((name, Node(name.lower(), take=None if name.lower() in columns else AS_REPORTED)))
    for name, node in own + [(name, parse(name, text, columns, items)) for name, text in settings.formulas.items()]:
        if name in nodes and name not in formula_set(FUNDAMENTAL):  # That set joins unasked, and so gives way.
            raise InputError(f"Two factors are named '{name}'. Rename yours.")
        nodes[name] = node
    if not nodes:
        lacking = " The set fundamental needs financial statements." if FUNDAMENTAL in settings.sets else ""
        raise InputError(f"There are no factors.{lacking} Name a set in factors.sets, or add to factors.formulas.")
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
    nodes, days = panel_factors(settings, panel), days or range(len(panel.dates))
    days = range(max(days.start, panel.first_day), days.stop)
    day, stock = feature_rows(panel, days)
    size = len(day) * len(nodes)
    columns = (np.empty(size, np.float32) if scratch is None else scratch[:size]).reshape(len(nodes), len(day))
    in_universe = panel.in_universe[days.start : days.stop]
    evaluate(panel, list(nodes.values()), lambda n, values: _gather(values, in_universe, FLOAT32_MAX, columns[n]), days)
    trainable = np.ones(len(day), bool) if panel.learnt is None else panel.learnt[day, stock]
    borrowed = [
        n for n, node in enumerate(nodes.values()) if settings.missing == "borrow" and may_be_absent(node, panel)
    ]
    return Features(list(nodes), columns.T, day, stock, trainable, tuple(borrowed))


@kernel
def _gather(values: np.ndarray, chosen: np.ndarray, bound: float, out: np.ndarray) -> None:
    row = np.uint64(0)
    for day in range(len(chosen)):
        for stock in range(chosen.shape[1]):
            if chosen[day, stock]:
                value = values[day, stock]
                out[row] = bound if value > bound else -bound if value < -bound else value
                row += np.uint64(1)
