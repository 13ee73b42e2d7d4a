"""What a run records about `rl`: every seed beside the simple rules, and the course of its training."""

import json

import polars as pl

from resgat.allocation.rl.allocator import CURVES, POLICIES
from resgat.backtest import analysis, statistics
from resgat.pipeline.backtest.portfolios import Allocations
from resgat.pipeline.backtest.results import Results
from resgat.pipeline.config.schema import NO_MODEL

RL = "rl"
RIVALS = ["equal", "top", "buffer", "optimizer"]
CHECKPOINT = pl.Schema(
    {"fold": pl.String, "update": pl.Int64} | dict.fromkeys(["train_reward", "valid_gain", "valid_t"], pl.Float64)
)


def record_reinforcement(allocations: Allocations, model: str, results: Results) -> None:
    config, dates = allocations.config, allocations.exchange.dates
    if RL not in config.allocators:
        return
    settings = config.section(RL)
    runs = {config.seed + n: allocations.of(model, RL, n) for n in range(settings.seeds)}
    rivals = ["equal"] if model == NO_MODEL else RIVALS  # Without scores, the others would pick by symbol.
    rules = {name: allocations.of(model, name) for name in [*rivals, settings.start]}
    first = runs[config.seed]
    results.models[f"{model}/{RL}"] = first.folder / POLICIES
    for seed, run in runs.items():
        curves = pl.DataFrame(json.loads((run.folder / CURVES).read_bytes()), CHECKPOINT)
        results.add("rl_learning", curves.with_columns(pl.col("fold").str.to_date(), seed=seed), model=model)
    comparison = {}
    for name, (portfolio, outcomes, _) in ({f"rl, seed {seed}": run for seed, run in runs.items()} | rules).items():
        comparison[name] = analysis.brief(portfolio) | ({} if name in rules else outcomes)
        results.add("rl_nav", pl.DataFrame({"date": dates, "nav": portfolio.nav}), model=model, policy=name)
    differences = {
        name: statistics.growth_gap(first.portfolio.returns, rule.portfolio.returns, statistics.periods_a_year(dates))
        for name, rule in rules.items()
    }
    results.metrics["portfolios"][f"{model}/{RL}"] |= {"comparison": comparison, "differences": differences}
