"""Features on disk. They are written and read by blocks of days, so that memory does not grow with the history."""

import json
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path

import numpy as np

from resgat.data.panel import Panel, worth_keeping
from resgat.factors.features import FactorSettings, Features, compute_features, feature_rows, panel_factors
from resgat.factors.preprocessing import Step, preprocess

BLOCK_CELLS, MIN_BLOCK_DAYS = 1_250_000, 120
KEYS = ["day", "stock", "trainable"]


def block_days(stocks: int) -> int:
    return max(BLOCK_CELLS // stocks, MIN_BLOCK_DAYS)


def write_features(panel: Panel, settings: FactorSettings, steps: Sequence[Step], folder: Path) -> None:
    panel = panel.only(columns := worth_keeping(panel.member))  # Others shape no cross-section.
    names, (day, stock) = list(panel_factors(settings, panel)), feature_rows(panel, range(len(panel.dates)))
    streamed = list(takewhile(lambda step: not step.through_time, steps))
    trainable, span = [], len(panel.dates) - panel.first_day
    length = -(-span // -(-span // block_days(len(panel.symbols))))
    scratch = np.empty(length * int(panel.in_universe.sum(axis=1).max()) * len(names), np.float32)
    with (folder / "values.npy").open("wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": (len(day), len(names))}
        np.lib.format.write_array_header_1_0(file, header)
        for start in range(panel.first_day, len(panel.dates), length):
            days = range(start, min(start + length, len(panel.dates)))
            block = compute_features(panel, settings, days, scratch)
            preprocess(block, panel, streamed, finish=len(streamed) == len(steps))
            for rows in block.days:
                file.write(np.ascontiguousarray(block.values[rows]).data)
            trainable.append(block.trainable)
    keys = day, stock, np.concatenate(trainable)
    if len(streamed) < len(steps):  # A step through time needs each stock's whole history, and gets it from the file.
        preprocess(
            Features(names, np.load(folder / "values.npy", mmap_mode="r+"), *keys), panel, steps[len(streamed) :]
        )
    for name, values in zip(KEYS, (day, columns[stock].astype(stock.dtype), keys[2]), strict=True):
        np.save(folder / f"{name}.npy", values)
    (folder / "names.json").write_text(json.dumps(names), encoding="utf-8")


def open_features(folder: Path) -> Features:
    names, values = json.loads((folder / "names.json").read_bytes()), np.load(folder / "values.npy", mmap_mode="c")
    return Features(names, values, *(np.load(folder / f"{name}.npy") for name in KEYS))


def loaded(rows: np.ndarray) -> np.ndarray:
    """Adjacent rows of the features. From a file they are read, since mapped pages would pile up in the process."""
    whole = rows
    while isinstance(whole.base, np.memmap):
        whole = whole.base
    if not isinstance(whole, np.memmap) or not whole.filename:
        return rows
    offset = whole.offset + rows.ctypes.data - whole.ctypes.data
    return np.fromfile(whole.filename, rows.dtype, rows.size, offset=offset).reshape(rows.shape)
