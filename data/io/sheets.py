"""Find the table in a file: under its titles, above its footer, whatever its separator or format."""

import csv
import io
import re
import unicodedata
import zipfile
import zlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from functools import lru_cache, reduce
from pathlib import Path
from typing import Any

import charset_normalizer
import numpy as np
import polars as pl

from resgat.core.errors import InputError

Source = Any
"""A file's path, or a polars or pandas frame."""
FRAME = "The frame"
ENCODINGS = ["utf_8", "utf_16", "gb18030", "cp1252"]
SEPARATORS = ",\t;| "
HEADER_WITHIN, HEAD, MAX_BYTES = 30, 1 << 12, 8 << 30
MAX_SHEET_CELLS, MAX_SHEET_BYTES = 50_000_000, 3 << 30
EXCEL, PARQUET = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"), b"PAR1"
# A number or a date, which no row of labels has.
VALUE = re.compile(r"[-+]?\.?\d[-+\d.,/: eE]*|.*\b\d{4}-\d\d-\d\d.*")
TOTAL = re.compile(r"(?i)((grand )?totals?|合计|总计|汇总)\W*")
# A spreadsheet quotes a cell whose text was wrapped by hand, as a unit under a column's name often is.
WRAPPED_CELL = re.compile(r'(?m)((?:^|[,;\t|])"[^"\n]{1,40})\n(?=[^"\n]{1,40}"(?:[,;\t|]|$))')
NOT_DATA = {
    "version https://git-lfs": "is a Git LFS pointer, not the data. Run git lfs pull",
    "<<<<<<< ": "holds the markers of a merge conflict. Resolve it",
    "<!DOCTYPE": "is a web page, not a table. Download or save it again",
    "<html": "is a web page, not a table. Download or save it again",
}


@dataclass
class Sheet:
    """One table. Its rows stay unparsed text where they can, so that thousands of files are parsed in one call."""

    source: str
    stems: list[str]
    """The names of the sheet and its file, which may give a symbol or a date."""
    header: list[str]
    """Empty if no row is one."""
    rows: bytes | pl.LazyFrame
    separator: str = ","
    above: list[list[str]] = field(default_factory=list)
    below: list[list[str]] = field(default_factory=list)
    """Rows of labels between the header and the data."""
    footer: str = ""
    saved: float | None = None
    """When its file was, in seconds since 1970."""


@lru_cache(maxsize=4096)
def column_name(cell: str) -> str:
    return re.sub(r"[\s-]+", "_", unicodedata.normalize("NFKC", cell).strip().strip('"<>').lower())


def read_text(path: Path) -> str:
    return io.StringIO(_decode(_read(path), path), newline=None).read()


def is_path(source: Source) -> bool:
    return isinstance(source, str | Path)


def name_of(source: Source) -> str:
    """What messages call it."""
    return str(source) if is_path(source) else FRAME


def as_polars(frame: Any) -> pl.DataFrame:
    """A polars or pandas frame as a polars one. An index that is more than the rows' numbers becomes columns."""
    if isinstance(frame, pl.DataFrame | pl.LazyFrame):
        return frame.lazy().collect()
    if not hasattr(frame, "reset_index"):
        raise InputError(f"Give a path, or a pandas or polars frame, not a {type(frame).__name__}.")
    frame = frame.to_frame(frame.name or "score") if frame.ndim == 1 else frame
    names = [name or f"unnamed: {n}" for n, name in enumerate(frame.index.names)]
    if (any(frame.index.names) or frame.index.dtype.kind != "i") and not {*names} & {*frame.columns}:
        frame = frame.rename_axis(names).reset_index()
    if len(repeated := frame.columns[frame.columns.duplicated()]):
        raise InputError(f"{FRAME} has the column '{repeated[0]}' twice. Remove one.")
    # Cells of mixed types, and categories, are read as a file's text is.
    as_text = {name: "string" for name, kind in frame.dtypes.items() if kind.kind == "O"}
    return pl.from_pandas(frame.astype(as_text))


def open_sheets(source: Source, known: Collection[str], between: tuple[date, date] | None = None) -> list[Sheet]:
    """The tables of a file or a frame. The header is the first row with the most `known` column names.

    With `between`, rows of other dates may be left out.
    """
    if not is_path(source):
        frame = as_polars(source)
        return [Sheet(FRAME, [""], frame.columns, frame.lazy())]
    path = Path(source)
    raw = PARQUET if path.suffix == ".parquet" and path.is_dir() else _read(path)
    try:
        if raw.startswith(PARQUET):
            table = pl.scan_parquet(parts_of(path), glob=False)
            schema = table.collect_schema()
            if between and schema.get("date") == pl.Date:
                table = table.filter(pl.col("date").is_between(*between))
            return [Sheet(str(path), [path.stem], schema.names(), table)]
        if raw.startswith(EXCEL):
            return _workbook(raw, path, known)
        return [_delimited(_decode(raw, path), path, frozenset(known))]
    except (pl.exceptions.PolarsError, csv.Error) as error:
        raise _unreadable(str(path), error) from error


