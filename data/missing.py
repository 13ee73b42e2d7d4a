"""Whether the lack of a value tells the future. Vendors often drop the statements of companies that later failed."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from resgat.core.notes import Note
from resgat.data.panel import Panel

STEP_DAYS, GONE_DAYS = 20, 60
MIN_T, MIN_STOCKS = 3.0, 3


class Gaps(NamedTuple):
    """`[day, stock]`, on every STEP_DAYS-th day."""

    inside: np.ndarray
    returns: np.ndarray
    lacking: dict[str, np.ndarray]
    gone: np.ndarray
    """By stock."""


def gaps_of(panel: Panel) -> Gaps:
    days = np.arange(panel.first_day, len(panel.dates) - STEP_DAYS, STEP_DAYS)
    inside = panel.in_universe[days]
    returns = np.nan_to_num(np.prod([1 + panel.returns[days + n + 1] for n in range(STEP_DAYS)], axis=0) - 1)
    lacking = {name: np.isnan(values[days]) for name, values in (panel.extras | {"float_cap": panel.float_cap}).items()}
    lacking["sector"] = panel.industries[days] == 0
    if statements := panel.fundamentals:
        lacking |= {item: np.isnan(statements.values(item, panel.dates[days])) for item in statements.items}
    return Gaps(
        inside, returns, {name: cells & inside for name, cells in lacking.items()}, panel.days_missing[-1] >= GONE_DAYS
    )


def telling_gaps(parts: Sequence[Gaps]) -> Iterator[Note]:
    """One finding for delistings and one for returns, each naming the input that tells most."""
    inside, returns, gone = (
        np.hstack([getattr(part, name) for part in parts]) for name in ("inside", "returns", "gone")
    )
    if not len(inside):
        return
    lacking = {name: np.hstack([part.lacking[name] for part in parts]) for name in parts[0].lacking}
    t, name, without, others = max(_delistings(name, cells, inside, gone) for name, cells in lacking.items())
    if t > MIN_T:
        yield Note("gaps_predict_delisting", name=name, without=f"{without:.0%}", others=f"{others:.0%}")
    t, name, gap = max(_returns(name, cells, inside, returns) for name, cells in lacking.items())
    if t > MIN_T:
        yield Note("gaps_predict_returns", name=name, gap=f"{gap * 250 / STEP_DAYS:+.0%}")


def _delistings(
    name: str, lacking: np.ndarray, inside: np.ndarray, gone: np.ndarray
) -> tuple[float, str, float, float]:
    """How clearly the stocks that mostly lack it are the ones whose bars end; and the shares that end."""
    without = 2 * lacking.sum(axis=0) > inside.sum(axis=0)
    others = inside.any(axis=0) & ~without
    if min(without.sum(), others.sum()) < MIN_STOCKS or not 0 < (rate := gone[without | others].mean()) < 1:
        return 0.0, name, 0.0, 0.0
    error = np.sqrt(rate * (1 - rate) * (1 / without.sum() + 1 / others.sum()))
    return float((gone[without].mean() - gone[others].mean()) / error), name, gone[without].mean(), gone[others].mean()


def _returns(name: str, lacking: np.ndarray, inside: np.ndarray, returns: np.ndarray) -> tuple[float, str, float]:
    """How clearly the next returns of those that lack it differ from the others', and by how much."""
    others = inside & ~lacking
    both = lacking.any(axis=1) & others.any(axis=1)
    gaps = np.mean(returns[both], axis=1, where=lacking[both]) - np.mean(returns[both], axis=1, where=others[both])
    if len(gaps) < 12 or not gaps.std():
        return 0.0, name, 0.0
    return float(abs(gaps.mean()) / gaps.std(ddof=1) * np.sqrt(len(gaps))), name, float(gaps.mean())
