"""What one night hands to the next, and the one rename that commits it together with the nights' outputs."""

import json
import os
import shutil
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from resgat.backtest.loop import Desk
from resgat.data.errors import InputError
from resgat.data.panel import Panel
from resgat.pipeline.nightly.status import STATUS

FORMAT = 1
ROOT, DRAFT, OUTBOX, RECORD = "state", ".draft", "outbox", "state.json"


@dataclass
class State:
    """Plain JSON, Parquet and saved models. Tables go by date and symbol, since the panel's positions move."""

    values: dict[str, Any] = field(default_factory=dict)
    tables: dict[str, pl.DataFrame] = field(default_factory=dict)
    saved: dict[str, Path] = field(default_factory=dict)
    """Folders of fitted models."""

    @property
    def last(self) -> date | None:
        """The last close that was lived through."""
        return date.fromisoformat(self.values["last"]) if "last" in self.values else None

    def only(self, *names: str) -> "State":
        values = {name: self.values[name] for name in names if name in self.values}
        return State(values, {name: self.tables[name] for name in names if name in self.tables})

    def desk(self, name: str, panel: Panel, capital: float) -> Desk:
        desk = Desk(len(panel.symbols), capital)
        if name in self.tables:
            for column, values in _columns(desk).items():
                if column in self.tables[name].columns:
                    values[:] = by_stock(self.tables[name], column, panel)
            # Adjusted prices are restated after a split, and the shares that were counted in them must follow.
            day = np.searchsorted(panel.dates, np.datetime64(self.values[name]["date"]), side="right") - 1
            restated = by_stock(self.tables[name], "close", panel, np.nan) / panel.last_close[day]
            for values in (desk.book.shares, desk.orders):
                values *= np.where(panel.is_adjusted & (restated > 0), restated, 1.0)
            desk.book.cash[:] = self.values[name]["cash"]
        return desk

    def keep_desk(self, name: str, desk: Desk, panel: Panel) -> None:
        rows = pl.DataFrame({"symbol": panel.symbols, "close": panel.last_close[-1]} | _columns(desk))
        self.tables[name] = rows.filter(pl.any_horizontal(pl.col("shares", "target", "order") != 0))
        self.values[name] = {"date": str(panel.dates[-1]), "cash": desk.book.cash.tolist()}


def by_stock(table: pl.DataFrame, column: str, panel: Panel, absent: float = 0.0) -> np.ndarray:
    values = dict(table.select("symbol", column).rows())
    return np.array([values.get(symbol, absent) for symbol in panel.symbols], float)


def _columns(desk: Desk) -> dict[str, np.ndarray]:
    book = desk.book
    return {"shares": book.shares, "target": desk.standing, "order": desk.orders, "years_held": book.years_held}


def recover(out: Path) -> State:
    """The last committed state, after finishing or undoing whatever a killed run left."""
    root = out / ROOT
    shutil.rmtree(root / DRAFT, ignore_errors=True)
    folders = sorted(folder for folder in root.glob("[0-9]" * 6) if folder.is_dir())
    if not folders:
        return State()
    try:
        values = json.loads((folders[-1] / RECORD).read_bytes())
        if values["format"] > FORMAT:
            raise InputError(f"{root} has format {values['format']}, from a later resgat. Upgrade resgat.")
        tables = {name: pl.read_parquet(folders[-1] / f"{name}.parquet", glob=False) for name in values["tables"]}
    except (json.JSONDecodeError, OSError, pl.exceptions.PolarsError) as error:
        raise InputError(
            f"{folders[-1]} is damaged ({error}). Restore it, or delete {root} to start the paper account again."
        ) from error
    for night in sorted((folders[-1] / OUTBOX).glob("*")):
        publish(night, out)
    for folder in folders[:-1]:
        shutil.rmtree(folder)
    return State(values, tables, {name: folders[-1] / "saved" / str(n) for n, name in enumerate(values["saved"])})


def commit(state: State, draft: Path, out: Path) -> None:
    """`draft` holds the nights' folders in its outbox. Once it is renamed, they are as good as issued."""
    for name, table in state.tables.items():
        table.write_parquet(draft / f"{name}.parquet")
    for n, folder in enumerate(state.saved.values()):
        shutil.copytree(folder, draft / "saved" / str(n))
    listing = {"format": FORMAT, "tables": list(state.tables), "saved": list(state.saved)}
    (draft / RECORD).write_text(json.dumps(state.values | listing), encoding="utf-8")
    flush(draft)
    number = max((int(folder.name) for folder in (out / ROOT).glob("[0-9]" * 6)), default=0) + 1
    draft.rename(out / ROOT / f"{number:06}")
    recover(out)


def is_issued(folder: Path) -> bool:
    return (folder / "scores.parquet").exists()


def publish(night: Path, out: Path) -> None:
    """A night that was issued stays as it is. One that had failed holds only its status, which gives way."""
    target = out / night.name
    if is_issued(target):
        shutil.rmtree(night)
    elif not target.exists() or {file.name for file in target.iterdir()} <= {STATUS}:
        shutil.rmtree(target, ignore_errors=True)
        night.rename(target)
    else:  # The user keeps files of their own here.
        for file in sorted(night.iterdir(), key=lambda file: file.name == "scores.parquet"):
            file.replace(target / file.name)
        night.rmdir()


def flush(folder: Path) -> None:
    """Onto the disk, so that a power cut cannot leave a renamed folder of empty files."""
    for path in folder.rglob("*"):
        if path.is_file():
            with path.open("rb+") as file:
                os.fsync(file.fileno())
