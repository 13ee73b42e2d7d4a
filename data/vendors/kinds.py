"""What each table holds, by its columns. None is given a kind that leaves its main columns unexplained."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import polars as pl

from resgat.core.errors import InputError
from resgat.core.notes import Note
from resgat.data.io.sheets import Source, is_path, name_of
from resgat.data.schema import KEYS, LEVELS, PRICES, REQUIRED, STATEMENT_KEYS
from resgat.data.store import files_besides_tables
from resgat.data.symbols import INDEX, symbol_in
from resgat.data.vendors.files import Read, Table, files_under, read_files
from resgat.data.vendors.layouts import ACTIONS, COLUMNS, PLAIN
from resgat.data.vendors.options import Options
from resgat.data.vendors.qlib import is_qlib, read_qlib

FACTS = {"adj_factor", "event_factor", "float_cap", "total_cap", "is_st"}
# Our columns that each kind has a use for. The user's own are kept by the first four.
USES = {
    "bars": {*COLUMNS},
    "figures": {*KEYS, *FACTS},
    "statements": {*COLUMNS},
    "corporate actions": {*COLUMNS},
    "index": {*KEYS, "close"},
    "industries": {*KEYS, *LEVELS, "name", "start", "index"},
    "memberships": {"symbol", "start", "end", "index"},
    "lists": {*KEYS, "index", "index_weight"},
}
KEEP_OWN = list(USES)[:4]
STRAY = (
    "it is a list of stocks, and nothing shows that it is one of members. If it is, import it with --as members, or "
    "--as NAME."
)


class Reading(NamedTuple):
    """How files with the same header were read."""

    kind: str
    layout: str
    used: tuple[tuple[str, str], ...]
    """The file's name for each column, and ours."""
    dropped: tuple[str, ...]


class Tables(NamedTuple):
    by_kind: dict[str, list[Table]]
    readings: dict[Reading, list[str]]
    """The files of each."""
    failed: dict[str, str]
    notes: list[Note]


def read_paths(sources: Sequence[Source], options: Options) -> Tables:
    paths, frames = [Path(source) for source in sources if is_path(source)], [s for s in sources if not is_path(s)]
    for path in paths:
        if not path.exists():
            raise InputError(f"{path}: no bars found, since there is no such file or folder.")
    ours = {file for path in paths for file in files_besides_tables(path)}
    found = (file for path in paths if not is_qlib(path) for file in files_under(path) if file not in ours)
    files = [*dict.fromkeys(found), *frames]
    read = read_files(files, options)
    read.tables.extend(table for path in paths if is_qlib(path) for table in read_qlib(path, options.universe))
    if sources and not read.failed and not any(table.rows.height for table in read.tables):
        problem = "it holds no rows" if files else "it holds no CSV, text, Excel or Parquet file"
        raise InputError(f"{', '.join(map(name_of, sources[:3]))}: no bars found, since {problem}.")
    return sorted_by_kind(read, options)


def sorted_by_kind(read: Read, options: Options) -> Tables:
    """It empties `read.tables`, so that their memory can be freed. If half of the files fail, so does the import."""
    by_kind: dict[str, list[Table]] = defaultdict(list)
    readings: dict[Reading, list[str]] = defaultdict(list)
    failed, tables = dict(read.failed), [table for table in read.tables if table.rows.height]
    read.tables.clear()
    strays = {
        name: error for name, error in failed.items() if "has no header row" in error and not symbol_in(Path(name).stem)
    }
    among_bars = any({*PRICES} <= {*table.rows.columns} for table in tables)
    for table in tables:
        try:
            kinds = _kinds(table)
        except InputError as error:
            failed |= {source: f"{source} {error}" for source in table.sources}
            continue
        if _is_stray(table, kinds[0], among_bars) and not options.as_universe:
            strays |= {source: f"{source}: {STRAY}" for source in table.sources}
            continue
        readings[_reading(table, kinds)] += table.sources
        for kind in kinds:
            if (rows := _within(table.rows, kind, options)).height:
                by_kind[kind].append(table._replace(rows=rows))
    failed, good = (
        dict(sorted(item for item in failed.items() if item[0] not in strays)),
        sum(map(len, readings.values())),
    )
    if (failed and len(failed) >= good and not options.partial) or ((failed or strays) and not good):
        lines = [*failed.values(), *([] if good else strays.values())]
        raise InputError("\n".join([*lines[:10], *([f"{len(lines) - 10:,} more files fail."] if lines[10:] else [])]))
    if good and not by_kind:
        raise InputError("The files have no row between --start and --end.")
    notes = [Note("files_left_out", count=len(strays), file=Path(min(strays)).name)] if strays else []
    return Tables(by_kind, readings, failed, [*read.notes, *notes])


