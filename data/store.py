"""A data folder on disk: which files it has, and how it is changed whole or not at all."""

import hashlib
import json
import os
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import date
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl
from filelock import FileLock, Timeout

from resgat.core.errors import InputError
from resgat.core.files import PARTIAL, put_in_place, scratch_folder
from resgat.core.threads import cores, each_in_threads
from resgat.data import validation
from resgat.data.actions import ACTION_COLUMNS, check_actions
from resgat.data.io.sheets import parts_of
from resgat.data.io.tables import Schema, inert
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
# What only importing reads: each bar's evidence, rows that wait for a bar, and the doubts.
EVIDENCE, WAITING, SET_ASIDE = "evidence", "waiting", "set_aside"
WORKING_FILES = {EVIDENCE: "evidence.parquet", WAITING: "waiting.parquet", SET_ASIDE: "set_aside.csv"}
FORMAT, ONE_FILE_FORMAT = 2, 1
ONE_FILE_ROWS = 2_000_000
"""More bars are kept as a folder with a file for each month, so that a new day rewrites only the last."""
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


def files_besides_tables(folder: Path) -> list[Path]:
    if not (folder.is_dir() and read_manifest(folder)):
        return []
    return [part for name in WORKING_FILES.values() for part in parts_of(folder / name)]


def is_unedited(file: Path, manifest: dict[str, Any]) -> bool:
    """Whether a table of the folder is as we wrote it."""
    name = f"{UNIVERSES}/{file.name}" if file.parent.name == UNIVERSES else file.name
    written = {path: mark for path, mark in manifest.get("files", {}).items() if f"{path}/".startswith(f"{name}/")}
    parts = {f"{name}/{part.name}" if part != file else name: part for part in parts_of(file) if part.exists()}
    return written == {path: _mark(part) for path, part in parts.items()}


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


def write_folder(
    folder: Path, tables: dict[str, pl.DataFrame | None], manifest: dict[str, Any], since: date | None = None
) -> list[str]:
    """Replace these tables, all or none, and remove those that are None. A file that the user wrote is kept; the kept
    names are returned. With `since`, the bars and their evidence are those from that month on."""
    stored, present = read_manifest(folder), table_files(folder)
    if not stored and (folder / MANIFEST).exists():
        raise InputError(
            f"{folder / MANIFEST} is not resgat's and would be overwritten. Move it, or give another folder."
        )
    names = {name: WORKING_FILES.get(name) or name + declared(name).suffix for name in tables}
    present |= {name: folder / file for name, file in WORKING_FILES.items() if (folder / file).exists()}
    old = [file for name, file in present.items() if name in tables]
    theirs = [
        file for file in old if not is_unedited(file, stored) and not (stored and file.name == WORKING_FILES[EVIDENCE])
    ]
    drafts: dict[str, pl.DataFrame] = {}
    for name, table in tables.items():
        if table is not None and name in ("bars", EVIDENCE) and (since or table.height > ONE_FILE_ROWS):
            drafts |= {f"{names[name]}/{month}.parquet": rows for month, rows in _months(table)}
        elif table is not None:
            drafts[names[name]] = table

    # With `since`, single months are replaced. Otherwise a table goes as a whole, be it a file or a folder.
    in_months = [names[name] for name in ("bars", EVIDENCE) if since and tables.get(name) is not None]
    targets = list(
        dict.fromkeys(
            path if path.startswith((*in_months, f"{UNIVERSES}/")) else path.partition("/")[0] for path in drafts
        )
    )
    outdated = [file for file in old if file.name not in in_months]
    outdated += [part for name in in_months for part in parts_of(folder / name) if part.stem >= f"{since:%Y-%m}"]
    gone = tuple(f"{file.relative_to(folder).as_posix()}/" for file in outdated)
    files = {path: mark for path, mark in stored.get("files", {}).items() if not f"{path}/".startswith(gone)}
    with scratch_folder(folder) as scratch:
        marks = each_in_threads(lambda path: _write(drafts[path], scratch / path), drafts, most=2 * cores())
        files |= zip(drafts, marks, strict=True)
        version = FORMAT if any(path.startswith("bars.parquet/") for path in files) else ONE_FILE_FORMAT
        manifest = {"product": "resgat"} | manifest | {"format": version, "files": files}
        (scratch / MANIFEST).write_text(json.dumps(manifest, indent=1, ensure_ascii=False), encoding="utf-8")
        with ExitStack() as undo:
            kept = [_keep(file, undo) for file in theirs]
            _replace_all(scratch, folder, [*targets, MANIFEST], outdated, undo)
    return kept


def _months(table: pl.DataFrame) -> Iterator[tuple[str, pl.DataFrame]]:
    """Of a table in order of date, without a copy."""
    firsts = pl.date_range(table["date"][0].replace(day=1), table["date"][-1], "1mo", eager=True)
    cuts = [*table["date"].search_sorted(firsts, "left"), table.height]
    return ((f"{first:%Y-%m}", table[a:b]) for first, a, b in zip(firsts, cuts, cuts[1:], strict=False) if a < b)


def _write(table: pl.DataFrame, file: Path) -> str:
    file.parent.mkdir(exist_ok=True)
    with file.open("wb") as output:
        if file.suffix == ".csv":  # Excel needs the mark to show Chinese, and other readers may trip on it.
            text = inert(table).write_csv()
            output.write(text.encode("utf-8" if text.isascii() else "utf-8-sig"))
        else:  # Small groups in order of date let the nightly job read only the latest.
            table.write_parquet(output, compression="lz4", row_group_size=ROW_GROUP)
            os.fsync(output.fileno())  # Now, while other threads have work to do.
    return _mark(file)


def _replace_all(scratch: Path, folder: Path, targets: list[str], outdated: list[Path], undo: ExitStack) -> None:
    """If one file cannot be replaced, as when Excel has it open on Windows, `undo` puts the others back.

    A file is replaced in one step and restored from a copy. Anything else makes way under another name first.
    """
    aside = []
    try:
        for file in outdated:
            if (
                file.is_dir()
                or not (scratch / file.relative_to(folder)).is_file()
                or file.relative_to(folder).as_posix() not in targets
            ):
                aside.append(file.replace(_free_name(file, ".old")))
                undo.callback(aside[-1].replace, file)
        for n, name in enumerate(targets):
            file = folder / name
            if not file.parent.exists():
                file.parent.mkdir()
                undo.callback(file.parent.rmdir)
            copy = shutil.copy2(file, scratch / f"was-{n}") if file.exists() else None
            put_in_place(scratch / name, file)
            undo.callback(os.replace, *((copy, file) if copy else (file, scratch / name)))
    except PermissionError as error:
        raise InputError(
            f"{file} cannot be replaced. Close the program that has it open. The folder is as it was."
        ) from error
    undo.pop_all()
    for n, file in enumerate(aside):
        file.replace(scratch / f"old-{n}")


def _mark(file: Path) -> str:
    """Changes when the user edits the file. The end of a Parquet file sums up the rest."""
    with file.open("rb") as content:
        content.seek(max(file.stat().st_size - (1 << 16), 0) if file.suffix == ".parquet" else 0)
        return hashlib.sha256(content.read()).hexdigest()[:16]


def _keep(file: Path, undo: ExitStack) -> str:
    copy = _free_name(file, ".orig")
    (shutil.copytree if file.is_dir() else shutil.copy2)(file, copy)
    undo.callback(shutil.rmtree if file.is_dir() else Path.unlink, copy)
    return copy.name


def _free_name(file: Path, ending: str) -> Path:
    while (file := file.with_name(file.name + ending)).exists():
        pass
    return file
