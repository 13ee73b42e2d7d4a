"""Search a model's settings on purged folds whose labels all end before the first test score."""

from collections.abc import Callable, Mapping
from itertools import product
from typing import Any

import numpy as np

from resgat.core.errors import InputError
from resgat.models.settings import Range, TuningSettings
from resgat.models.splits import Fold, SplitSettings, fold_for

Trial = tuple[dict[str, Any], float]


def tuning_folds(
    dates: np.ndarray, first_day: int, first_score: int, purge_gap: int, split: SplitSettings, settings: TuningSettings
) -> list[Fold]:
    stop = first_score - purge_gap
    starts = range(stop - settings.folds * settings.fold_days, stop, settings.fold_days)
    try:
        return [
            fold_for(range(start, start + settings.fold_days), dates, first_day, purge_gap, split) for start in starts
        ]
    except InputError as error:
        raise InputError(
            "The history before the test is too short to tune on. Lower tuning.folds or fold_days."
        ) from error


def search(
    space: Mapping[str, list | Range], measure: Callable[[list[dict]], list[float]], settings: TuningSettings, seed: int
) -> list[Trial]:
    """Every variant tried, with what `measure` gave it. Higher is better. A grid is measured all at once."""
    if settings.method == "grid":
        grid = [dict(zip(space, values, strict=True)) for values in product(*space.values())]
        return list(zip(grid, measure(grid), strict=True))

    import optuna

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=seed))
    trials = []
    for _ in range(settings.trials):
        trial = study.ask()
        variant = {key: _draw(trial, key, values) for key, values in space.items()}
        trials.append((variant, measure([variant])[0]))
        study.tell(trial, trials[-1][1])
    return trials


def _draw(trial: Any, key: str, values: list | Range) -> Any:
    if isinstance(values, list):
        return values[trial.suggest_categorical(key, range(len(values)))]
    whole = isinstance(values.low, int) and isinstance(values.high, int)
    return (trial.suggest_int if whole else trial.suggest_float)(key, values.low, values.high, log=values.log)
