"""A small file as rows of text, each with its number. Unlike the reader of bars, it leaves no row out."""

import csv
import io
import re
import unicodedata
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import polars as pl

from resgat.core.errors import InputError
from resgat.data.io.sheets import EXCEL, PARQUET, refuse_vast

MAX_BYTES, MAX_ROWS, HEADER_WITHIN = 50 << 20, 200_000, 200
SEPARATORS, ALIGNED = ",\t;|", " "
DAMAGED = "\ufffd"


class Row(NamedTuple):
    place: str
    """The file and the row's number, for messages."""
    cells: list[str]
    separator: str = ""
    """Empty in a workbook."""
    is_open: bool = False
    """Whether the file ends inside it, without a line break."""

    @property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell]

    def refusal(self, problem: str) -> InputError:
        return InputError(f"{self.place}: {problem}")


def read_rows(path: Path, known_names: Callable[[list[str]], int]) -> list[list[Row]]:
    """The rows of each sheet. Text takes the encoding and the separator under which a row has most `known_names`."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is over the limit of {MAX_BYTES >> 20} MB for a broker's file.")
        raw = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Check the path.") from error
    if raw.startswith((*EXCEL, PARQUET)):
        return _sheets(raw, path)
    readings = [(text, mark) for text in _decodings(raw) for mark in SEPARATORS + ALIGNED]

    def score(reading: tuple[str, str]) -> int:
        lines = reading[0].split("\n", HEADER_WITHIN)[:HEADER_WITHIN]
        return max(known_names(line[:2000].replace('"', "").split(reading[1])) for line in lines)

    text, separator = max(readings, key=score)
    if re.match(r"(?i)\s*<(!doctype|html|table|\?xml|meta)", text):
        raise InputError(f"{path} is a web page or XML, whatever its name. Open it in Excel, and save it as CSV.")
    _refuse_long(text.count("\n"), path)
    return [list(_split(text, separator, path))]


def _decodings(raw: bytes) -> list[str]:
    """The least damaged first. Terminals cut long names in the middle of a character, which spoils only that cell."""
    if raw.startswith((b"\xff\xfe", b"\xfe\xff")):
        texts = [raw.decode("utf-16", "replace")]
    else:
        texts = [raw.decode(encoding, "replace") for encoding in ("utf-8-sig", "gbk", "cp1252")]
        texts.sort(key=lambda text: text.count(DAMAGED))
    return [io.StringIO(text, newline=None).read() for text in texts]


def _split(text: str, separator: str, path: Path) -> Iterator[Row]:
    lines = text.split("\n")
    if separator == ALIGNED:
        for number, line in enumerate(lines, 1):
            yield Row(f"{path}, row {number}", [*map(_plain, line.split())], separator, number == len(lines))
        return
    reader, number = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True), 1
    try:
        for cells in reader:
            yield Row(f"{path}, row {number}", [*map(_plain, cells)], separator, reader.line_num == len(lines))
            number = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, row {number}: its quotes do not pair up ({error}). Export it again.") from error


def _sheets(raw: bytes, path: Path) -> list[list[Row]]:
    import fastexcel

    try:
        if raw.startswith(PARQUET):
            table = pl.read_parquet(raw).cast(pl.String)
            grids = {"": pl.concat([pl.DataFrame({name: name for name in table.columns}), table])}
        else:
            refuse_vast(raw, path)
            book = fastexcel.read_excel(raw)
            grids = {
                name: book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string").to_polars()
                for name in book.sheet_names
            }
    except (fastexcel.FastExcelError, pl.exceptions.PolarsError, zipfile.BadZipFile, zlib.error, RuntimeError) as error:
        reason = str(error).partition("\n")[0]
        raise InputError(f"{path} cannot be read ({reason}). Export it again.") from error
    _refuse_long(sum(grid.height for grid in grids.values()), path)
    sources = {name: f"{path}, sheet '{name}'" if len(grids) > 1 else str(path) for name in grids}
    return [
        [Row(f"{sources[name]}, row {n}", [_plain(cell or "") for cell in row]) for n, row in enumerate(grid.rows(), 1)]
        for name, grid in grids.items()
    ]


def _refuse_long(rows: int, path: Path) -> None:
    if rows > MAX_ROWS:
        raise InputError(f"{path} is over the limit of {MAX_ROWS:,} rows for a broker's file. Export one day.")


def _plain(cell: str) -> str:
    """With ordinary digits, and without the wrapping that keeps Excel from dropping leading zeros."""
    text = unicodedata.normalize("NFKC", cell).strip().strip("\ufeff\u200b\x1a\0")
    return re.sub(r"""^="(.*)"$|^'(.*)""", r"\1\2", text).strip()
