"""The job's folder, and each night's within it."""

import filecmp
import json
import shutil
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from resgat.allocation.orders import OrderSheet
from resgat.backtest.benchmarks import universe_weights
from resgat.backtest.exchange import Exchange
from resgat.backtest.risk import estimate_risk, style_names
from resgat.core.errors import InputError
from resgat.core.files import atomic_write, put_in_place, scratch_folder
from resgat.data import calendars
from resgat.data.io.tables import write_for_excel
from resgat.data.store import is_ours
from resgat.pipeline.nightly.state import ROOT, is_issued
from resgat.pipeline.nightly.status import STATUS, Night

FOR_THE_REPORT = ["report.pdf", "paper.parquet", "ic.parquet", "exposures.parquet"]
NIGHTS = "[0-9][0-9][0-9][0-9]-[0-9][0-9]-[0-9][0-9]"


def read_status(folder: Path) -> dict[str, Any]:
    return json.loads((folder / STATUS).read_bytes())


def write_status(file: Path, status: dict[str, Any]) -> None:
    file.write_text(json.dumps(status, indent=2, ensure_ascii=False), encoding="utf-8")


def claim(out: Path) -> None:
    """A folder that holds someone else's status or state is never written to."""
    status, root = out / STATUS, out / ROOT
    foreign = status.exists() and not is_ours(status)
    if foreign or (root.exists() and not (out / ".lock").exists() and not any(root.glob("*/state.json"))):
        raise InputError(f"{status if foreign else root} is not the nightly job's. Give another folder.")
    out.mkdir(parents=True, exist_ok=True)


def record(out: Path, night: Night, also_dated: bool = True) -> None:
    """`<out>/status.json` tells of the latest run. A night without orders also says why in its own folder."""
    with atomic_write(out / STATUS) as draft:
        write_status(draft, night.stored() | {"finished": f"{calendars.now():%Y-%m-%dT%H:%M:%SZ}"})
    if also_dated and night.date and not night.folder and not is_issued(folder := out / str(night.date)):
        folder.mkdir(exist_ok=True)
        with scratch_folder(out) as scratch:
            write_status(scratch / STATUS, night.stored())
            put_in_place(scratch / STATUS, folder / STATUS)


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
        "exposures": _exposures(exchange, day, targets),
    }


def write_order_files(folder: Path, sheet: OrderSheet) -> dict[str, Any]:
    """Returns what the status says about it."""
    for name in ("orders", "blocked", "holdings"):
        table = getattr(sheet, name)
        counts = [c.name for c in table if c.name in ("shares", "held", "wanted", "ordered") and (c == c.round()).all()]
        table = table.with_columns(pl.col(counts).cast(pl.Int64), pl.col("^.*weight$").round(6))
        write_for_excel(table, folder / f"{name}.csv")
    sums = {side: sheet.orders.filter(side=side)["value"].sum() for side in ("buy", "sell")}
    totals = {"value": sheet.value, "cash": sheet.cash, "bought": sums["buy"], "sold": sums["sell"]}
    blocked = dict(sheet.blocked.select("symbol", "reason").rows())
    return {"orders": sheet.orders.height, "blocked": blocked} | {name: round(v, 2) for name, v in totals.items()}


def replace_orders(draft: Path, folder: Path) -> None:
    """Orders for another account join an issued night. The earlier ones stay on record as `orders.1.csv` and so on."""
    old = folder / "orders.csv"
    if old.exists() and not any(
        filecmp.cmp(old, other, False) for other in [draft / old.name, *folder.glob("orders.*.csv")]
    ):
        number = next(n for n in count(1) if not (folder / f"orders.{n}.csv").exists())
        for name in ("holdings", "blocked", "orders"):
            shutil.copy(folder / f"{name}.csv", draft / "kept")
            put_in_place(draft / "kept", folder / f"{name}.{number}.csv")
    for name in ("blocked.csv", "holdings.csv", "report.pdf", "orders.csv", STATUS):
        put_in_place(draft / name, folder / name)


def prune(out: Path, keep: int, spared: str) -> None:
    for folder in sorted(out.glob(NIGHTS))[:-keep]:
        for name in FOR_THE_REPORT if folder.name != spared else []:
            (folder / name).unlink(missing_ok=True)


def _exposures(exchange: Exchange, day: int, targets: np.ndarray) -> pl.DataFrame:
    """Of the targets, beyond the universe: styles in standard deviations, and industries as weights."""
    panel, universe = exchange.panel, universe_weights(exchange)[day]
    stocks = np.flatnonzero((universe > 0) | (targets != 0))
    codes = np.unique(panel.industries[exchange.days[day], stocks]).tolist()
    active = (targets - universe)[stocks] @ estimate_risk(panel, exchange.days[day], stocks).exposures
    names = pl.Series([*style_names(panel), *map(panel.group_names.get, codes)], dtype=pl.String)
    return pl.DataFrame(
        {"kind": ["style"] * len(style_names(panel)) + ["industry"] * len(codes), "name": names, "exposure": active}
    )
