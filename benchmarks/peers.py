"""Our stages beside the fastest peers, on the same inputs and threads."""

import shlex
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import torch

from benchmarks.timing import BIN, Result, best_times, command, ratio
from resgat.backtest.deciles import deciles
from resgat.backtest.exchange import open_exchange
from resgat.backtest.settings import CostSettings, TradingSettings
from resgat.core.threads import cores
from resgat.data import MarketData, SimulationSettings, build_panel, read_bars, simulate
from resgat.factors import FactorSettings, compute, compute_features
from resgat.factors.operators import INPUTS
from resgat.models import GraphAttention
from resgat.pipeline import run
from resgat.reports.stored import StoredRun


def market(stocks, days):
    """Every listed stock is a member, since the peers know no membership."""
    data = simulate(SimulationSettings(stocks=stocks, days=days)).data
    return build_panel(MarketData(data.bars))


def alphas(data=None):
    """On simulated bars or, given a data folder, on its own."""
    from KunQuant.Driver import KunCompilerConfig
    from KunQuant.jit import cfake
    from KunQuant.Op import Builder, Input, Output
    from KunQuant.predefined import Alpha101
    from KunQuant.runner import KunRunner
    from KunQuant.Stage import Function

    names = ["open", "close", "high", "low", "volume", "amount"]
    with (builder := Builder()):
        inputs = Alpha101.AllData(**{name: Input(name) for name in names})
        for alpha in Alpha101.all_alpha:
            Output(alpha(inputs), alpha.__name__)
    layout = KunCompilerConfig(input_layout="TS", output_layout="TS")
    library = cfake.compileit([("alphas", Function(builder.ops), layout)], "alphas", cfake.CppCompilerConfig())
    module, executor = library.getModule("alphas"), KunRunner.createMultiThreadExecutor(cores())
    settings, peer = FactorSettings(sets=["alpha101"]), f"KunQuant's {len(Alpha101.all_alpha)}"
    for size, target in (((512, 1500), 2.5), ((4096, 1000), 3.5)) if data is None else ((None, 3.5),):
        bars = simulate(SimulationSettings(stocks=size[0], days=size[1])).data.bars if size else read_bars(data)
        symbols = bars["symbol"].unique().sort()
        bars = bars.filter(
            pl.col("symbol").is_in(symbols.head(len(symbols) // 8 * 8).implode())
        )  # As its vectors need.
        panel = build_panel(MarketData(bars))
        days, stocks = panel.close.shape
        name = f"{stocks:,} x {days:,}" + ("" if size else ", real bars")
        arrays = {each: INPUTS[each](panel).astype(np.float32) for each in names}
        ours, framed, theirs = best_times(
            partial(compute_features, panel, settings),
            partial(compute, bars),
            partial(KunRunner.runGraph, executor, module, arrays, 0, days),
            repeats=3 if stocks < 2000 else 1,
        )
        yield ratio(f"101 alphas, {name}", ours, peer, theirs, target)
        yield ratio(f"The same through `compute`, frames in and out, {name}", framed, peer, theirs, 2 if size else 3.5)


def attention():
    """Forward and backward on one thread: 101 features, 4 heads of 16. Calls follow one another, as in training."""
    from torch_geometric.nn import DenseGATConv, GATConv

    def passes(layer, *inputs):
        return lambda: layer(*inputs).square().sum().backward()

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    for stocks, peer, target in ((500, GATConv, 100), (500, DenseGATConv, 12), (2000, DenseGATConv, 120)):
        x, linked = torch.randn(stocks, 101), torch.ones(stocks, stocks)
        graph = linked if peer is DenseGATConv else linked.nonzero().T
        ours, theirs = best_times(passes(GraphAttention(101, 16, 4), x), passes(peer(101, 16, 4), x, graph), calls=4)
        yield ratio(f"Attention, {stocks:,} stocks", ours, peer.__name__, theirs, target)
    torch.set_num_threads(threads)


def decile_backtests():
    """Ours ranks the scores and works out limits and fees inside the timing; vectorbt is handed the weights."""
    import pandas as pd
    import vectorbt

    panel = market(500, 1500)
    scores = np.where(panel.in_universe, np.random.default_rng(0).random(panel.close.shape), np.nan)

    def ours():
        return deciles(open_exchange(panel, range(1500), TradingSettings(), CostSettings()), scores)

    weights = [pd.DataFrame(layer.targets.toarray()).shift() for layer in ours()]
    close, price = pd.DataFrame(panel.adjusted("close")), pd.DataFrame(panel.open * panel.adjustment)
    options = {"size_type": "targetpercent", "cash_sharing": True, "call_seq": "auto", "fees": 8e-4, "init_cash": 1e8}

    def theirs():
        return [vectorbt.Portfolio.from_orders(close, size, price=price, **options).value() for size in weights]

    own_time, their_time = best_times(ours, theirs, repeats=5)
    yield ratio("Ten daily deciles, 500 x 1,500", own_time, "vectorbt", their_time, 20)


def qlib(data, workflow):
    """One LightGBM split, tested from 2020, each from the data folder. `workflow` leaves scores.parquet behind."""
    settings = ['models=["lightgbm"]', 'allocators=["dropout"]', 'factors.sets=["alpha101"]', "split.scheme=fixed"]
    with tempfile.TemporaryDirectory() as scratch:
        theirs, their_peak = command([*shlex.split(workflow), data, f"{scratch}/qlib"])
        ours = [BIN / "resgat", "backtest", "csi500", "--data", data, "--out", f"{scratch}/run"]
        ours += [part for setting in settings for part in ("--set", setting)]
        first, _ = command([*ours, "--set", f"cache={scratch}/a"], NUMBA_CACHE_DIR=scratch)
        seconds, peak = command([*ours, "--set", f"cache={scratch}/b"], NUMBA_CACHE_DIR=scratch)
        own_ic = StoredRun(Path(scratch, "run")).metrics["models"]["lightgbm"]["rank_ic"]
        overrides = [f"scores={scratch}/qlib/scores.parquet", 'allocators=["dropout"]', f"cache={scratch}/b"]
        their_ic = run("csi500", data, f"{scratch}/theirs", overrides=overrides).metrics["models"]["external"][
            "rank_ic"
        ]
    yield ratio("CSI 500 to a LightGBM backtest and its PDF", seconds, "Qlib", theirs, 6)
    yield ratio("The same, compiling every kernel first", first, "Qlib", theirs, 4)
    yield Result("Its peak memory", f"{peak:.1f} GB", f"Qlib: {their_peak:.1f} GB", "less", peak < their_peak)
    yield Result(
        "Its Rank IC", f"{own_ic:.4f}", f"Qlib: {their_ic:.4f}", "at most 0.005 less", own_ic >= their_ic - 0.005
    )
