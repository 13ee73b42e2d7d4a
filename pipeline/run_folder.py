"""A finished run, and how it is stored."""

import json
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

import polars as pl
from pydantic_core import to_json

from resgat.backtest.portfolio import Portfolio
from resgat.data.errors import InputError
from resgat.pipeline.config import Config
from resgat.pipeline.writing import as_toml

FORMAT = 1
MANIFEST = "run.json"
TABLES = [
    *("scores", "weights", "fills", "nav", "ic", "deciles", "holdings", "cash", "blocked", "events"),
    *("periods", "drawdowns", "folds", "tuning", "ensemble"),
]
FILES = ["config.toml", "report.pdf", "models", *(f"{table}.parquet" for table in TABLES), "metrics.json"]


@dataclass(frozen=True)
class Run:
    folder: Path
    config: Config
    metrics: dict[str, Any]
    tables: dict[str, pl.DataFrame]
    """Every table of the run folder, by its name there."""
    portfolios: dict[str, Portfolio]

    @property
    def scores(self) -> pl.DataFrame:
        return self.tables["scores"]

    @property
    def weights(self) -> pl.DataFrame:
        return self.tables["weights"]

    @property
    def fills(self) -> pl.DataFrame:
        return self.tables["fills"]

    @property
    def nav(self) -> pl.DataFrame:
        return self.tables["nav"]


def choose_folder(out: str | Path | None, config: Config) -> Path:
    """Where the run will go. An earlier run there is replaced; a file of the user's never is."""
    if out is None:
        stem = f"runs/{time.strftime('%Y%m%d-%H%M%S')}"
        return next(folder for n in count() if not (folder := Path(stem + f"-{n}" * bool(n))).exists())
    folder = Path(out).expanduser()
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Give a folder for the run.")
    taken = [path for name in (MANIFEST, *FILES) if (path := folder / name).exists()]
    if taken and not _holds_run(folder):
        raise InputError(f"{taken[0]} is not part of a run and would be overwritten. Give another folder.")
    if config.scores in [path.resolve() for path in taken]:
        raise InputError(f"{config.scores} would be overwritten by this run. Give another folder.")
    return folder


@contextmanager
def staging(folder: Path) -> Iterator[Path]:
    """A scratch folder whose files replace the run's once all are written, so that a failure loses nothing."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder) as scratch:
        yield (draft := Path(scratch))
        shutil.rmtree(folder / "models", ignore_errors=True)
        for name in FILES:
            (folder / name).unlink(missing_ok=True)
        for name in (MANIFEST, *FILES):  # metrics.json comes last: it marks a complete run.
            if (draft / name).exists():
                (draft / name).replace(folder / name)


def write_run(folder: Path, run: Run, manifest: dict[str, Any], models: dict[str, Path]) -> None:
    """`models` maps a place under `models/` to the folder to copy there."""
    (folder / MANIFEST).write_bytes(to_json({"product": "resgat", "format": FORMAT} | manifest, indent=2))
    (folder / "metrics.json").write_bytes(to_json(run.metrics, indent=2))
    (folder / "config.toml").write_text(as_toml(run.config), encoding="utf-8")
    for name, table in run.tables.items():
        table.write_parquet(folder / f"{name}.parquet")
    for place, source in models.items():
        shutil.copytree(source, folder / "models" / place)


def plain(metrics: dict[str, Any]) -> dict[str, Any]:
    """As the JSON file will read: an undefined figure is None."""
    return json.loads(to_json(metrics, inf_nan_mode="null"))


def _holds_run(folder: Path) -> bool:
    return (folder / MANIFEST).is_file() and b'"product": "resgat"' in (folder / MANIFEST).read_bytes()
