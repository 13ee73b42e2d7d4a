"""From paths to typed tables with our column names and units. One reader serves every layout."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from itertools import chain
from pathlib import Path
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl

from resgat.core.errors import InputError
from resgat.core.notes import Note
from resgat.core.threads import in_threads
from resgat.data import calendars
from resgat.data.actions import ACTION_KEYS, check_actions
from resgat.data.doubts import BY_CASH, REASONS
from resgat.data.io.cells import ZONES, Unreadable, to_dates, to_truth
from resgat.data.io.sheets import Sheet, Source, cells, column_name, is_path, name_of, open_sheets, plain_cells
from resgat.data.io.tables import BAD_CELL, Schema, conform, distinct, named_cells, refuse_repeats, refuse_rows, zone_of
from resgat.data.schema import KEYS, PRICES, UNIVERSES
from resgat.data.symbols import spellings, symbol_in
from resgat.data.universes import STORED_WEIGHT
from resgat.data.vendors import layouts
from resgat.data.vendors.layouts import ACTIONS, ADJUSTED, COLUMNS, KNOWN, STATEMENTS, TDX_HEADER, Layout
from resgat.data.vendors.options import Options
from resgat.data.vendors.prices import INDEX_LEVEL
from resgat.data.vendors.statements import is_announced, read_announced

SUFFIXES = {".csv", ".txt", ".tsv", ".xlsx", ".xls", ".xlsm", ".parquet", ".pq"}
BATCH_FILES = 100
CLOSING_HOURS = {ZONES["cn"]: 15, ZONES["us"]: 16}
NAMES_A_LIST = re.compile(r"(?i)member|constituent|universe|component|成[分份]|csi|hs300|zz\d|sz50|sse50|s&?p.?500")
PARSED_AS: dict[type, type[pl.DataType]] = {pl.Float64: pl.Float64, pl.Date: pl.Categorical}
CSMAR_ST = ["2", "3", "5", "6", "8", "9", "11", "12", "14", "15"]


class Table(NamedTuple):
    """`rows` has a column `_source`, which names each row's file."""

    layout: Layout
    rows: pl.DataFrame
    unknown: Sequence[str] = ()
    """Columns of text that mean nothing to us."""
    universe: str | None = None
    """For a list: the universe that it is of, if its origin tells."""
    is_list: bool = False
    """Whether its origin tells that it is a list of members."""
    header: Mapping[str, str] = {}
    """Our name for each of the file's columns. It is empty for one that is dropped."""

    @property
    def sources(self) -> list[str]:
        return distinct(self.rows["_source"]).cast(pl.String).sort().to_list()


class Read(NamedTuple):
    tables: list[Table]
    failed: dict[str, str]
    """For each file or sheet that cannot be read, why."""
    notes: list[Note]


class _Plan(NamedTuple):
    layout: Layout
    names: dict[int, str]
    """Ours, by position."""
    units: dict[str, float]


