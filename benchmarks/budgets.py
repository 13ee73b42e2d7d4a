"""Whole commands from cold: no compiled kernel and no cached stage."""

import tempfile
import time

import numpy as np

from benchmarks.peers import market
from benchmarks.timing import BIN, Result, command, duration, ratio
from resgat.allocation.optimizer import Optimizer, OptimizerSettings
from resgat.backtest.exchange import open_exchange
from resgat.backtest.loop import trade
from resgat.backtest.settings import CostSettings, TradingSettings


def cold(job, arguments, minutes, gigabytes=None, again=False):
    with tempfile.TemporaryDirectory() as scratch:
        arguments = [str(part).format(scratch) for part in arguments]
        seconds, peak = command(arguments, NUMBA_CACHE_DIR=scratch)
        met, target = (
            seconds <= 60 * minutes and peak <= (gigabytes or peak),
            (f", {gigabytes} GB" if gigabytes else ""),
        )
        yield Result(job, f"{duration(seconds)}, {peak:.1f} GB", "", f"{minutes} min{target}", met)
        if again:
            seconds, _ = command(arguments, NUMBA_CACHE_DIR=scratch)
            yield Result(f"{job}, again with nothing changed", duration(seconds), "", "5 s", seconds <= 5)


def backtest(*arguments):
    return [BIN / "resgat", "backtest", *arguments, "--out", "{}/run", "--set", "cache={}/cache"]


def demo():
    yield from cold("The demo", backtest("demo"), 3, again=True)


def start_up():
    seconds = min(command([BIN / "resgat", "--help"])[0] for _ in range(5))
    yield Result("resgat --help", duration(seconds), "", "0.5 s", seconds <= 0.5)


def tests():
    yield from cold("The tests", ["make", "test"], 5)


def csi500(data):
    yield from cold("The preset csi500", backtest("csi500", "--data", data), 20, 4, again=True)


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
