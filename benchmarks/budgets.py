"""Whole commands from cold: no compiled kernel and no cached stage."""

import tempfile
import time

import numpy as np

from benchmarks.in_universe import market
from benchmarks.timing import BIN, Result, command, duration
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
