"""The cores, and a map over them."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

share: ContextVar[int | None] = ContextVar("share", default=None)
"""The cores that the task in hand may use, where several tasks run at once."""


def cores() -> int:
    """All that this process may run on, unless NUMBA_NUM_THREADS or the task's share says fewer."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return share.get() or max(int(os.environ.get("NUMBA_NUM_THREADS") or allowed), 1)


def in_threads(function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Map over the cores, in order. Each call's own `cores()` is its share of them."""
    return list(each_in_threads(function, items))


def each_in_threads(function: Callable[[T], R], items: Iterable[T], most: int | None = None) -> Iterator[R]:
    """The same, with each result as soon as it is there. `most` threads may exceed the cores if they only wait."""
    items, available = list(items), cores()
    workers = min(most or available, len(items))
    if workers <= 1:
        yield from map(function, items)
        return

    def within_share(item: T) -> R:
        share.set(max(available // workers, 1))
        return function(item)

    pool = ThreadPoolExecutor(workers)
    try:
        tasks = deque(pool.submit(copy_context().run, within_share, item) for item in items)
        while tasks:
            yield tasks.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
