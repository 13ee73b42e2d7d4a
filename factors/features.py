"""From a panel and a config's formulas to factor values: a row for each member and day."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, field_validator

from resgat.core.arrays import read_only
from resgat.core.errors import InputError, suggest
from resgat.core.kernels import kernel
from resgat.core.settings import Settings
from resgat.data.fundamentals import AS_REPORTED
from resgat.data.panel import Panel
from resgat.data.validation import BY_PERIOD
from resgat.factors.engine import evaluate
from resgat.factors.formula import MAX_WINDOW, Node, constant, derive, parse
from resgat.factors.formula_sets import SETS, check_set_name, formula_set, read_set, shipped_formulas
from resgat.factors.operators import INPUTS, REPORT_AGE

FUNDAMENTAL, FUNDAMENTAL_ITEMS = "fundamental", ["net_profit_ttm", "revenue_ttm", "equity"]
CAPS = {"cap", "float_cap", "turnover"}
FLOAT32_MAX = float(np.finfo(np.float32).max)


class FactorSettings(Settings):
    sets: list[str] = ["alpha101", "slow", FUNDAMENTAL]
    """Of alpha101, alpha158, slow and fundamental (which needs statements), and .toml files of your own or mined."""
    formulas: dict[str, str] = {}
    """Your own, as name = formula. One may name another, or any factor of a set."""
    columns: list[str] = []
    """Extra columns of the data, or items of its statements, to use as factors."""
    missing: Literal["borrow", "keep"] = "borrow"
    """A stock that lacks a factor of statements, caps or extra columns borrows another's. The lack may be hindsight."""
    alpha_windows: list[Annotated[int, Field(ge=1, le=MAX_WINDOW)]] = Field([1], min_length=1)
    """Each Alpha101 factor enters once for each window: as it is for 1, else as smooth(alpha, window)."""

    @field_validator("sets", mode="before")
    @classmethod
    def _paths_as_text(cls, names: Any) -> Any:
        return [str(name) if isinstance(name, Path) else name for name in names] if isinstance(names, list) else names

    @field_validator("sets")
    @classmethod
    def _known_sets(cls, names: list[str]) -> list[str]:
        for name in names:
            check_set_name(name)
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


def formula_texts(settings: FactorSettings) -> list[object]:
    """Everything that defines the factors, for keys and fingerprints: a set's text, wherever its file lies."""
    sets = [read_set(name) for name in settings.sets]
    own = [
        settings.formulas,
        *(each.formulas for name, each in zip(settings.sets, sets, strict=True) if name not in SETS),
    ]
    words = {word for texts in own for text in texts.values() for word in re.findall(r"\w+", text.lower())}
    named = {name: text for name, text in shipped_formulas().items() if name.lower() in words}
    return [settings.model_dump(exclude={"sets"}), [name in SETS and name for name in settings.sets], sets, named]


def parse_for(panel: Panel, name: str, formula: str, others: Mapping[str, str] | None = None) -> Node:
    return _usable(parse(name, formula, panel.extras, panel.items, others), panel)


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
    named, own = dict(shipped_formulas()), []
    for set_name in dict.fromkeys(settings.sets):
        found = read_set(set_name)
        if set_name not in SETS:  # A file means the same in any config, so it sees no other file's names.
            others = {**shipped_formulas(), **found.formulas}
            own += [(name, parse(name, text, columns, items, others)) for name, text in found.factors.items()]
            named |= found.formulas
            continue
        for name, text in found.factors.items():
            node = parse(name, text, items=FUNDAMENTAL_ITEMS)
            needed = (
                {leaf.name for leaf in node.leaves() if leaf.take is not None} if set_name == FUNDAMENTAL else set()
            )
            if needed and not (items and needed <= {*items, REPORT_AGE}):
                continue
            for window in settings.alpha_windows if set_name == "alpha101" else [1]:
                smoothed = {f"{name}_smooth{window}": derive("smooth", node, constant(window))}
                nodes |= smoothed if window > 1 else {name: node}
    for name in settings.columns:
        if name.lower() in INPUTS:
            raise InputError(f"factors.columns: '{name}' is the name of a built-in input. Rename the column.")
        if name.lower() not in (known := [*columns, *items]):
            remedy = suggest(name, known) if known else "The data has no extra columns."
            raise InputError(f"factors.columns: '{name}' is not an extra column of the data. {remedy}")
        own.append((name, Node(name.lower(), take=None if name.lower() in columns else AS_REPORTED)))
    named |= settings.formulas
    own += [(name, parse(name, text, columns, items, named)) for name, text in settings.formulas.items()]
    gives_way = set(formula_set(FUNDAMENTAL))  # That set joins unasked.
    for name, node in own:
        if nodes.get(name, node) != node and name not in gives_way:
            raise InputError(f"Two factors are named '{name}'. Rename yours.")
        gives_way.discard(name)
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
    evaluate(panel, list(nodes.values()), lambda n, values: gather(values, in_universe, FLOAT32_MAX, columns[n]), days)
    trainable = np.ones(len(day), bool) if panel.learnt is None else panel.learnt[day, stock]
    borrowed = [
        n for n, node in enumerate(nodes.values()) if settings.missing == "borrow" and may_be_absent(node, panel)
    ]
    return Features(list(nodes), columns.T, day, stock, trainable, tuple(borrowed))


@kernel
def gather(values: np.ndarray, chosen: np.ndarray, bound: float, out: np.ndarray) -> None:
    row = np.uint64(0)
    for day in range(len(chosen)):
        for stock in range(chosen.shape[1]):
            if chosen[day, stock]:
                value = values[day, stock]
                out[row] = bound if value > bound else -bound if value < -bound else value
                row += np.uint64(1)
