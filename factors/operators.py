"""Every name that a formula may use: inputs, operators, and operators defined by other formulas."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from resgat.data.panel import Panel
from resgat.factors import cross_section, pointwise, windows


class Operator(NamedTuple):
    """`kernel(*operands, [window], [in_universe], out)`. In `signature`, d is a window, g a grouping, q a share."""

    kernel: Callable[..., None]
    signature: str
    across_stocks: bool = False
    min_window: int = 1
    in_blocks: bool = False
    """Whether its rounding depends on the day at which it starts."""
    reach: int = 1
    """The days that it reads for each day of its window. The kernel is given their number."""


def _arithmetic(operation: int) -> Operator:
    return Operator(partial(pointwise.arithmetic, operation), "xy")


def _compare(operation: int) -> Operator:
    return Operator(partial(pointwise.compare, operation), "xy")


OPERATORS = {
    "+": _arithmetic(pointwise.ADD),
    "-": _arithmetic(pointwise.SUBTRACT),
    "*": _arithmetic(pointwise.MULTIPLY),
    "/": _arithmetic(pointwise.DIVIDE),
    "^": _arithmetic(pointwise.POWER),
    "signedpower": _arithmetic(pointwise.SIGNED_POWER),
    "min": _arithmetic(pointwise.LOWER),
    "max": _arithmetic(pointwise.HIGHER),
    "fill": _arithmetic(pointwise.FILL),
    "<": _compare(pointwise.LESS),
    "<=": _compare(pointwise.LESS_OR_EQUAL),
    "==": _compare(pointwise.EQUAL),
    "!=": _compare(pointwise.UNEQUAL),
    "||": _compare(pointwise.OR),
    "&&": _compare(pointwise.AND),
    "?": Operator(pointwise.choose, "xyz"),
    "abs": Operator(partial(pointwise.unary, pointwise.ABS), "x"),
    "sign": Operator(partial(pointwise.unary, pointwise.SIGN), "x"),
    "log": Operator(partial(pointwise.unary, pointwise.LOG), "x"),
    "delay": Operator(windows.delay, "xd", min_window=0),
    "last_when": Operator(windows.last_when, "cxd"),
    "sum": Operator(partial(windows.reduce, windows.SUM), "xd", in_blocks=True),
    "product": Operator(partial(windows.reduce, windows.PRODUCT), "xd", in_blocks=True),
    "ts_min": Operator(partial(windows.reduce, windows.MINIMUM), "xd"),
    "ts_max": Operator(partial(windows.reduce, windows.MAXIMUM), "xd"),
    "ts_argmin": Operator(partial(windows.days_since_extreme, -1), "xd"),
    "ts_argmax": Operator(partial(windows.days_since_extreme, 1), "xd"),
    "ts_rank": Operator(windows.ts_rank, "xd"),
    "decay_linear": Operator(windows.decay_linear, "xd"),
    "ema": Operator(windows.ema, "xd", in_blocks=True, reach=windows.EMA_REACH),
    "quantile": Operator(windows.quantile, "xdq"),
    "stddev": Operator(windows.stddev, "xd", min_window=2, in_blocks=True),
    "covariance": Operator(partial(windows.moments, windows.COVARIANCE), "xyd", min_window=2, in_blocks=True),
    "correlation": Operator(partial(windows.moments, windows.CORRELATION), "xyd", min_window=2, in_blocks=True),
    "rank": Operator(cross_section.rank, "x", across_stocks=True),
    "scale": Operator(cross_section.scale, "x", across_stocks=True),
    "peer_mean": Operator(cross_section.peer_mean, "x", across_stocks=True),
    "indneutralize": Operator(cross_section.indneutralize, "xg", across_stocks=True),
}

# name: (signature, formula)
DERIVED = {
    "delta": ("xd", "x - delay(x, d)"),
    "mean": ("xd", "sum(x, d) / d"),
    "sqrt": ("x", "x ^ 0.5"),
    "beta": ("xyd", "covariance(x, y, d) / stddev(y, d) ^ 2"),
    "residual": ("xyd", "x - mean(x, d) - beta(x, y, d) * (y - mean(y, d))"),
    "slope": ("xd", "beta(x, listed_days, d)"),
    "median": ("xd", "quantile(x, d, 0.5)"),
    "peer_residual": (  # Adding 0 times the other leaves out the stocks that lack either.
        "xy",
        "x - peer_mean(x + 0 * y) - (y - peer_mean(y + 0 * x))"
        " * peer_mean((x - peer_mean(x + 0 * y)) * (y - peer_mean(y + 0 * x)))"
        " / peer_mean((y + 0 * x - peer_mean(y + 0 * x)) ^ 2)",
    ),
    "skew": (
        "xd",
        "(mean(x * x * x, d) - 3 * mean(x, d) * mean(x * x, d) + 2 * mean(x, d) * mean(x, d) * mean(x, d))"
        " / (stddev(x, d) * stddev(x, d) * stddev(x, d))",
    ),
    "smooth": ("xd", "decay_linear(fill(rank(x), 0.5), d)"),
}


def _volume(panel: Panel) -> np.ndarray:
    return np.where(panel.traded, panel.volume, panel.last_close * 0) / panel.adjustment


INPUTS: dict[str, Callable[[Panel], np.ndarray]] = {
    **{price: partial(Panel.adjusted, price=price) for price in ("open", "high", "low", "close", "vwap")},
    "volume": _volume,
    "returns": lambda panel: panel.returns,
    "traded_close": lambda panel: np.where(panel.is_adjusted, np.nan, panel.last_close),
    "is_st": lambda panel: np.zeros(panel.close.shape) if panel.is_st is None else panel.is_st.astype(float),
    "listed_days": lambda panel: np.where(panel.listed, panel.listed_days, np.nan),
    "cap": lambda panel: panel.total_cap,
    "float_cap": lambda panel: panel.float_cap,
    "amount": lambda panel: _volume(panel) * panel.adjusted("vwap"),
    "turnover": lambda panel: _volume(panel) * panel.adjusted("close") / panel.float_cap,
}
REPORT_AGE = "days_since_report"
PERIOD_OPERATORS = {"ttm": "x", "quarter": "x", "lag_quarters": "xn"}
"""They work on the periods of a statement's items, so they become part of the leaves of a formula."""
GROUPINGS = {f"indclass.{level}": level for level in ("sector", "industry", "subindustry")}
