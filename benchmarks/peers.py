"""Our stages beside the fastest peers, on the same inputs and threads."""

import numpy as np
import torch

from benchmarks.timing import best_times, ratio
from resgat.backtest.deciles import deciles
from resgat.backtest.settings import CostSettings, TradingSettings
from resgat.backtest.tape import open_venue
from resgat.data import SimulationSettings, build_panel, simulate
from resgat.data.threads import cores
from resgat.factors.features import FactorSettings, compute_features
from resgat.factors.operators import INPUTS
from resgat.factors.preprocessing import Drop, Fill, Neutralise, Normalise, Winsorise, preprocess
from resgat.models import GraphAttention


def market(stocks, days):
    """Every listed stock is a member, since the peers know no membership."""
    data = simulate(SimulationSettings(stocks=stocks, days=days)).data
    return build_panel(type(data)(data.bars))


def alphas():
    from KunQuant.Driver import KunCompilerConfig
    from KunQuant.jit import cfake
    from KunQuant.Op import Builder, Input, Output
    from KunQuant.predefined import Alpha101
    from KunQuant.runner import KunRunner
    from KunQuant.Stage import Function

    panel, names = market(512, 1500), ["open", "close", "high", "low", "volume", "amount"]
    with (builder := Builder()):
        inputs = Alpha101.AllData(**{name: Input(name) for name in names})
        for alpha in Alpha101.all_alpha:
            Output(alpha(inputs), alpha.__name__)
    layout = KunCompilerConfig(input_layout="TS", output_layout="TS")
    library = cfake.compileit([("alphas", Function(builder.ops), layout)], "alphas", cfake.CppCompilerConfig())
    module, executor = library.getModule("alphas"), KunRunner.createMultiThreadExecutor(cores())
    arrays = {name: INPUTS[name](panel).astype(np.float32) for name in names}

    settings = FactorSettings(sets=["alpha101"], alpha_windows=[1])
    features, steps = compute_features(panel, settings), [Drop(), Winsorise(), Fill(), Neutralise(), Normalise()]
    raw = features.values.copy()

    def clean():
        features.values[:] = raw
        preprocess(features, panel, steps)

    ours, theirs, cleaning = best_times(
        lambda: compute_features(panel, settings), lambda: KunRunner.runGraph(executor, module, arrays, 0, 1500), clean
    )
    yield ratio("101 alphas, 512 x 1,500", ours, f"KunQuant's {len(Alpha101.all_alpha)}", theirs, 2)
    yield ratio("Five preprocessing steps on them", cleaning, "our alphas", ours, 1)


def attention():
    """Forward and backward on one thread: 101 features, 4 heads of 16."""
    from torch_geometric.nn import DenseGATConv, GATConv

    def passes(layer, *inputs):
        return lambda: layer(*inputs).square().sum().backward()

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    for stocks, peer, target in ((500, GATConv, 30), (500, DenseGATConv, 4), (2000, DenseGATConv, 40)):
        x, linked = torch.randn(stocks, 101), torch.ones(stocks, stocks)
        graph = linked if peer is DenseGATConv else linked.nonzero().T
        ours, theirs = best_times(passes(GraphAttention(101, 16, 4), x), passes(peer(101, 16, 4), x, graph), repeats=7)
        yield ratio(f"Attention, {stocks:,} stocks", ours, peer.__name__, theirs, target)
    torch.set_num_threads(threads)


def decile_backtests():
    """Ours ranks the scores and works out limits and fees inside the timing; vectorbt is handed the weights."""
    import pandas as pd
    import vectorbt

    panel = market(500, 1500)
    scores = np.where(panel.peers, np.random.default_rng(0).random(panel.close.shape), np.nan)

    def ours():
        return deciles(open_venue(panel, range(1500), TradingSettings(), CostSettings()), scores)

    weights = [pd.DataFrame(layer.targets.toarray()).shift() for layer in ours()]
    close, price = pd.DataFrame(panel.adjusted("close")), pd.DataFrame(panel.open * panel.adjustment)
    options = {"size_type": "targetpercent", "cash_sharing": True, "call_seq": "auto", "fees": 8e-4, "init_cash": 1e8}

    def theirs():
        return [vectorbt.Portfolio.from_orders(close, size, price=price, **options).value() for size in weights]

    own_time, their_time = best_times(ours, theirs)
    yield ratio("Ten daily deciles, 500 x 1,500", own_time, "vectorbt", their_time, 10)
