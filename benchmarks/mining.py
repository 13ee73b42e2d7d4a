"""Mining and sweeps: how fast formulas are tried, what is found, and how often luck passes for skill."""

import re
import tempfile
import time
from unittest.mock import patch

import numpy as np
import polars as pl

from benchmarks.timing import BIN, Result, command, duration
from resgat.backtest.selection import FALSE_ALARMS, choose_by_returns
from resgat.factors import compute
from resgat.factors.mining.breeding import breed
from resgat.factors.mining.grammar import size_of
from resgat.factors.mining.search import Search
from resgat.pipeline import mine, sweep
from tests.factors.planted import likeness, noise, planted

PLANTED = "correlation(volume, high / low, 10)"
ALSO_PLANTED = ["-ts_argmax(volume, 20)", "correlation(delay(turnover, 2), high / low, 20)"]
# The operators that polars-ta has as well, with its names for them.
THEIRS = {name: f"ts_{name}" for name in ("mean", "delay", "delta", "median", "decay_linear", "covariance")}
THEIRS |= {name: name for name in ("ts_min", "ts_max", "ts_rank", "sign")}
THEIRS |= {"stddev": "ts_std_dev", "correlation": "ts_corr", "skew": "ts_skewness", "rank": "cs_rank", "abs": "abs_"}
THEIRS |= {"ts_argmax": "ts_arg_max", "ts_argmin": "ts_arg_min", "min": "min_", "max": "max_"}
INPUTS = ["open", "high", "low", "close", "vwap", "volume", "amount", "returns", "turnover", "cap", "float_cap"]


def mined(data, **mining):
    with tempfile.TemporaryDirectory() as scratch:
        return mine({"cache": f"{scratch}/cache", "mining": mining}, data, f"{scratch}/out")


def mining_speed(sample=200):
    """The search spans 750 days of 500 stocks. The peer evaluates a sample of the formulas that it bred, on as many."""
    from expr_codegen import codegen_exec

    bred, rounds, run_round = [], [], Search.run_round

    def timed(*arguments):
        started = time.perf_counter(), time.process_time()
        run_round(*arguments)
        rounds.append((time.perf_counter() - started[0], time.process_time() - started[1]))

    def recorded(*arguments):
        bred.extend(children := breed(*arguments))
        return children

    data = noise(0, 500, 1080)
    mined(noise(0, 50, 400), budget=500, end="2099-01-01")  # Compiles the kernels.
    with patch.object(Search, "run_round", timed), patch("resgat.factors.mining.search.breed", recorded):
        mined(data, budget=6000, holdout=0.3, end="2099-01-01")
    ours, ours_cpu = len(bred) / np.sum(rounds, axis=0)

    shared = [text for text in dict.fromkeys(bred) if {*re.findall(r"(\w+)\(", text)} <= {*THEIRS}]
    chosen = np.random.default_rng(0).choice(shared, sample, replace=False)
    code = "\n".join(
        f"f{n} = " + re.sub(r"(\w+)\(", lambda m: f"{THEIRS[m[1]]}(", text) for n, text in enumerate(chosen)
    )
    code = re.sub(rf"\b({'|'.join(INPUTS)})\b", lambda m: m[1].upper(), code)
    bars = data.bars.filter(pl.col("date") < data.bars["date"].unique().sort()[750])
    frame = compute(bars, {name.upper(): name for name in INPUTS}).rename({"symbol": "asset"})
    codegen_exec(frame.head(50_000), code, over_null="partition_by")
    started = time.perf_counter(), time.process_time()
    codegen_exec(frame, code, over_null="partition_by")
    theirs, theirs_cpu = sample / (time.perf_counter() - started[0]), sample / (time.process_time() - started[1])
    sizes = [np.mean([size_of(text) for text in texts]) for texts in (bred, chosen)]
    yield Result(
        "Formulas bred, evaluated and scored a second, 500 x 750",
        f"{ours:.0f}, of mean size {sizes[0]:.1f}",
        f"expr-codegen, evaluated only: {theirs:.1f}, of size {sizes[1]:.1f}, {ours / theirs:.1f}x",
        "10x",
        ours >= 10 * theirs,
    )
    yield Result(
        "The same for each CPU second", f"{ours_cpu:.0f}", f"{theirs_cpu:.1f}, {ours_cpu / theirs_cpu:.1f}x", "", None
    )


