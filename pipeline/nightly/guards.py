"""Reasons to issue no orders."""

import numpy as np

from resgat.data.checks import implausible_returns
from resgat.data.panel import Panel
from resgat.pipeline.config.nightly import NightlySettings
from resgat.pipeline.nightly.status import NoOrders

FEW_STOCKS = 3
VOLUME_RANGE, CAP_RANGE = (0.1, 20.0), (0.5, 2.0)


def refusals(panel: Panel, nights: range, accepted: int, settings: NightlySettings) -> dict[int, NoOrders]:
    """The nights whose bars are not to be traded on. Each is judged against the last that was, first `accepted`."""
    found = {}
    for day in nights:
        if panel.dates[day].item() not in settings.accept and (refusal := _refusal(panel, day, accepted, settings)):
            remedy = f" If the bars are right, add {panel.dates[day]} to nightly.accept."
            found[day] = NoOrders(refusal.status, f"{refusal}{remedy}")
        else:
            accepted = day
    return found


def _refusal(panel: Panel, day: int, accepted: int, settings: NightlySettings) -> NoOrders | None:
    date, then = panel.dates[[day, accepted]]
    in_universe, usual = panel.in_universe[day], int(panel.in_universe[accepted].sum())
    if not in_universe.any() or usual - in_universe.sum() > max(FEW_STOCKS, settings.max_missing * usual):
        return NoOrders(
            "partial", f"{in_universe.sum()} members have a bar on {date}, and {usual} on {then}. Complete it."
        )
    both = in_universe & panel.traded[day - 1] & panel.traded[accepted]
    same = (panel.close[day] == panel.close[day - 1]) & (panel.volume[day] == panel.volume[day - 1])
    if both.any() and same[both].mean() > 0.5:
        return NoOrders("stale", f"The bars of {date} repeat those of the day before. Download that day again.")
    since = range(accepted + 1, day + 1)
    if (wrong := implausible_returns(panel, since) & panel.member[since]).any():
        when, stock = np.argwhere(wrong)[0]
        return NoOrders(
            "implausible",
            f"{panel.symbols[stock]} moved by {panel.returns[since[when], stock]:.0%} on {panel.dates[since[when]]}, "
            "which is more than it can. Check its prices and adjustment.",
        )
    for name, values, (low, high) in (("volumes", panel.volume, VOLUME_RANGE), ("caps", panel.float_cap, CAP_RANGE)):
        change = values[day, both] / values[accepted, both]
        if np.isfinite(change).any() and not low < (middle := np.nanmedian(change)) < high:
            return NoOrders(
                "implausible",
                f"The {name} of {date} are {middle:.3g} times those of {then}. Check their units, and that "
                "the day had ended when they were saved.",
            )
    return None
