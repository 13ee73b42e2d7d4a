"""Bring vendors' files into a data folder."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from resgat.core.errors import InputError
from resgat.core.notes import Note
from resgat.data.calendars import now
from resgat.data.io.sheets import Source, is_path, name_of
from resgat.data.reading import read_stored
from resgat.data.schema import KEYS, MarketData
from resgat.data.store import locked, read_manifest, write_folder
from resgat.data.vendors.assembly import assemble, read_paths
from resgat.data.vendors.files import Options, Table
from resgat.data.vendors.updating import FACTORS

KEPT_SOURCES = 200


class Imported(NamedTuple):
    contents: MarketData
    """The whole folder as it now is, with the notes of this import."""
    layouts: list[str]


def import_files(
    paths: Source | Sequence[Source],
    data: str | Path,
    *,
    columns: Mapping[str, str] | None = None,
    date_order: str | None = None,
    universe: str | None = None,
    benchmark: str | None = None,
    as_universe: str | None = None,
) -> Imported:
    """Merge vendors' files into a data folder. If anything is refused, the folder stays as it was.

    Args:
        paths: Files, folders of them, or pandas or polars frames.
        data: The data folder, which is made if need be.
        columns: For an unknown layout, its name for each of our columns, with any multiplier.
        date_order: `dmy` or `mdy`, for dates such as 01/02/2024.
        universe: Which list of members, where the files hold several.
        benchmark: Which index, where the files hold several.
        as_universe: The universe that a list of members or weights goes into. By default `members`.

    Example:
        print(import_files("exports", "my_data").contents.summary())
    """
    given = [paths] if is_path(paths) or hasattr(paths, "dtypes") or not isinstance(paths, Iterable) else paths
    sources = [Path(source).expanduser() if is_path(source) else source for source in given]
    folder, options = Path(data).expanduser(), Options(columns or {}, date_order, universe, benchmark, as_universe)
    for source in sources:
        if is_path(source) and source.is_dir() and folder.resolve().is_relative_to(source.resolve()):
            raise InputError(f"{folder} lies within {source}, and would be imported too. Give a folder outside it.")
    notes: list[Note] = []
    tables = read_paths(sources, options, notes)
    return add_tables(
        tables, folder, options, {"files": [Path(name_of(source)).name for source in sources[:20]]}, notes
    )


def add_tables(
    tables: list[Table], folder: Path, options: Options, source: dict[str, Any], notes: list[Note], **record: Any
) -> Imported:
    """`source` and `record` go into the folder's manifest."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Give a folder for the data.")
    layouts, rows = sorted({table.layout.name for table in tables}), sum(table.rows.height for table in tables)
    factors = [t.rows.select(*KEYS) for t in tables if "date" in t.rows and {*FACTORS} & {*t.rows.columns}]
    # Nothing is created for a first import that is refused.
    first = None if folder.exists() else assemble(tables, MarketData(), options)
    with locked(folder):
        stored = read_stored(folder)
        if first and stored.bars.height:
            raise InputError(f"Another import has just created {folder}. Run this one again.")
        contents = first or assemble(tables, stored, options)
        contents.notes.extend(notes)
        manifest = read_manifest(folder)
        entry = {"time": f"{now():%Y-%m-%dT%H:%M:%SZ}", **source, "layouts": layouts, "rows": rows}
        remembered = {note.code: note for note in stored.notes if not _is_answered(note, factors)}
        for note in contents.notes:  # A small update must not hide what was said of the whole history.
            if not 0 < note.size <= remembered.setdefault(note.code, note).size:
                remembered[note.code] = note
        manifest |= record | {"index": contents.index, "notes": [note.stored() for note in remembered.values()]}
        manifest["sources"] = [*manifest.get("sources", []), entry][-KEPT_SOURCES:]
        changed = {name: table for name, table in contents.tables().items() if table is not stored.tables().get(name)}
        if kept := write_folder(folder, changed, manifest):
            contents.notes.append(Note("files_kept", names=", ".join(kept)))
    return Imported(contents, layouts)


def _is_answered(note: Note, factors: list[pl.DataFrame]) -> bool:
    """Whether factors have come for the stocks whose dividends were lost."""
    if note.code != "no_dividends" or not factors:
        return False
    given = pl.concat(factors)
    example = given.filter(pl.col("date").cast(pl.String) <= note.values["date"], symbol=note.values["symbol"])
    return bool(example.height) and given["symbol"].n_unique() >= note.size
