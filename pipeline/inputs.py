"""The panel that a config asks for, and what a reader of its results should know about it."""

from dataclasses import replace

import numpy as np
import polars as pl

from resgat.backtest.benchmarks import index_nav
from resgat.backtest.loop import thin_days
from resgat.backtest.tape import Venue
from resgat.data.drawing import draw_by_sector
from resgat.data.findings import findings
from resgat.data.folder import MarketData
from resgat.data.notes import Note
from resgat.data.panel import Panel, build_panel
from resgat.data.reading import files_of, read_folder
from resgat.data.simulation import simulate
from resgat.data.threads import in_threads
from resgat.factors.features import formula_set
from resgat.factors.operators import INPUTS
from resgat.pipeline.cache import file_key, key_of
from resgat.pipeline.config import Config
from resgat.pipeline.sizing import require_memory


def data_key(config: Config) -> str:
    """What identifies the panel in the cache."""
    if config.data is None:
        source: object = config.simulation
    else:
        files = files_of(config.data)
        names = [file.relative_to(config.data.parent if file == config.data else config.data) for file in files]
        source = dict(zip(map(str, names), in_threads(file_key, files), strict=True))
    return key_of(source, config.draw_sectors and [config.draw_sectors, config.split.train_start, config.seed])


def load_panel(config: Config) -> Panel:
    """With its `notes`."""
    if config.data is None:
        require_memory(config, config.simulation.days, config.simulation.stocks, _count_factors(config))
        data = simulate(config.simulation).data
    else:
        require_room(config, data := read_folder(config.data))
    panel = build_panel(data)
    last = panel.dates[panel.member.any(axis=1)][-1]
    if last < panel.dates[-1]:  # Days without a universe would pass as days without risk.
        data = replace(data, bars=data.bars.filter(pl.col("date") <= last.item()))
        template = "Every membership ends by {date}, so later bars are left out. Leave a current one's end empty."
        data.notes.append(Note(template, date=last))
        panel = build_panel(data)
    notes = findings(data, panel) if config.data else []
    if config.draw_sectors:
        panel = build_panel(draw_by_sector(data, config.draw_sectors, config.split.train_start, config.seed))
        template = "Only these stocks are traded, drawn by seed {seed}: {symbols}."
        notes.append(Note(template, seed=str(config.seed), symbols=", ".join(panel.symbols)))
    for name in sorted(set(panel.extras) & set(INPUTS)):
        template = "The column '{name}' is not used: in formulas that name is a built-in input. Rename it to use it."
        notes.append(Note(template, name=name))
    return replace(panel, notes=notes)


def require_room(config: Config, data: MarketData) -> None:
    require_memory(config, data.bars["date"].n_unique(), data.bars["symbol"].n_unique(), _count_factors(config))


def _count_factors(config: Config) -> int:
    factors = config.factors
    shipped = [
        len(formula_set(name)) * (len(factors.alpha_windows) if name == "alpha101" else 1) for name in factors.sets
    ]
    return sum(shipped) + len(factors.formulas) + len(factors.columns)


def trading_notes(venue: Venue) -> list[Note]:
    notes = []
    if venue.market.limits and venue.panel.is_st is None:
        notes.append(
            Note("No is_st or name: ST stocks get the ordinary price limit, so some blocked orders are missed.")
        )
    if venue.dates[0] < np.datetime64(since := venue.market.sale_duty[0].since):
        notes.append(
            Note("Days before {date} pay that date's stamp duty, which is less than was then due.", date=since)
        )
    if np.isnan(index_nav(venue)).any() and np.isfinite(venue.panel.benchmark).any():
        notes.append(Note("benchmark.csv does not cover the test: there are no figures against the index."))
    if len(thin := venue.dates[thin_days(venue)]):
        template = "Hardly any member has a bar on {count} days, such as {date}. They are not rebalanced on."
        notes.append(Note(template, count=len(thin), date=thin[0]))
    return notes
