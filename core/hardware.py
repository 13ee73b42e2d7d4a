"""What this machine has besides its cores: memory and a GPU."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import Lock
from typing import Literal

import psutil

from resgat.core.errors import InputError

Device = Literal["auto", "cpu", "cuda"]
CONTAINER_LIMITS = [Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes")]

seeding = Lock()
"""Held while torch's one global generator is seeded and drawn from."""
_counting = Lock()
_torch_threads: list[int] = []


def memory_bytes() -> int:
    """The machine's, or a container's share of it."""
    limits = [file.read_text(encoding="ascii").strip() for file in CONTAINER_LIMITS if file.is_file()]
    return min([psutil.virtual_memory().total, *(int(limit) for limit in limits if limit.isdigit())])


def device_for(wanted: Device, section: str) -> str:
    if wanted == "cpu" or (wanted == "auto" and not shutil.which("nvidia-smi")):  # Importing torch takes seconds.
        return "cpu"
    import torch

    if wanted == "cuda" and not torch.cuda.is_available():
        raise InputError(f"{section}.device is 'cuda', but torch finds no GPU. Set it to 'cpu' or 'auto'.")
    return "cuda" if torch.cuda.is_available() else "cpu"


@contextmanager
def one_torch_thread() -> Iterator[None]:
    """Cores go to folds and seeds instead: a day's matrices are small, and results then ignore how many there are."""
    import torch

    with _counting:
        _torch_threads.append(_torch_threads[0] if _torch_threads else torch.get_num_threads())
        torch.set_num_threads(1)
    try:
        yield
    finally:
        with _counting:
            before = _torch_threads.pop()
            torch.set_num_threads(1 if _torch_threads else before)