def files_under(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    return sorted(
        file
        for file in path.rglob("*")
        if file.suffix.lower() in SUFFIXES
        and not file.is_dir()
        and not any(part.startswith((".", "~$", "__MACOSX")) for part in file.parts[len(path.parts) :])
    )


def read_files(files: Sequence[Source], options: Options) -> Read:
    """A file that cannot be read does not stop the others."""
    known = KNOWN | {column_name(theirs.partition("*")[0]) for theirs in options.columns.values()}
    empty: list[str] = []
    failed: dict[str, str] = {}

    def opened(file: Source) -> list[Sheet]:
        try:
            sheets = open_sheets(file, known)
        except InputError as error:
            failed[name_of(file)] = str(error)
            return []
        empty.extend(Path(sheet.source).name for sheet in sheets if _is_empty(sheet))
        saved = file.stat().st_mtime if is_path(file) else None
        return [replace(sheet, saved=saved) for sheet in sheets if not _is_empty(sheet)]

    def read(sheets: list[Sheet]) -> list[Table]:
        try:
            return read_sheets(sheets, options)
        except InputError as error:
            if len(sheets) > 1:
                return read(sheets[: len(sheets) // 2]) + read(sheets[len(sheets) // 2 :])
            failed[sheets[0].source] = str(error)
            return []

    batches = [files[start : start + BATCH_FILES] for start in range(0, len(files), BATCH_FILES)]
    tables = in_threads(lambda batch: read([sheet for file in batch for sheet in opened(file)]), batches)
    notes = [Note("empty_files", count=len(empty), file=min(empty))] if empty else []
    return Read(list(chain.from_iterable(tables)), failed, notes)


def read_sheets(sheets: Sequence[Sheet], options: Options) -> list[Table]:
    alike = defaultdict(list)
    tables = []
    for sheet in chain.from_iterable(map(_by_ticker, sheets)):
        place, source = Path(sheet.source), pl.lit(sheet.source)
        if {*ACTION_KEYS} <= {*map(column_name, sheet.header)}:
            rows = check_actions(named_cells(sheet, ACTION_KEYS), sheet.source)
            header = {cell: name if (name := column_name(cell)) in rows.columns else "" for cell in sheet.header}
            tables.append(Table(ACTIONS, rows.with_columns(_source=source), header=header))
        elif is_announced(tuple(sheet.header)):
            rows, header = read_announced(sheet)
            tables.append(Table(STATEMENTS, rows.with_columns(_source=source), header=header))
        else:
            universe = place.stem if place.parent.name == UNIVERSES else None
            marks = bool(NAMES_A_LIST.search(place.stem)), bool(ADJUSTED.search(place.stem.lower()))
            alike[_header(sheet), sheet.separator, universe, *marks].append(sheet)
    for (cells_, _, universe, is_list, named_adjusted), group in alike.items():
        group = [replace(sheet, header=sheet.header or list(cells_)) for sheet in group]
        plan = _plan(cells_, group[0].source, options, named_adjusted)
        rows = _finish(*_typed(group, plan, options), group, plan)
        header = {
            cell: name if (name := plan.names.get(n, "")) in rows.columns else "" for n, cell in enumerate(cells_)
        }
        unknown = [name for name in plan.names.values() if name not in rows.columns]
        is_list |= universe is not None or bool({"con_code", "updatedate"} & {*map(column_name, cells_)})
        tables.append(Table(plan.layout, rows, unknown, universe, is_list, header))
    return tables


def _is_empty(sheet: Sheet) -> bool:
    return isinstance(sheet.rows, bytes) and not sheet.rows


def _header(sheet: Sheet) -> tuple[str, ...]:
    """With the units of the row below it, if there is one."""
    title = " ".join(sheet.above[0]) if sheet.above and "通达信" in sheet.footer else ""
    if re.search("(?<!等比)[前后]复权", title):
        raise InputError(f"{sheet.source}: by its title, {BY_CASH}")
    if re.search("[周月季年]线|分钟", title):
        raise InputError(f"{sheet.source}: by its title, these are not daily bars. Export 日线.")
    if not sheet.header and "通达信" in sheet.footer:
        return tuple(TDX_HEADER)
    if not sheet.header:
        raise InputError(
            f"{sheet.source} has no header row that names date, open, close and the like. Add one, or name the "
            "columns: --column date=Day --column close=Last ..."
        )
    header = list(sheet.header)
    for row in sheet.below:
        for n, cell in enumerate(row[: len(header)]):
            header[n] += f"({unit})" if (unit := cell.strip("()[]（）")) in layouts.UNITS else ""  # noqa: RUF001
    return tuple(header)


def _by_ticker(sheet: Sheet) -> Iterator[Sheet]:
    """yfinance names the ticker in a second header row, and sets several tickers side by side."""
    pairs = [re.fullmatch(r"\('(.*)', '(.*)'\)", cell) for cell in sheet.header]
    if sum(map(bool, pairs)) > 3 and isinstance(sheet.rows, pl.LazyFrame):  # In Parquet, with the dates last.
        order = sorted(range(len(pairs)), key=lambda n: bool(pairs[n] and pairs[n][2]))  # type: ignore[index]
        header, tickers = ([match[level] if (match := pairs[n]) else "" for n in order] for level in (1, 2))
        sheet = replace(sheet, header=header, rows=sheet.rows.select(map(pl.nth, order)), below=[tickers])
    rows = [*sheet.below[:1], *(row for row in sheet.above[-1:] if row and row[0].lower() == "ticker")]
    for row in rows:
        tickers = row[1:]
        if len(row) == len(sheet.header) > 1 and row[0].lower() in ("", "ticker") and all(tickers):
            if len(set(tickers)) * 4 > len(tickers):
                break
            table = cells(sheet)
            for ticker in dict.fromkeys(tickers):
                places = [n for n, cell in enumerate(row) if n and cell == ticker]
                header = ["date", *(sheet.header[n] for n in places)]
                yield Sheet(sheet.source, [f"={ticker}"], header, table.select(map(str, [0, *places])).lazy())
            return
    yield sheet


def _plan(header: Sequence[str], source: str, options: Options, named_adjusted: bool) -> _Plan:
    names, stated = zip(*map(layouts.split_unit, header), strict=True)
    mapped: dict[str, str] = {}
    multipliers: dict[str, float] = {}
    for ours, theirs in options.columns.items():
        name, _, multiplier = theirs.partition("*")
        if (name := layouts.split_unit(name)[0]) in names:
            mapped[name] = ours
            multipliers |= {ours: float(multiplier)} if multiplier else {}
    layout = layouts.layout_of(names, mapped.values())
    # A column under our own name wins over one that merely could mean it.
    taken = {*mapped.values(), *(name for name in names if layouts.our_name(name, layout) == name)}
    ours_by_place = {}
    for n, name in enumerate(names):
        ours = mapped.get(name) or layouts.our_name(name, layout)
        if name not in mapped and ours in taken and (ours != name or ours in mapped.values()):
            continue
        if ours and not ours.startswith(("unnamed:", "__index")):
            ours_by_place[n] = ours
    given = set(ours_by_place.values())
    if "weight" in given and given <= {*KEYS, "weight", "name", "index"}:
        ours_by_place = {n: STORED_WEIGHT if ours == "weight" else ours for n, ours in ours_by_place.items()}
    if "date" not in given and "close" in given:
        ours_by_place |= dict.fromkeys(
            [n for n, name in enumerate(names) if re.match(r"$|unnamed:|__index", name)][:1], "date"
        )
    spare = {"_change", "_pct_change"} if given & {"pre_close", "adj_factor", "adj_close"} else set()
    ours_by_place = {n: ours for n, ours in sorted(ours_by_place.items()) if ours not in spare}
    if {*PRICES} <= given:
        layout, ours_by_place = _with_basis(layout, header, ours_by_place, named_adjusted, options.prices, source)
    refuse_repeats(list(ours_by_place.values()), source)
    units = {ours: multipliers.get(ours) or stated[n] or layout.units.get(ours, 1) for n, ours in ours_by_place.items()}
    return _Plan(layout, ours_by_place, {name: unit for name, unit in units.items() if unit != 1})


def _with_basis(
    layout: Layout, header: Sequence[str], ours: dict[int, str], named_adjusted: bool, stated: str | None, source: str
) -> tuple[Layout, dict[int, str]]:
    """What the user, the header or the file's name says of the prices. Other adjusted columns are hindsight, and go."""
    marked = {n: name for n, name in ours.items() if ADJUSTED.search(column_name(header[n])) or name == "factor"}
    factors = {"adj_factor", "adj_close", "price_factor"} & {*ours.values()}
    if (
        not factors
        and "close" in marked.values()
        and len(raw := [n for n, name in ours.items() if name == "close"]) > 1
    ):
        ours |= {n: "adj_close" for n in raw if n in marked}
        marked, factors = {n: ours[n] for n in marked}, {"adj_close"}
    strange = [n for n, name in marked.items() if name not in COLUMNS and name != "adjustflag"]
    adjusted = [n for n, name in marked.items() if name in PRICES and list(ours.values()).count(name) == 1]
    basis = stated or ("adjusted" if adjusted or (named_adjusted and not factors) else layout.basis)
    if strange and not (factors or basis):
        raise InputError(
            f"{source} has the column '{header[strange[0]]}', so its prices may be adjusted. If that is their factor, "
            f"give --column adj_factor={header[strange[0]]} for prices as traded, or price_factor= for prices that are "
            "multiplied by it. Or else say --prices traded or --prices adjusted."
        )
    if (adjusted or stated == "adjusted") and "adj_factor" in factors and stated != "traded":
        raise InputError(f"{source}: {REASONS['twice']}")
    dropped = {n for n, name in marked.items() if name in PRICES and n not in adjusted}
    dropped |= {n for n in strange if ours[n] != "factor"}
    return layout._replace(basis=basis), {n: name for n, name in ours.items() if n not in dropped}


def _typed(sheets: Sequence[Sheet], plan: _Plan, options: Options) -> tuple[pl.DataFrame, list[int]]:
    """The rows of all the sheets, and how many each has. Files with anything odd in them are read one by one."""
    schema: Schema = {**COLUMNS, "is_st": pl.String} if plan.layout.name == "CSMAR" else COLUMNS
    if plain := _plain(sheets, plan, schema, options):
        return plain
    if len(sheets) > 1:
        halves = [_typed(half, plan, options) for half in (sheets[: len(sheets) // 2], sheets[len(sheets) // 2 :])]
        return pl.concat([rows for rows, _ in halves], how="diagonal"), [n for _, counts in halves for n in counts]
    text = cells(sheets[0]).select(pl.col(str(n)).alias(name) for n, name in plan.names.items())
    text = text.with_columns(
        pl.col(name).str.strip_suffix("%") for name in ["_pct_change"] if text.schema.get(name) == pl.String
    )
    is_bars = {*PRICES} <= {*text.columns}
    rows = conform(text, schema, [], sheets[0].source, True, options.date_order, mark_bad_cells=is_bars)
    return rows, [rows.height]


def _plain(
    sheets: Sequence[Sheet], plan: _Plan, schema: Schema, options: Options
) -> tuple[pl.DataFrame, list[int]] | None:
    kinds = {name: schema.get(name, pl.Float64) for name in plan.names.values()}
    parsed: dict[str, type[pl.DataType]] = {name: PARSED_AS.get(kind, pl.String) for name, kind in kinds.items()}
    if "date" in kinds and _has_compact_dates(sheets[0], plan):
        parsed["date"] = pl.Int32
    missing = ["None", "null"] if plan.layout.name in ("NetEase", "Yahoo") else []
    found = plain_cells(sheets, {n: parsed[name] for n, name in plan.names.items()}, missing)
    if found is None:
        return None
    rows = found[0].rename({str(n): name for n, name in plan.names.items()})
    zone = zone_of(rows["symbol"]) if "symbol" in rows.columns else None
    try:
        for name, kind in kinds.items():
            if kind is pl.Date:
                rows = rows.with_columns(to_dates(rows[name], options.date_order, False, zone))
            elif kind is pl.Boolean:
                rows = rows.with_columns(to_truth(rows[name]))
    except Unreadable:
        return None
    rows = conform(rows, kinds, [], sheets[0].source)
    return (rows, found[1]) if rows.height == sum(found[1]) else None


def _has_compact_dates(sheet: Sheet, plan: _Plan) -> bool:
    """Those like 20240131 are fastest read as numbers."""
    first = (
        sheet.rows[:1000].partition(b"\n")[0].split(sheet.separator.encode()) if isinstance(sheet.rows, bytes) else []
    )
    return any(plan.names.get(n) == "date" and re.fullmatch(rb"[12]\d{7}", cell) for n, cell in enumerate(first))


def _finish(rows: pl.DataFrame, counts: list[int], sheets: Sequence[Sheet], plan: _Plan) -> pl.DataFrame:
    """Add what only the files' names say, and put symbols and units in our terms."""
    place, chinese = np.arange(len(sheets), dtype=np.uint32).repeat(counts), plan.layout.chinese
    sources = list(dict.fromkeys(sheet.source for sheet in sheets))
    rows = rows.with_columns(_source=pl.Series([s.source for s in sheets], dtype=pl.Enum(sources)).gather(place))
    if "date" not in rows.columns and "symbol" in rows.columns and all(dates := [_date_in(sheet) for sheet in sheets]):
        rows = rows.with_columns(date=to_dates(pl.Series(dates)).gather(place))
    if "symbol" not in rows.columns:
        named = [_symbol_in(sheet, "open" in rows.columns) for sheet in sheets]
        chinese |= all(re.fullmatch(r"\d{6}", symbol) for symbol in named)
        rows = rows.with_columns(symbol=pl.Series(named).gather(place))
    for name in {"symbol", "index"} & set(rows.columns):
        spelt = spellings(distinct(rows[name]).to_list(), chinese)
        spelt = {old: new.removesuffix(".US") if plan.layout.name == "Stooq" else new for old, new in spelt.items()}
        if (
            name == "symbol"
            and "close" in rows.columns
            and not {"amount", "adj_factor", "adj_close"} & set(rows.columns)
        ):
            bare = [
                old for old, new in spelt.items() if re.match(r"000\d{3}\.SZ", new) and not re.search("(?i)[a-z]", old)
            ]
            problem = "this bare code is both a stock's and an index's. Write it with its exchange, as 000300.SH."
            refuse_rows(rows, pl.col("symbol").is_in(bare) & (pl.col("close") > INDEX_LEVEL), "", problem)
        if name == "index":
            spelt = {old: re.sub(r"^(000\d{3})\.SZ$", r"\1.SH", new) for old, new in spelt.items()}
        if any(old != new for old, new in spelt.items()):
            rows = rows.with_columns(pl.col(name).replace(spelt))
    if rows.schema.get("is_st") == pl.String:
        rows = rows.with_columns(pl.col("is_st").is_in(CSMAR_ST))
    rows = rows.with_columns(
        pl.col(name) * unit for name, unit in plan.units.items() if rows.schema.get(name) == pl.Float64
    )
    return _with_reasons(rows, sheets, place) if {"date", *PRICES} <= {*rows.columns} and rows.height else rows


def _with_reasons(rows: pl.DataFrame, sheets: Sequence[Sheet], place: np.ndarray) -> pl.DataFrame:
    """Marks the bars with a cell that cannot be read, and those of a session that was still open."""
    zone, reasons = zone_of(rows["symbol"]) or ZONES["cn"], []
    now = calendars.now().timestamp()
    saved = [datetime.fromtimestamp(min(sheet.saved or now, now), ZoneInfo(zone)) for sheet in sheets]
    open_days = [clock.date() if clock.hour < CLOSING_HOURS[zone] else None for clock in saved]
    if (last := rows["date"].max()) and any(day and day <= last for day in open_days):  # type: ignore[operator]
        reasons.append(
            pl.when(pl.col("date") == pl.Series(open_days, dtype=pl.Date).gather(place)).then(pl.lit("too_early"))
        )
    if BAD_CELL in rows.columns:
        rows = rows.rename({BAD_CELL: "_detail"})
        reasons.append(pl.when(pl.col("_detail").is_not_null()).then(pl.lit("cell")))
    return rows.with_columns(_reason=pl.coalesce(reasons)) if reasons else rows


def _date_in(sheet: Sheet) -> str | None:
    match = re.search(r"(?<!\d)(19|20)\d\d([-_.]?)(0[1-9]|1[0-2])\2([0-2]\d|3[01])(?!\d)", sheet.stems[-1])
    return match[0].replace("_", "-") if match else None


def _symbol_in(sheet: Sheet, is_bars: bool) -> str:
    """A file of closes alone, or one named benchmark, is an index whatever its name."""
    titles = [row[0][:6] for row in sheet.above[:1] if row and re.match(r"\d{6} ", " ".join(row))]
    if sheet.stems[0].startswith("="):
        return sheet.stems[0][1:]
    if sheet.stems[0].lower() in ("benchmark", "index"):
        return "^benchmark"
    if symbol := next(filter(None, map(symbol_in, [*sheet.stems, *titles])), None):
        return symbol
    if not is_bars:
        return "^benchmark"
    raise InputError(
        f"{sheet.source} has no symbol, in a column or in its name. Name the file as 600000.SH.csv or AAPL.csv, "
        "or point to the column: --column symbol=THEIRS."
    )
