"""Frames in place of paths. Each is saved in the cache under a hash of its content, and the config names that file.

So a frame is read exactly as its file would be, and the run's config.toml repeats the run.
"""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import polars as pl

from resgat.data.frames import frames_of
from resgat.data.io.tables import as_polars
from resgat.pipeline.cache import FRAMES, Cache, key_of


def save_data(data: Any, cache: Path) -> Path:
    """The folder's name is what reports call the data."""
    return _save({f"{FRAMES}/{name}": table for name, table in frames_of(data).items()}, cache) / FRAMES


def save_table(frame: Any, name: str, cache: Path) -> Path:
    return _save({name: as_polars(frame)}, cache) / f"{name}.parquet"


def _save(tables: Mapping[str, pl.DataFrame], cache: Path) -> Path:
    def write(folder: Path) -> None:
        for name, table in tables.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            table.write_parquet(folder / f"{name}.parquet")

    digests = {
        name: [str(table.schema), hashlib.sha256(table.hash_rows().to_numpy().data).hexdigest() if table.width else ""]
        for name, table in sorted(tables.items())
    }
    return Cache(cache).entry(FRAMES, key_of(digests), write)
