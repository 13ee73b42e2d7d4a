"""The order of the stages, from bars to a PDF."""

import shutil
from collections.abc import Mapping, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np
import polars as pl

from resgat.backtest.exchange import market_for, open_exchange
from resgat.backtest.portfolio import Portfolio
from resgat.core.arguments import expect
from resgat.core.errors import InputError
from resgat.data.mandate import Panels
from resgat.data.panel import worth_keeping
from resgat.data.universes import ALL
from resgat.factors.features import formula_texts
from resgat.factors.formula_sets import refuse_seen_days
from resgat.models.catalogue import MODULES
from resgat.models.scored import Scored
from resgat.models.splits import scored_days
from resgat.pipeline.backtest.evaluation import Evaluation
from resgat.pipeline.backtest.external import external_scores, no_scores
from resgat.pipeline.backtest.portfolios import Allocations
from resgat.pipeline.backtest.results import Results
from resgat.pipeline.cache import Cache, code_key, file_key, key_of
from resgat.pipeline.config.loading import Data, Source, input_files, load_config
from resgat.pipeline.config.schema import NO_MODEL, Config
from resgat.pipeline.engine.scorer import Scorer
from resgat.pipeline.engine.training import OwnModels, Training
from resgat.pipeline.inputs import data_key, describe, load_panels, require_benchmark, trading_notes
from resgat.pipeline.progress import say, stage
from resgat.pipeline.run_folder import Deferred, Run, Tables, check_folder, new_folder, staging, write_folder
from resgat.reports.backtest.derived import derived_tables
from resgat.reports.render.assets import ASSETS
from resgat.reports.run_format import BACKTEST, Manifest
from resgat.reports.stored import StoredRun


def run(
    config: Source = None,
    data: Data = None,
    out: str | Path | None = None,
    *,
    overrides: Sequence[str] = (),
    predictors: OwnModels | None = None,
    scores: Any = None,
) -> Run:
    """Run a backtest, from bars to a PDF, and write its run folder.

    Args:
        config: A preset's name, a TOML file or a mapping. By default `default`, or without data `demo`.
        data: A data folder, a pandas or polars frame of bars, or frames by the names of a folder's tables, as in
            `{"bars": bars, "members": members}`. Without any, the simulated market.
        out: The folder to write. By default a new one under `runs/`.
        overrides: Settings, each as `--set` takes it.
        predictors: Your own models: for each name, a function that returns a fresh `resgat.models.Predictor`.
        scores: A frame or a file of `date, symbol, score`, to backtest in place of any training.

    Example:
        result = run({"models": ["ridge"]}, "my_data", overrides=["trading.capital=1e7"])
        result.metrics["portfolios"]["ridge/optimizer"]["annual_excess"]
    """
    expect("predictors", predictors, Mapping | None, 'your models by name, as in {"mine": MyModel}')
    own = predictors or {}
    settings = load_config(config, data, overrides, list(own), scores)
    folder, cache = None if out is None else check_folder(out, settings.scores, BACKTEST), Cache(settings.cache)
    key = data_key(settings)
    run_key = _run_key(settings, key, own)

    def evaluate_again() -> Mapping[str, Portfolio]:
        if data_key(settings) != key:
            raise InputError(f"{settings.data} has changed since this run. Run it again.")
        return replay(settings, tables["nav"])

    if cache.place("run", run_key).is_dir():
        finished = cache.entry("run", run_key, lambda _: None)
        for note in StoredRun(finished).about["notes"]:
            say(note)
        portfolios: Mapping[str, Portfolio] = Deferred(evaluate_again)
    else:
        results, manifest = _evaluate(settings, key, cache, own)
        finished = cache.entry("run", run_key, partial(_write, settings, results, manifest))
        portfolios = results.portfolios
        del results
    with staging(folder := folder or new_folder()) as draft:
        shutil.copytree(finished, draft, dirs_exist_ok=True)
    metrics, tables = StoredRun(finished).metrics, Tables(finished.glob("*.parquet"))
    if not isinstance(portfolios, Deferred):
        cache.prune(settings.cache_gb, input_files(settings))
    return Run(folder, settings, tables, metrics, portfolios)


