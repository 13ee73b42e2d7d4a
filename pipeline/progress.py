"""Progress on standard error: bars on a terminal, plain lines off one."""

import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

T = TypeVar("T")
MAX_LINES = 40


def say(message: str) -> None:
    print(message if sys.stderr.isatty() else f"{time.strftime('%H:%M:%S')} {message}", file=sys.stderr, flush=True)


def track(title: str, items: Sequence[T]) -> Iterator[T]:
    """Yield the items, showing how many are done."""
    if sys.stderr.isatty():
        columns = (
            TextColumn("{task.description:32}", markup=False),
            BarColumn(),
            MofNCompleteColumn(),
            TimeElapsedColumn(),
        )
        with Progress(*columns, console=Console(stderr=True)) as bars:
            yield from bars.track(items, description=title)
        return
    started = time.perf_counter()
    for done, item in enumerate(items, 1):
        yield item
        if done == len(items) or done % -(-len(items) // MAX_LINES) == 0:
            count = f" {done}/{len(items)}" if len(items) > 1 else ""
            say(f"{title}{count} took {time.perf_counter() - started:.1f} s")
            started = time.perf_counter()


@contextmanager
def stage(title: str) -> Iterator[None]:
    for _ in track(title, [None]):
        yield
