"""The set alpha158 beside Qlib's own values: python -m benchmarks.alpha158 DATA_DIR PYTHON_THAT_HAS_PYQLIB"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

from resgat.data import read_bars
from resgat.factors import compute
from resgat.factors.formula_sets import formula_set

FIELDS, STOCKS = ["open", "high", "low", "close", "vwap", "volume"], 40
IN_QLIB = """
import sys, qlib
from qlib.contrib.data.loader import Alpha158DL
from qlib.data import D
qlib.init(provider_uri=sys.argv[1], kernels=1)
fields, names = Alpha158DL.get_feature_config()
D.features(D.instruments("all"), fields).set_axis(names, axis=1).reset_index().to_parquet(sys.argv[1] + "/out.parquet")
"""


def qlibs_values(inputs, python):
    """Qlib's layout is a float32 file for each stock and field, led by the place of its first day in the calendar."""
    calendar = inputs["date"].unique().sort()
    with tempfile.TemporaryDirectory() as scratch:
        files = {"calendars/day.txt": "\n".join(map(str, calendar)).encode(), "instruments/all.txt": b""}
        for (symbol,), rows in inputs.group_by("symbol"):
            days = calendar.search_sorted(rows["date"]).to_numpy()
            files["instruments/all.txt"] += f"{symbol}\t{rows['date'][0]}\t{rows['date'][-1]}\n".encode()
            for field in FIELDS:
                values = np.full(days[-1] - days[0] + 2, np.nan, "<f4")
                values[0], values[days - days[0] + 1] = days[0], rows[field]
                files[f"features/{symbol.lower()}/{field}.day.bin"] = values.tobytes()
        for name, content in files.items():
            Path(scratch, name).parent.mkdir(parents=True, exist_ok=True)
            Path(scratch, name).write_bytes(content)
        subprocess.run([python, "-c", IN_QLIB, scratch], check=True, cwd=scratch)
        values = pl.read_parquet(Path(scratch, "out.parquet"))
    return inputs.select("date", "symbol").join(
        values.with_columns(date=pl.col("datetime").dt.date(), symbol="instrument"),
        ["date", "symbol"],
        "left",
        maintain_order="left",
    )


def comparable(name):
    """Where our meanings allow: no halt in the window, no tie for its extreme, and no flat series."""
    days = int("".join(filter(str.isdigit, name)) or 0) if name[0] != "K" else 0
    rules = [f"ts_min(volume, {days + 1}) > 0"]
    if name.startswith(("IMAX", "IMXD")):
        rules.append(f"quantile(high, {days}, {1 - 1 / (days - 1)}) < ts_max(high, {days})")
    if name.startswith(("IMIN", "IMXD")):
        rules.append(f"quantile(low, {days}, {1 / (days - 1)}) > ts_min(low, {days})")
    if name.startswith(("CORR", "CORD", "RSQR")):
        rules.append(f"stddev(close, {days}) > 0")
    return " && ".join(rules)


if __name__ == "__main__":
    bars = read_bars(sys.argv[1])
    bars = bars.filter(pl.col("symbol").is_in(bars["symbol"].unique().sort().sample(STOCKS, seed=0).implode()))
    ours, theirs = compute(bars, "alpha158"), qlibs_values(compute(bars, {name: name for name in FIELDS}), sys.argv[2])
    allowed, shares = compute(bars, {name: comparable(name) for name in formula_set("alpha158")}), {}
    for name in formula_set("alpha158"):
        cells = allowed[name].fill_null(0).to_numpy() > 0
        close = np.isclose(ours[name].to_numpy(), theirs[name].to_numpy(), rtol=1e-3, atol=1e-5)
        shares[name] = cells.sum(), (close & cells).sum()
    compared, agreeing = np.sum(list(shares.values()), axis=0)
    print(f"{bars.height:,} bars. {compared:,} values ({compared / bars.height / 158:.1%}) can be compared,", end=" ")
    print(f"and {agreeing / compared:.4%} of those agree. The least:")
    for name in sorted(shares, key=lambda name: shares[name][1] / shares[name][0])[:12]:
        print(f"{name} {shares[name][1] / shares[name][0]:.4%}")
