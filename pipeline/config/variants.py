"""The configs of a sweep: every combination of the values that `--vary` lists."""

import math
import tomllib
from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from pydantic_core import to_jsonable_python

from resgat.core.arguments import expect
from resgat.core.errors import InputError
from resgat.data.frames import is_frame
from resgat.pipeline.config.loading import Data, Source, load_variants, parse_value
from resgat.pipeline.config.schema import Config
from resgat.pipeline.config.writing import inline

MAX_VARIANTS = 1000
FIXED = {"cache", "cache_gb", "cluster", "memory_gb", "mining", "nightly", "report"}
"""They change no return."""
Vary = Mapping[str, Any] | Sequence[str]


class Variant(NamedTuple):
    settings: dict[str, str]
    """What was varied, as `--set` takes it."""
    config: Config


def variants_of(source: Source, data: Data, overrides: Sequence[str], vary: Vary) -> list[Variant]:
    """All are validated, so that a wrong value is refused before any is run."""
    grid = {key: _values(key, values) for key, values in _lists(vary)}
    if not 2 <= (count := math.prod(map(len, grid.values()))) <= MAX_VARIANTS:
        raise InputError(
            f"A sweep takes from 2 to {MAX_VARIANTS:,} variants, and this has {count:,}. "
            "List the values as in --vary trading.rebalance=1,5,20."
        )
    changes = [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]
    shown = [{key: _shown(value) for key, value in each.items()} for each in changes]
    return list(map(Variant, shown, load_variants(source, data, overrides, changes)))


def _lists(vary: Vary) -> list[tuple[str, Any]]:
    expect("vary", vary, Mapping | list | tuple, 'values by setting, as in {"trading.rebalance": [1, 5]}')
    pairs = list(vary.items()) if isinstance(vary, Mapping) else [_parsed(text) for text in vary]
    for key, _ in pairs:
        expect("A setting's name", key, str, "text")
        if key.partition(".")[0] in FIXED:
            raise InputError(f"--vary {key}: that changes no return. Give it to --set.")
        if sum(f"{other}.".startswith(f"{key}.") for other, _ in pairs) > 1:
            raise InputError(f"--vary {key} is given twice. List all its values once.")
    return pairs


def _parsed(text: str) -> tuple[str, Any]:
    """`KEY=[1, 2]`, or the same without brackets, in which text needs no quotes."""
    expect("Each of vary", text, str, 'text, as in "seed=0,1"')
    key, equals, values = (part.strip() for part in text.partition("="))
    if not (key and equals and values):
        raise InputError(f"--vary {text}: write it as KEY=LIST, such as trading.rebalance=1,5,20.")
    if isinstance(whole := parse_value(values), list):
        return key, whole
    try:
        return key, tomllib.loads(f"values = [{values}]")["values"]
    except tomllib.TOMLDecodeError:
        bare = values[1:-1] if values[0] + values[-1] == "[]" else values
    if {*bare} & {*"()[]{}"}:  # Its commas may lie inside a value.
        raise InputError(f"""--vary {text}: quote each text in it, as in --vary '{key}=["a", "b"]'.""")
    return key, [parse_value(part.strip()) for part in bare.split(",")]


def _values(key: str, values: Any) -> list[Any]:
    """Without repeats. For a setting that is a list, a single value is a list of one."""
    values = values.tolist() if isinstance(values, np.ndarray) else values
    expect(f"The values of {key}", values, list | tuple | range, "a list")
    current: Any = Config()
    for name in key.split("."):
        current = getattr(current, name, None)
    if any(map(is_frame, values)):
        raise InputError(f"The values of {key} cannot be frames. Save them as files, and list the paths.")
    values = [value.item() if isinstance(value, np.generic) else value for value in values]
    if isinstance(current, list) or key in ("universe.trade", "universe.train"):
        values = [value if isinstance(value, list | tuple | None) else [value] for value in values]
    return list({_shown(value): value for value in values}.values())


def _shown(value: Any) -> str:
    plain = to_jsonable_python(value, fallback=lambda other: type(other).__name__, inf_nan_mode="strings")
    return "unset" if plain is None else plain if isinstance(plain, str) else inline(plain)
