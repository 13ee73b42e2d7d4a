"""How time and memory grow with the number of stocks."""

import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.importing import READ_ALL
from benchmarks.timing import BIN, Result, command, duration

STOCKS, DAYS, TEST_DAYS = (50, 500, 5000), 500, 60
MAKE = (
    "import sys, pathlib; from resgat.data import *; from tests.build import save; "
    "settings = SimulationSettings(stocks=sys.argv[1], days=sys.argv[2], start=sys.argv[3]); "
    "save(simulate(settings).data, pathlib.Path(sys.argv[4]))"
)
SPLIT = (
    "import sys, polars; bars = polars.read_parquet('data/bars.parquet'); "
    "[rows.write_csv(f'files/{key[0]}.csv') for key, rows in bars.partition_by('symbol', as_dict=True).items()]"
)
# Each function runs twice in a new process: what it needs first, and then the call.
FUNCTIONS = {
    "read_bars": ("import resgat", "resgat.data.read_bars('data')"),
    "compute": (
        "import resgat, polars; bars = polars.read_parquet('data/bars.parquet')",
        "resgat.factors.compute(bars)",
    ),
    "GraphAttention": (
        "import resgat, torch; layer, x = resgat.models.GraphAttention(101, 16, 4), torch.randn({}, 101)",
        "layer(x).square().sum().backward()",
    ),
}
DENSE = (
    "import torch, torch_geometric; layer = torch_geometric.nn.DenseGATConv(101, 16, 4); "
    "x, linked = torch.randn({0}, 101), torch.ones({0}, {0})",
    "layer(x, linked).square().sum().backward()",
)


def market(stocks, days, folder, start="2016-01-04"):
    """Made by another process, whose memory is then not counted as ours."""
    command([sys.executable, "-c", MAKE, str(stocks), str(days), start, folder / "data"])


def twice(setup, call, folder):
    """The seconds from the start to the end of the first call, those of the second call, and the peak gigabytes."""
    script = f"import time\n{setup}\n{call}\nfirst = time.time()\n{call}\n"
    script += "open('times', 'w').write(str([first, time.time()]))"
    started = time.time()
    _, peak = command([sys.executable, "-c", script], folder)
    first, second = json.loads((folder / "times").read_text())
    return first - started, second - first, peak


def row(job, stocks, cold, warm, peak, against=""):
    return Result(f"{job}, {stocks:,} stocks", f"{duration(cold)}; {duration(warm)}; {peak:.1f} GB", against, "", None)


def every_command():
    """Cold is a new process with nothing in the stage cache. Warm is the same again; for `nightly`, the next night."""
    first, night, last = np.busday_offset("2016-01-04", [DAYS - TEST_DAYS, DAYS - 2, DAYS - 1]).astype(str)
    settings = ['models=["resgat", "lightgbm"]', 'allocators=["optimizer"]', 'factors.sets=["alpha101"]']
    settings += [f"split.test_start={first}", "split.scheme=fixed", "rl.history_days=0", "cache=cache"]
    study = ["--data", "data", *(part for setting in settings for part in ("--set", setting))]
    nightly = ["nightly", *study, "--set", "cache=other", "--out", "nights", "--date"]
    commands = {
        "resgat import": [["import", "files", "--data", "imported"]] * 2,
        "resgat check": [["check", "--data", "data"]] * 2,
        "resgat factors": [["factors", *study, "--out", "study"]] * 2,
        "resgat backtest": [["backtest", *study, "--out", "run"]] * 2,
        "resgat report": [["report", "run"]] * 2,
        "resgat nightly": [[*nightly, night], [*nightly, last]],
    }
    for stocks in STOCKS:
        with tempfile.TemporaryDirectory() as scratch:
            market(stocks, DAYS, folder := Path(scratch))
            (folder / "files").mkdir()
            command([sys.executable, "-c", SPLIT], folder)
            for job, pair in commands.items():
                (cold, peak), (warm, later) = (command([BIN / "resgat", *arguments], folder) for arguments in pair)
                peer = job == "resgat import" and command([sys.executable, "-c", READ_ALL, "files"], folder)[0]
                yield row(
                    job,
                    stocks,
                    cold,
                    warm,
                    max(peak, later),
                    f"pandas.read_csv, cold: {peer / cold:.1f}x" if peer else "",
                )
            for job, (setup, call) in FUNCTIONS.items():
                cold, warm, peak = twice(setup.format(stocks), call, folder)
                peer = job == "GraphAttention" and twice(DENSE[0].format(stocks), DENSE[1], folder)[1]
                yield row(job, stocks, cold, warm, peak, f"DenseGATConv, warm: {peer / warm:.1f}x" if peer else "")


def whole_market():
    """The default's 295 factors and model sizes, trained once, and traded by the optimizer to the last day."""
    settings = ['models=["resgat", "lightgbm"]', 'allocators=["optimizer"]', "split.retrain_months=120"]
    for stocks, tested in ((500, [500]), (5000, [500, 2000])):
        with tempfile.TemporaryDirectory() as scratch:
            market(stocks, 2500, Path(scratch))
            for days in tested:
                own = [f"split.test_start={np.busday_offset('2016-01-04', 2500 - days)}", f"cache=cache{days}"]
                arguments = [part for setting in settings + own for part in ("--set", setting)]
                seconds, peak = command([BIN / "resgat", "backtest", "--data", "data", *arguments], scratch)
                job = f"{stocks:,} x 2,500, bars to PDF, {days:,} days tested"
                yield Result(job, f"{duration(seconds)}, {peak:.1f} GB", "", "4 GB", peak <= 4)
