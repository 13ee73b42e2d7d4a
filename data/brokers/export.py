"""What each row of a broker's export is: a header, a line of the table, a total or a remark. Any other is refused."""

import re
import tomllib
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from functools import lru_cache
from pathlib import Path

import polars as pl

from resgat.core.errors import InputError, suggest
from resgat.data.brokers.rows import ALIGNED, Row, read_rows
from resgat.data.brokers.statement import as_plain_table, is_statement
from resgat.data.io.cells import GROUPED, MISSING, SHOWS_DECIMAL, Unreadable, to_dates
from resgat.data.io.sheets import column_name

Names = Mapping[str, Sequence[str]]
"""For each of our fields, what brokers call it. The first that a file has counts."""

COLUMNS: dict[str, Names] = tomllib.loads(Path(__file__).with_name("columns.toml").read_text(encoding="utf-8"))
COMMON, LABELS = COLUMNS["common"], {label for labels in COLUMNS["summary"].values() for label in labels}
CURRENCIES = {"CNY": "人民币|CNY|CNH|RMB", "USD": "美元|USD", "HKD": "港币|港元|HKD"}
CURRENCIES |= {code: code for code in ("EUR", "GBP", "JPY", "CAD", "AUD", "CHF", "SGD")}
CASH_ROW = re.compile(
    rf"(?i)\W*(cash|cash & cash investments|cash balance|现金|可用资金|资金|{'|'.join(CURRENCIES.values())})\W*"
)
TOTAL = re.compile(
    r"(?i)((grand |sub|account )?totals?( \(.*\)| in \w+)?|.{0,4}(合计|总计|小计|汇总)|共\s*\d+\s*[条只].*)\W*"
)
CODE = re.compile(r"(?i)([a-z]{2,4}[.#]?)?\d{1,6}(\.\w{1,4})?|(?!date$|time$|page$|user$)[a-z]{1,5}([.-][a-z]{1,2})?")
NUMBER = re.compile(r"[-+(]?[$¥]?\s*\d[\d.,' ]*[股元)]?")
SCALED = re.compile(r"(?i)手|万|千|亿|lots?\b|000")
MAX_ROW_LENGTH = 5000
MARKS = {".": ",", ",": "."}


@dataclass
class Line:
    """A row under a header."""

    row: Row
    header: list[str]

    def __post_init__(self) -> None:
        self.cells = dict(zip(self.header, self.row.cells, strict=False))

    def column(self, names: Sequence[str]) -> str | None:
        return next((name for name in names if name in self.header), None)

    def text(self, names: Sequence[str]) -> str:
        return self.cells.get(self.column(names) or "", "") if self.column(names) else ""


