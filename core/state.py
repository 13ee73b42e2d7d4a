"""Save and restore a dataclass of what something remembers between two closes.

Fields may hold numbers, text, dates, arrays, tables, folders, lists and dicts of those, and further dataclasses. An
array that is annotated as by stock is restored by symbol, so it fits after stocks have joined or left the data.
"""

import json
import shutil
from collections.abc import Sequence
from dataclasses import fields, is_dataclass
from datetime import date
from pathlib import Path
from typing import Annotated, Any, get_type_hints

import numpy as np
import polars as pl

ByStock = Annotated[np.ndarray, 0.0]
"""Its last axis is the stocks. A new stock starts from 0."""
ScoresByStock = Annotated[np.ndarray, np.nan]
"""The same, where a new stock's values are missing."""
RowsByStock = Annotated[list[np.ndarray], 0.0]
ScoreRows = Annotated[list[np.ndarray], np.nan]
"""Lists of those, with an array for each day."""
FIELDS, ARRAYS = "fields.json", "arrays.npz"


def save_state(state: Any, symbols: Sequence[str], folder: Path) -> None:
    """Into a new folder."""
    arrays: dict[str, Any] = {}
    folder.mkdir(parents=True)

    def encoded(value: Any) -> Any:
        if is_dataclass(value):
            return {field.name: encoded(getattr(value, field.name)) for field in fields(value)}
        if isinstance(value, dict):
            return {"dict": {key: encoded(item) for key, item in value.items()}}
        if isinstance(value, date):
            return {"date": str(value)}
        if isinstance(value, np.ndarray) or (isinstance(value, list) and value and isinstance(value[0], np.ndarray)):
            arrays[name := str(len(arrays))] = np.asarray(value)
            return {"rows" if isinstance(value, list) else "array": name}
        if isinstance(value, list):
            return [encoded(item) for item in value]
        name = str(len(list(folder.iterdir())))
        if isinstance(value, pl.DataFrame):
            value.write_parquet(folder / f"{name}.parquet")
            return {"table": f"{name}.parquet"}
        if isinstance(value, Path):
            shutil.copytree(value, folder / name)
            return {"folder": name}
        return value.item() if isinstance(value, np.generic) else value

    (folder / FIELDS).write_text(json.dumps({"symbols": list(symbols), "state": encoded(state)}), encoding="utf-8")
    np.savez_compressed(folder / ARRAYS, allow_pickle=False, **arrays)


def saved_symbols(folder: Path) -> list[str]:
    return json.loads((folder / FIELDS).read_bytes())["symbols"]


def restore_state(state: Any, symbols: Sequence[str], folder: Path) -> None:
    """Overwrite the fields of `state`, a new one of the kind that was saved. One that was not saved stays as it is."""
    saved = json.loads((folder / FIELDS).read_bytes())
    with np.load(folder / ARRAYS) as archive:
        arrays = dict(archive)
    known = {symbol: place for place, symbol in enumerate(saved["symbols"])}
    places = np.array([known.get(symbol, -1) for symbol in symbols], int)

    def decoded(stored: Any, absent: float | None) -> Any:
        if isinstance(stored, list):
            return [decoded(item, absent) for item in stored]
        if not isinstance(stored, dict):
            return stored
        ((kind, content),) = stored.items()
        if kind == "dict":
            return {key: decoded(item, absent) for key, item in content.items()}
        if kind == "date":
            return date.fromisoformat(content)
        if kind == "table":
            return pl.read_parquet(folder / content, glob=False)
        if kind == "folder":
            return folder / content
        array = arrays[content]
        if absent is not None:
            array = np.ascontiguousarray(np.where(places >= 0, array[..., places], absent))
        return list(array) if kind == "rows" else array

    def restore(target: Any, stored: dict[str, Any]) -> None:
        hints = get_type_hints(type(target), include_extras=True)
        for name in hints.keys() & stored.keys():
            if is_dataclass(getattr(target, name)):
                restore(getattr(target, name), stored[name])
            else:
                (absent,) = getattr(hints[name], "__metadata__", [None])
                setattr(target, name, decoded(stored[name], absent))

    restore(state, saved["state"])
