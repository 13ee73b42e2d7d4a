"""Reasons to issue no orders, or to take back those that were."""

import hashlib
from datetime import UTC, date, datetime
from pathlib import Path

import numpy as np

from resgat.backtest.exchange import TRAILING_DAYS
from resgat.data.actions import ex_rights
from resgat.data.calendars import Calendar
from resgat.data.checks import implausible_returns
from resgat.data.panel import Panel
from resgat.data.reading import files_of
from resgat.data.universes import listed_between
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


def require_bars(panel: Panel, session: date, calendar: Calendar) -> None:
    last = panel.dates[-1].item()
    if last < session and session > calendar.last_day:
        raise NoOrders(
            "calendar_ended",
            f"There are no bars for {session}, and the exchange calendar ended on {calendar.last_day}, so it may be a "
            "holiday or stale data. Upgrade the package exchange-calendars.",
        )
    if last < session:
        raise NoOrders("stale", f"The data ends on {last}, before the session of {session}. Update it.")


def require_closed(data: Path, session: date, calendar: Calendar) -> None:
    """Bars that were saved during their session look like any others."""
    files = files_of(data)
    bars = [file for file in files if "bars" in (file.stem.lower(), file.parent.stem.lower())] or files
    saved = datetime.fromtimestamp(max(file.stat().st_mtime for file in bars), UTC)
    if calendar.today(saved) == session > calendar.last_closed(saved):
        raise NoOrders(
            "stale",
            f"The bars were saved at {saved.astimezone(calendar.exchange.tz):%H:%M} on {session}, before the close. "
            f"Download that day again. If they are right, add {session} to nightly.accept.",
        )


def fingerprint(panel: Panel, day: int, following: date) -> str:
    """Of the data that shapes a night's orders most. It is the same from the whole history as from its latest part."""
    stocks, days = np.flatnonzero(panel.traded[day]), slice(max(day - TRAILING_DAYS, 0), day + 1)
    values = [getattr(panel, name)[days, stocks] for name in ("open", "high", "low", "close", "volume")]
    values += [panel.vwap[day, stocks], panel.returns[day, stocks], panel.member[day, stocks]]
    values += [flags[day, stocks] for flags in (panel.is_st, panel.buyable) if flags is not None]
    values += [terms[stocks] for terms in ex_rights(panel.actions, panel.symbols, following)]
    if panel.restricted is not None:
        values.append(
            listed_between(panel.restricted, np.array([following], "datetime64[D]"), panel.symbols)[0, stocks]
        )
    rounded = np.nan_to_num(np.vstack(values).round(6), nan=-1.0) + 0.0
    return hashlib.sha256(str([panel.symbols[stock] for stock in stocks]).encode() + rounded.tobytes()).hexdigest()[:32]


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
