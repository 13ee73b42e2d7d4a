"""What the job remembers of a real account from one night to the next."""

from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
import polars as pl

from resgat.backtest.exchange import Exchange
from resgat.backtest.live.execution import EXECUTION_COLUMNS
from resgat.backtest.live.reconciliation import LastNight
from resgat.backtest.live.statement import ALONE_COLUMNS, LEFT_ALONE, OTHER_MARKET
from resgat.core.errors import InputError
from resgat.core.state import restore_state, save_state
from resgat.data.brokers.securities import stock_finder
from resgat.data.panel import Panel
from resgat.pipeline.nightly.outbox import ROOT, Outbox
from resgat.pipeline.nightly.outputs import NIGHTS
from resgat.pipeline.nightly.status import UNNAMED, read_status

ACCOUNTS = "accounts"
BY_STOCK = ["held", "locked", "close", "target", "order", "limit", "most_bought", "most_sold"]
STOCK_COLUMNS = pl.Schema({"symbol": pl.String} | dict.fromkeys(BY_STOCK, pl.Float64))
HISTORY_COLUMNS = pl.Schema({"date": pl.Date} | dict.fromkeys(["value", "flow", "nav"], pl.Float64))


@dataclass
class AccountRecord:
    night: date | None = None
    """None for an account that is new."""
    number: str = ""
    """At the broker."""
    cash: float | None = None
    strategy: str = ""
    period: int | None = None
    """That of its last rebalance, as this strategy counts them."""
    stocks: pl.DataFrame = field(default_factory=STOCK_COLUMNS.to_frame)
    alone: pl.DataFrame = field(default_factory=ALONE_COLUMNS.to_frame)
    history: pl.DataFrame = field(default_factory=HISTORY_COLUMNS.to_frame)
    executions: pl.DataFrame = field(default_factory=EXECUTION_COLUMNS.to_frame)

    def by_stock(self, panel: Panel) -> dict[str, np.ndarray]:
        find, arrays = stock_finder(panel.symbols, panel.renamed), np.zeros((len(BY_STOCK), len(panel.symbols)))
        for symbol, *values in self.stocks.rows():
            if (stock := find(symbol)) is not None:
                arrays[:, stock] = values
        return dict(zip(BY_STOCK, arrays, strict=True))

    def last_night(self, exchange: Exchange, spared: np.ndarray) -> LastNight:
        """Divided into the managed part and the rest as tonight's account is, so that a change of that is no gain."""
        panel = exchange.panel
        find, was = stock_finder(panel.symbols, panel.renamed), self.by_stock(panel)
        shares, closes, alone = was["held"] * ~spared, was["close"], []
        for symbol, held, close in self.stocks.filter(pl.col("held") != 0)["symbol", "held", "close"].rows():
            if (stock := find(symbol)) is None or spared[stock]:
                alone.append((symbol, "", held, held * close, LEFT_ALONE))
        for row in self.alone.rows():
            stock = None if row[-1] == OTHER_MARKET else find(row[0])
            if stock is None or spared[stock] or not exchange.quotes.close[-1, stock]:
                alone.append(row)
            else:
                shares[stock] += row[2]
                closes[stock] = exchange.quotes.close[0, stock] or exchange.quotes.close[-1, stock]
        table = pl.DataFrame(alone, ALONE_COLUMNS, orient="row")
        return LastNight(shares, closes, was["most_bought"], was["most_sold"], self.cash, table)


def account_names(out: Path, last: date | None) -> set[str]:
    """Those that the job has served. Of one that 0.2.0 served, only its `last` night tells."""
    if last and read_status(out / str(last)).get("account") == UNNAMED:
        (out / ROOT / ACCOUNTS / UNNAMED).mkdir(parents=True, exist_ok=True)
    return {folder.name for folder in (out / ROOT / ACCOUNTS).glob("*") if folder.is_dir()}


class Records:
    """An account's last two. The earlier serves when a night is run again."""

    def __init__(self, out: Path, name: str) -> None:
        self.root = out / ROOT / ACCOUNTS / name
        self.folders = {date.fromisoformat(folder.name): folder for folder in sorted(self.root.glob(NIGHTS))}

    def before(self, night: date) -> AccountRecord:
        return self.of(max((day for day in self.folders if day < night), default=date.min))

    def of(self, night: date) -> AccountRecord:
        record = AccountRecord()
        try:
            if night in self.folders:
                restore_state(record, [], self.folders[night])
        except (ValueError, OSError, BadZipFile, pl.exceptions.PolarsError) as error:
            raise InputError(
                f"{self.folders[night]} is damaged ({error}). Restore it, or delete it to start that record again."
            ) from error
        return record

    def add(self, record: AccountRecord, outbox: Outbox) -> None:
        """Unless the account has gone on to later nights."""
        assert record.night
        if record.night >= max(self.folders, default=date.min):
            spared = max((day for day in self.folders if day < record.night), default=None)
            for day in self.folders.keys() - {spared}:
                outbox.discard(self.folders[day])
            save_state(record, [], draft := outbox.draft / ACCOUNTS)
            outbox.move(draft, self.root / str(record.night))
