"""Read only the latest bars. One row for each stock stands for all its earlier ones, and gives the same panel."""

from datetime import date
from pathlib import Path

import numpy as np
import polars as pl
from polars.testing import assert_frame_equal

from resgat.allocation.catalogue import RL
from resgat.backtest import risk
from resgat.data.folder import MarketData
from resgat.data.panel import Panel, build_panel
from resgat.data.reading import is_data_folder, read_folder
from resgat.factors.engine import history_needed
from resgat.factors.features import parse_factors
from resgat.pipeline.config import Config
from resgat.pipeline.nightly.state import State

MARGIN_DAYS = 70


def days_needed(config: Config, panel: Panel) -> int:
    formulas = max(map(history_needed, parse_factors(config.factors, panel.extras).values()))
    network = max(config.network.lookback, config.network.correlation_days)
    others = [risk.WINDOW, config.trading.write_down_days, config.label.reach]
    return MARGIN_DAYS + max(formulas + network, *others, config.rl.window_days * (RL in config.allocators))


def keep_window(state: State, data: MarketData, panel: Panel, config: Config) -> None:
    """From the whole history, whenever that has been read."""
    start = len(panel.dates) - days_needed(config, panel)
    state.values.pop("window", None)
    if start < 2 or any(step.through_time for step in config.preprocess):
        return
    eve, first = panel.dates[start - 1 : start + 1].tolist()
    earlier = data.bars.filter(pl.col("date") < first).group_by("symbol").agg(pl.all().drop_nulls().last())
    earlier = earlier.with_columns(date=pl.lit(eve)).select(data.bars.columns).sort("symbol")
    stocks = panel.locate(earlier)[2]
    factor = earlier["adj_factor"].to_numpy() if "adj_factor" in earlier.columns else 1.0
    adjustment, base = panel.adjustment[start - 1, stocks], panel.base[stocks]
    state.tables["earlier"] = earlier.with_columns(
        _base=np.where(factor / base == adjustment, base, factor / adjustment)
    )
    state.tables["probe"] = _probe(data.bars, first, earlier["symbol"])
    state.values["window"] = {"first": str(first), "offset": start - 1, "days": len(panel.dates) - start}


def read_window(state: State, folder: Path, last: date) -> Panel | None:
    """None if the whole history must be read: its past has been restated, or the window has grown long."""
    window = state.values.get("window")
    if not window or not is_data_folder(folder):
        return None
    first, earlier = date.fromisoformat(window["first"]), state.tables["earlier"]
    if not first < last or (last - first).days > 3 * window["days"]:
        return None
    data = read_folder(folder, between=(first, last))
    if data.bars.columns != earlier.drop("_base").columns:
        return None
    try:
        assert_frame_equal(_probe(data.bars, first, earlier["symbol"]), state.tables["probe"], rel_tol=1e-9, abs_tol=0)
    except AssertionError:
        return None
    whole = MarketData(pl.concat([earlier.drop("_base"), data.bars]), data.members, data.benchmark, data.extras)
    return build_panel(whole, dict(earlier.select("symbol", "_base").rows()), window["offset"])


def _probe(bars: pl.DataFrame, first: date, older: pl.Series) -> pl.DataFrame:
    """Where each stock's bars meet its earlier row. Restated factors, or an added stock, show there."""
    rows = bars.filter(pl.col("date") >= first).unique("symbol", keep="first")
    rows = rows.filter(pl.col("symbol").is_in(older.implode()) | (pl.col("date") == first))
    return rows.select("symbol", "date", pl.col("^(close|adj_factor)$")).sort("symbol")
