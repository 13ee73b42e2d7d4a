"""The job's folder, and what each night writes into it."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from resgat.allocation.orders import OrderSheet
from resgat.backtest.benchmarks import universe_weights
from resgat.backtest.exchange import Exchange
from resgat.backtest.risk import estimate_risk, style_names
from resgat.core.errors import InputError
from resgat.core.files import atomic_write
from resgat.data import calendars
from resgat.data.io.tables import write_for_excel
from resgat.data.store import is_ours
from resgat.pipeline.nightly.outbox import COMMITTED, DRAFT, FOR_THE_REPORT, ROOT, own_files
from resgat.pipeline.nightly.status import STATUS, Night, read_status, write_status

NIGHTS = "[0-9][0-9][0-9][0-9]-[0-9][0-9]-[0-9][0-9]"
COUNTS = ["shares", "held", "wanted", "ordered", "filled", "locked"]


def claim(out: Path) -> None:
    """A folder that holds someone else's status or state is never written to. An interrupted run leaves only drafts."""
    status, root = out / STATUS, out / ROOT
    foreign = status.exists() and not is_ours(status)
    files = (file for file in root.rglob("*") if file.is_file())
    others = (file for file in files if file.relative_to(root).parts[0] not in (DRAFT, COMMITTED))
    if foreign or root.is_file() or (not any(root.glob("*/state.json")) and any(others)):
        raise InputError(f"{status if foreign else root} is not the nightly job's. Give another folder.")
    out.mkdir(parents=True, exist_ok=True)


def record(out: Path, night: Night, also_dated: bool = True) -> None:
    """`<out>/status.json` tells of the latest run. A night that was not issued also says why in its own folder."""
    with atomic_write(out / STATUS) as draft:
        write_status(draft, night.stored() | {"finished": f"{calendars.now():%Y-%m-%dT%H:%M:%SZ}"})
    if also_dated and night.date and not (folder := out / str(night.date)).is_file():
        status = read_status(folder)
        if (status or not (folder / STATUS).exists()) and "portfolio" not in status and not status.get("files"):
            folder.mkdir(exist_ok=True)
            with atomic_write(folder / STATUS) as draft:
                write_status(draft, night.stored())


def signal_tables(
    exchange: Exchange, day: int, scores: np.ndarray, targets: np.ndarray, portfolio: str
) -> dict[str, pl.DataFrame]:
    panel, today = exchange.panel, exchange.days[day]

    def rows(where: np.ndarray, **columns: np.ndarray) -> pl.DataFrame:
        stocks = np.flatnonzero(where)
        return panel.table(np.full(len(stocks), today), stocks, **{name: v[stocks] for name, v in columns.items()})

    model = pl.lit(portfolio.partition("/")[0]).alias("model")
    return {
        "scores": rows(np.isfinite(scores), score=scores).insert_column(2, model),
        "weights": rows(targets != 0, weight=targets).insert_column(1, pl.lit(portfolio).alias("portfolio")),
    }


def write_csv(table: pl.DataFrame, file: Path) -> None:
    counts = [column.name for column in table if column.name in COUNTS and (column == column.round()).all()]
    write_for_excel(table.with_columns(pl.col(counts).cast(pl.Int64), pl.col("^.*weight$").round(6)), file)


def with_account(orders: pl.DataFrame, account: str) -> pl.DataFrame:
    """Each order says whose it is, wherever its file is copied to."""
    return orders.with_columns(account=pl.lit(account))


def write_order_files(folder: Path, sheet: OrderSheet, account: str) -> dict[str, Any]:
    """Returns what the status says about them."""
    tables = {"orders": with_account(sheet.orders, account), "blocked": sheet.blocked, "holdings": sheet.holdings}
    for name, table in tables.items():
        write_csv(table, folder / f"{name}.csv")
    sums = {side: sheet.orders.filter(side=side)["value"].sum() for side in ("buy", "sell")}
    totals = {"value": sheet.value, "cash": sheet.cash, "bought": sums["buy"], "sold": sums["sell"]}
    about = {
        "account": account,
        "orders": sheet.orders.height,
        "blocked": dict(sheet.blocked["symbol", "reason"].rows()),
    }
    return about | {name: round(value, 2) for name, value in totals.items()}


def folders_of(night: Path) -> list[Path]:
    """The night's own, and its named accounts'."""
    return [night, *(file.parent for file in sorted(night.glob(f"*/{STATUS}")) if read_status(file.parent))]


def prune(out: Path, keep: int, spared: str) -> None:
    """It never fails a night. A report that is open in a viewer goes on a later one."""
    for night in sorted(folder for folder in out.glob(NIGHTS) if (folder / STATUS).exists())[:-keep]:
        with suppress(PermissionError, InputError):
            for folder in folders_of(night) if night.name != spared and any(night.rglob("*.pdf")) else []:
                for name in (name for name, digest in own_files(folder, FOR_THE_REPORT).items() if digest):
                    (folder / name).unlink()


def exposures(exchange: Exchange, day: int, targets: np.ndarray) -> pl.DataFrame:
    """Of the targets, beyond the universe: styles in standard deviations, and industries as weights."""
    panel, universe = exchange.panel, universe_weights(exchange)[day]
    stocks = np.flatnonzero((universe > 0) | (targets != 0))
    codes = np.unique(panel.industries[exchange.days[day], stocks]).tolist()
    active = (targets - universe)[stocks] @ estimate_risk(panel, exchange.days[day], stocks).exposures
    names = pl.Series([*style_names(panel), *map(panel.group_names.get, codes)], dtype=pl.String)
    return pl.DataFrame(
        {"kind": ["style"] * len(style_names(panel)) + ["industry"] * len(codes), "name": names, "exposure": active}
    )