def mining_memory():
    settings = ["simulation.stocks=500", "simulation.days=750", "mining.end=2099-01-01", "mining.budget=20000"]
    with tempfile.TemporaryDirectory() as scratch:
        seconds, peak = command([BIN / "resgat", "mine", *(f"--set={each}" for each in settings)], scratch)
    yield Result("`resgat mine`, 20,000 on 500 x 750", f"{duration(seconds)}, {peak:.2f} GB", "", "2 GB", peak <= 2)


def mining_truth(stocks=200, days=750, budget=6000):
    """Beside the default factors. A formula is found if a survivor's ranks correlate with it by 0.8."""

    def planting(formula, seed):
        data = planted(noise(seed, stocks, days), formula, 0.001)
        return likeness(data, formula, mined(data, end="2099-01-01", budget=budget, horizon=1).formulas)

    found = [planting(PLANTED, seed) for seed in range(5)]
    count, alike = sum(each > 0.8 for each in found), ", ".join(f"{each:.2f}" for each in found)
    yield Result(f"Planted `{PLANTED}`", f"found on {count} seeds of 5, correlated {alike}", "", "5 of 5", count == 5)
    for formula in ALSO_PLANTED:
        yield Result(f"Planted `{formula}`", f"correlated {planting(formula, 5):.2f}", "", "", None)
    empty = sum(
        not mined(noise(seed, stocks, days), end="2099-01-01", budget=budget).formulas for seed in range(10, 20)
    )
    yield Result("Noise in which nothing survives", f"{empty} seeds of 10", "", "9 of 10", empty >= 9)


def sweep_luck(trials=10):
    """100 files of random scores, traded without costs on a market of noise; then the tests alone, on more trials."""
    free = {"commission_bp": 0, "min_commission": 0, "slippage_bp": 0, "duties": False, "impact": 0, "dividend_tax": 0}
    verdicts = []
    for trial in range(trials):
        data, rng = noise(trial, 60, 500), np.random.default_rng(trial)
        with tempfile.TemporaryDirectory() as scratch:
            for file in (files := [f"{scratch}/{n}.parquet" for n in range(100)]):
                data.bars.select("date", "symbol", score=rng.random(data.bars.height)).write_parquet(file)
            config = {"cache": f"{scratch}/cache", "allocators": ["top"], "costs": free}
            config["trading"] = {"rebalance": 5, "capital": 1e7}
            verdicts.append(sweep(config, data, f"{scratch}/out", vary={"scores": files}).verdict)
    claims = sum(bool(each["winner"]) or each["luck"] < FALSE_ALARMS for each in verdicts)
    raw, worth = (np.mean([each[key] for each in verdicts]) for key in ("annual_excess", "worth"))
    against = f"the best earned {raw:.1%}, and was said to be worth {worth:.1%}"
    yield Result(
        "Sweeps of 100 useless variants that claim anything",
        f"{claims} of {trials}",
        against,
        "1 of 10",
        claims <= trials / 10,
    )
    rng = np.random.default_rng(0)
    choices = [choose_by_returns(rng.standard_t(5, (500, 100)) / 400, [], 250) for _ in range(10 * trials)]
    winners, beaten = (
        sum(each.winner is not None for each in choices),
        sum(each.luck < FALSE_ALARMS for each in choices),
    )
    ours = f"a winner in {winners} of {len(choices)}, the benchmark beaten in {beaten}"
    yield Result("The same on drawn returns", ours, "", "1 of 10", max(winners, beaten) <= trials)