def _kinds(table: Table) -> list[str]:
    rows = table.rows
    given = set(rows.columns) - {"_source", "_reason", "_detail"}
    own = [name for name in rows.columns if name in given and name not in COLUMNS]
    if table.layout is ACTIONS:
        return ["corporate actions"]
    if "new_symbol" in [*given, *table.unknown] or given == {*KEYS, "ratio", "cash"}:
        raise InputError("lacks the column 'action', which a table of corporate actions needs. Add it.")
    if {*STATEMENT_KEYS} <= given:
        return ["statements"]
    if set(REQUIRED) <= given:
        return ["bars"]
    is_index = rows["symbol"].str.contains(INDEX).all()
    if {"date", "close"} <= given and is_index:
        return ["index"]
    if not given & {"open", "high", "low"} and not is_index:
        has_figures = "date" in given and bool(own or given & FACTS)
        if given & set(LEVELS) or ("index" in given and rows["index"].str.ends_with(".SI").all()):
            return ["industries", "figures"] if has_figures else ["industries"]
        if {"date", "index_weight"} <= given:
            return ["lists"]
        if (spells := {"start", "end"} <= given) or (given <= {*KEYS, "name", "index"} and "date" in given):
            if unexplained := [*own, *(() if spells and (table.is_list or table.layout is PLAIN) else table.unknown)]:
                raise InputError(
                    f"has the column '{unexplained[0]}', so it may not be a list of members, and is nothing else that "
                    "is known. Leave the file out; or, if it is such a list, that column."
                )
            return ["memberships" if spells else "lists"]
        if has_figures and "volume" not in given:
            return ["figures"]
    needed = REQUIRED if given & set(PRICES) else KEYS
    absent = [name for name in needed if name not in given] or ["close"]
    shown = ", ".join(name for name in rows.columns if name[0] != "_")
    raise InputError(
        f"lacks the column '{absent[0]}'. It needs {', '.join(needed)}; it has {shown}. Export it with "
        f"them, or point to it: --column {absent[0]}=THEIRS."
    )


def _is_stray(table: Table, kind: str, among_bars: bool) -> bool:
    """Any dated list of stocks has the columns of a list of members."""
    rows = table.rows
    if (
        kind not in ("lists", "memberships")
        or table.is_list
        or table.universe
        or {"index", "index_weight"} & {*rows.columns}
    ):
        return False
    all_st = "name" in rows.columns and rows["name"].count() > 0 and rows["name"].str.contains("ST").all()
    return all_st or (kind == "lists" and among_bars)


def _within(rows: pl.DataFrame, kind: str, options: Options) -> pl.DataFrame:
    """What holds until the next row, such as a list or a statement, is needed from before the start too."""
    day = pl.col("announced" if kind == "statements" else "start" if "start" in rows.columns else "date")
    if day.meta.output_name() not in rows.columns:
        return rows
    if options.start and (kind in ("bars", "index") or (kind == "figures" and "event_factor" not in rows.columns)):
        rows = rows.filter((day >= options.start).fill_null(True))
    return rows.filter((day <= options.end).fill_null(True)) if options.end else rows


def _reading(table: Table, kinds: list[str]) -> Reading:
    header = table.header or {name: name for name in table.rows.columns if name[0] != "_"}
    uses, keeps_own = set().union(*(USES[kind] for kind in kinds)), bool({*kinds} & {*KEEP_OWN})
    used = {
        theirs: ours for theirs, ours in header.items() if ours in uses or (ours and keeps_own and ours not in COLUMNS)
    }
    dropped = tuple(theirs for theirs in header if theirs and theirs not in used)
    return Reading(" and ".join(kinds), table.layout.name, tuple(used.items()), dropped)
