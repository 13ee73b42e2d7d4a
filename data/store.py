"""A data folder on disk: which files it has, and how it is changed whole or not at all."""

import hashlib
import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import polars as pl
from filelock import FileLock, Timeout

from resgat.data.errors import InputError

FORMAT = 1
MANIFEST, LOCK = "data.json", ".lock"
TABLES = {"bars": ".parquet", "members": ".csv", "benchmark": ".csv", "extras": ".parquet", "industries": ".csv"}
SUFFIXES = [".parquet", ".csv", ".xlsx"]
ROW_GROUP = 1 << 17
LOCK_SECONDS = 600


def table_files(folder: Path) -> dict[str, Path]:
    """The folder's tables by name, in any letter case."""
    found: dict[str, Path] = {}
    for file in sorted(folder.iterdir()) if folder.is_dir() else []:
        name = file.stem.lower()
        if name in TABLES and file.suffix.lower() in SUFFIXES:
            if name in found and file.suffix.lower() != ".xlsx":
                raise InputError(f"{folder} holds both {found[name].name} and {file.name}. Remove the one out of date.")
            found.setdefault(name, file)
    return found


def is_ours(manifest: Path) -> bool:
    """Whether we wrote this JSON file, even if it has since been reformatted or cut short."""
    return bool(re.search(rb'"product"\s*:\s*"resgat"', manifest.read_bytes()))


def read_manifest(folder: Path) -> dict[str, Any]:
    """Empty for a folder that was written by hand."""
    file = folder / MANIFEST
    if not file.is_file() or not is_ours(file):
        return {}
    try:
        manifest = json.loads(file.read_bytes())
    except ValueError as error:
        raise InputError(f"{file} is damaged ({error}). Restore it, or delete it.") from error
    if manifest["format"] > FORMAT:
        raise InputError(f"{folder} has format {manifest['format']}, from a later resgat. Upgrade resgat.")
    return manifest


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(folder / LOCK, timeout=LOCK_SECONDS, is_singleton=True):
            for stale in folder.glob(".partial-*"):
                shutil.rmtree(stale)
            yield
    except Timeout:
        raise InputError(f"Another import or fetch is writing {folder}. Try again when it has ended.") from None


def write_folder(folder: Path, tables: dict[str, pl.DataFrame], manifest: dict[str, Any]) -> list[str]:
    """Replace these tables once all are on disk. A file that the user wrote is kept; the kept names are returned."""
    stored, present = read_manifest(folder), table_files(folder)
    if not stored and (folder / MANIFEST).exists():
        raise InputError(
            f"{folder / MANIFEST} is not resgat's and would be overwritten. Move it, or give another folder."
        )
    names = {name: name + TABLES[name] for name in tables}
    written = stored.get("files", {})
    theirs = [file for name, file in present.items() if name in tables and written.get(file.name) != _mark(file)]
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder) as scratch:
        for name, table in tables.items():
            with durable(Path(scratch, names[name])) as file:
                if TABLES[name] == ".csv":
                    table.write_csv(file)
                else:  # Small groups in order of date let the nightly job read only the latest.
                    table.write_parquet(file, compression="lz4", row_group_size=ROW_GROUP)
        files = written | {name: _mark(Path(scratch, name)) for name in names.values()}
        manifest = {"product": "resgat", "format": FORMAT} | manifest | {"files": files}
        with durable(Path(scratch, MANIFEST)) as file:
            file.write(json.dumps(manifest, indent=2, ensure_ascii=False).encode())
        kept = [_keep(file) for file in theirs]
        for name in [*reversed(names.values()), MANIFEST]:
            Path(scratch, name).replace(folder / name)
    for file in theirs:
        if file.name.lower() not in names.values():
            file.unlink()
    return kept


@contextmanager
def durable(path: Path) -> Iterator[Any]:
    """A new file that is on the disk, not merely in its cache, before it is renamed into place."""
    with path.open("wb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())


def _mark(file: Path) -> str:
    """Changes when the user edits the file. The end of a Parquet file sums up the rest."""
    with file.open("rb") as content:
        content.seek(max(file.stat().st_size - (1 << 16), 0) if file.suffix == ".parquet" else 0)
        return hashlib.sha256(content.read()).hexdigest()[:16]


def _keep(file: Path) -> str:
    copy = file.with_name(file.name + ".orig")
    while copy.exists():
        copy = copy.with_name(copy.name + ".orig")
    shutil.copy2(file, copy)
    return copy.name
