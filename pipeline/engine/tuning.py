"""Try a model's variants before the test, and judge each by the net excess return of its portfolio."""

import json
from typing import Any

import numpy as np

from resgat.backtest.analysis import annual_excess
from resgat.backtest.exchange import open_exchange
from resgat.factors.statistics import daily_ic, known_mean
from resgat.models.catalogue import find_model
from resgat.models.labels import ic_returns
from resgat.models.tuning import search, tuning_folds
from resgat.pipeline.engine.trader import Trader
from resgat.pipeline.engine.training import Training, Walk, read_scores


def tune(training: Training, name: str, first_score: int) -> list[dict[str, Any]]:
    """A row of the table `tuning` for each variant. There are none unless the model's section has a space."""
    config, panel, model = training.config, training.panel, find_model(name)
    settings, space = model.settings(config), config.tuning.space.get(model.section or "", {})
    space = {key: values for key, values in space.items() if not (key == "graph" and model.graph)}
    if not space or settings is None:
        return []
    folds = tuning_folds(panel.dates, panel.first_day, first_score, config.label.purge_gap, config.split, config.tuning)
    days = range(folds[0].test.start, folds[-1].test.stop)
    exchange = open_exchange(training.trading, days, config.trading, config.costs)
    returns = ic_returns(panel, config.resolved_label)[days]
    rank_ics: list[float] = []
    allocator = config.headline_allocator if config.headline_allocator in config.allocators else config.allocators[0]
    allocator = config.with_bases(allocator)[-1]  # One that builds on another would need a history of its own.

    def measure(variants: list[dict[str, Any]]) -> list[float]:
        walks = [Walk(name, settings.changed(**variant), folds) for variant in variants]
        fitted = training.entries(f"Tuning {name}", walks)
        found = [np.where(exchange.quotes.member, read_scores(entries), np.nan) for entries in fitted]
        rank_ics.extend(known_mean(daily_ic(scores, returns)[1]) for scores in found)
        return [annual_excess(Trader(config, allocator, len(panel.symbols)).backtest(exchange, s)) for s in found]

    trials = search(space, measure, config.tuning, config.seed)
    best = max(trials, key=lambda trial: trial[1])
    return [
        {"model": name, "settings": json.dumps(trial[0]), "rank_ic": rank_ic}
        | {"annual_excess": trial[1], "chosen": trial is best}
        for trial, rank_ic in zip(trials, rank_ics, strict=True)
    ]
