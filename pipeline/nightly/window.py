"""Read only the latest bars. One row for each stock stands for all its earlier ones, and gives the same panel."""

from dataclasses import dataclass, field, replace
from datetime import date
from pathlib import Path

import numpy as np
import polars as pl

from resgat.backtest import risk
from resgat.data.panel import Panel
from resgat.data.panel_building import build_panel
from resgat.data.reading import is_data_folder, read_folder
from resgat.data.schema import KEYS, MarketData
from resgat.factors.engine import history_needed
from resgat.factors.features import panel_factors, parse_for
from resgat.pipeline.config.schema import Config

MARGIN_DAYS = 70
ORIGIN = ["_base", "_listed_on"]


@dataclass
class Window:
    first: date | None = None
    """None if the whole history must be read each night."""
    offset: int = 0
    days: int = 0
    earlier: pl.DataFrame = field(default_factory=pl.DataFrame)
    """Each stock's last bar before `first`, with the panel's `base` and `listed_on`."""
    seam: pl.DataFrame = field(default_factory=pl.DataFrame)
    """Its first bar since. Restated factors, or an added stock, show there."""


def days_needed(config: Config, panel: Panel) -> int:
    formulas = max(map(history_needed, panel_factors(config.factors, panel).values()))
    if config.universe.screen:
        formulas = max(formulas, history_needed(parse_for(panel, "universe.screen", config.universe.screen)))
    network = max(config.network.lookback, config.network.correlation_days)
    others = [risk.WINDOW, config.trading.write_down_days, config.label.purge_gap]
    return MARGIN_DAYS + max(formulas + network, *others, config.section(config.headline_allocator).memory_days)


def window_of(data: MarketData, panel: Panel, config: Config) -> Window:
    """From the whole history, whenever that has been read."""
    start = len(panel.dates) - days_needed(config, panel)
    if (benchmark := panel.universes.get(config.universe.benchmark)) and benchmark.weights is not None:
        # Weights drift from their list's date, so the list that is in force on the first day must lie inside too.
        in_force = benchmark.weights.filter(pl.col("date") < panel.dates[max(start, 0)].item())["date"]
        start = min(start, panel.day_after(max(in_force)) - 1) if len(in_force) else start
    if start < 2 or any(step.through_time for step in config.preprocess):
        return Window()
    eve, first = panel.dates[start - 1 : start + 1].tolist()
    earlier = data.bars.filter(pl.col("date") < first).group_by("symbol").agg(pl.all().drop_nulls().last())
    earlier = earlier.with_columns(date=pl.lit(eve)).select(data.bars.columns).sort("symbol")
    stocks = panel.locate(earlier)[2]
    factor = earlier["adj_factor"].to_numpy() if "adj_factor" in earlier.columns else 1.0
    adjustment, base = panel.adjustment[start - 1, stocks], panel.base[stocks]
    earlier = earlier.with_columns(
        _base=np.where(factor / base == adjustment, base, factor / adjustment), _listed_on=panel.listed_on[stocks]
    )
    return Window(first, start - 1, len(panel.dates) - start, earlier, _seam(data.bars, first, earlier["symbol"]))


def read_window(window: Window, folder: Path, last: date) -> Panel | None:
    """None if the whole history must be read: its past has been restated, or the window has grown long."""
    first, earlier = window.first, window.earlier
    if not (first and first < last and (last - first).days <= 3 * window.days and is_data_folder(folder)):
        return None
    data = read_folder(folder, between=(first, last))
    if data.bars.columns != earlier.drop(ORIGIN).columns:
        return None
    seam, keys = _seam(data.bars, first, earlier["symbol"]), [*KEYS]
    if not (seam[keys].equals(window.seam[keys]) and np.allclose(seam.drop(keys), window.seam.drop(keys), 1e-9, 0)):
        return None
    whole = replace(data, bars=pl.concat([earlier.drop(ORIGIN), data.bars]))
    return build_panel(
        whole, {symbol: (base, day) for symbol, base, day in earlier["symbol", *ORIGIN].rows()}, window.offset
    )


def _seam(bars: pl.DataFrame, first: date, older: pl.Series) -> pl.DataFrame:
    rows = bars.filter(pl.col("date") >= first).unique("symbol", keep="first")
    rows = rows.filter(pl.col("symbol").is_in(older.implode()) | (pl.col("date") == first))
    return rows.select("symbol", "date", pl.col("^(close|adj_factor)$")).sort("symbol")
