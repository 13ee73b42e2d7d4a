"""How figures are written. An undefined one is None or NaN."""

import math
from collections.abc import Callable, Sequence

from resgat.reports.render.language import tr

UNDEFINED = "n/a"


def percent(value: float | None, digits: int = 1) -> str:
    return _written(value, f"z.{digits}%")


def number(value: float | None, digits: int = 2) -> str:
    return _written(value, f"z,.{digits}f")


def three_places(value: float | None) -> str:
    return number(value, 3)


def whole(value: float | None) -> str:
    return number(value, 0)


def span(ends: Sequence[float | None], show: Callable[[float | None], str] = percent) -> str:
    """An interval."""
    low, high = map(show, ends)
    return UNDEFINED if UNDEFINED in (low, high) else tr("{low} to {high}", low=low, high=high)


def _written(value: float | None, spec: str) -> str:
    return format(value, spec) if value is not None and math.isfinite(value) else UNDEFINED
