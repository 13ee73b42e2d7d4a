"""From a panel and formulas to factor values: as a frame for users, and as one row per peer for the models."""

import tomllib
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import polars as pl
from pydantic import Field, field_validator

from resgat.data.errors import InputError, suggest
from resgat.data.folder import MarketData, check_bars, check_members
from resgat.data.panel import Panel, build_panel
from resgat.data.settings import Settings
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


def day_slices(day: np.ndarray) -> list[slice]:
    starts = np.flatnonzero(np.diff(day, prepend=-1)).tolist()
    return [slice(start, stop) for start, stop in zip(starts, [*starts[1:], len(day)], strict=False)]


def formula_set(name: str) -> dict[str, str]:
    if name not in SETS:
        raise InputError(f"'{name}' is not a factor set. {suggest(name, SETS)}")
    return tomllib.loads(SETS[name].read_text(encoding="utf-8"))


def compute(bars: Any, formulas: str | Mapping[str, str] = "alpha101", members: Any = None) -> pl.DataFrame:
    """Factor values before preprocessing, one row per traded bar. `bars` and `members` are polars or pandas frames."""
    texts = formula_set(formulas) if isinstance(formulas, str) else formulas
    if {"date", "symbol"} & set(texts):
        raise InputError("A formula cannot be named 'date' or 'symbol'. Rename it.")
    panel = build_panel(MarketData(check_bars(bars), None if members is None else check_members(members)))
    nodes = [parse(name, text, panel.extras) for name, text in texts.items()]
    columns: dict[int, pl.Series] = {}

    def receive(position: int, values: np.ndarray) -> None:
        columns[position] = pl.Series(values[panel.traded], nan_to_null=True)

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


def compute_features(panel: Panel, settings: FactorSettings) -> Features:
    """The factors of every peer from the first day of the membership table, before preprocessing."""
    nodes = parse_factors(settings, panel.extras)
    scored = panel.peers.copy()
    scored[: panel.first_day] = False
    day, stock = np.nonzero(scored)
    table = np.empty((len(day), len(nodes)), np.float32)

    def receive(position: int, values: np.ndarray) -> None:
        table[:, position] = values[scored].clip(-FLOAT32_MAX, FLOAT32_MAX)

    evaluate(panel, list(nodes.values()), receive)
    return Features(list(nodes), table, day, stock, np.ones(len(day), bool))
