"""Importing thousands of vendor files, beside merely reading them."""

import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.timing import BIN, Result, command, ratio

FILES, ROWS = 5000, 2500
READ_ALL = "import pathlib, sys, pandas; frames = [pandas.read_csv(f) for f in pathlib.Path(sys.argv[1]).iterdir()]"


def write_tushare_files(folder, files=FILES, rows=ROWS):
    """One file a stock, newest day first, in lots and thousands, with a dividend a year."""
    rng, days = np.random.default_rng(0), pl.Series(np.busday_offset("2012-01-04", np.arange(rows)))
    for n in range(files):
        symbol = f"{(600000, 1)[n % 2] + n // 2:06}.{('SH', 'SZ')[n % 2]}"
        paid = np.where(np.arange(rows) % 250 == 100, 0.98, 1.0)
        close = (2 + 20 * np.cumprod(paid * (1 + rng.normal(0, 0.015, rows)))).round(2)
        before, lots = (np.append(close[0], close[:-1]) * paid).round(2), rng.lognormal(11, 1, rows).round(2)
        high, low = (np.maximum(close, before) * 1.01).round(2), (np.minimum(close, before) * 0.99).round(2)
        prices = {"open": before, "high": high, "low": low, "close": close, "pre_close": before}
        moves = {"change": (close - before).round(2), "pct_chg": (100 * (close / before - 1)).round(4)}
        trades = {"vol": lots, "amount": (lots * (high + low) / 20).round(3)}
        table = pl.DataFrame({"ts_code": symbol, "trade_date": days.dt.strftime("%Y%m%d")} | prices | moves | trades)
        table.reverse().write_csv(folder / f"{symbol}.csv")


def write_next_day(files, target):
    """One file for the whole market: each stock's last bar again, a weekday later and at the same close."""
    rows = pl.concat(pl.read_csv(file, n_rows=1, infer_schema=False) for file in files.iterdir())
    day = np.busday_offset(pl.Series([rows["trade_date"][0]]).str.to_date("%Y%m%d").item(), 1).item()
    rows.with_columns(trade_date=pl.lit(f"{day:%Y%m%d}"), pre_close="close").write_csv(target)


def importing():
    """All as whole commands, start-up included; the best of three turns."""
    with tempfile.TemporaryDirectory() as scratch:
        (files := Path(scratch, "files")).mkdir()
        write_tushare_files(files)
        write_next_day(files, day := Path(scratch, "day.csv"))
        turns = [
            (
                command([BIN / "resgat", "import", files, "--data", f"{scratch}/{turn}"]),
                command([sys.executable, "-c", READ_ALL, files]),
                command([BIN / "resgat", "import", day, "--data", f"{scratch}/{turn}"]),
            )
            for turn in range(3)
        ]
    (ours, peak), (theirs, _), (again, _) = map(min, zip(*turns, strict=True))
    yield ratio(f"resgat import, {FILES:,} files of {ROWS:,} rows", ours, "pandas.read_csv", theirs, 2)
    yield Result("Its peak memory", f"{peak:.1f} GB", "", "4 GB", peak <= 4)
    yield ratio("One more day into that folder", again, "that import", ours, 10)
