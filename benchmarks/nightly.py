"""The nightly job: its time, its agreement with the backtest, and what survives SIGKILL."""

import random
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.scale import market
from benchmarks.timing import BIN, Result, command, duration, ratio, released
from resgat.pipeline import run, run_nightly

KILLS = 50
AS_INSTALLED = {"PYTHONDONTWRITEBYTECODE": ""}
SMALL = ['models=["lightgbm"]', "lightgbm.rounds=20", "factors.sets=[]", 'factors.formulas.a="smooth(returns, 5)"']
SMALL += ['allocators=["optimizer"]', "split.test_start=2016-12-01", "split.retrain_months=2", "nightly.max_missing=1"]
VICTIM = (
    "import sys, lightgbm; from resgat.pipeline import run_nightly; print(flush=True); "
    "run_nightly(None, sys.argv[1], sys.argv[2], date=sys.argv[3], overrides=sys.argv[4:]); print(flush=True)"
)


def nights():
    """The default's factors, ensemble and optimizer on 600 simulated stocks. Short training only shortens set-up."""
    times = {}
    for days in (1000, 10_000):
        first, *dates = np.busday_offset("1985-01-02", [days - 8, days - 4, days - 3, days - 2, days - 1]).astype(str)
        settings = [f"split.test_start={first}", "split.window_days=120", "rl.history_days=0", "cache=cache"]
        arguments = ["nightly", "--data", "data", "--out", "out", *(part for s in settings for part in ("--set", s))]
        with tempfile.TemporaryDirectory() as scratch:
            market(600, days, Path(scratch), "1985-01-02")
            times[days] = min([command([BIN / "resgat", *arguments, "--date", day], scratch)[0] for day in dates][1:])
        yield Result(
            f"A night, 600 stocks, {days:,} days of history", duration(times[days]), "", "30 s", times[days] <= 30
        )


def account_night():
    """Whole commands with each release's defaults and 150 holdings, in turns. It needs the repository's history."""
    first, *dates = np.busday_offset("1985-01-02", [960, *range(992, 1000)]).astype(str)
    settings = [f"split.test_start={first}", "split.retrain_months=12", "split.window_days=120", "rl.history_days=0"]
    settings += ["split.history_days=120", "cache=cache"]
    times = {"ours": [], "released": []}
    with tempfile.TemporaryDirectory() as scratch:
        market(600, 1000, folder := Path(scratch), "1985-01-02")
        theirs = AS_INSTALLED | released(folder / "released")
        (folder / "ours").mkdir()
        held = pl.read_parquet(folder / "data/bars.parquet").filter(pl.col("date").cast(str) == dates[0]).head(150)
        held.select("symbol", shares=(6e5 / pl.col("close")).cast(int)).write_csv(folder / "held.csv")
        for day in dates:
            arguments = ["nightly", "--data", "../data", "--out", "out", "--holdings", "../held.csv", "--cash", "1e7"]
            arguments += ["--date", day, *(part for setting in settings for part in ("--set", setting))]
            ours = [*arguments, "--accept", day]
            times["ours"].append(command([BIN / "resgat", *ours], folder / "ours", **AS_INSTALLED)[0])
            times["released"].append(command([BIN / "resgat", *arguments], folder / "released", **theirs)[0])
    ours, theirs = (float(np.median(each[2:])) for each in times.values())
    yield ratio("A night with an account, 600 stocks, median of 6", ours, "0.2.0", theirs, 1)


def real_nights(data):
    """Thirty nights across the retraining of 2019-10-08, each a whole command, and then the backtest."""
    dates = pl.read_parquet(Path(data, "bars.parquet"))["date"].unique().sort().cast(pl.String)
    dates = dates.filter(dates >= "2019-09-05")[:30]
    with tempfile.TemporaryDirectory() as scratch:
        settings = ['models=["ensemble", "resgat", "lightgbm"]', 'allocators=["rl"]', "split.test_start=2019-07-01"]
        arguments = ["--data", data, "--out", f"{scratch}/out", "--set", f"cache={scratch}/cache"]
        arguments += [part for setting in settings for part in ("--set", setting)]
        times = [command([BIN / "resgat", "nightly", *arguments, "--date", day])[0] for day in dates]
        tested = run(
            None, data, f"{scratch}/run", overrides=[*settings, f"cache={scratch}/cache", f"split.test_end={dates[-1]}"]
        )
        issued = {
            name: pl.read_parquet(sorted(Path(scratch).glob(f"out/2*/{name}.parquet")))
            for name in ("scores", "weights")
        }
    since = pl.col("date") >= issued["scores"]["date"][0]
    same = issued["scores"].equals(tested.scores.filter(since, model="ensemble"))
    same &= issued["weights"].equals(tested.weights.filter(since, portfolio="ensemble/rl"))
    yield Result(
        "A night on the CSI 500, median of 30", duration(np.median(times)), "", "30 s", bool(np.median(times) <= 30)
    )
    yield Result("Their scores and weights", "equal" if same else "differ", "the backtest's", "equal", same)


def kills():
    """Three nights across a retraining are killed at a random moment, and run again."""

    def contents(out):
        return {file.relative_to(out): file.read_bytes() for file in out.glob("2*/*")}

    def start(out):
        shutil.copytree(folder / "start", out)
        victim = subprocess.Popen([sys.executable, "-c", VICTIM, data, out, "2017-02-02", *settings], **piped)
        victim.stdout.readline()
        return victim, time.perf_counter()

    piped, rng, unharmed = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}, random.Random(0), 0
    with tempfile.TemporaryDirectory() as scratch:
        market(40, 330, folder := Path(scratch))
        data, settings = folder / "data", [*SMALL, f"cache={scratch}/cache"]
        run_nightly(None, data, folder / "start", date="2017-01-30", overrides=settings)
        victim, started = start(folder / "whole")
        victim.stdout.readline()
        seconds, before, whole = time.perf_counter() - started, contents(folder / "start"), contents(folder / "whole")
        victim.wait()
        for n in range(KILLS):
            victim, _ = start(out := folder / str(n))
            time.sleep(rng.uniform(0, seconds))
            victim.kill()
            victim.wait()
            kept = contents(out).items() >= before.items()
            run_nightly(None, data, out, date="2017-02-02", overrides=settings)
            unharmed += kept and contents(out) == whole
    yield Result(
        f"Killed at {KILLS} random moments", f"{unharmed} end the same, to the byte", "", str(KILLS), unharmed == KILLS
    )
