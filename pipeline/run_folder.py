"""A finished run, and how it is stored."""

import json
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any

import polars as pl
from pydantic_core import to_json

from resgat.backtest.portfolio import Portfolio
from resgat.core.arguments import expect
from resgat.core.errors import InputError
from resgat.core.files import put_in_place, scratch_folder
from resgat.core.settings import Settings
from resgat.data.store import is_ours
from resgat.models.catalogue import MODULES
from resgat.pipeline.cache import code_key, key_of, versions
from resgat.pipeline.config.schema import Config
from resgat.pipeline.config.writing import as_toml
from resgat.reports.render.formats import number, percent
from resgat.reports.run_format import (
    BACKTEST,
    CONFIG,
    FORMAT,
    INTRADAY,
    MANIFEST,
    METRICS,
    MINING,
    REPORT,
    STUDY,
    SWEEP,
    TABLES,
    Manifest,
    result_settings,
)
from resgat.reports.stored import kind_of

COMMANDS = {
    BACKTEST: "resgat.pipeline.backtest.stages",
    STUDY: "resgat.pipeline.study",
    INTRADAY: "resgat.pipeline.intraday",
    MINING: "resgat.pipeline.mining",
    SWEEP: "resgat.pipeline.sweeping",
}


class Deferred(Mapping[str, Portfolio]):
    """The portfolios of a run that came whole from the cache. They are replayed when first asked for."""

    def __init__(self, replay: Callable[[], Mapping[str, Portfolio]]) -> None:
        self.replayed = cache(replay)

    def __getitem__(self, name: str) -> Portfolio:
        return self.replayed()[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.replayed())

    def __len__(self) -> int:
        return len(self.replayed())


class Tables(Mapping[str, pl.DataFrame]):
    """Parquet files, read now so that the folder may change. Each is unpacked when first asked for: some are huge."""

    def __init__(self, files: Iterable[Path]) -> None:
        self.packed = {file.stem: file.read_bytes() for file in files}
        self.unpacked: dict[str, pl.DataFrame] = {}

    def __getitem__(self, name: str) -> pl.DataFrame:
        if name not in self.unpacked:
            self.unpacked[name] = pl.read_parquet(self.packed[name])
        return self.unpacked[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.packed)

    def __len__(self) -> int:
        return len(self.packed)


@dataclass(frozen=True, repr=False)
class Finished:
    """What a command wrote. It can be given wherever its folder's path can."""

    folder: Path
    config: Config
    tables: Mapping[str, pl.DataFrame]
    """Every table of the folder, by its name there."""

    def summary(self) -> str:
        raise NotImplementedError

    def __repr__(self) -> str:
        simulated = " on a simulated market" if self.config.data is None else ""
        return f"<{type(self).__name__} {self.folder}{simulated}: {self.summary()}>"

    def __fspath__(self) -> str:
        return str(self.folder)


@dataclass(frozen=True, repr=False)
class Run(Finished):
    metrics: dict[str, Any]
    portfolios: Mapping[str, Portfolio]

    def summary(self) -> str:
        headline, dates = self.metrics["headline"], self.nav["date"]
        figures = self.metrics["portfolios"][headline]
        return (
            f"{headline}, {dates[1]} to {dates[-1]}, net excess {percent(figures['annual_excess'])} a year, "
            f"IR {number(figures['information_ratio'])}"
        )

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


def new_folder() -> Path:
    """A folder under runs/ that no other run has, even one that ends in the same second."""
    Path("runs").mkdir(exist_ok=True)
    stem, attempts = f"runs/{time.strftime('%Y%m%d-%H%M%S')}", count()
    while True:
        folder = Path(f"{stem}-{n}" if (n := next(attempts)) else stem)
        with suppress(FileExistsError):
            folder.mkdir()
            return folder


def check_folder(out: str | Path, source: Path | None, kind: str) -> Path:
    """An earlier run of this kind in the folder will be replaced; a user's file never is."""
    expect("out", out, str | os.PathLike, "a folder's path")
    folder = Path(out).expanduser()
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Give a folder for the run.")
    ours = [(folder / name).resolve() for name in _files(folder)]
    if ours and (found := kind_of(folder)) != kind:
        raise InputError(f"{folder} holds the results of `resgat {found}`, which would be lost. Give another folder.")
    if source in ours:
        raise InputError(f"{source} would be overwritten by this run. Give another folder.")
    _refuse_overwriting(folder, [CONFIG, "scores.parquet", REPORT])
    return folder


@contextmanager
def staging(folder: Path) -> Iterator[Path]:
    """A scratch folder whose files replace the run's once all are written, so that a failure loses nothing."""
    folder.mkdir(parents=True, exist_ok=True)
    with scratch_folder(folder) as draft:
        yield draft
        old, new = _files(folder), _files(draft)
        _refuse_overwriting(folder, new)
        _take_away(folder, old, draft / ".old")
        for name in (MANIFEST, *new):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            put_in_place(draft / name, folder / name)
        for name in set(old) - set(new):
            with suppress(OSError):
                os.removedirs((folder / name).parent)  # Only those that are now empty.


def _take_away(folder: Path, names: list[str], into: Path) -> None:
    """All or none, since Windows will not move a file that is open in Excel. metrics.json goes first."""
    into.mkdir()
    with ExitStack() as undo:
        for place, file in enumerate(folder / name for name in reversed(names) if name != MANIFEST):
            try:
                if file.exists():
                    undo.callback(file.replace(into / str(place)).replace, file)
            except PermissionError as error:
                raise InputError(f"{file} cannot be replaced. Close the program that has it open.") from error
        undo.pop_all()


def write_folder(
    folder: Path,
    config: Settings,
    tables: Mapping[str, pl.DataFrame | pl.LazyFrame],
    manifest: Manifest,
    metrics: dict[str, Any] | None = None,
) -> None:
    """The config, the tables, and a manifest that lists them with whatever the folder holds already."""
    (folder / CONFIG).write_text(as_toml(config), encoding="utf-8")
    for name, table in tables.items():
        table.lazy().select(TABLES[manifest["kind"]][name].split()).sink_parquet(folder / f"{name}.parquet")
    if metrics is not None:
        (folder / METRICS).write_bytes(to_json(plain(metrics), indent=2))
    files = {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()} | {REPORT}
    ours: Manifest = {
        "product": "resgat",
        "format": FORMAT,
        "versions": versions(),
        "code_hash": code_key(COMMANDS[manifest["kind"]], *MODULES),
        "config_hash": key_of(dict(result_settings(config.model_dump()))),
        "files": sorted(files - {MANIFEST}, key=lambda name: (name == METRICS, name)),
    }
    (folder / MANIFEST).write_bytes(to_json(ours | manifest, indent=2))


def plain(metrics: dict[str, Any]) -> dict[str, Any]:
    """As the JSON file will read: an undefined figure is None."""
    return json.loads(to_json(metrics, inf_nan_mode="null"))


def _files(folder: Path) -> list[str]:
    """What the run in this folder wrote, if there is one."""
    manifest = folder / MANIFEST
    if not manifest.exists():
        return []
    if not is_ours(manifest):
        raise InputError(f"{manifest} is not part of a run and would be overwritten. Give another folder.")
    return [
        name
        for name in json.loads(manifest.read_bytes())["files"]
        if folder.resolve() in (folder / name).resolve().parents
    ]


def _refuse_overwriting(folder: Path, names: list[str]) -> None:
    for name in sorted(set(names) - set(_files(folder))):
        if (folder / name).exists():
            raise InputError(f"{folder / name} is not part of a run and would be overwritten. Give another folder.")