def parts_of(path: Path) -> list[Path]:
    """A large Parquet table is a folder of files."""
    return sorted(path.glob("[!._]*.parquet")) if path.is_dir() else [path]


def cells(sheet: Sheet) -> pl.DataFrame:
    """The rows under columns named by position. Cells of text stay text, so that a code keeps its leading zeros."""
    names = [str(n) for n in range(len(sheet.header))]
    if isinstance(sheet.rows, pl.LazyFrame):
        try:
            table = sheet.rows.select(pl.nth(n).alias(name) for n, name in enumerate(names)).collect(engine="streaming")
        except pl.exceptions.PolarsError as error:
            raise _unreadable(sheet.source, error) from error
    else:
        text, separator = sheet.rows.decode(), sheet.separator
        if separator == " ":
            text = re.sub(r"(?m)^ +| +$| +(?= )", "", text)
        text = re.sub(rf'(?m)(^|{re.escape(separator)}) +"', r'\1"', text) if ' "' in text else text
        headed = f"{separator.join([*names, 'beyond'])}\n{text}".encode()
        try:
            table = pl.read_csv(headed, separator=separator, infer_schema=False)
        except pl.exceptions.PolarsError as error:
            raise _unreadable(sheet.source, error) from error
        if len(long := (table["beyond"].str.strip_chars() != "").arg_true()):
            raise InputError(
                f"{sheet.source}, data row {long[0] + 1}: it has more cells than the header. If a number holds a "
                "comma, quote it or write it as 1234.5."
            )
        table = table.drop("beyond")
    if any(column.dtype != pl.String for column in table) or not table.width:
        return table
    # Files joined end to end repeat their header. It is blanked, not dropped, so that rows keep their numbers.
    repeat = pl.all_horizontal(pl.col(name).fill_null("") == sheet.header[int(name)] for name in names)
    return table.select(pl.when(~repeat).then(pl.all()))


def plain_cells(
    sheets: Sequence[Sheet], kinds: Mapping[int, type[pl.DataType]], missing: Sequence[str]
) -> tuple[pl.DataFrame, list[int]] | None:
    """Some columns of sheets that share a header, typed at once, and each sheet's rows. None if any cell is odd."""
    bodies = [sheet.rows for sheet in sheets if isinstance(sheet.rows, bytes)]
    if len(bodies) < len(sheets) or (separator := sheets[0].separator) == " ":
        return None
    schema = {str(n): kinds.get(n, pl.String) for n in range(len(sheets[0].header))}
    try:
        rows = pl.scan_csv(
            b"".join(bodies), has_header=False, separator=separator, schema=schema, null_values=[*missing] or None
        )
        table = rows.select(map(str, kinds)).collect()
    except pl.exceptions.PolarsError:
        return None
    lines = [_count(body, "\n") for body in bodies]
    # The parser skips columns that are not asked for, and would so miss a row that is too long.
    separators = sum(_count(body, separator) for body in bodies)
    return (table, lines) if table.height == sum(lines) and separators == table.height * (len(schema) - 1) else None


def _count(body: bytes, mark: str) -> int:
    return int(np.count_nonzero(np.frombuffer(body, np.uint8) == ord(mark)))  # Several times faster than bytes.count.


def _read(path: Path) -> bytes:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is over the limit of {MAX_BYTES >> 30} GB for one file. Split it.")
        with path.open("rb", buffering=0) as file:
            if file.read(len(PARQUET)) == PARQUET:
                return PARQUET
            file.seek(0)
            return file.read()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Check the path.") from error


def _decode(raw: bytes, path: Path) -> str:
    # Columns of digits look like noise to the library, so it is told to take the best reading however odd.
    readings = list(charset_normalizer.from_bytes(raw, cp_isolation=ENCODINGS, threshold=1.0))
    if not readings:
        raise InputError(f"{path} is not a text file. Save it as UTF-8.")
    # Bytes hardly ever form UTF-8's longer characters by chance, though a lone minus sign looks odd to the library.
    return str(max(readings, key=lambda text: text.encoding == "utf_8" and text.multi_byte_usage > 0))


def _unreadable(source: str, error: Exception) -> InputError:
    reason = str(error).partition("\n")[0]
    return InputError(f"{source} cannot be read ({reason}). Save it again as CSV, Excel or Parquet.")


def _delimited(text: str, path: Path, known: frozenset[str]) -> Sheet:
    text = io.StringIO(text, newline=None).read() if "\r" in text else text
    for opening, problem in NOT_DATA.items():
        if text.startswith(opening) or (opening.startswith("<<") and "<" in text and f"\n{opening}" in text):
            raise InputError(f"{path} {problem}.")
    if '"' in text[:HEAD] and WRAPPED_CELL.search(text, 0, HEAD):
        text = WRAPPED_CELL.sub(r"\1 ", text)
    lines, best, place, separator = _first_lines(text), 0, -1, ","
    for n, line in enumerate(lines):
        if best > 2 and any(VALUE.fullmatch(cell) for cell in _split(line, _separator(line, separator))):
            break
        count, mark = _most_known(line, known)
        if count > best:
            best, place, separator = count, n, mark
    header = _split(lines[place], separator) if best else []
    labels = (_split(line, _separator(line, separator)) for line in lines[place + 1 : place + 5])
    below = _label_rows(labels) if best else []
    skipped = place + 1 + len(below)
    first = next((line for line in lines[skipped:] if line.strip()), "")
    own = _separator(first, separator)
    start, end, footer = sum(len(line) + 1 for line in lines[:skipped]), len(text), ""
    while end > start and _is_footer(_split(line := text[text.rfind("\n", 0, end) + 1 : end], own)):
        end, footer = end - len(line) - 1, line + footer
    if separator == " " and len(_split(first, own)) == len(header) + 1:
        header.insert(0, "")
    above = [_split(line, separator) for line in lines[: max(place, 0)]]
    body = (text[start : end + 1] + ("\n" if end == len(text) else "")).encode() if end > start else b""
    return Sheet(str(path), [path.stem], header, body, own, above, below, footer)


