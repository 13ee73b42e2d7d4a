"""Charts as SVG, with their text left as text for the PDF to set."""

import io
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from typing import ParamSpec

import matplotlib
import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from resgat.backtest.statistics import drawdowns

P = ParamSpec("P")

WIDTH = 6.85
# Okabe and Ito's colours, which colour-blind readers can tell apart.
PALETTE = ["#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9", "#B8A600"]
GREY = "#8A8A8A"
STYLE: dict = {
    "svg.fonttype": "none",
    "svg.hashsalt": "resgat",
    "text.parse_math": False,
    "font.size": 7,
    "axes.titlesize": 8,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.xmargin": 0.01,
    "axes.formatter.useoffset": False,
    "grid.color": "#E8E8E8",
    "legend.frameon": False,
    "lines.linewidth": 1.0,
}


def _as_svg(draw: Callable[P, Figure]) -> Callable[P, str]:
    @wraps(draw)
    def render(*args: P.args, **kwargs: P.kwargs) -> str:
        with matplotlib.rc_context(STYLE), io.StringIO() as text:
            draw(*args, **kwargs).savefig(text, format="svg", metadata={"Date": None})
            return text.getvalue()

    return render


def _panels(rows: int, columns: int, height: float) -> tuple[Figure, list[Axes]]:
    figure = Figure((WIDTH, height), layout="constrained")
    panels = list(figure.subplots(rows, columns, squeeze=False).flat)
    for axes in panels:
        locator = AutoDateLocator(minticks=4 if columns == 1 else 2, maxticks=10 if columns == 1 else 6)
        axes.xaxis.set(major_locator=locator, major_formatter=ConciseDateFormatter(locator, show_offset=False))
    return figure, panels


def _benchmarks(axes: Axes, nav: pl.DataFrame) -> None:
    axes.plot(nav["date"], nav["universe"], color="black", label="Universe")
    if nav["benchmark"].count():
        axes.plot(nav["date"], nav["benchmark"], color=GREY, linestyle="--", label="Index")


@_as_svg
def headline(name: str, nav: pl.DataFrame) -> Figure:
    figure, (top, bottom) = _panels(2, 1, 4.3)
    top.plot(nav["date"], nav["nav"], color=PALETTE[0], linewidth=1.4, label=name)
    _benchmarks(top, nav)
    top.set_title("NAV after costs")
    top.legend(ncols=3)
    bottom.plot(nav["date"], nav["nav"] / nav["universe"] - 1, color=PALETTE[0])
    bottom.set_title("NAV relative to the universe")
    bottom.yaxis.set_major_formatter(PercentFormatter(1))
    return figure


@_as_svg
def models(title: str, navs: Mapping[str, pl.DataFrame]) -> Figure:
    figure, (axes,) = _panels(1, 1, 2.6)
    for n, (name, nav) in enumerate(navs.items()):
        style = ("-", "--", ":")[n // len(PALETTE) % 3]
        axes.plot(nav["date"], nav["nav"], color=PALETTE[n % len(PALETTE)], linestyle=style, label=name)
    _benchmarks(axes, nav)
    axes.set_title(title)
    figure.legend(loc="outside right center")
    return figure


@_as_svg
def underwater(name: str, nav: pl.DataFrame) -> Figure:
    figure, (axes,) = _panels(1, 1, 1.9)
    axes.fill_between(
        nav["date"], -drawdowns(nav["nav"].to_numpy()), color=PALETTE[0], alpha=0.45, linewidth=0, label=name
    )
    axes.plot(nav["date"], -drawdowns(nav["universe"].to_numpy()), color="black", linewidth=0.7, label="Universe")
    axes.set_title("Drawdown from the last peak")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    figure.legend(loc="outside upper right", ncols=2)
    return figure


@_as_svg
def deciles(model: str, curves: pl.DataFrame) -> Figure:
    figure, panels = _panels(1, 2, 2.05)
    layers = curves.partition_by("decile", as_dict=True)
    colours: Sequence = [*matplotlib.colormaps["viridis"](np.linspace(0.95, 0, len(layers) - 1)), PALETTE[3]]
    for axes, (column, title) in zip(panels, {"gross": "before", "net": "after"}.items(), strict=True):
        for ((name,), curve), colour in zip(layers.items(), colours, strict=True):
            axes.plot(
                curve["date"], curve[column], color=colour, linestyle="--" if name == "spread" else "-", label=name
            )
        axes.set_title(f"{model}: NAV {title} costs")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right center", labelspacing=0.25)
    return figure


@_as_svg
def seeds(navs: pl.DataFrame) -> Figure:
    figure, (axes,) = _panels(1, 1, 2.0)
    colours, labelled = iter(PALETTE[1:]), False
    for (name,), nav in navs.partition_by("policy", as_dict=True).items():
        if str(name).startswith("rl"):
            axes.plot(nav["date"], nav["nav"], color=PALETTE[0], zorder=3, label=None if labelled else "rl, each seed")
            labelled = True
        else:
            axes.plot(nav["date"], nav["nav"], color=next(colours), linestyle="--", label=name)
    axes.set_title("NAV after costs")
    figure.legend(loc="outside right center")
    return figure


@_as_svg
def learning(curves: pl.DataFrame) -> Figure:
    figure = Figure((WIDTH, 1.8), layout="constrained")
    titles = {"train_reward": "Training reward, bp a day", "valid_gain": "Validation reward over the rule's, bp a day"}
    folds = curves["fold"].unique().sort().to_list()
    for axes, (column, title) in zip(figure.subplots(1, 2), titles.items(), strict=True):
        lines = {}
        for (fold, _), curve in curves.partition_by("fold", "seed", as_dict=True).items():
            colour = PALETTE[folds.index(fold) % len(PALETTE)]
            (lines[f"Fold of {fold}"],) = axes.plot(curve["update"], curve[column] * 1e4, ".-", color=colour)
        axes.set(title=title, xlabel="Updates", xmargin=0.05)
    figure.legend(lines.values(), lines.keys(), loc="outside right center")
    return figure


@_as_svg
def weights(targets: pl.DataFrame) -> Figure:
    """One row for each of the largest holdings, in columns of a few days."""
    figure, (axes,) = _panels(1, 1, 2.1)
    largest = targets.group_by("symbol").agg(pl.col("weight").abs().sum()).sort("weight", "symbol", descending=True)
    shown, dates = largest["symbol"].head(12).to_list(), targets["date"].unique().sort()
    grid = np.zeros((len(shown), len(dates)))
    for row, symbol in enumerate(shown):
        held = targets.filter(symbol=symbol)
        grid[row, dates.search_sorted(held["date"])] = held["weight"]
    starts = np.arange(0, len(dates), -(-len(dates) // 100))
    means = np.add.reduceat(grid, starts, axis=1) / np.diff([*starts, len(dates)])
    edges, reach = np.append(dates.to_numpy()[starts], dates.to_numpy()[-1] + 1), np.abs(means).max()
    colours = {"cmap": "RdBu", "vmin": -reach} if means.min() < 0 else {"cmap": "Blues", "vmin": 0}
    mesh = axes.pcolormesh(edges, np.arange(len(shown) + 1), means, vmax=reach, edgecolors="face", **colours)
    axes.set_yticks(np.arange(len(shown)) + 0.5, shown)
    axes.set(title="Target weights of the largest holdings", ylim=(len(shown), 0))
    axes.grid(False)
    figure.colorbar(mesh, format=PercentFormatter(1), pad=0.02)
    return figure