@dataclass
class Export:
    names: Names
    multipliers: Mapping[str, float]
    """By column, from the user's mapping."""
    lines: list[Line] = field(default_factory=list)
    totals: list[Line] = field(default_factory=list)
    cash_rows: list[Line] = field(default_factory=list)
    remarks: list[Row] = field(default_factory=list)
    labelled: list[tuple[str, str, Row]] = field(default_factory=list)
    """The remarks' figures, each as its label, its text and its row."""
    decimal: str | None = None
    """The decimal mark, if any number shows it."""

    def text(self, line: Line, name: str) -> str:
        return line.text(self.names[name])

    def number(self, line: Line, name: str) -> float | None:
        return self.number_in(line, line.column(self.names[name]))

    def number_in(self, line: Line, column: str | None) -> float | None:
        value = self.parsed(line.cells.get(column, ""), line.row) if column else None
        return None if value is None else value * self.multipliers.get(column or "", 1.0)

    def shares_in(self, line: Line, column: str | None) -> float | None:
        text = line.cells.get(column or "", "")
        if (
            column
            and not self.decimal
            and line.row.separator not in ("", ";")
            and re.fullmatch(r"[1-9]\d{,2}\.000", text)
        ):
            raise line.row.refusal(f"the dot in '{text}' could mark decimals or thousands. Write shares as 1000.")
        return self.number_in(line, column)

    def parsed(self, text: str, row: Row) -> float | None:
        if text.lower() in MISSING:
            return None
        decimal = self.decimal or ("," if row.separator == ";" else ".")
        plain = _bare(text)
        if re.match(GROUPED.format(d=re.escape(decimal), t=re.escape(MARKS[decimal])), plain):
            plain = plain.replace(MARKS[decimal], "")
        if re.fullmatch(r"(?i)[\d.,]+e\+\d+", plain):
            raise row.refusal(f"'{text}' has lost its last digits in a spreadsheet. Export the file again.")
        if not re.fullmatch(rf"[-+]?(\d{{1,15}}([{decimal}]\d*)?|[{decimal}]\d+)", plain, re.ASCII):
            raise row.refusal(f"'{text}' is not a number. Write it as 1234.5.")
        return float(plain.replace(decimal, "."))

    def of_account(self, account: str) -> tuple[list[Line], str]:
        """The lines of one account at the broker, and its number if the file gives any."""
        found = {self.text(line, "account").lstrip("0") for line in self.lines} - {""}
        wanted = account.lstrip("0")
        if len(found) > 1 and wanted not in found:
            raise self.lines[0].row.refusal(
                f"the file holds the accounts {', '.join(sorted(found))}. Name one as nightly.broker_account."
            )
        chosen = wanted if len(found) > 1 else next(iter(found), "")
        for line in self.lines if len(found) > 1 else []:
            if not self.text(line, "account"):
                raise line.row.refusal("it names none of the file's accounts. Fill that in.")
        return [line for line in self.lines if self.text(line, "account").lstrip("0") in (chosen, "")], chosen


def read_export(
    path: Path, names: Names, numeric: Collection[str], mapping: Mapping[str, str], section: str, needs: str
) -> Export:
    """A header has a `symbol` and `shares` among `names`.

    Args:
        numeric: The fields that hold numbers.
        mapping: The user's column for any field, with an optional multiplier.
        section: The part to read of an Interactive Brokers statement.
        needs: What to say if no row is a header.
    """
    names, multipliers = _mapped({**COMMON, **names}, mapping)
    known, export = {name for each in names.values() for name in each}, Export(names, multipliers)
    has_header = False
    for rows in read_rows(path, lambda cells: len(known & set(map(plain_name, cells)))):
        has_header |= _sort_rows(as_plain_table(rows, section) if is_statement(rows) else rows, export, needs)
    if not has_header:
        raise InputError(f"{path} {needs}")
    for ours, theirs in mapping.items():
        if export.lines and not export.lines[0].column(names[ours]):
            raise InputError(f"{path} has no column '{theirs}', which the config gives for {ours}.")
    columns = {name for each in numeric for name in names[each]}
    for line in export.lines:
        _require_whole(line, known - {*names["name"], *names.get("cash", [])}, names)
    # Interactive Brokers repeats a position as its tax lots, and an order as its executions.
    details = [export.text(line, "detail").lower() for line in export.lines]
    repeated = "lot|trade|execution" if "order" in details else "lot"
    export.lines = [line for line, each in zip(export.lines, details, strict=True) if not re.search(repeated, each)]
    texts = [text for line in export.lines + export.cash_rows for name, text in line.cells.items() if name in columns]
    export.decimal = _decimal_mark({*texts, *(text for label, text, _ in export.labelled if label in LABELS)}, path)
    return export


@lru_cache(maxsize=4096)
def plain_name(cell: str) -> str:
    """Without what stands in brackets, unless that scales the column."""
    name, _, unit = column_name(cell.strip().removeprefix("=")).rstrip(":").partition("(")
    return f"{name}({unit}" if SCALED.search(unit) else name.rstrip("_")


def currency_in(text: str) -> str | None:
    return next(
        (code for code, names in CURRENCIES.items() if re.search(rf"(?i)(?<![a-z])({names})(?![a-z])", text)), None
    )


@lru_cache(maxsize=1024)
def _date(text: str) -> date | None:
    return to_dates(pl.Series([text]))[0]


