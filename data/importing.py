"""Bring vendors' files into a data folder."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import Any

import polars as pl

from resgat.core.errors import InputError
from resgat.core.notes import Note
from resgat.data import changes
from resgat.data.calendars import now
from resgat.data.history import read_doubts, read_history, record_of, to_store
from resgat.data.io.sheets import Source, is_path, name_of
from resgat.data.schema import MarketData, summary_of
from resgat.data.store import is_unedited, locked, read_manifest, table_files, write_folder
from resgat.data.vendors.assembly import Assembled, assemble, first_day
from resgat.data.vendors.files import Table, read_files
from resgat.data.vendors.kinds import Reading, Tables, read_paths
from resgat.data.vendors.options import Options, as_date
from resgat.data.vendors.updating import Counts

KEPT_SOURCES = 200
# Worked out anew by each import, for the whole folder.
STANDING = {"dividends_lost", "files_unread", "stretches_set_aside", "rows_set_aside", "returns_by_rule"}
OF_ONE_IMPORT = {"files_left_out", "files_kept"}


@dataclass
class Imported:
    """What an import did. Printed, it is the command's output."""

    readings: dict[Reading, list[str]]
    """How the files were read: their kind, and the columns used and dropped."""
    counts: dict[str, Counts]
    """For each table, the rows added, replaced and removed."""
    doubts: pl.DataFrame
    """This import's rows of `set_aside.csv`."""
    notes: list[Note]
    summary: str
    _contents: Callable[[], MarketData]

    @cached_property
    def contents(self) -> MarketData:
        """The whole folder as it now is, with the notes of this import."""
        return self._contents()

    @property
    def layouts(self) -> list[str]:
        return sorted({reading.layout for reading in self.readings})

    def __iter__(self) -> Iterator[Any]:
        return iter((self.contents, self.layouts))

    def __str__(self) -> str:
        read, doubts = changes.of_readings(self.readings), changes.of_doubts(self.doubts)
        return "\n".join([*read, *changes.of_counts(self.counts), *doubts, *dict.fromkeys(self.notes), self.summary])


def import_files(
    paths: Source | Sequence[Source],
    data: str | Path,
    *,
    columns: Mapping[str, str] | None = None,
    date_order: str | None = None,
    universe: str | None = None,
    benchmark: str | None = None,
    as_universe: str | None = None,
    start: date | str | None = None,
    end: date | str | None = None,
    prices: str | None = None,
    accept: str | Sequence[str] = (),
    remove: bool = False,
    partial: bool = False,
    dry_run: bool = False,
) -> Imported:
    """Merge vendors' files into a data folder. Doubtful rows are set aside. If the import fails, nothing changes.

    Args:
        paths: Files, folders of them, or pandas or polars frames.
        data: The data folder, which is made if need be.
        columns: For an unknown layout, its name for each of our columns, with any multiplier.
        date_order: `dmy` or `mdy`, for dates such as 01/02/2024.
        universe: Which list of members, where the files hold several.
        benchmark: Which index, where the files hold several.
        as_universe: The universe that a list of members or weights goes into. By default `members`.
        start: The first day to import.
        end: The last.
        prices: `traded` or `adjusted`, whatever the files look like.
        accept: Rows of `set_aside.csv` to take as they are, each as `SYMBOL` or `SYMBOL:DATE`.
        remove: Whether stored rows that the files contradict are removed.
        partial: Whether the rest goes in even if most of the files or stocks are doubtful.
        dry_run: Whether to work out the changes without making them.

    Example:
        print(import_files("exports", "my_data", dry_run=True))
    """
    given: Any = [paths] if is_path(paths) or hasattr(paths, "dtypes") or not isinstance(paths, Iterable) else paths
    sources, folder = [Path(each).expanduser() if is_path(each) else each for each in given], Path(data).expanduser()
    span, waived = (as_date(start, "--start"), as_date(end, "--end")), [accept] if isinstance(accept, str) else accept
    options = Options(
        columns or {}, date_order, universe, benchmark, as_universe, *span, prices, waived, remove, partial
    )
    if not (sources or waived):
        raise InputError("Give the files to import, or rows to --accept.")
    for source in sources:
        if is_path(source) and source.is_dir() and folder.resolve().is_relative_to(source.resolve()):
            raise InputError(f"{folder} lies within {source}, and would be imported too. Give a folder outside it.")
    origin = {"files": [Path(name_of(source)).name for source in sources[:20]]}
    return add_tables(read_paths(sources, options), folder, options, origin, dry_run=dry_run)


