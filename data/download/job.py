"""Bring a data folder up to the last complete session. The folder changes only once everything has arrived."""

import json
import shutil
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from datetime import date, timedelta
from pathlib import Path
from typing import Any
from urllib.parse import quote

import polars as pl

from resgat.core.errors import InputError, suggest
from resgat.core.files import atomic_write
from resgat.core.notes import Note
from resgat.data import calendars
from resgat.data.download.baostock import Baostock
from resgat.data.download.source import FetchError, Request, Source
from resgat.data.download.tushare import Tushare
from resgat.data.download.yahoo import Yahoo
from resgat.data.importing import add_tables
from resgat.data.io.sheets import Sheet, read_text
from resgat.data.io.tables import read_table
from resgat.data.reading import read_stored
from resgat.data.schema import KEYS, MEMBER_COLUMNS, MarketData
from resgat.data.store import locked, read_manifest
from resgat.data.symbols import INDICES, standard
from resgat.data.universes import ALL, MEMBERS, universes_of
from resgat.data.validation import check_members
from resgat.data.vendors.files import Read, Table, read_sheets
from resgat.data.vendors.kinds import sorted_by_kind
from resgat.data.vendors.layouts import PLAIN
from resgat.data.vendors.options import Options

SOURCES: dict[str, type[Source]] = {source.name: source for source in (Baostock, Tushare, Yahoo)}
START = date(2015, 1, 1)
WARM_UP, OVERLAP, DELISTED = timedelta(380), timedelta(7), timedelta(400)
EARLIER_STATEMENTS, OVERDUE = timedelta(830), timedelta(490)
SPOOL = ".fetch"
MAX_EMPTY_SHARE = 0.05

Track = Callable[[str, Sequence[Request]], Iterable[Request]]


def fetch(
    source: str,
    data: str | Path,
    universe: str | None = None,
    start: date | None = None,
    track: Track = lambda _, requests: requests,
) -> date:
    """Download into a data folder, or bring it up to date. Returns the session that it now reaches.

    Args:
        source: `baostock`, `tushare` or `yfinance`.
        data: The data folder. It remembers `universe` and `start` for the next time.
        universe: Indices such as `csi500,csi300`, `all` for the whole market, symbols with commas, or a file.
        start: The first day to trade or train on. A year of warm-up is fetched before it.
        track: Shows the progress.

    Example:
        fetch("baostock", "my_data", "csi300", date(2018, 1, 1))
    """
    if source not in SOURCES:
        raise InputError(f"'{source}' is not a source. {suggest(source, SOURCES)}")
    folder, kind = Path(data).expanduser(), SOURCES[source]
    last = calendars.calendar_of(kind.market).last_closed(calendars.now(), kind.lands_after)
    with closing(kind()) as vendor:
        plan = _plan(vendor, folder, universe, start, last)
        with locked(folder):
            record = folder / SPOOL / "plan.json"
            begun = json.loads(record.read_bytes()) if record.exists() else {}
            if begun != plan and begun | {"last": plan["last"]} == plan and _was_open(vendor, begun["last"], last):
                _Download(vendor, folder, begun, track).run()  # Finish that one first: it loses nothing.
            elif begun != plan:
                shutil.rmtree(folder / SPOOL, ignore_errors=True)
            manifest = read_manifest(folder)
            if manifest.get("fetched") != plan or manifest.get("short") or Path(plan["universe"]).is_absolute():
                _Download(vendor, folder, plan, track).run()
    return last


def _was_open(vendor: Source, day: str, last: date) -> bool:
    """By the vendor's index. Our calendar knows neither sudden closures nor the holidays of later years."""
    if (first := date.fromisoformat(day)) > last:
        return False
    reply = vendor.index(vendor.default_index, first, last).send()
    return reply.height > 0 and first in _read(vendor, [reply])[0].rows["date"]


def _read(vendor: Source, replies: list[pl.DataFrame]) -> list[Table]:
    """Like a vendor's files."""
    return read_sheets([Sheet(vendor.name, [""], reply.columns, reply.lazy()) for reply in replies], Options())


def _plan(vendor: Source, folder: Path, universe: str | None, start: date | None, last: date) -> dict[str, Any]:
    record = folder / SPOOL / "plan.json"
    stored = read_manifest(folder).get("fetched")
    before = stored or (json.loads(record.read_bytes()) if record.exists() else {})
    universe = universe or before.get("universe") or next(iter(vendor.universes), None)
    if not universe:
        raise InputError(f"{vendor.name} has no lists of members. Give --universe AAPL,MSFT or a file of members.")
    wanted, held = _lists(universe), _lists(stored["universe"]) if stored else []
    if "," not in universe and not wanted and Path(universe).is_file():
        universe = str(Path(universe).resolve())
    elif not wanted or not {*wanted} <= {*vendor.universes, ALL}:
        symbols = [standard(symbol.strip(), bare=True) for symbol in universe.split(",")]
        if any((vendor.market == "cn") != (symbol[:6].isdigit()) or symbol != symbol.upper() for symbol in symbols):
            names = suggest(universe, [*vendor.universes, ALL]) if vendor.universes else "Write tickers in capitals."
            raise InputError(f"'{universe}' is no universe of {vendor.name}, file or list of its symbols. {names}")
    if stored and bool(wanted) != bool(held):
        raise InputError(f"{folder} holds {before['universe']}. Fetch {universe} into another folder.")
    if wanted:  # A further index joins those that the folder has.
        universe = ",".join(dict.fromkeys([*held, *wanted]))
    first = min(
        filter(None, [start, date.fromisoformat(before["start"]) if before and (stored or not start) else None]),
        default=START,
    )
    if first > last:
        raise InputError(f"--start {first} is after the last complete session, {last}. Give an earlier day.")
    return {"source": vendor.name, "universe": universe, "start": str(first), "last": str(last)}


