"""The kinds of chart that the reports draw."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import Formatter, MaxNLocator, PercentFormatter

from resgat.reports.render.chart_style import GREY, PALETTE, STYLE, WIDTH, in_percent, legend, letters, panels, pen, svg
from resgat.reports.render.formats import percent
from resgat.reports.render.language import tr

UNIVERSE: dict[str, Any] = {"color": "black", "linewidth": 0.7}
INDEX: dict[str, Any] = {"color": GREY, "linewidth": 0.7, "linestyle": "--"}
DIVERGING = LinearSegmentedColormap.from_list("diverging", [PALETTE[1], "white", PALETTE[0]])
LABEL_LETTERS = 28


class Line(NamedTuple):
    label: str
    """Empty for one that its title names."""
    x: Any
    y: Any
    style: Mapping[str, Any]


class Plot(NamedTuple):
    title: str
    lines: Sequence[Line]
    percent: bool = False
    xlabel: str = ""
    """Empty for dates."""
    ticks: Mapping[float, str] | None = None
    zero: bool = False
    """Whether to draw a line at 0, as a plot in percent always has."""


def by_name(curves: Mapping[str, tuple[Any, Any]], **style: Any) -> list[Line]:
    return [Line(name, x, y, pen(n) | style) for n, (name, (x, y)) in enumerate(curves.items())]


def by_allocator(curves: Mapping[str, tuple[Any, Any]], **style: Any) -> list[Line]:
    """`rl` is dashed, since it often lies exactly on the rule that it began from."""
    dashed = {"linestyle": "--", "zorder": 3, "markerfacecolor": "none"}
    drawn = by_name(curves, **style)
    return [line._replace(style={**line.style, **dashed}) if line.label.endswith("rl") else line for line in drawn]


def relative(nav: pl.DataFrame) -> tuple[pl.Series, pl.Series]:
    return nav["date"], nav["nav"] / nav["universe"] - 1


def decile_colour(place: float) -> Any:
    """From 0, the lowest, in orange, to 1 in blue."""
    return LinearSegmentedColormap.from_list("deciles", [PALETTE[3], PALETTE[1], "#C8C8C8", PALETTE[5], "#12395B"])(
        place
    )


@svg
def lines(plots: Sequence[Plot], columns: int, height: float, shared: bool = False) -> Figure:
    """`height` is each row's. With `shared`, all plots have one scale."""
    rows = -(-len(plots) // columns)
    figure, grid = panels(rows, columns, rows * height, dates=not plots[0].xlabel)
    for axes in grid[len(plots) :]:
        axes.remove()
    for axes, plot in zip(grid, plots, strict=False):
        for line in plot.lines:
            axes.plot(np.asarray(line.x), np.asarray(line.y, float), label=line.label or None, **line.style)
        room = (WIDTH / columns - 0.3) * 72 / (0.54 * letters(plot.title))  # The size at which a long name still fits.
        axes.set_title(plot.title, fontsize=min(STYLE["axes.titlesize"], room))
        if plot.percent:
            in_percent(axes)
        if plot.percent or plot.zero:
            axes.axhline(0, color=GREY, linewidth=0.5)
        if plot.xlabel:
            axes.set(xlabel=plot.xlabel, xmargin=0.05)
            axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
        if plot.ticks:
            axes.set_xticks(list(plot.ticks), plot.ticks.values())
    if shared:
        limits = [axes.get_ylim() for axes in figure.axes]
        for axes in figure.axes:
            axes.set_ylim(np.min(limits), np.max(limits))
    return legend(figure) if any(line.label for plot in plots for line in plot.lines) else figure


@svg
def waterfall(title: str, steps: Mapping[str, float]) -> Figure:
    """The first and the last step are totals."""
    figure, (axes,) = panels(1, 1, 2.0, dates=False)
    values = np.array(list(steps.values()), float)
    starts = np.array([0, *values[:-2].cumsum(), 0])
    colours = [PALETTE[0], *[PALETTE[1]] * (len(values) - 2), PALETTE[0]]
    drawn = axes.bar(list(steps), values, 0.6, starts, color=colours)
    axes.bar_label(drawn, [percent(value, 2) for value in values], padding=2)
    axes.axhline(0, color=GREY, linewidth=0.5)
    axes.use_sticky_edges = False
    axes.set(title=title, ymargin=0.15)
    axes.xaxis.grid(False)
    in_percent(axes)
    return figure


@svg
def folds(spans: pl.DataFrame) -> Figure:
    figure, (axes,) = panels(1, 1, min(0.75 + 0.15 * spans.height, 3.2))
    parts = {
        "train": (tr("Training"), "#B5C7D6"),
        "valid": (tr("Validation"), PALETTE[1]),
        "test": (tr("Scores"), PALETTE[0]),
    }
    for part, (label, colour) in parts.items():
        rows = spans.with_row_index("fold", 1).drop_nulls(f"{part}_start")
        if rows.height:
            start, end = rows[f"{part}_start"].to_numpy(), rows[f"{part}_end"].to_numpy()
            axes.barh(rows["fold"], end + 1 - start, 0.65, start, color=colour, label=label)
    axes.set(title=tr("The days of each fold"), ylim=(spans.height + 0.6, 0.4), ylabel=tr("Fold"))
    axes.set_yticks(range(1, spans.height + 1, -(-spans.height // 16)))
    axes.yaxis.grid(False)
    return legend(figure)


@svg
def matrix(title: str, values: np.ndarray, names: Sequence[str], extent: float, scale: Formatter | str) -> Figure:
    """A square of figures around 0. A missing one is grey."""
    high = min(0.9 + 0.1 * len(names), 3.5)
    figure = Figure((WIDTH, high + 0.3), dpi=72)
    axes = figure.add_axes((0.2, 0, 0.68, high / (high + 0.3)))
    colours = DIVERGING.with_extremes(bad="#F0F0F0")
    mesh = axes.pcolormesh(values, cmap=colours, vmin=-extent, vmax=extent, edgecolors="white", linewidth=0.3)
    labels = [name if len(name) <= LABEL_LETTERS else name[: LABEL_LETTERS - 3] + "..." for name in names]
    places = np.arange(len(names)) + 0.5
    axes.set_xticks(places, labels, rotation=45, ha="right", rotation_mode="anchor", fontsize=6)
    axes.set_yticks(places, labels, fontsize=6)
    axes.set(title=title, ylim=(len(names), 0), frame_on=False)
    axes.grid(False)
    _key(figure, mesh, (0.9, 0, 0.015, high / (high + 0.3)), scale)
    return figure


@svg
def weights(targets: pl.DataFrame) -> Figure:
    """One row for each of the largest holdings, in columns of a few days."""
    figure, (axes,) = panels(1, 1, 2.1)
    largest = targets.group_by("symbol").agg(pl.col("weight").abs().sum()).sort("weight", "symbol", descending=True)
    shown, dates = largest["symbol"].head(12).to_list(), targets["date"].unique().sort()
    grid = np.zeros((len(shown), len(dates)))
    for row, symbol in enumerate(shown):
        held = targets.filter(symbol=symbol)
        grid[row, dates.search_sorted(held["date"])] = held["weight"]
    starts = np.arange(0, len(dates), -(-len(dates) // 60))
    means = np.add.reduceat(grid, starts, axis=1) / np.diff([*starts, len(dates)])
    edges, extent = np.append(dates.to_numpy()[starts], dates.to_numpy()[-1] + 1), np.abs(means).max()
    mesh = axes.pcolormesh(
        edges, range(len(shown) + 1), means, cmap=DIVERGING, vmin=-extent, vmax=extent, edgecolors="face"
    )
    axes.set_yticks(np.arange(len(shown)) + 0.5, shown)
    axes.set(title=tr("Target weights of the largest holdings"), ylim=(len(shown), 0))
    axes.grid(False)
    _, bottom, _, high = axes.get_position().bounds
    axes.set_position((0.1, bottom, 0.8, high))
    _key(figure, mesh, (0.915, bottom, 0.015, high), PercentFormatter(1)).set_ylim(min(means.min(), 0), extent)
    return figure


def _key(figure: Figure, mesh: Any, place: tuple[float, float, float, float], scale: Formatter | str) -> Any:
    low, high = mesh.get_clim()
    steps = np.linspace(low, high, 33)  # So few that the bar is drawn as shapes, not as pixels.
    bar = figure.colorbar(mesh, cax=figure.add_axes(place), format=scale, boundaries=steps, ticks=MaxNLocator(5))
    bar.ax.tick_params(length=0, pad=2)
    bar.ax.set_frame_on(False)
    return bar.ax