def add_tables(
    tables: Tables,
    folder: Path,
    options: Options,
    origin: dict[str, Any],
    record: dict[str, Any] | None = None,
    dry_run: bool = False,
) -> Imported:
    """`origin` and `record` go into the folder's manifest."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Give a folder for the data.")
    rows = sum(table.rows.height for group in tables.by_kind.values() for table in group)
    # Nothing is created for a first import that is refused.
    with locked(folder) if folder.exists() and not dry_run else nullcontext():
        manifest = read_manifest(folder)
        tables.by_kind["corporate actions"][:0] = _edited_actions(folder, manifest)
        doubts = read_doubts(folder)
        stored = read_history(folder, first_day(tables, doubts, options), doubts)
        done = assemble(tables, stored.contents, stored.history, options)
        old = stored.contents.tables()
        changed = {
            name: table
            for name, table in done.contents.tables().items()
            if name != "bars" and table is not old.get(name)
        }
        counts = {"bars": done.counts} if done.history.bars is not stored.history.bars else {}
        counts |= {name: changes.counts_between(old.get(name), table) for name, table in changed.items()}
        if more := changes.figures_in(done.history.waiting) - changes.figures_in(stored.history.waiting):
            counts["figures that wait for their bars"] = Counts(max(more, 0), 0, max(-more, 0))
        notes = [*done.contents.notes, *done.standing]
        imported = Imported(
            tables.readings,
            counts,
            done.raised,
            notes,
            _summary(folder, done, dry_run),
            lambda: _whole(done, notes, stored.month),
        )
        if dry_run:
            return imported
        entry = {"time": f"{now():%Y-%m-%dT%H:%M:%SZ}", **origin, "layouts": imported.layouts, "rows": rows}
        new = (
            manifest
            | (record or {})
            | {"index": done.contents.index, "notes": _remembered(stored.contents.notes, notes)}
        )
        new["sources"] = [*manifest.get("sources", []), entry][-KEPT_SOURCES:]
        bars, month = to_store(stored, done.contents.bars, done.history, folder)
        with locked(folder):
            if read_manifest(folder) != manifest:
                raise InputError(f"Another import has just created {folder}. Run this one again.")
            is_weighed = "bars" in bars or not done.history.count
            if kept := write_folder(
                folder, bars | changed, new | (record_of(done.history) if is_weighed else {}), month
            ):
                notes.append(Note("files_kept", names=", ".join(kept)))
    return imported


def _edited_actions(folder: Path, manifest: dict[str, Any]) -> list[Table]:
    """Actions that the user wrote into the folder reach its factors with the next import."""
    file = table_files(folder).get("actions")
    return read_files([file], Options()).tables if file and not is_unedited(file, manifest) else []


def _remembered(old: list[Note], new: list[Note]) -> list[dict[str, Any]]:
    """A small update must not hide what was said of the whole history."""
    notes = {note.code: note for note in old if note.code not in STANDING}
    for note in new:
        if note.code not in OF_ONE_IMPORT and not 0 < note.size <= notes.setdefault(note.code, note).size:
            notes[note.code] = note
    return [note.stored() for note in notes.values()]


def _summary(folder: Path, done: Assembled, dry_run: bool) -> str:
    history = done.history
    summary = summary_of(history.count, len(history.stocks), history.days, done.contents.tables())
    return f"A dry run: nothing is changed. {folder} would have {summary}" if dry_run else f"{folder}: {summary}"


def _whole(done: Assembled, notes: list[Note], month: date | None) -> MarketData:
    bars = done.contents.bars
    if month and done.history.earlier:
        earlier = done.history.earlier(None).drop("^_.*$")
        bars = pl.concat([earlier, bars.with_columns(done.history.bars["adj_factor"])], how="diagonal")
    return replace(done.contents, bars=bars, notes=notes)
