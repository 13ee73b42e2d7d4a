"""Whole commands from cold: no compiled kernel and no cached stage."""

import tempfile
import time

import numpy as np

from benchmarks.peers import market
from benchmarks.timing import BIN, Result, command, duration
from resgat.allocation.optimizer import Optimizer, OptimizerSettings
from resgat.backtest.loop import trade
from resgat.backtest.settings import CostSettings, TradingSettings
from resgat.backtest.tape import open_venue


def cold(job, arguments, minutes, gigabytes=None):
    with tempfile.TemporaryDirectory() as scratch:
        seconds, peak = command([str(part).format(scratch) for part in arguments], NUMBA_CACHE_DIR=scratch)
    met = seconds <= 60 * minutes and peak <= (gigabytes or peak)
    return Result(
        job, f"{duration(seconds)}, {peak:.1f} GB", "", f"{minutes} min" + f", {gigabytes} GB" * bool(gigabytes), met
    )


def backtest(*arguments):
    return [BIN / "resgat", "backtest", *arguments, "--out", "{}/run", "--set", "cache={}/cache"]


def demo():
    yield cold("The demo", backtest("demo"), 3)


def tests():
    yield cold("The tests", [BIN / "pytest"], 5)


def csi500(data):
    yield cold("The preset csi500", backtest("csi500", "--data", data), 20, 4)


def optimizer():
    panel = market(500, 750)
    venue = open_venue(panel, range(250, 750), TradingSettings(), CostSettings())
    scores = np.where(panel.peers, np.random.default_rng(0).standard_normal(panel.close.shape).cumsum(axis=0), np.nan)
    started = time.perf_counter()
    trade(venue, scores[250:], Optimizer(venue, OptimizerSettings()))
    seconds = time.perf_counter() - started
    yield Result("The optimizer, 500 x 500", duration(seconds), "", "1 min", seconds < 60)
