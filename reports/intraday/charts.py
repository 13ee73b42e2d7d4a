"""The charts of an intraday run. Time is counted in traded minutes, so nights and gaps take no room."""

from collections.abc import Mapping

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from resgat.reports.render.chart_style import GREY, PALETTE, legend, panels, svg
from resgat.reports.render.language import tr

POINTS, CELLS, CLOSE_UP = 700, 240, 480
COLOURS = dict(zip(["ddpg_lstm", "ddpg", "dqn", "no_memory", "unpriced_fee"], PALETTE, strict=False))
COLOURS |= {"buy_and_hold": "black", "kalman": GREY}
SHORT, LONG = "#F2CF80", "#80B8D8"


@svg
def profits(title: str, positions: pl.DataFrame, names: Mapping[str, str], height: float) -> Figure:
    """A thin line for each seed, and a thick one for their mean."""
    figure, (axes,) = panels(1, 1, height, dates=False)
    for rank, (method, name) in enumerate(names.items()):
        seeds = positions.filter(method=method).partition_by("seed")
        curves = np.array([seed["profit"].cum_sum().to_numpy() for seed in seeds])
        shown, colour = _spread(curves.shape[1], POINTS), COLOURS[method]
        if len(curves) > 1:
            axes.plot(shown, curves[:, shown].T, color=colour, linewidth=0.4, alpha=0.55)
        axes.plot(shown, curves.mean(axis=0)[shown], color=colour, linewidth=1.3, label=name, zorder=10 - rank)
    _time_axis(axes, seeds[0]["datetime"], 6, "%Y-%m-%d")
    axes.set_title(title)
    return legend(figure)


@svg
def positions_over_price(prices: pl.DataFrame, positions: pl.DataFrame, names: Mapping[str, str]) -> Figure:
    figure, grid = panels(len(names), 2, min(1.9, 8.3 / len(names)) * len(names), dates=False)
    for row, (method, name) in enumerate(names.items()):
        held = np.array([seed["position"].to_numpy() for seed in positions.filter(method=method).partition_by("seed")])
        whole, close_up = grid[2 * row : 2 * row + 2]
        _bands(whole, prices, held, CELLS, "%Y-%m-%d")
        _bands(close_up, prices.tail(CLOSE_UP), held[:, -CLOSE_UP:], CLOSE_UP, "%m-%d %H:%M")
        whole.set_title(name)
        close_up.set_title(tr("The last {minutes} minutes", minutes=min(CLOSE_UP, len(prices))))
    keys = [Patch(color=LONG, label=tr("Long")), Patch(color=SHORT, label=tr("Short"))]
    figure.legend(handles=keys, ncols=2, loc="upper center", bbox_to_anchor=(0.5, 0), borderaxespad=0)
    return figure


@svg
def learning(curves: pl.DataFrame, names: Mapping[str, str]) -> Figure:
    figure, (axes,) = panels(1, 1, 2.3, dates=False)
    for method, name in names.items():
        for curve in curves.filter(method=method).partition_by("seed"):
            steps, profit, colour = curve["steps"].to_numpy(), curve["validation_profit"].to_numpy(), COLOURS[method]
            axes.plot(steps, profit, color=colour, linewidth=0.7, label=name)
            axes.plot(steps[profit.argmax()], profit.max(), "o", color=colour, markersize=4)
    axes.set(title=tr("End profit in validation; dots are the checkpoints kept"), xlabel=tr("Minutes of training"))
    return legend(figure)


def _bands(axes: Axes, prices: pl.DataFrame, held: np.ndarray, cells: int, written: str) -> None:
    """The price over one band for each seed. A cell's colour is its mean position."""
    shown, edges = _spread(len(prices), POINTS), _spread(len(prices) + 1, cells + 1)
    breaks = np.flatnonzero(np.diff(prices["last"].cum_sum().shift(fill_value=0).to_numpy()[shown])) + 1
    price = np.insert(prices["close"].to_numpy()[shown], breaks, np.nan)  # No line joins two segments.
    axes.plot(np.insert(shown, breaks, shown[breaks]), price, color="black", linewidth=0.6)
    means, (low, high) = np.add.reduceat(held.astype(float), edges[:-1], axis=1) / np.diff(edges), axes.get_ylim()
    colours = LinearSegmentedColormap.from_list("positions", [SHORT, "white", LONG])
    pixels = means.repeat(4, axis=1).repeat(max(120 // len(held), 1), axis=0)  # Some viewers blur large ones.
    axes.imshow(
        pixels, colours, vmin=-1, vmax=1, extent=(0, len(prices), low, high), aspect="auto", interpolation="none"
    )
    axes.grid(False)
    _time_axis(axes, prices["datetime"], 3, written)


def _time_axis(axes: Axes, times: pl.Series, ticks: int, written: str) -> None:
    places = ((np.arange(ticks) + 0.5) / ticks * len(times)).astype(int)
    axes.set_xticks(places, times.gather(places).dt.strftime(written).to_list())


def _spread(length: int, most: int) -> np.ndarray:
    """Even places in a series, its first and last among them."""
    return np.linspace(0, length - 1, min(length, most)).round().astype(int)
