"""What stocks and industries are called. The panel has only symbols and codes."""

import json
from pathlib import Path
from typing import NamedTuple

import polars as pl

from resgat.backtest.tape import Venue
from resgat.data import read_folder, simulate
from resgat.data.folder import LEVELS
from resgat.pipeline.cache import Cache, code_key, key_of
from resgat.pipeline.config import Config
from resgat.pipeline.inputs import data_key


class Names(NamedTuple):
    stocks: dict[str, str]
    """By symbol, as of the last day of the test."""
    industries: dict[int, str]
    """By code. The unclassified have none."""


def names_of(venue: Venue, config: Config, cache: Cache) -> Names:
    def write(folder: Path) -> None:
        bars = (read_folder(config.data) if config.data else simulate(config.simulation).data).bars
        bars = bars.filter(pl.col("date") <= venue.dates[-1].item(), pl.col("symbol").is_in(venue.panel.symbols))
        stocks: list[tuple] = []
        industries: list[tuple] = []
        if "name" in bars.columns:
            stocks = bars.drop_nulls("name").group_by("symbol").agg(pl.col("name").sort_by("date").last()).rows()
        for level in set(LEVELS) & set(bars.columns):
            rows, day, stock = venue.panel.locate(bars.select("date", "symbol", level).drop_nulls().unique(level))
            industries += zip(venue.panel.groups[level][day, stock].tolist(), rows[level], strict=True)
        (folder / "names.json").write_text(json.dumps([stocks, industries]), encoding="utf-8")

    key = key_of(data_key(config), str(venue.dates[-1]), code_key("data"))
    return Names(*map(dict, json.loads((cache.entry("names", key, write) / "names.json").read_bytes())))