def replay(config: Config, nav: pl.DataFrame) -> Mapping[str, Portfolio]:
    """The portfolios of a finished run, whose NAVs they must repeat."""
    portfolios = _evaluate(config, data_key(config), Cache(config.cache), {})[0].portfolios
    for (name,), stored in nav.group_by("portfolio"):
        again = portfolios[name].nav if name in portfolios else np.empty(0)
        if len(again) != stored.height or not np.allclose(again, stored["nav"], rtol=1e-9, equal_nan=True):
            raise InputError(f"Replayed, {name} differs from this run's: the data or resgat has changed. Run it again.")
    return portfolios


def write_report(folder: Path) -> None:
    from resgat.reports.backtest import pages  # A rerun draws nothing, and matplotlib is slow to import.

    pages.write_report(folder)


def _run_key(config: Config, data_key: str, own: OwnModels) -> str:
    if own:  # Nothing tells whether a user's model has changed, so a run with one is never found again.
        return uuid4().hex
    files = [
        file_key(file)
        for file in (config.scores, config.network.edges, config.universe.exclude, *ASSETS)
        if file and file.is_file()
    ]
    return key_of(data_key, config, formula_texts(config.factors), files, code_key(__name__, *MODULES))


def _write(config: Config, results: Results, manifest: Manifest, folder: Path) -> None:
    with stage("Report"):
        for place, source in results.models.items():
            shutil.copytree(source, folder / "models" / place)
        write_folder(folder, config, results.tables(), manifest, results.metrics)
        write_folder(folder, config, derived_tables(StoredRun(folder)), manifest)
        write_report(folder)


def _evaluate(config: Config, key: str, cache: Cache, own: OwnModels) -> tuple[Results, Manifest]:
    with stage("Data"):
        panels = load_panels(config)
    panel = panels.trading
    for note in panel.notes:
        say(note)
    allocations, scored = score(panels, config, key, cache, own)
    notes = scored.notes + trading_notes(allocations.exchange)
    for note in notes:
        say(note)

    results = Evaluation(allocations, panels.research, scored).run()
    facts: Manifest = {"kind": BACKTEST, "market": allocations.exchange.market.name, "index": panel.index}
    facts |= {"factors": scored.factors, "benchmark": panel.benchmark_name, "weighting": panel.weighting}
    facts |= {"trained_on": config.universe.train or list(panel.universes) or [ALL]}
    return results, facts | describe(panel, config, panel.notes + notes)


def score(panels: Panels, config: Config, key: str, cache: Cache, own: OwnModels) -> tuple[Allocations, Scored]:
    """Every model's scores, and the market in which to trade them. No portfolio is made until it is asked for."""
    panel = panels.trading
    market = market_for(panel, config.trading)
    if not market.shorts and (shorting := [name for name in config.allocators if config.section(name).shorts]):
        raise InputError(f"The market '{market.name}' allows no short positions, which '{shorting[0]}' is set to take.")
    if config.scores:
        scored = external_scores(panel, config, config.scores)
    elif config.models == [NO_MODEL]:
        scored = no_scores(panel, config)
    else:
        with closing(Training(panels, lambda: key, config, cache, own)) as training:
            scored = _model_scores(training)
    require_benchmark(panel, scored.days)
    assert panel.benchmark_weights is not None
    stocks = worth_keeping(panel.member | (panel.benchmark_weights != 0))  # No other can matter.
    exchange = open_exchange(panel.only(stocks), scored.days, config.trading, config.costs)
    return Allocations(exchange, scored.only(stocks), key, config, cache), scored


def _model_scores(training: Training) -> Scored:
    config, panel = training.config, training.panel
    scorer, days = (
        Scorer(config, training.own),
        scored_days(panel.dates, panel.first_day, config.split, training.trading.first_day),
    )
    require_benchmark(training.trading, days)
    refuse_seen_days(config.factors.sets, panel.dates[days.start + 1].item())
    trials = scorer.begin(training, days.start, panel.dates[days.start + 1].item())
    scored = scorer.advance(training, days)
    wanted = max(config.section(name).earlier_days for name in config.allocators)
    scored.trials, scored.earlier = trials, scorer.earlier_scores(training, days.start, wanted)
    return scored
