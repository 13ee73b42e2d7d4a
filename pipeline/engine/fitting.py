"""Fit one model on one fold, here or on a node of a cluster."""

import json
from pathlib import Path
from threading import Lock
from typing import NamedTuple

import numpy as np

from resgat.core.settings import Settings
from resgat.models.catalogue import find_model
from resgat.models.samples import Dataset, StoredPredictor
from resgat.models.splits import Fold

_building = Lock()  # Two threads must not import torch at once.


class Task(NamedTuple):
    name: str
    settings: Settings | None
    seed: int
    fold: Fold
    start: Path | None


def load_predictor(
    name: str, settings: Settings | None, factors: int, seed: int, saved: Path | None
) -> StoredPredictor:
    with _building:
        predictor = find_model(name).build(settings, factors, seed)
        if saved:
            predictor.load(saved)
    return predictor


def fit_fold(dataset: Dataset, task: Task, folder: Path) -> None:
    """Write the fitted model and its scores."""
    names, settings = dataset.features.names, task.settings
    predictor = load_predictor(task.name, settings, len(names), task.seed, task.start)
    dataset.fit(predictor, task.fold)
    np.save(folder / "scores.npy", dataset.score(predictor, task.fold.test))
    (folder / "model").mkdir()
    predictor.save(folder / "model")
    description = {"factors": names, "settings": settings and settings.model_dump(mode="json")}
    (folder / "model" / "model.json").write_text(json.dumps(description), encoding="utf-8")
