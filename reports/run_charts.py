"""Charts as SVG, with their text left as text for the PDF to set."""

from collections.abc import Mapping, Sequence

import matplotlib
import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from resgat.backtest.statistics import drawdowns
from resgat.reports.charts import GREY, PALETTE, legend, panels, svg


def _benchmarks(axes: Axes, nav: pl.DataFrame) -> None:
    axes.plot(nav["date"], nav["universe"], color="black", label="Universe")
    if nav["benchmark"].count():
        axes.plot(nav["date"], nav["benchmark"], color=GREY, linestyle="--", label="Index")


@svg
def headline(name: str, nav: pl.DataFrame) -> Figure:
    figure, (top, bottom) = panels(2, 1, 4.3)
    top.plot(nav["date"], nav["nav"], color=PALETTE[0], linewidth=1.4, label=name)
    _benchmarks(top, nav)
    top.set_title("NAV after costs")
    top.legend(ncols=3)
    bottom.plot(nav["date"], nav["nav"] / nav["universe"] - 1, color=PALETTE[0])
    bottom.set_title("NAV relative to the universe")
    bottom.yaxis.set_major_formatter(PercentFormatter(1))
    return figure


@svg
def models(title: str, navs: Mapping[str, pl.DataFrame]) -> Figure:
    figure, (axes,) = panels(1, 1, 2.6)
    for n, (name, nav) in enumerate(navs.items()):
        style = ("-", "--", ":")[n // len(PALETTE) % 3]
        axes.plot(nav["date"], nav["nav"], color=PALETTE[n % len(PALETTE)], linestyle=style, label=name)
    _benchmarks(axes, nav)
    axes.set_title(title)
    return legend(figure)


@svg
def underwater(name: str, nav: pl.DataFrame) -> Figure:
    figure, (axes,) = panels(1, 1, 1.9)
    axes.fill_between(
        nav["date"], -drawdowns(nav["nav"].to_numpy()), color=PALETTE[0], alpha=0.45, linewidth=0, label=name
    )
    axes.plot(nav["date"], -drawdowns(nav["universe"].to_numpy()), color="black", linewidth=0.7, label="Universe")
    axes.set_title("Drawdown from the last peak")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    return legend(figure)


@svg
def deciles(model: str, curves: pl.DataFrame) -> Figure:
    figure, pair = panels(1, 2, 2.05)
    layers = curves.partition_by("decile", as_dict=True)
    colours: Sequence = [*matplotlib.colormaps["viridis"](np.linspace(0.95, 0, len(layers) - 1)), PALETTE[3]]
    for axes, (column, title) in zip(pair, {"gross": "before", "net": "after"}.items(), strict=True):
        for ((name,), curve), colour in zip(layers.items(), colours, strict=True):
            axes.plot(
                curve["date"], curve[column], color=colour, linestyle="--" if name == "spread" else "-", label=name
            )
        axes.set_title(f"{model}: NAV {title} costs")
    return legend(figure)


@svg
def seeds(navs: pl.DataFrame) -> Figure:
    figure, (axes,) = panels(1, 1, 2.0)
    colours, labelled = iter(PALETTE[1:]), False
    for (name,), nav in navs.partition_by("policy", as_dict=True).items():
        if str(name).startswith("rl"):
            axes.plot(nav["date"], nav["nav"], color=PALETTE[0], zorder=3, label=None if labelled else "rl, each seed")
            labelled = True
        else:
            axes.plot(nav["date"], nav["nav"], color=next(colours), linestyle="--", label=name)
    axes.set_title("NAV after costs")
    return legend(figure)


@svg
def learning(curves: pl.DataFrame) -> Figure:
    figure, pair = panels(1, 2, 1.8, dates=False)
    titles = {"train_reward": "Training reward, bp a day", "valid_gain": "Validation reward over the rule's, bp a day"}
    folds = curves["fold"].unique().sort().to_list()
    for axes, (column, title) in zip(pair, titles.items(), strict=True):
        for (fold, _), curve in curves.partition_by("fold", "seed", as_dict=True).items():
            colour = PALETTE[folds.index(fold) % len(PALETTE)]
            axes.plot(curve["update"], curve[column] * 1e4, ".-", color=colour, label=f"Fold of {fold}")
        axes.set(title=title, xlabel="Updates", xmargin=0.05)
    return legend(figure)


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
