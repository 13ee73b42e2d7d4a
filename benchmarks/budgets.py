"""Whole commands from cold: no compiled kernel and no cached stage."""

import tempfile
import time

import numpy as np

from benchmarks.peers import market
from benchmarks.timing import BIN, Result, command, duration, ratio, released
from resgat.allocation.optimizer import Optimizer, OptimizerSettings
from resgat.backtest.exchange import open_exchange
from resgat.backtest.loop import trade
from resgat.backtest.settings import CostSettings, TradingSettings


def cold(arguments, old=False):
    """Seconds and peak gigabytes, and the seconds of the same command again. `old` runs 0.2.0."""
    with tempfile.TemporaryDirectory() as scratch:
        arguments = [str(part).format(scratch) for part in arguments]
        environment = {"NUMBA_CACHE_DIR": scratch} | (released(scratch) if old else {})
        return *command(arguments, **environment), command(arguments, **environment)[0]


def beside_released(job, ours, theirs, target):
    (seconds, peak, again), (their_seconds, their_peak, _) = cold(ours), cold(theirs, old=True)
    yield ratio(job, seconds, "0.2.0", their_seconds, target)
    yield Result("Its peak memory", f"{peak:.1f} GB", f"0.2.0: {their_peak:.1f} GB", "6 GB", peak <= 6)
    yield Result("Again, with nothing changed", duration(again), "", "5 s", again <= 5)


def backtest(*arguments):
    return [BIN / "resgat", "backtest", *arguments, "--out", "{}/run", "--set", "cache={}/cache"]


def demo():
    yield from beside_released("The demo", backtest("demo"), backtest("demo"), 2)


def start_up():
    seconds = min(command([BIN / "resgat", "--help"])[0] for _ in range(5))
    yield Result("resgat --help", duration(seconds), "", "0.5 s", seconds <= 0.5)


def default(market, data):
    """2020-2021, learnt from three indices, beside 0.2.0 on the CSI 500 alone."""
    ours = backtest("csi500", "--data", market, "--set", "universe.benchmark=csi500")
    yield from beside_released("The default", ours, backtest("csi500", "--data", data), 1)


def optimizer():
    panel = market(500, 750)
    exchange = open_exchange(panel, range(250, 750), TradingSettings(), CostSettings())
    scores = np.where(
        panel.in_universe, np.random.default_rng(0).standard_normal(panel.close.shape).cumsum(axis=0), np.nan
    )
    started = time.perf_counter()
    trade(exchange, scores[250:], Optimizer(OptimizerSettings(), len(panel.symbols)))
    seconds = time.perf_counter() - started
    yield Result("The optimizer, 500 x 500", duration(seconds), "", "1 min", seconds < 60)


def mandate(market):
    """From bars to a LightGBM backtest of one index, and then of another on the same models."""
    settings = [
        'models=["lightgbm"]',
        'allocators=["optimizer"]',
        "split.test_start=2017-01-01",
        "split.test_end=2021-12-31",
    ]
    with tempfile.TemporaryDirectory() as scratch:
        arguments = [str(part).format(scratch) for part in backtest("--data", market)]
        arguments += [part for setting in settings for part in ("--set", setting)]
        (first, peak), (second, _) = (
            command([*arguments, "--set", f"universe.benchmark={name}"]) for name in ("csi500", "csi300")
        )
    yield Result("The whole market to a CSI 500 backtest", f"{duration(first)}, {peak:.1f} GB", "", "6 GB", peak <= 6)
    yield ratio("The CSI 300 on the same models", second, "the first", first, 5)
