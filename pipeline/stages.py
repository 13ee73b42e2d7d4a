"""The order of the stages, from bars to a PDF."""

import shutil
from collections.abc import Mapping, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from uuid import uuid4

import polars as pl

from resgat.allocation.catalogue import RL
from resgat.backtest.portfolio import Portfolio
from resgat.backtest.tape import market_for, open_venue
from resgat.data.errors import InputError
from resgat.pipeline.cache import Cache, code_key, file_key, key_of, versions
from resgat.pipeline.config import NO_MODEL, Config
from resgat.pipeline.evaluation import Evaluation
from resgat.pipeline.inputs import data_key, load_panel, trading_notes
from resgat.pipeline.loading import Source, load_config
from resgat.pipeline.portfolios import Allocations
from resgat.pipeline.progress import say, stage
from resgat.pipeline.run_folder import (
    PACKAGES,
    Deferred,
    Run,
    check_folder,
    new_folder,
    staging,
    write_folder,
    write_run,
)
from resgat.pipeline.scoring import OwnModels, Scorer
from resgat.pipeline.signals import external_scores, no_scores
from resgat.reports.derived import derived_tables
from resgat.reports.stored import BACKTEST, StoredRun


class _Results(NamedTuple):
    portfolios: dict[str, Portfolio]
    metrics: dict[str, Any]
    tables: dict[str, pl.DataFrame]
    manifest: dict[str, Any]
    models: dict[str, Path]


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
    settings = load_config(config, data, overrides, list(predictors or {}))
    folder, store = None if out is None else check_folder(out, settings.scores, BACKTEST), Cache(settings.cache)
    key = data_key(settings)
    files = [file_key(file) for file in (settings.scores, settings.network.edges) if file and file.is_file()]
    # Nothing tells whether a user's model has changed, so a run with one is never found again.
    whole = key_of(key, settings, files, code_key(*PACKAGES, "reports"), predictors and uuid4().hex)

    def evaluate() -> _Results:
        if data_key(settings) != key:
            raise InputError(f"{settings.data} has changed since this run. Run it again.")
        return _evaluate(settings, key, store, predictors or {})

    if store.place("run", whole).is_dir():
        finished = store.entry("run", whole, lambda _: None)
        for note in StoredRun(finished).about["notes"]:
            say(note)
        tables = {file.stem: pl.read_parquet(file, glob=False) for file in finished.glob("*.parquet")}
        portfolios: Mapping[str, Portfolio] = Deferred(lambda: evaluate().portfolios)
    else:
        results = _evaluate(settings, key, store, predictors or {})
        finished = store.entry("run", whole, partial(_write, settings, results))
        tables, portfolios = results.tables, results.portfolios
    with staging(folder := folder or new_folder()) as draft:
        shutil.copytree(finished, draft, dirs_exist_ok=True)
    metrics = StoredRun(finished).metrics
    if not isinstance(portfolios, Deferred):
        store.prune(settings.cache_gb)
    return Run(folder, settings, metrics, tables, portfolios)


def _write(config: Config, results: _Results, folder: Path) -> None:
    with stage("Report"):
        write_run(folder, config, results.metrics, results.tables, results.manifest, results.models)
        results.tables.update(derived := derived_tables(StoredRun(folder)))
        write_folder(folder, config, derived, results.manifest)
        write_report(folder)


def write_report(folder: Path) -> None:
    from resgat.reports import document  # A rerun draws nothing, and matplotlib is slow to import.

    document.write_report(folder)


def _evaluate(config: Config, key: str, store: Cache, predictors: OwnModels) -> _Results:
    with stage("Data"):
        panel = load_panel(config)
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
        with closing(Scorer(panel, key, config, store, predictors)) as scorer:
            scored = scorer.score()
    venue = open_venue(panel, scored.days, config.trading, config.costs)
    notes = scored.notes + trading_notes(venue)
    for note in notes:
        say(note)

    evaluation = Evaluation(Allocations(venue, scored, key, config, store))
    tables = evaluation.run()
    manifest = {
        "simulated": config.data is None,
        "market": venue.market.name,
        "index": panel.index,
        "stocks": len(panel.symbols),
        "first_date": str(panel.dates[0]),
        "last_date": str(panel.dates[-1]),
        "factors": scored.factors,
        "notes": panel.notes + notes,
        "findings": [note.stored() for note in panel.notes + notes],
        "data_hash": key,
        "versions": versions(),
    }
    models = {
        f"{name}/{panel.dates[fold.test.start]}": entry / "model"
        for name, entries in scored.saved.items()
        for fold, entry in zip(scored.folds, entries, strict=True)
    }
    return _Results(evaluation.portfolios, evaluation.metrics, tables, manifest, models | evaluation.policies)
