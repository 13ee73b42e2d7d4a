"""The order of the stages, from bars to a PDF."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from resgat.backtest.benchmarks import index_nav
from resgat.backtest.tape import Venue, open_venue
from resgat.data.errors import InputError
from resgat.data.folder import files_of, read_folder
from resgat.data.panel import Panel, build_panel
from resgat.data.simulation import simulate
from resgat.pipeline.cache import Cache, file_key, key_of, versions
from resgat.pipeline.config import Config
from resgat.pipeline.evaluation import Evaluation
from resgat.pipeline.loading import Source, load_config
from resgat.pipeline.progress import say, stage
from resgat.pipeline.run_folder import Run, choose_folder, plain, staging, write_run
from resgat.pipeline.scoring import ExternalScorer, OwnModels, Scorer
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

    scorer = (
        ExternalScorer(panel, config, config.scores)
        if config.scores
        else Scorer(panel, data_key, config, cache, predictors or {})
    )
    venue = open_venue(panel, scorer.days, config.trading, config.costs)
    if "long_short" in config.allocators and not venue.market.shorts:
        raise InputError(
            f"allocators: the market '{venue.market.name}' allows no short positions. Remove 'long_short'."
        )
    notes = panel.notes + _trading_notes(venue)
    for note in notes:
        say(note)
    scored = scorer.score()

    evaluation = Evaluation(venue, scored, data_key, config, cache)
    tables = evaluation.run()
    result = Run(folder, config, plain(evaluation.metrics), tables, evaluation.portfolios)
    manifest = {
        "simulated": config.data is None,
        "market": venue.market.name,
        "stocks": len(panel.symbols),
        "first_date": str(panel.dates[0]),
        "last_date": str(panel.dates[-1]),
        "factors": scored.factors,
        "notes": notes,
        "data_hash": data_key,
        "versions": versions(),
    }
    models = {
        f"{name}/{panel.dates[fold.test.start]}": entry / "model"
        for name, entries in scored.saved.items()
        for fold, entry in zip(scored.folds, entries, strict=True)
    }
    with stage("Report"), staging(folder) as draft:
        write_run(draft, result, manifest, models)
        write_report(draft)
    cache.prune(config.cache_gb)
    return result


def _load_panel(config: Config) -> tuple[Panel, str]:
    if config.data is None:
        return build_panel(simulate(config.simulation).data), key_of(config.simulation)
    panel = build_panel(read_folder(config.data))
    return panel, key_of({file.name: file_key(file) for file in files_of(config.data)})


def _trading_notes(venue: Venue) -> list[str]:
    notes = []
    if venue.market.limits and venue.panel.is_st is None:
        notes.append("No is_st or name: ST stocks get the ordinary price limit, so some blocked orders are missed.")
    if venue.dates[0] < np.datetime64(since := venue.market.sale_duty[0].since):
        notes.append(f"Days before {since} pay that date's stamp duty, which is less than was then due.")
    if np.isnan(index_nav(venue)).any() and np.isfinite(venue.panel.benchmark).any():
        notes.append("benchmark.csv does not cover the test: there are no figures against the index.")
    return notes
