"""The order of the stages, from bars to a PDF."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from resgat.allocation.catalogue import RL
from resgat.backtest.benchmarks import index_nav
from resgat.backtest.loop import thin_days
from resgat.backtest.tape import Venue, market_for, open_venue
from resgat.data.drawing import draw_by_sector
from resgat.data.errors import InputError
from resgat.data.folder import files_of, read_folder
from resgat.data.panel import WITHOUT, Panel, build_panel
from resgat.data.simulation import simulate
from resgat.factors.operators import INPUTS
from resgat.pipeline.cache import Cache, file_key, key_of, versions
from resgat.pipeline.config import NO_MODEL, Config
from resgat.pipeline.evaluation import Evaluation
from resgat.pipeline.loading import Source, load_config
from resgat.pipeline.portfolios import Allocations
from resgat.pipeline.progress import say, stage
from resgat.pipeline.run_folder import Run, choose_folder, plain, staging, write_run
from resgat.pipeline.scoring import OwnModels, Scorer
from resgat.pipeline.signals import external_scores, no_scores
from resgat.reports.document import write_report


def run(
    config: Source = None,
    data: str | Path | None = None,
    out: str | Path | None = None,
    *,
    overrides: Sequence[str] = (),
    predictors: OwnModels | None = None,
) -> Run:
    """Run the pipeline and write its run folder.

    `config` is a preset's name, a TOML file or a mapping, and `overrides` are as `--set` takes them. `predictors`
    adds your own models: for each name, a function that returns a fresh `resgat.models.Predictor`.
    """
    config = load_config(config, data, overrides, list(predictors or {}))
    folder, cache = choose_folder(out, config), Cache(config.cache)
    with stage("Data"):
        panel, data_key = _load_panel(config)
    market = market_for(panel, config.trading)
    if not market.shorts and ("long_short" in config.allocators or (RL in config.allocators and config.rl.shorting)):
        raise InputError(f"The market '{market.name}' allows no short positions. Remove long_short or rl.shorting.")
    for note in panel.notes:
        say(note)

    if config.scores:
        scored = external_scores(panel, config, config.scores)
    elif config.models == [NO_MODEL]:
        scored = no_scores(panel, config)
    else:
        scored = Scorer(panel, data_key, config, cache, predictors or {}).score()
    venue = open_venue(panel, scored.days, config.trading, config.costs)
    notes = scored.notes + _trading_notes(venue)
    for note in notes:
        say(note)

    evaluation = Evaluation(Allocations(venue, scored, data_key, config, cache))
    tables = evaluation.run()
    result = Run(folder, config, plain(evaluation.metrics), tables, evaluation.portfolios)
    manifest = {
        "simulated": config.data is None,
        "market": venue.market.name,
        "stocks": len(panel.symbols),
        "first_date": str(panel.dates[0]),
        "last_date": str(panel.dates[-1]),
        "factors": scored.factors,
        "notes": panel.notes + notes,
        "data_hash": data_key,
        "versions": versions(),
    }
    models = {
        f"{name}/{panel.dates[fold.test.start]}": entry / "model"
        for name, entries in scored.saved.items()
        for fold, entry in zip(scored.folds, entries, strict=True)
    }
    with stage("Report"), staging(folder) as draft:
        write_run(draft, result, manifest, models | evaluation.policies)
        write_report(draft)
    cache.prune(config.cache_gb)
    return result


def _load_panel(config: Config) -> tuple[Panel, str]:
    if config.data is None:
        data, key = simulate(config.simulation).data, key_of(config.simulation)
    else:
        data, key = read_folder(config.data), key_of({file.name: file_key(file) for file in files_of(config.data)})
    if config.draw_sectors:
        data = draw_by_sector(data, config.draw_sectors, config.split.train_start, config.seed)
        key = key_of(key, data.bars["symbol"].unique().sort().to_list())
    panel = build_panel(data)
    last = panel.dates[panel.member.any(axis=1)][-1]
    if last < panel.dates[-1]:  # Days without a universe would pass as days without risk.
        panel = build_panel(replace(data, bars=data.bars.filter(pl.col("date") <= last.item())))
        panel.notes.append(
            f"Every membership ends by {last}, so later bars are left out. Leave a current one's end empty."
        )
    if config.draw_sectors:
        panel.notes[:] = [note for note in panel.notes if note != WITHOUT["members"]]
        panel.notes.append(f"Only these stocks are traded, drawn by seed {config.seed}: {', '.join(panel.symbols)}.")
    for name in sorted(set(panel.extras) & set(INPUTS)):
        panel.notes.append(
            f"The column '{name}' is not used: in formulas that name is a built-in input. Rename it to use it."
        )
    return panel, key


def _trading_notes(venue: Venue) -> list[str]:
    notes = []
    if venue.market.limits and venue.panel.is_st is None:
        notes.append("No is_st or name: ST stocks get the ordinary price limit, so some blocked orders are missed.")
    if venue.dates[0] < np.datetime64(since := venue.market.sale_duty[0].since):
        notes.append(f"Days before {since} pay that date's stamp duty, which is less than was then due.")
    if np.isnan(index_nav(venue)).any() and np.isfinite(venue.panel.benchmark).any():
        notes.append("benchmark.csv does not cover the test: there are no figures against the index.")
    if len(thin := venue.dates[thin_days(venue)]):
        notes.append(f"Hardly any member has a bar on {len(thin)} days, such as {thin[0]}. They are not rebalanced on.")
    return notes
