"""Stage results on disk, each under a hash of its inputs, its settings and the code that made it."""

import hashlib
import json
import re
import shutil
from collections.abc import Callable, Iterable
from functools import cache
from importlib.metadata import distributions
from pathlib import Path

import numpy as np
from pydantic_core import to_jsonable_python

from resgat.core.files import PARTIAL, atomic_write
from resgat.core.sources import source_digest

LIBRARIES = ["resgat", "numpy", "numba", "polars", "torch", "lightgbm", "xgboost", "xgboost-cpu", "scikit-learn"]
FRAMES = "frames"
"""Entries that are a caller's data, and not a stage's result."""
ENTRY = re.compile(rf"[a-z]+-[0-9a-f]{{32}}(\..+)?|{re.escape(PARTIAL)}.*")


def key_of(*parts: object) -> str:
    return hashlib.sha256(json.dumps(to_jsonable_python(parts, fallback=repr)).encode()).hexdigest()[:32]


def file_key(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def array_key(array: np.ndarray) -> str:
    return hashlib.sha256(np.ascontiguousarray(array).data).hexdigest()


@cache
def versions() -> dict[str, str]:
    """Of those that are installed: XGBoost goes by one of its two names."""
    return {library: found.version for library in LIBRARIES for found in distributions(name=library)}


def code_key(*modules: str) -> str:
    """Changes with these modules and those that they import, and with the version of any numerical library."""
    return key_of(versions(), source_digest(*modules))


class Cache:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.used: set[Path] = set()

    def place(self, stage: str, key: str) -> Path:
        return self.root / f"{stage}-{key}"

    def entry(self, stage: str, key: str, write: Callable[[Path], object]) -> Path:
        """The entry's folder. A new one is filled by `write` under another name, so it appears whole or not at all."""
        folder = self.place(stage, key)
        if not folder.is_dir():
            self.root.mkdir(parents=True, exist_ok=True)
            try:
                with atomic_write(folder) as draft:
                    draft.mkdir()
                    write(draft)
            except OSError:
                if not folder.is_dir():  # Otherwise another run has just finished the same work.
                    raise
        folder.touch()
        self.used.add(folder)
        return folder

    def prune(self, gigabytes: float, inputs: Iterable[Path] = ()) -> None:
        """Delete the longest-unused entries past the size. Those of this run stay, as do any that hold its `inputs`."""
        entries = [folder for folder in self.root.glob("*") if ENTRY.fullmatch(folder.name)]
        kept = self.used | {place for path in inputs for place in (path, path.parent)}
        size = 0
        for folder in sorted(entries, key=lambda folder: folder.stat().st_mtime, reverse=True):
            size += sum(file.stat().st_size for file in folder.rglob("*"))
            if size > gigabytes * 1e9 and folder not in kept:
                shutil.rmtree(folder, ignore_errors=True)
