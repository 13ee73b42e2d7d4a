"""What one night hands to the next."""

import json
import shutil
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import BadZipFile

import numpy as np
import polars as pl

from resgat.backtest.account import Account
from resgat.core.errors import InputError
from resgat.core.state import ByStock, restore_state, save_state, saved_symbols
from resgat.data.panel import Panel
from resgat.pipeline.nightly.outbox import ROOT, Outbox, finish
from resgat.pipeline.nightly.status import is_issued

FORMAT = 2
HEADER, BEFORE, EVE, OLD_OUTBOX = "state.json", "before", "eve", "outbox"
NUMBERED = "[0-9]" * 6
NAV_COLUMNS = pl.Schema({"date": pl.Date, "value": pl.Float64, "universe": pl.Float64})
IC_COLUMNS = pl.Schema({"date": pl.Date, "known": pl.Date, "rank_ic": pl.Float64, "issued": pl.Boolean})


class Header(NamedTuple):
    last: date
    """The last close that was lived through."""
    market: str
    capital: float
    config_hash: str
    engine_hash: str


@dataclass
class Record:
    """The paper account and the realised IC. They outlive a change of strategy, as a real account would."""

    account: Account
    limits: ByStock
    """The limit prices of its orders, over the close."""
    nav: pl.DataFrame = field(default_factory=NAV_COLUMNS.to_frame)
    ic: pl.DataFrame = field(default_factory=IC_COLUMNS.to_frame)

    @classmethod
    def opened(cls, stocks: int, capital: float) -> "Record":
        return cls(Account.opened(stocks, capital), np.zeros(stocks))


class Saved:
    """A committed state. Its arrays are restored for whichever stocks the data now has."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.values = folder, json.loads((folder / HEADER).read_bytes())
        if self.values["format"] > FORMAT:
            raise InputError(
                f"{folder.parent} has format {self.values['format']}, from a later resgat. Upgrade resgat."
            )
        hashes = (self.values.get(name, "") for name in ("config_hash", "engine_hash"))
        self.header = Header(
            date.fromisoformat(self.values["last"]), self.values["market"], self.values["capital"], *hashes
        )
        self.symbols = (
            self._table("paper")["symbol"].to_list() if self._is_format_1 else saved_symbols(folder / "record")
        )
        shares = self.record(self.symbols).account.shares
        self.held = {self.symbols[stock] for stock in np.flatnonzero(shares)}

    @property
    def before(self) -> "Saved | None":
        """The state that this one was advanced from, so that a corrected night can be lived again."""
        return Saved(self.folder / BEFORE) if (self.folder / BEFORE).is_dir() else None

    def as_saved(self, panel: Panel) -> list[str]:
        """The panel's symbols, with the earlier code of a stock that has changed it since."""
        known = set(self.symbols)
        earlier = {new: old for old, new in panel.renamed.items() if old in known and new not in known}
        return [earlier.get(symbol, symbol) for symbol in panel.symbols]

    def record(self, symbols: list[str]) -> Record:
        if self._is_format_1:
            return self._migrated(symbols)
        restore_state(record := Record.opened(len(symbols), 0.0), symbols, self.folder / "record")
        return record

    def restore(self, strategy: Any, symbols: list[str]) -> None:
        """Only for a state whose hashes are the job's, which one of format 1 never has."""
        restore_state(strategy, symbols, self.folder / "strategy")

    @property
    def _is_format_1(self) -> bool:
        return self.values["format"] == 1

    def _table(self, name: str) -> pl.DataFrame:
        return pl.read_parquet(self.folder / f"{name}.parquet", glob=False)

    def _migrated(self, symbols: list[str]) -> Record:
        """Format 1 kept tables by symbol, and not the age of the shares: they count as just bought."""
        paper, record = self._table("paper"), Record.opened(len(symbols), 0.0)
        account = record.account
        account.shares, account.targets, account.orders = (
            by_stock(paper, name, symbols) for name in ("shares", "target", "order")
        )
        account.closes, account.cash = by_stock(paper, "close", symbols, np.nan), np.array(self.values["paper"]["cash"])
        limits = by_stock(self._table("limits"), "to_close", symbols)
        return Record(account, limits, self._table("paper_nav"), self._table("ic"))


def by_stock(table: pl.DataFrame, column: str, symbols: list[str], absent: float = 0.0) -> np.ndarray:
    values = dict(table.select("symbol", column).rows())
    return np.array([values.get(symbol, absent) for symbol in symbols], float)


def recover(out: Path) -> Saved | None:
    """The last committed state, after finishing or undoing whatever a killed run left."""
    finish(out)
    folders = _numbered(out)
    if not folders:
        return None
    try:
        saved = Saved(folders[-1])
    except (json.JSONDecodeError, OSError, BadZipFile, pl.exceptions.PolarsError) as error:
        raise InputError(
            f"{folders[-1]} is damaged ({error}). Restore it, or delete {out / ROOT} to start the paper account again."
        ) from error
    for night in sorted((folders[-1] / OLD_OUTBOX).glob("*")):  # Format 1 kept committed nights here.
        if not is_issued(out / night.name):
            outbox = Outbox(out)
            outbox.add_folder(Path(shutil.copytree(night, outbox.draft / night.name)), out / night.name)
            outbox.commit()
    for folder in [*folders[:-1], *folders[-1].glob(f"{BEFORE}/{BEFORE}")]:
        shutil.rmtree(folder)
    return saved


def add_state(
    outbox: Outbox, draft: Path, header: Header, record: Record, strategy: Any, symbols: list[str], before: Saved | None
) -> None:
    save_state(record, symbols, draft / "record")
    save_state(strategy, symbols, draft / "strategy")
    (draft / HEADER).write_text(json.dumps({"format": FORMAT} | header._asdict(), default=str), encoding="utf-8")
    number = max((int(folder.name) for folder in _numbered(outbox.out)), default=0) + 1
    outbox.move(draft, target := outbox.out / ROOT / f"{number:06}")
    if before:
        outbox.move(before.folder, target / BEFORE)


def _numbered(out: Path) -> list[Path]:
    return sorted(folder for folder in (out / ROOT).glob(NUMBERED) if folder.is_dir())
