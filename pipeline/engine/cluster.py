"""Fit folds on a Ray cluster. Workers share no disk with us: all travels through Ray's object store.

The features are put there once, in blocks. A node fetches a block when its first task needs it, and keeps it.
"""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from resgat.core.errors import InputError
from resgat.core.files import Files, pack, unpack
from resgat.core.threads import share
from resgat.factors.stored import loaded
from resgat.models.samples import Dataset
from resgat.pipeline.engine.fitting import Task, fit_fold
from resgat.pipeline.ray_cluster import RETRIES, joined

BLOCK_BYTES = 64 << 20


@contextmanager
def cluster(address: str, dataset: Dataset) -> Iterator[Callable[[Task, Path], None]]:
    """A function that does `fit_fold`'s work on some node. Ray runs it again if its worker dies."""
    with joined(address) as ray:
        features = dataset.features
        step = max(BLOCK_BYTES // features.values[0].nbytes, 1)
        blocks = [ray.put(loaded(features.values[row : row + step])) for row in range(0, len(features.day), step)]
        rest = ray.put(replace(dataset, features=replace(features, values=np.empty(0))))
        remote = ray.remote(num_cpus=1, max_retries=RETRIES)(_fit)

        def fit(task: Task, folder: Path) -> None:
            days = [task.fold.train.start - getattr(task.settings, "lookback", 0), task.fold.test.stop]
            first, last = np.searchsorted(features.day, days) // step
            files = {f"start/{name}": content for name, content in pack(task.start).items()} if task.start else {}
            if (edges := getattr(task.settings, "edges", None)) and edges.is_file():
                files["edges"] = edges.read_bytes()
            try:
                fitting = remote.options(num_gpus=gpus_for(task, ray.cluster_resources()))
                unpack(ray.get(fitting.remote(task, files, rest, first * step, *blocks[first : last + 1])), folder)
            except ray.exceptions.RayTaskError as error:
                raise error.cause if isinstance(error.cause, InputError) else error from None
            except ray.exceptions.RayError as error:
                raise InputError(
                    f"cluster: {task.name} failed ({error}). Run again: finished folds are kept."
                ) from None

        yield fit


def gpus_for(task: Task, resources: dict[str, float]) -> int:
    """Ray shows a task only the GPUs that it asks for. Asking for none would put every fold on a node's first."""
    return int(resources.get("GPU", 0) > 0 and getattr(task.settings, "device", "cpu") != "cpu")


def _fit(task: Task, files: Files, dataset: Dataset, first_row: int, *blocks: np.ndarray) -> Files:
    share.set(1)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        unpack(files, root := Path(scratch))
        settings: Any = task.settings
        task = task._replace(start=task.start and root / "start")
        task = task._replace(settings=settings.changed(edges=root / "edges")) if "edges" in files else task
        # The file has every row's place, but only these blocks are written, and only they take up the disk.
        features, row_bytes = dataset.features, blocks[0][0].nbytes
        with (root / "values").open("wb") as file:
            file.seek(first_row * row_bytes)
            file.writelines(block.data for block in blocks)
            file.truncate(len(features.day) * row_bytes)
        values = np.memmap(root / "values", np.float32, "c", shape=(len(features.day), len(features.names)))
        (root / "entry").mkdir()
        fit_fold(replace(dataset, features=replace(features, values=values)), task, root / "entry")
        return pack(root / "entry")
