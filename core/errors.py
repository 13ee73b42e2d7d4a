"""The one exception that users see without a traceback."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class InputError(ValueError):
    """A file, setting or formula is wrong. The message names the place and the remedy."""


class ImpossibleBars(InputError):
    """The bars were read, and could only give wrong results."""


@contextmanager
def needing(extra: str, purpose: str) -> Iterator[None]:
    """Around the imports that one of the extras in pyproject.toml provides."""
    try:
        yield
    except ModuleNotFoundError as error:
        from importlib.metadata import requires  # Slow to import, and every command loads this file.

        lines = "\n".join(requires("resgat") or [])
        packages = " ".join(re.findall(rf'^([\w-]+).*extra == "{extra}"', lines, re.MULTILINE))
        raise InputError(f"{purpose} cannot import {error.name}. Install it with: pip install {packages}") from error


def suggest(name: str, valid: Iterable[str]) -> str:
    """A sentence that offers the nearest valid name, or all of them when none is near."""
    names = sorted(valid)
    nearest = get_close_matches(name.lower(), names, n=1)
    return f"Did you mean '{nearest[0]}'?" if nearest else f"Choose from: {', '.join(names)}."
