"""Importing thousands of vendor files, beside merely reading them."""

import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.timing import BIN, Result, command, duration, ratio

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


def importing():
    """Both as whole commands, start-up included; the best of three turns."""
    with tempfile.TemporaryDirectory() as scratch:
        (files := Path(scratch, "files")).mkdir()
        write_tushare_files(files)
        turns = [
            (
                command([BIN / "resgat", "import", files, "--data", f"{scratch}/{turn}"]),
                command([sys.executable, "-c", READ_ALL, files]),
            )
            for turn in range(3)
        ]
        days = [file.read_text().split("\n", 2)[:2] for file in files.iterdir()]
        Path(scratch, "day.csv").write_text("\n".join([days[0][0], *(row for _, row in days)]))
        again, later = command([BIN / "resgat", "import", f"{scratch}/day.csv", "--data", f"{scratch}/0"])
    (ours, peak), (theirs, _) = map(min, zip(*turns, strict=True))
    yield ratio(f"resgat import, {FILES:,} files of {ROWS:,} rows", ours, "pandas.read_csv", theirs, 2)
    yield Result("Its peak memory", f"{peak:.1f} GB", "", "4 GB", peak <= 4)
    yield Result("One day merged into that folder", f"{duration(again)}, {later:.1f} GB", "", "", None)
