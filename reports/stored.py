"""A run folder as the reports read it. A table or key that older runs lack is optional."""

import json
import tomllib
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar, cast

import polars as pl

from resgat.core.errors import InputError
from resgat.core.messages import message
from resgat.core.notes import Note
from resgat.reports.render.formats import percent
from resgat.reports.render.language import tr
from resgat.reports.run_format import BACKTEST, CONFIG, FORMAT, MANIFEST, Manifest

T = TypeVar("T")

MAX_MARKET_BET = 0.15
INDEX_NAMES = {
    "000016.SH": message("SSE 50"),
    "000300.SH": message("CSI 300"),
    "000905.SH": message("CSI 500"),
    "000852.SH": message("CSI 1000"),
    "^GSPC": message("S&P 500"),
}


def kind_of(folder: Path) -> str:
    """The command that wrote the folder."""
    return _manifest(folder).get("kind", BACKTEST)


def _manifest(folder: Path) -> Manifest:
    about = _read(folder / MANIFEST, _json) if (folder / MANIFEST).is_file() else None
    if not isinstance(about, dict) or about.get("product") != "resgat":
        raise InputError(
            f"{folder} is not a run: it has no {MANIFEST} of ours. "
            "Give a folder that `resgat backtest` or `resgat factors` wrote."
        )
    return cast(Manifest, about)


def _json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def _read(path: Path, parse: Callable[[Path], T]) -> T:
    try:
        return parse(path)
    except (FileNotFoundError, ValueError, pl.exceptions.ComputeError) as error:
        raise InputError(f"{path} is missing or damaged. Restore it, or run its config.toml again.") from error


class Stored:
    def __init__(self, folder: Path) -> None:
        self.folder, self.about = folder, _manifest(folder)
        if self.about["format"] > FORMAT:
            raise InputError(f"{folder} was written by a later version of resgat. Upgrade to read it.")
        self.config = _read(folder / CONFIG, lambda path: tomllib.loads(path.read_text(encoding="utf-8")))
        self.language: str = self.config.get("report", {}).get("language", "en")

    @property
    def horizon(self) -> int:
        return self.config["label"]["horizons"][0]

    @property
    def label_price(self) -> str:
        price = self.config["label"]["price"]
        return self.config["trading"]["fill"].removeprefix("same_") if price == "fill" else price

    def json(self, name: str) -> dict[str, Any]:
        return _read(self.folder / f"{name}.json", _json)

    def has(self, table: str) -> bool:
        return (self.folder / f"{table}.parquet").exists()

    def table(self, name: str, **equal: object) -> pl.DataFrame:
        path = self.folder / f"{name}.parquet"
        return _read(path, lambda path: pl.scan_parquet(path, glob=False).filter(True, **equal).collect())

    @property
    def data_name(self) -> str:
        return tr("a simulated market") if self.about["simulated"] else file_name(self.config["data"])

    @cached_property
    def notes(self) -> list[Note]:
        """What is doubtful or missing in the data. A run of 0.1.0 has only the sentences."""
        if "findings" not in self.about:
            return [Note.from_sentence(sentence) for sentence in self.about["notes"]]
        return [Note.restored(finding) for finding in self.about["findings"]]

    @property
    def findings(self) -> list[str]:
        return [tr(note.template, **note.values) for note in self.notes]

    @property
    def flattering(self) -> list[str]:
        """The findings that cannot wait for the last page."""
        return [tr(note.template, **note.values) for note in self.notes if note.severity == "flatters"]

    @property
    def warnings(self) -> list[str]:
        """Why the figures are not what they seem. Every page carries them."""
        return (
            [tr("SIMULATED MARKET: these figures say nothing about real returns.")] if self.about["simulated"] else []
        )


class StoredStudy(Stored):
    @property
    def title(self) -> str:
        return tr("Factor study of {data}", data=self.data_name)

    @cached_property
    def factors(self) -> pl.DataFrame:
        """Strongest first."""
        strength = pl.col("rank_icir").abs()
        return self.table("factors").sort(strength, descending=True, nulls_last=True, maintain_order=True)

    @property
    def warnings(self) -> list[str]:
        gone = tr("These returns cannot be traded: they start at the close that made the factor.")
        return super().warnings + ([gone] if self.config["label"]["delay"] == 0 else [])


class StoredRun(Stored):
    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self.metrics = self.json("metrics")
        self.headline: str = self.metrics["headline"]
        self.model, allocator = self.headline.split("/")
        self.models: list[str] = list(self.metrics["models"])
        self.allocators: list[str] = self.config["allocators"]
        self.allocator = allocator if allocator in self.allocators else self.allocators[0]
        """The one under which models are compared."""
        self.figures: dict[str, Any] = self.metrics["portfolios"][self.headline]
        self.scored = self.models != ["none"]

    @property
    def title(self) -> str:
        return tr("Backtest of {portfolio}", portfolio=self.headline)

    @property
    def index_name(self) -> str:
        symbol = self.about.get("index")
        if name := self.config.get("report", {}).get("index_name"):
            return name
        if symbol in INDEX_NAMES:
            return tr(INDEX_NAMES[symbol])
        if symbol not in (None, "^benchmark"):
            return symbol
        return tr("Simulated index") if self.about["simulated"] else tr("Index in benchmark.csv")

    def nav(self, portfolio: str | None = None) -> pl.DataFrame:
        return self._navs[(portfolio or self.headline,)]

    @cached_property
    def _navs(self) -> dict[tuple, pl.DataFrame]:
        return self.table("nav").partition_by("portfolio", as_dict=True)

    def foremost(self, models: list[str]) -> str | None:
        """The one of these that stands for them all."""
        return next((name for name in (self.model, "resgat", *models) if name in models), None)

    @property
    def untradable(self) -> list[str]:
        trading = self.config["trading"]
        reasons = {
            tr("This protocol cannot be traded: it fills at the close that made the score."): (
                trading["fill"] == "same_close"
            ),
            tr("Price limits are ignored: some of these orders could not be traded."): (
                not trading["price_limits"] and self.about["market"] == "cn"
            ),
        }
        return [reason for reason, applies in reasons.items() if applies]

    @property
    def warnings(self) -> list[str]:
        invested = self.figures["exposure"]
        bet = tr(
            "The headline was {share} invested, so its excess is partly a bet on the market.",
            share=percent(invested, 0),
        )
        return super().warnings + self.untradable + ([bet] if abs(invested - 1) > MAX_MARKET_BET else [])


def file_name(path: str) -> str:
    """Of a path that may have been written on another system."""
    return path.replace("\\", "/").rpartition("/")[2]
