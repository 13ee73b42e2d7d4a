"""Save and restore a dataclass of what something remembers between two closes.

Its fields may be numbers, text, arrays, dicts of those by name, and further dataclasses. An array that is annotated as
by stock is stored by symbol, so it is restored in the right places after stocks have joined or left the data.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Annotated, Any, get_type_hints

import numpy as np

ByStock = Annotated[np.ndarray, 0.0]
"""Its last axis is the stocks. A new stock starts from 0."""
ScoresByStock = Annotated[np.ndarray, np.nan]
"""The same, where a new stock's values are missing."""
SYMBOLS = ".symbols"


def save_state(state: Any, symbols: Sequence[str], file: Path) -> None:
    np.savez_compressed(file, allow_pickle=False, **{SYMBOLS: symbols}, **dict(_arrays(state, "")))


def restore_state(state: Any, symbols: Sequence[str], file: Path) -> None:
    """Overwrite the fields of `state`, which is a new one of the kind that was saved."""
    with np.load(file) as archive:
        arrays = dict(archive)
    saved = {symbol: place for place, symbol in enumerate(arrays.pop(SYMBOLS).tolist())}
    _restore(state, "", arrays, np.array([saved.get(symbol, -1) for symbol in symbols]))


def _arrays(value: Any, name: str) -> Iterator[tuple[str, Any]]:
    if is_dataclass(value):
        for field in fields(value):
            yield from _arrays(getattr(value, field.name), f"{name}/{field.name}")
    elif isinstance(value, dict):
        yield from ((f"{name}/{key}", item) for key, item in value.items())
    else:
        yield name, value


def _restore(state: Any, prefix: str, arrays: Mapping[str, np.ndarray], places: np.ndarray) -> None:
    hints = get_type_hints(type(state), include_extras=True)
    for field in fields(state):
        name, value = f"{prefix}/{field.name}", getattr(state, field.name)
        if is_dataclass(value):
            _restore(value, name, arrays, places)
            continue
        if isinstance(value, dict):
            value = {key[len(name) + 1 :]: _plain(item) for key, item in arrays.items() if key.startswith(f"{name}/")}
        elif hints[field.name] in (ByStock, ScoresByStock):
            (absent,) = hints[field.name].__metadata__
            value = np.ascontiguousarray(np.where(places >= 0, arrays[name][..., places], absent))
        else:
            value = _plain(arrays[name])
        setattr(state, field.name, value)


def _plain(array: np.ndarray) -> Any:
    return array if array.ndim else array.item()
