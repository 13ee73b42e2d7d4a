"""A data folder on disk: which files it has, and how it is changed whole or not at all."""

import hashlib
import json
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl
from filelock import FileLock, Timeout

from resgat.core.errors import InputError
from resgat.core.files import PARTIAL, put_in_place, scratch_folder
from resgat.data import validation
from resgat.data.actions import ACTION_COLUMNS, check_actions
from resgat.data.io.tables import Schema
from resgat.data.schema import (
    BAR_COLUMNS,
    BENCHMARK_COLUMNS,
    KEYS,
    MEMBER_COLUMNS,
    STATEMENT_KEYS,
    UNIVERSES,
    WEIGHT_COLUMNS,
)


class StoredTable(NamedTuple):
    """A table of the folder. It is named as its file, or its folder of files, and its field in `MarketData`."""

    suffix: str
    """Of the file that we write. Any of SUFFIXES is read."""
    columns: Schema
    check: Callable[[pl.DataFrame, str], pl.DataFrame]
    """Types the cells of a file, whose name it is given, or refuses them."""
    by_hand: bool = True
    """Whether a file of this name that the user wrote is read."""


TABLES = {
    "bars": StoredTable(".parquet", BAR_COLUMNS, validation.typed_bars),
    "members": StoredTable(".csv", MEMBER_COLUMNS, validation.check_members),
    "benchmark": StoredTable(".csv", BENCHMARK_COLUMNS, validation.check_benchmark),
    "extras": StoredTable(".parquet", KEYS, validation.check_extras),
    "industries": StoredTable(".csv", KEYS, validation.check_industries, by_hand=False),
    "fundamentals": StoredTable(".parquet", STATEMENT_KEYS, validation.check_fundamentals),
    "actions": StoredTable(".csv", ACTION_COLUMNS, check_actions),
    UNIVERSES: StoredTable(".csv", {**MEMBER_COLUMNS, **WEIGHT_COLUMNS}, validation.check_universe),
}
FORMAT = 1
MANIFEST, LOCK = "data.json", ".lock"
SUFFIXES = [".parquet", ".csv", ".xlsx"]
ROW_GROUP = 1 << 17
LOCK_SECONDS = 600


def declared(name: str) -> StoredTable:
    return TABLES[name.partition("/")[0]]


def table_files(folder: Path) -> dict[str, Path]:
    """The folder's tables by name, in any letter case."""
    found: dict[str, Path] = {}
    named = [
        (file.stem.lower(), file)
        for file in sorted(folder.glob("*"))
        if file.stem.lower() in TABLES.keys() - {UNIVERSES}
    ]
    named += [(f"{UNIVERSES}/{file.stem}", file) for file in sorted((folder / UNIVERSES).glob("[!.~]*"))]
    for name, file in named:
        if file.suffix.lower() in SUFFIXES:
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
            for stale in folder.glob(f"{PARTIAL}*"):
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
    names = {name: name + declared(name).suffix for name in tables}
    written = stored.get("files", {})
    theirs = [
        file
        for name, file in present.items()
        if name in tables and written.get(file.relative_to(folder).as_posix()) != _mark(file)
    ]
    with scratch_folder(folder) as scratch:
        for name, table in tables.items():
            for root in (scratch, folder):
                (root / names[name]).parent.mkdir(exist_ok=True)
            with (scratch / names[name]).open("wb") as output:
                if declared(name).suffix == ".csv":
                    table.write_csv(output)
                else:  # Small groups in order of date let the nightly job read only the latest.
                    table.write_parquet(output, compression="lz4", row_group_size=ROW_GROUP)
        files = written | {name: _mark(scratch / name) for name in names.values()}
        manifest = {"product": "resgat", "format": FORMAT} | manifest | {"files": files}
        (scratch / MANIFEST).write_text(json.dumps(manifest, indent=2, ensure_ascii=False), encoding="utf-8")
        kept = [_keep(file) for file in theirs]
        for name in [*reversed(names.values()), MANIFEST]:
            put_in_place(scratch / name, folder / name)
    for file in theirs:
        if file.relative_to(folder).as_posix().lower() not in map(str.lower, names.values()):
            file.unlink()
    return kept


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
