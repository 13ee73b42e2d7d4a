"""What every chart shares. Charts are SVG, with their text left as text for the PDF to set."""

import io
import warnings
from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec

import matplotlib
import pylopdf_fonts_zh_cn
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.backends.backend_svg import FigureCanvasSVG, RendererSVG
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from matplotlib.ticker import PercentFormatter
from matplotlib.transforms import Bbox

P = ParamSpec("P")

WIDTH = 6.85
LEFT, RIGHT, ABOVE, BELOW = 0.5, 0.15, 0.25, 0.25
"""Inches around each panel. They are fixed, since a layout engine would double the time."""
# Okabe and Ito's colours, which colour-blind readers can tell apart.
PALETTE = ["#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9", "#333333"]
GREY = "#8A8A8A"
LINE_LETTERS = 130
DATE_FORMATS = ["%Y", "%Y-%m", "%m-%d", "%H:%M", "%H:%M", "%S"]
STYLE: dict = {
    "svg.fonttype": "none",
    "svg.hashsalt": "resgat",
    "text.parse_math": False,
    "font.family": "Noto Sans SC",
    "font.size": 7,
    "axes.titlesize": 8.5,
    "axes.titlecolor": "#12395B",
    "axes.titlelocation": "left",
    "axes.titley": 1.0,
    "axes.edgecolor": GREY,
    "axes.linewidth": 0.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.xmargin": 0.01,
    "axes.unicode_minus": False,
    "axes.formatter.useoffset": False,
    "axes.prop_cycle": cycler(color=PALETTE),
    "xtick.bottom": False,
    "ytick.left": False,
    "xtick.major.pad": 1,
    "ytick.major.pad": 0,
    "grid.color": "#E8E8E8",
    "grid.linewidth": 0.5,
    "legend.frameon": False,
    "lines.linewidth": 1.0,
    "lines.markersize": 3,
}
font_manager.fontManager.addfont(pylopdf_fonts_zh_cn.sans_path())


def svg(draw: Callable[P, Figure]) -> Callable[P, str]:
    """Draw in our style, whatever the user's own. The picture grows to hold whatever lies outside the figure."""

    @wraps(draw)
    def render(*args: P.args, **kwargs: P.kwargs) -> str:
        with matplotlib.rc_context(), warnings.catch_warnings(), io.StringIO() as text:
            matplotlib.rcdefaults()
            matplotlib.rcParams.update(STYLE)
            warnings.filterwarnings("ignore", "Glyph")  # The PDF has further fonts to fall back on.
            figure = draw(*args, **kwargs)
            drawn = figure.get_tightbbox(RendererSVG(1, 1, io.StringIO()))
            bounds = Bbox.union([figure.bbox_inches, drawn.padded(0.02)])
            FigureCanvasSVG(figure).print_figure(text, format="svg", bbox_inches=bounds, metadata={"Date": None})
            return text.getvalue()

    return render


def panels(rows: int, columns: int, height: float, dates: bool = True) -> tuple[Figure, list[Axes]]:
    """A figure as wide as the page and `height` inches high. With `dates`, each x axis is of dates or times."""
    figure, grid = Figure((WIDTH, height), dpi=72), []
    wide, high = WIDTH / columns, height / rows
    for row in reversed(range(rows)):
        for column in range(columns):
            left, bottom = (column * wide + LEFT) / WIDTH, (row * high + BELOW) / height
            axes = figure.add_axes((left, bottom, (wide - LEFT - RIGHT) / WIDTH, (high - ABOVE - BELOW) / height))
            axes.locator_params(axis="y", nbins=6, min_n_ticks=3, steps=[1, 2, 5, 10])
            if dates:
                locator = AutoDateLocator(minticks=3 if columns == 1 else 2, maxticks=max(10 // columns, 4))
                zeros = [*DATE_FORMATS[:3], DATE_FORMATS[2], *DATE_FORMATS[4:]]
                written = ConciseDateFormatter(locator, formats=DATE_FORMATS, zero_formats=zeros, show_offset=False)
                axes.xaxis.set(major_locator=locator, major_formatter=written)
            grid.append(axes)
    return figure, grid


def legend(figure: Figure) -> Figure:
    """Every label of every panel once, in rows under the figure."""
    entries: dict[str, Any] = {}
    for axes in figure.axes:
        handles, labels = axes.get_legend_handles_labels()
        entries |= dict(zip(labels, handles, strict=True))
    widths = [letters(label) + 8 for label in entries]
    columns = len(entries) if sum(widths) < LINE_LETTERS else max(LINE_LETTERS // max(widths), 1)
    depth = 0.14 / figure.get_figheight() * any(axes.get_xlabel() for axes in figure.axes)
    place: dict[str, Any] = {"loc": "upper center", "bbox_to_anchor": (0.5, -depth), "borderaxespad": 0}
    figure.legend(entries.values(), entries, ncols=columns, columnspacing=1.2, **place)
    return figure


def letters(text: str) -> int:
    """Its width, in which a Chinese character counts twice."""
    return len(text.encode("gb18030"))


def in_percent(axes: Axes) -> None:
    axes.yaxis.set_major_formatter(PercentFormatter(1))


def pen(n: int) -> dict[str, Any]:
    """The colour and dashes of the `n`-th line."""
    return {"color": PALETTE[n % len(PALETTE)], "linestyle": ("-", "--", ":", "-.")[n // len(PALETTE) % 4]}
