"""The order of the stages, from bars to a PDF."""

from collections.abc import Sequence
from pathlib import Path

from resgat.allocation.catalogue import RL
from resgat.backtest.tape import market_for, open_venue
from resgat.data.errors import InputError
from resgat.pipeline.cache import Cache, versions
from resgat.pipeline.config import NO_MODEL
from resgat.pipeline.evaluation import Evaluation
from resgat.pipeline.inputs import load_panel, trading_notes
from resgat.pipeline.loading import Source, load_config
from resgat.pipeline.portfolios import Allocations
from resgat.pipeline.progress import say, stage
from resgat.pipeline.run_folder import Run, check_folder, new_folder, plain, staging, write_run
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
    folder, cache = None if out is None else check_folder(out, config), Cache(config.cache)
    with stage("Data"):
        panel, data_key = load_panel(config)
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
    notes = scored.notes + trading_notes(venue)
    for note in notes:
        say(note)

    evaluation = Evaluation(Allocations(venue, scored, data_key, config, cache))
    tables = evaluation.run()
    folder = folder or new_folder()
    result = Run(folder, config, plain(evaluation.metrics), tables, evaluation.portfolios)
    manifest = {
        "simulated": config.data is None,
        "market": venue.market.name,
        "stocks": len(panel.symbols),
        "first_date": str(panel.dates[0]),
        "last_date": str(panel.dates[-1]),
        "factors": scored.factors,
        "notes": panel.notes + notes,
        "findings": [note.stored() for note in panel.notes + notes],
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
