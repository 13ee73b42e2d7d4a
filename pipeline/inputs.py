"""The panel that a config asks for, and what a reader of its results should know about it."""

from dataclasses import replace

import numpy as np
import polars as pl

from resgat.backtest.benchmarks import index_nav
from resgat.backtest.loop import thin_days
from resgat.backtest.tape import Venue
from resgat.data.drawing import draw_by_sector
from resgat.data.folder import files_of, read_folder
from resgat.data.panel import Panel, build_panel, survivorship_notes
from resgat.data.simulation import simulate
from resgat.factors.operators import INPUTS
from resgat.pipeline.cache import file_key, key_of
from resgat.pipeline.config import Config


def load_panel(config: Config) -> tuple[Panel, str]:
    """The panel, and its key in the cache."""
    if config.data is None:
        data, key = simulate(config.simulation).data, key_of(config.simulation)
    else:
        data, key = read_folder(config.data), key_of({file.name: file_key(file) for file in files_of(config.data)})
    whole = data
    if config.draw_sectors:
        data = draw_by_sector(data, config.draw_sectors, config.split.train_start, config.seed)
        key = key_of(key, data.bars["symbol"].unique().sort().to_list())
    panel = build_panel(data)
    last = panel.dates[panel.member.any(axis=1)][-1]
    if last < panel.dates[-1]:  # Days without a universe would pass as days without risk.
        panel = build_panel(replace(data, bars=data.bars.filter(pl.col("date") <= last.item())))
        panel.notes.append(
            f"Every membership ends by {last}, so later bars are left out. Leave a current one's end empty."
        )
    if config.draw_sectors:
        panel.notes[:] = [note for note in panel.notes if note not in survivorship_notes(data)] + survivorship_notes(
            whole
        )
        panel.notes.append(f"Only these stocks are traded, drawn by seed {config.seed}: {', '.join(panel.symbols)}.")
    for name in sorted(set(panel.extras) & set(INPUTS)):
        panel.notes.append(
            f"The column '{name}' is not used: in formulas that name is a built-in input. Rename it to use it."
        )
    return panel, key


def trading_notes(venue: Venue) -> list[str]:
    notes = []
    if venue.market.limits and venue.panel.is_st is None:
        notes.append("No is_st or name: ST stocks get the ordinary price limit, so some blocked orders are missed.")
    if venue.dates[0] < np.datetime64(since := venue.market.sale_duty[0].since):
        notes.append(f"Days before {since} pay that date's stamp duty, which is less than was then due.")
    if np.isnan(index_nav(venue)).any() and np.isfinite(venue.panel.benchmark).any():
        notes.append("benchmark.csv does not cover the test: there are no figures against the index.")
    if len(thin := venue.dates[thin_days(venue)]):
        notes.append(f"Hardly any member has a bar on {len(thin)} days, such as {thin[0]}. They are not rebalanced on.")
    return notes