def date_of(text: str, row: Row) -> date | None:
    try:
        return _date(re.sub(r"(?<=\d)[,;] ?\d\d:?\d\d:?\d\d$", "", text)) if text else None
    except Unreadable:
        raise row.refusal(f"'{text}' is not plainly a date. Write it as 2024-01-31.") from None


def _mapped(names: dict[str, Sequence[str]], mapping: Mapping[str, str]) -> tuple[Names, dict[str, float]]:
    multipliers = {}
    for ours, theirs in mapping.items():
        if ours not in names:
            raise InputError(f"'{ours}' is not a field that a column can be mapped to. {suggest(ours, names)}")
        scaled = re.fullmatch(r"(.+)\*(\d+(\.\d+)?)", theirs)
        column = plain_name(scaled[1] if scaled else theirs)
        names = {name: [other for other in each if other != column] for name, each in names.items()} | {ours: [column]}
        multipliers[column] = float(scaled[2]) if scaled else 1.0
    return names, multipliers


def _sort_rows(rows: list[Row], export: Export, needs: str) -> bool:
    """Add a sheet's rows to the export. Returns whether it has a header."""
    header: list[str] = []
    labels: list[str] = []
    strays = []
    for row in rows:
        filled, above, labels = row.filled, labels, []
        if sum(map(len, filled)) > MAX_ROW_LENGTH:
            raise row.refusal(f"it is over the limit of {MAX_ROW_LENGTH:,} characters. Export the file again.")
        if not re.search(r"\w", "".join(filled)):
            labels = above if filled else []
            continue
        has_number = any(map(NUMBER.fullmatch, filled))
        names = [] if has_number else [*map(plain_name, row.cells)]
        if all(set(names) & set(export.names[name]) for name in ("symbol", "shares")):
            header = _checked_header(row, names, export.names)
        elif len(filled) > 1 and len(LABELS & set(names)) >= (2 if header else 1):
            labels = names
        elif above and has_number and _fits_under(row, above):
            export.labelled += [(label, cell, row) for label, cell in zip(above, row.cells, strict=False) if cell]
            labels = above if currency_in(" ".join(filled)) else []
        elif _is_cash_row(Line(row, header), export.names):
            export.cash_rows.append(Line(row, header))
        elif header and TOTAL.fullmatch(filled[0]):
            export.totals.append(Line(row, header))
        elif _is_remark(Line(row, header), export.names):
            export.remarks.append(row)
            export.labelled += _figures(row)
        elif header:
            export.lines.append(Line(_with_spaced_name(row, header), header))
        else:
            strays.append(row)
    if strays:
        scaled = any(
            SCALED.search(cell) for row in rows[:30] for cell in row.cells if re.search("数量|qty|shares", cell)
        )
        if header:
            raise strays[0].refusal("it looks like a line of the table, and stands above the header. Move it.")
        raise strays[0].refusal(
            "the file counts in lots or thousands. Give shares." if scaled else f"its sheet {needs}"
        )
    return bool(header)


def _checked_header(row: Row, header: list[str], names: Names) -> list[str]:
    for name in {name for each in names.values() for name in each}:
        if header.count(name) > 1:
            raise row.refusal(f"the column '{name}' is there twice. Remove one.")
    while not header[-1]:
        header.pop()
    return header


def _fits_under(row: Row, labels: list[str]) -> bool:
    """Whether it holds the figures of a small summary table."""
    cells = dict(zip(labels, row.cells, strict=False))
    figures = [cells.get(label) for label in labels if label in LABELS]
    return len(row.filled) <= len(labels) and all(
        cell is not None and (cell.lower() in MISSING or re.match(r"[-+$¥]*\d", cell)) for cell in figures
    )


def _is_cash_row(line: Line, names: Names) -> bool:
    symbol, filled = line.text(names["symbol"]), line.row.filled
    if LABELS & {plain_name(cell) for cell in filled if not CASH_ROW.fullmatch(cell)}:
        return False
    if CASH_ROW.fullmatch(symbol) and len(filled) > 1:
        return True
    has_one_number = sum(bool(NUMBER.fullmatch(cell)) for cell in filled) == 1
    return bool(CASH_ROW.fullmatch(filled[0])) and has_one_number and (not symbol or len(filled) == 2)


