"""The cores, and a map over them."""

import os
from collections.abc import Callable, Iterable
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
    items, available = list(items), cores()
    workers = min(available, len(items))
    if workers <= 1:
        return [function(item) for item in items]

    def within_share(item: T) -> R:
        share.set(available // workers)
        return function(item)

    pool = ThreadPoolExecutor(workers)
    try:
        tasks = [pool.submit(copy_context().run, within_share, item) for item in items]
        return [task.result() for task in tasks]
    finally:
        pool.shutdown(cancel_futures=True)