def _lists(universe: str) -> list[str]:
    """The indices that it names, with `all` for the whole market. Empty for symbols or a file."""
    names = [name.strip() for name in universe.split(",")]
    return names if all(name in (*INDICES, ALL) for name in names) else []


class _Download:
    def __init__(self, vendor: Source, folder: Path, plan: dict[str, Any], track: Track) -> None:
        self.vendor, self.folder, self.plan, self.track = vendor, folder, plan, track
        self.start, self.last = date.fromisoformat(plan["start"]), date.fromisoformat(plan["last"])
        before = read_manifest(folder).get("fetched", {})
        self.through = date.fromisoformat(before["last"]) if before.get("start") == plan["start"] else None
        self.lists = _lists(plan["universe"])
        self.indices = [name for name in self.lists if name != ALL]
        self.up_to_date = _lists(before["universe"]) if self.through else []
        self.spool = folder / SPOOL
        self.spool.mkdir(exist_ok=True)
        self._keep("plan.json", lambda file: file.write(json.dumps(plan).encode()))

    def run(self) -> None:
        vendor, universe, origin = self.vendor, self.plan["universe"], self.start - WARM_UP
        since = self.through + timedelta(1) if self.through else self.start
        stored, index = read_stored(self.folder), INDICES[self.indices[0]] if self.indices else vendor.default_index
        tables = self._ask(
            "Index", [vendor.index(index, self.through - 3 * OVERLAP if self.through else origin, self.last)]
        )
        if not tables or tables[0].rows["date"].max() != self.last:
            raise self._discard("index", f"{vendor.name} has not published {self.last} yet")
        sessions = tables[0].rows["date"].unique().sort().to_list()
        members, symbols = self._index_members(since) if self.lists else self._given_members(universe)
        listed = set(symbols)
        if self.lists:
            symbols |= {symbol for held in universes_of(stored).values() for symbol in held.memberships["symbol"]}
        labels = self._ask("Industries", vendor.industries(since, self.last))

        newest = dict(stored.bars.group_by("symbol").agg(pl.col("date").max()).rows()) if stored.bars.height else {}
        firsts = {
            symbol: newest[symbol] - OVERLAP if self.through and symbol in newest else origin
            for symbol in sorted(symbols)
            if symbol in listed
            or not (self.through and self.lists)
            or newest.get(symbol, origin) > self.last - DELISTED
        }
        bars = self._ask("Bars", vendor.bars(firsts, sessions))
        if stored.bars.height and (revised := _revised(stored.bars, bars, newest)):
            bars = [table._replace(rows=table.rows.filter(~pl.col("symbol").is_in(revised))) for table in bars]
            bars += self._ask("Revised bars", vendor.bars(dict.fromkeys(revised, origin), sessions))
        notes, short = self._check(bars, firsts)
        statements = self._ask("Statements", vendor.statements(self._periods(stored, firsts), self.last))
        tables = [table for table in (*tables, *members, *labels, *bars, *statements) if table.rows.height]
        options, record = Options(benchmark=index), {"fetched": self.plan, "short": short}
        add_tables(
            sorted_by_kind(Read(tables, {}, notes), options), self.folder, options, {"fetch": vendor.name}, record
        )
        shutil.rmtree(self.spool)

    def _index_members(self, since: date) -> tuple[list[Table], set[str]]:
        """The first index is also the folder's `members`."""
        tables: list[Table] = []
        for name in self.indices:
            lists = self.vendor.members(name, since if name in self.up_to_date else self.start, self.last)
            found = self._ask(f"Members of {name}", [Request(f"{name}-{key}", send) for key, send in lists])
            names = [name, MEMBERS] if name == self.indices[0] else [name]
            tables += [table._replace(universe=each) for each in names for table in found]
        symbols = {symbol for table in tables for symbol in table.rows["symbol"].unique()}
        if ALL in self.lists:
            ended = (
                pl.col("end").str.replace_all("-", "").replace("", None)
                < f"{since if ALL in self.up_to_date else self.start:%Y%m%d}"
            )
            for reply in self._replies("Listing", self.vendor.listing()):
                symbols |= {standard(symbol) for symbol in reply.filter(~ended.fill_null(False))["symbol"]}
        return tables, symbols

    def _periods(self, stored: MarketData, symbols: Iterable[str]) -> dict[str, date]:
        """After which day each stock's statements are wanted. Growth and surprise need two years before the start."""
        latest = {}
        if self.through and stored.fundamentals is not None:
            known = set(stored.bars["symbol"].unique())
            newest = dict(stored.fundamentals.group_by("symbol").agg(pl.col("period").max()).rows())
            latest = {symbol: max(newest.get(symbol, date.min), self.through - OVERDUE) for symbol in known}
        return {symbol: latest.get(symbol, self.start - EARLIER_STATEMENTS) for symbol in symbols}

    def _given_members(self, universe: str) -> tuple[list[Table], set[str]]:
        path = Path(universe)
        words = read_text(path).replace(",", " ").split() if path.is_absolute() else universe.split(",")
        if "start" not in map(str.lower, words[:10]):
            return [], {standard(word.strip(), bare=True) for word in words if word.lower() not in ("symbol", "ticker")}
        memberships = check_members(read_table(path, MEMBER_COLUMNS), universe)
        symbols = {symbol: standard(symbol, bare=True) for symbol in memberships["symbol"]}
        memberships = memberships.with_columns(pl.col("symbol").replace(symbols), _source=pl.lit(universe))
        return [Table(PLAIN, memberships, is_list=True)], set(
            memberships.filter(~(pl.col("end") < self.start).fill_null(False))["symbol"]
        )

    def _ask(self, title: str, requests: Iterable[Request]) -> list[Table]:
        return _read(self.vendor, self._replies(title, requests))

    def _replies(self, title: str, requests: Iterable[Request]) -> list[pl.DataFrame]:
        """Each is put on disk as it comes. Those with the same columns are joined."""
        wanted = {f"{quote(request.key)}.parquet": request for request in requests}
        for request in self.track(
            title, [request for name, request in wanted.items() if not (self.spool / name).exists()]
        ):
            try:
                self._keep(f"{quote(request.key)}.parquet", request.send().write_parquet)
            except FetchError as error:
                raise FetchError(f"{error} The folder is as it was. Run the same command again to resume.") from None
        alike: dict[tuple, list[pl.DataFrame]] = {}
        for name in wanted:
            if (reply := pl.read_parquet(self.spool / name, glob=False)).height:
                alike.setdefault(tuple(reply.columns), []).append(reply)
        return [pl.concat(parts) for parts in alike.values()]

    def _check(self, bars: list[Table], firsts: dict[str, date]) -> tuple[list[Note], bool]:
        """A vendor lacks a stock here and there. Many, or a last day with far fewer bars, is a failure.

        With a few fewer, the folder counts as short, and the next fetch asks again.
        """
        rows = pl.concat([pl.DataFrame(schema=KEYS), *(table.rows.select(*KEYS) for table in bars)])
        empty = sorted(set(firsts) - set(rows["symbol"].unique()))
        if not rows.height or (len(empty) > max(2, MAX_EMPTY_SHARE * len(firsts)) and self.vendor.universes):
            problem = f"{self.vendor.name} gave no bars for {len(empty)} of {len(firsts)} stocks"
            raise self._discard(None, problem)
        counts = dict(rows["date"].value_counts().rows())
        eve = counts[max((day for day in counts if day < self.last), default=self.last)]
        if (lacking := eve - counts.get(self.last, 0)) > max(1, self.vendor.may_lack * eve):
            raise self._discard(None, f"{self.vendor.name} has published only part of {self.last}", short=True)
        notes = (
            [Note("vendor_lacks_stocks", source=self.vendor.name, count=len(empty), symbol=empty[0])] if empty else []
        )
        return notes, lacking > 0

    def _discard(self, key: str | None, problem: str, short: bool = False) -> FetchError:
        """Forget the replies that must be asked for again: `key`'s, the empty ones and, if `short`, the early ones."""
        for file in self.spool.glob("*.parquet"):
            reply = pl.read_parquet(file, glob=False)
            dates = reply.select(pl.col("^(date|trade_date)$").cast(pl.String).str.replace_all("-", "").max())
            ends_early = short and "close" in reply.columns and reply.height and dates.item() < f"{self.last:%Y%m%d}"
            if file.stem == key or reply.is_empty() or ends_early or file.stem.startswith(f"day-{self.last}"):
                file.unlink()
        return FetchError(f"{problem}. The folder is as it was. Run the same command again later.")

    def _keep(self, name: str, write: Callable[[Any], object]) -> None:
        with atomic_write(self.spool / name) as draft, draft.open("wb") as file:
            write(file)


def _revised(stored: pl.DataFrame, bars: list[Table], newest: dict[str, date]) -> list[str]:
    """Stocks whose settled days come back with other closes: there may be more of that before the overlap."""
    if not bars:
        return []
    overlap = pl.concat(table.rows.select(*KEYS, again="close") for table in bars).join(stored, on=[*KEYS])
    settled = pl.col("date") < pl.col("symbol").replace_strict(newest, default=None, return_dtype=pl.Date)
    return sorted(set(overlap.filter(settled, (pl.col("again") / pl.col("close") - 1).abs() > 1e-4)["symbol"]))