def _workbook(raw: bytes, path: Path, known: Collection[str]) -> list[Sheet]:
    import fastexcel

    try:
        refuse_vast(raw, path)
        book = fastexcel.read_excel(raw)
        grids = {name: book.load_sheet(name, header_row=None, dtypes="string").to_polars() for name in book.sheet_names}
    except (fastexcel.FastExcelError, zipfile.BadZipFile, zlib.error, NotImplementedError, RuntimeError) as error:
        raise _unreadable(str(path), error) from error
    sheets = []
    for name, grid in grids.items():
        rows = [[(cell or "").strip() for cell in row] for row in grid.head(HEADER_WITHIN).rows()]
        counts = [_count_known(row, known) for row in rows]
        if max(counts, default=0) > 1:
            place = counts.index(max(counts))
            below = _label_rows(rows[place + 1 : place + 5])
            grid = grid.slice(place + 1 + len(below))
            while grid.height and _is_footer([cell or "" for cell in grid.row(-1)]):
                grid = grid.head(-1)
            source = f"{path}, sheet '{name}'" if len(grids) > 1 else str(path)
            stems = [name, path.stem] if len(grids) > 1 else [path.stem, name]
            sheets.append(Sheet(source, stems, rows[place], grid.lazy(), above=rows[:place], below=below))
    return sheets or [Sheet(str(path), [path.stem], [], b"?")]


def refuse_vast(raw: bytes, path: Path) -> None:
    """A small workbook can unpack to gigabytes, or declare a far corner for which every cell is then allocated."""
    if not raw.startswith(EXCEL[0]):
        return
    with zipfile.ZipFile(io.BytesIO(raw)) as book:
        for part in book.infolist():
            corner = re.search(rb'<dimension ref="\w+:([A-Z]+)(\d+)"', book.open(part).read(4096))
            columns = reduce(lambda n, letter: 26 * n + letter - ord("@"), corner[1], 0) if corner else 0
            if part.file_size > MAX_SHEET_BYTES or (corner and columns * int(corner[2]) > MAX_SHEET_CELLS):
                raise InputError(f"{path} has a sheet over the limit of {MAX_SHEET_CELLS:,} cells. Save it as CSV.")


def _first_lines(text: str) -> list[str]:
    lines = text[:HEAD].split("\n", HEADER_WITHIN)
    return (lines if len(lines) > HEADER_WITHIN else text.split("\n", HEADER_WITHIN))[:HEADER_WITHIN]


def _split(line: str, separator: str) -> list[str]:
    if separator == " ":
        return line.split()
    parts = (
        next(csv.reader([line], delimiter=separator, skipinitialspace=True)) if '"' in line else line.split(separator)
    )
    return [part.strip() for part in parts]


def _separator(line: str, likeliest: str) -> str:
    """TongDaXin puts tabs in its header and commas in its rows."""
    marks = [mark for mark in SEPARATORS[:-1] if mark in line]
    return likeliest if likeliest in line or not marks else max(marks, key=line.count)


@lru_cache(maxsize=64)
def _most_known(line: str, known: frozenset[str]) -> tuple[int, str]:
    if not re.search(r"[^\W\d]{2}", line):
        return 0, ","
    marks = [mark for mark in SEPARATORS if mark in line] or [","]
    return max(((_count_known(_split(line, mark), known), mark) for mark in marks), key=lambda pair: pair[0])


def _count_known(row: list[str], known: Collection[str]) -> int:
    return len({name for cell in row if (name := column_name(cell).partition("(")[0].rstrip("_")) in known})


def _label_rows(rows: Iterable[list[str]]) -> list[list[str]]:
    """The leading rows without a number or a date, such as units or tickers, if a row with one follows."""
    labels: list[list[str]] = []
    for row in rows:
        if any(VALUE.fullmatch(cell) for cell in row):
            return labels
        labels.append(row)
    return []


def _is_footer(row: list[str]) -> bool:
    filled = [cell for cell in row if cell.strip()]
    if not filled or (TOTAL.fullmatch(first := filled[0].strip()) and (first != "TOTAL" or len(filled) < len(row))):
        return True
    return len(filled) == 1 and not re.fullmatch(r"[\w./:+-]+|\d.*", filled[0].strip(), re.ASCII)
