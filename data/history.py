"""Between a data folder and the History that an import works on. Of a large folder, only the latest months are read."""

from dataclasses import replace
from datetime import date, timedelta
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from resgat.data import store
from resgat.data.doubts import DOUBT_COLUMNS, no_doubts
from resgat.data.ex_dates import EVIDENCE
from resgat.data.io.sheets import parts_of
from resgat.data.io.tables import as_written, conform, read_table
from resgat.data.markets import A_SHARE
from resgat.data.reading import is_imported, read_stored, with_side_tables
from resgat.data.schema import BAR_COLUMNS, MarketData
from resgat.data.validation import before, judged
from resgat.data.vendors.prices import OFF_TICK
from resgat.data.vendors.updating import NO_ROWS, History

LEAD_DAYS = timedelta(14)


class Stored(NamedTuple):
    contents: MarketData
    """Its bars have their columns, and no rows."""
    history: History
    month: date | None = None
    """The first that was read, if earlier ones were not."""


def read_doubts(folder: Path) -> pl.DataFrame:
    file = folder / store.WORKING_FILES[store.SET_ASIDE]
    if file.name not in store.read_manifest(folder).get("files", {}) or not file.is_file():
        return no_doubts()
    rows = conform(read_table(file, DOUBT_COLUMNS), {**BAR_COLUMNS, **DOUBT_COLUMNS}, DOUBT_COLUMNS, str(file), True)
    return as_written(rows)


def read_history(folder: Path, since: date, doubts: pl.DataFrame) -> Stored:
    """Enough to change the bars from `since` on."""
    manifest = store.read_manifest(folder)
    bars, evidence, waiting = (
        folder / name
        for name in ("bars.parquet", *(store.WORKING_FILES[name] for name in (store.EVIDENCE, store.WAITING)))
    )
    history = History(
        doubts=doubts,
        waiting=pl.read_parquet(waiting, glob=False)
        if waiting.name in manifest.get("files", {}) and waiting.exists()
        else NO_ROWS,
    )
    if not (is_imported(folder) and store.is_unedited(evidence, manifest)):
        return _by_hand(read_stored(folder), history)
    stocks, days = manifest["stocks"], np.array(manifest["days"].split(), "datetime64[D]")
    contents = with_side_tables(MarketData(), folder, list(stocks))
    if not stocks:
        return Stored(contents, history)
    parts, month = parts_of(bars), (min(since, days[-1].item()) - LEAD_DAYS).replace(day=1)
    earlier = [part for part in parts if bars.is_dir() and part.stem < f"{month:%Y-%m}"]

    def scan(files: list[Path]) -> pl.LazyFrame:
        rows = pl.scan_parquet(files, glob=False)
        if evidence.exists():
            beside = pl.scan_parquet(
                [evidence / file.name for file in files] if bars.is_dir() else evidence, glob=False
            )
            rows = pl.concat([rows, beside.drop("date")], how="horizontal")
        return rows if "adj_factor" in rows.collect_schema() else rows.with_columns(adj_factor=1.0)

    def older(symbols: list[str] | None) -> pl.DataFrame:
        return scan(earlier).filter(True if symbols is None else pl.col("symbol").is_in(symbols)).collect()

    history = replace(
        history, bars=scan(parts[len(earlier) :]).collect(), stocks=stocks, days=days, count=manifest["bars"]
    )
    contents = replace(contents, bars=pl.DataFrame(schema=pl.read_parquet_schema(parts[0])))
    return Stored(contents, replace(history, earlier=older), month) if earlier else Stored(contents, history)


def _by_hand(contents: MarketData, history: History) -> Stored:
    """Bars that we did not weigh are their own evidence, as if from one file."""
    if contents.bars.is_empty():
        return Stored(contents, history)
    bars, columns = contents.bars, contents.bars.clear()
    if "adj_factor" in bars.columns:
        estimated = pl.col("symbol").str.contains(A_SHARE) & OFF_TICK
        estimated |= pl.col("is_adjusted").fill_null(False) if "is_adjusted" in bars.columns else False
        step = pl.col("adj_factor") / before("adj_factor")
        bars = bars.with_columns(
            _factor="adj_factor",
            _step=pl.when(~estimated).then(step),
            _return=pl.when(estimated).then(step * pl.col("close") / before("close")),
            _since=before("date"),
            _estimated=pl.when(estimated).then(True),
        )
        untold = pl.lit(0)
    else:
        bars = judged(bars, "", contents.actions)[0]
        untold = pl.col("pre_close").null_count() if "pre_close" in bars.columns else pl.len()
        if "adj_factor" not in bars.columns:
            step = (
                before("close") / pl.when(pl.col("pre_close") > 0).then("pre_close")
                if "pre_close" in bars.columns
                else pl.lit(None, pl.Float64)
            )
            bars = bars.with_columns(adj_factor=step.fill_null(1.0)).with_columns(
                pl.col("adj_factor").cum_prod().over("symbol")
            )
    stocks = dict(bars.group_by("symbol").agg(untold=untold).sort("symbol").rows())
    history = replace(
        history, bars=bars, stocks=stocks, days=bars["date"].unique().sort().to_numpy(), count=bars.height
    )
    return Stored(replace(contents, bars=columns), history)


def to_store(
    stored: Stored, bars: pl.DataFrame, history: History, folder: Path
) -> tuple[dict[str, pl.DataFrame | None], date | None]:
    """The tables to write, and the month from which they hold the bars. A new column reaches the earlier months too."""
    old, rows, month = stored.history, history.bars, stored.month
    tables: dict[str, pl.DataFrame | None] = {}
    if rows is not old.bars and rows.height:
        had_evidence = (folder / store.WORKING_FILES[store.EVIDENCE]).exists()
        has_evidence = any(rows[name].count() for name in EVIDENCE if name in rows.columns) or bool(
            month and had_evidence
        )
        columns = list(dict.fromkeys([*bars.columns, *(stored.contents.bars.columns if month else [])]))
        if month and old.earlier and ({*columns} != {*stored.contents.bars.columns} or has_evidence != had_evidence):
            rows, month = pl.concat([old.earlier(None), rows], how="diagonal"), None
        tables["bars"] = rows.select(stored.contents.bars.columns if month else columns).with_columns(
            pl.col("^is_adjusted$").fill_null(False)
        )
        evidence = pl.concat([pl.DataFrame(schema={"date": pl.Date, **EVIDENCE}), rows], how="diagonal")
        tables[store.EVIDENCE] = evidence.select("date", *EVIDENCE) if has_evidence else None
        if stored.contents.benchmark is not None and "benchmark" not in store.table_files(folder):
            tables["benchmark"] = stored.contents.benchmark  # It was among the bars.
    if not history.waiting.equals(old.waiting):
        waiting = history.waiting.drop(column.name for column in history.waiting if not column.count())
        tables[store.WAITING] = waiting if waiting.height else None
    if not history.doubts.equals(old.doubts):
        doubts = history.doubts.drop(c.name for c in history.doubts if not c.count() and c.name not in DOUBT_COLUMNS)
        tables[store.SET_ASIDE] = doubts if doubts.height else None
    return tables, month


def record_of(history: History) -> dict[str, Any]:
    """For the manifest: what the next import needs of the months that it does not read."""
    return {"bars": history.count, "days": " ".join(history.days.astype(str)), "stocks": history.stocks}
