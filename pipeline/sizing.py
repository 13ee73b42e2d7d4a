"""Refuse at the start a job that cannot fit."""

import shutil
from pathlib import Path

from resgat.core.errors import InputError
from resgat.core.hardware import memory_bytes
from resgat.core.threads import cores
from resgat.data.panel import require_size
from resgat.factors.stored import block_days
from resgat.pipeline.config.schema import Config

# Bytes, fitted to measured runs: docs/speed.md.
LIBRARIES, PANEL_CELL, TESTED_CELL, MODEL_CELL, ENGINE_CELL = 0.7e9, 220, 200, 70, 700


def memory_needed(config: Config, days: int, stocks: int, factors: int) -> float:
    """Computing factors, training and evaluating come one after another, each beside the panel."""
    computing = min(block_days(stocks), days) * stocks * (4 * factors + ENGINE_CELL)
    span = min(config.split.window_days, days) if config.split.scheme == "rolling" else days
    steps = [getattr(config, name).day_step for name in ("lightgbm", "xgboost") if name in config.model_names]
    training = cores() * span * stocks * (factors + 30) / min(steps) if steps else 0
    tested = max(days - config.split.history_days, 0) * stocks
    evaluating = tested * (TESTED_CELL + MODEL_CELL * len(config.model_names))
    return LIBRARIES + days * stocks * PANEL_CELL + max(computing, training, evaluating)


def require_memory(config: Config, days: int, stocks: int, factors: int) -> None:
    needed, there = memory_needed(config, days, stocks, factors) / 1e9, config.memory_gb or memory_bytes() / 1e9
    if needed > there:
        raise InputError(
            f"{days:,} days x {stocks:,} stocks need about {needed:.1f} GB of memory, and there are {there:.1f}. Use "
            "fewer stocks, days or models, or set memory_gb to try it anyway."
        )


def require_panel(days: int, stocks: int) -> None:
    """Refuse data that no config could run on."""
    require_size(days, stocks)
    needed, there = (LIBRARIES + days * stocks * PANEL_CELL) / 1e9, memory_bytes() / 1e9
    if needed > there:
        raise InputError(
            f"{days:,} days x {stocks:,} stocks need about {needed:.1f} GB of memory, and there are {there:.1f}. Use "
            "fewer stocks or days."
        )


def require_disk(folder: Path, needed: int) -> None:
    free = shutil.disk_usage(next(place for place in (folder, *folder.parents) if place.exists())).free
    if needed > free:
        raise InputError(
            f"The features need {needed / 1e9:.1f} GB in {folder}, where {free / 1e9:.1f} are free. Make room, or set "
            "cache to another disk."
        )