def _is_remark(line: Line, names: Names) -> bool:
    filled = line.row.filled
    words = [word for cell in filled for word in re.split(r"[\s,;|]+", cell)]
    is_labelled = plain_name(filled[0]) in LABELS or bool(re.match(r"[^\W\d][\w -]*:", filled[0]))
    if not line.header:
        has_code = any(map(CODE.fullmatch, filled))
        is_line = has_code and sum(bool(CODE.fullmatch(cell) or NUMBER.fullmatch(cell)) for cell in filled) > 1
        is_line |= any(re.fullmatch(r"(?i)\d{6}\.[a-z]{2,4}", word) for word in words)
        return is_labelled or bool(LABELS & set(map(plain_name, filled))) or not is_line
    if is_labelled:
        return not CODE.fullmatch(line.text(names["symbol"])) or len(filled) < len(line.header) or ":" in filled[0]
    is_one_text = len(filled) == 1 or line.row.separator == ALIGNED
    has_line = any(re.search(r"\d{5}", word) for word in words) or any(map(NUMBER.fullmatch, words[1:2]))
    is_prose = len(words) > 1 or bool(re.search(r"[。、]|^[沪深港京].?[股A]|市场|明细|持仓|记录", filled[0]))
    return is_one_text and is_prose and not has_line and not any(map(NUMBER.fullmatch, filled))


def _figures(row: Row) -> Iterator[tuple[str, str, Row]]:
    """Such as `可用: 250000`."""
    for label, text in re.findall(
        r"([^\W\d][\w-]*?(?:\([^)]*\))?)\s*[: ]\s*([-$¥]*\d(?:[\d,.]| \d{3}\b)*[万亿kKmM]?)", " ".join(row.filled)
    ):
        yield plain_name(label), text.rstrip(","), row


def _with_spaced_name(row: Row, header: list[str]) -> Row:
    """Between aligned columns, a name such as 五 粮 液 falls into pieces."""
    extra, name = len(row.cells) - len(header), next((n for n in COMMON["name"] if n in header), None)
    if row.separator != ALIGNED or extra <= 0 or not name:
        return row
    first, cells = header.index(name), row.cells
    if any(map(NUMBER.fullmatch, pieces := cells[first : first + extra + 1])):
        return row
    return row._replace(cells=[*cells[:first], "".join(pieces), *cells[first + extra + 1 :]])


def _require_whole(line: Line, used: Collection[str], names: Names) -> None:
    """A cell too many or too few shifts the others into the wrong columns."""
    row, header = line.row, line.header
    if any("\n" in cell for cell in row.cells):
        raise row.refusal("a quoted cell runs on into the next row. Export the file again.")
    if any(row.cells[len(header) :]):
        raise row.refusal("it has more cells than the header. If a number holds a comma, write it as 1234.5.")
    leading = {line.column(names["symbol"]), line.column(names["shares"])} == set(header[:2])
    if (lacking := header[len(row.cells) :]) and (row.is_open or not leading or set(lacking) & set(used)):
        raise row.refusal("it has fewer cells than the header, as if cut short. Export the file again.")


def _bare(text: str) -> str:
    text = re.sub(r"^\((.*)\)$", r"-\1", text)
    return re.sub(r"[ '](\d{3})\b", r"\1", re.sub(r"(?<![\d.,])[$¥]\s*|\s*[股元]$", "", text))


def _decimal_mark(texts: Collection[str], path: Path) -> str | None:
    patterns = {d: re.compile(SHOWS_DECIMAL.format(d=re.escape(d), t=re.escape(t))) for d, t in MARKS.items()}
    shown = {mark: text for text in sorted(texts) for mark, pattern in patterns.items() if pattern.match(_bare(text))}
    if len(shown) > 1:
        raise InputError(f"{path} writes numbers both as {shown['.']} and as {shown[',']}. Write them as 1234.5.")
    return next(iter(shown), None)
