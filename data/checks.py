"""What is doubtful in data that can be used. `resgat check` prints it, and every report repeats it."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

from resgat.core.arrays import previous
from resgat.core.notes import Note
from resgat.data.calendars import calendar_of
from resgat.data.ex_dates import UNLIMITED_BARS
from resgat.data.markets import CHINA, likely_market
from resgat.data.missing import telling_gaps
from resgat.data.panel import Panel, build_panel
from resgat.data.reading import read_folder
from resgat.data.schema import KEYS, LEVELS, MarketData

LIKE_A_SPLIT, LONG_GAP_DAYS, THIN_SHARE, LIMIT_SLACK = 1.85, 60, 0.5, 0.02
SURVIVAL_DAYS, SURVIVAL_STOCKS = 500, 20


def check(data: str | Path) -> tuple[str, list[str], list[Note]]:
    """What the data covers, what makes it unusable, and what is doubtful."""
    faults: list[str] = []
    market = read_folder(data, faults=faults)
    summary = market.summary()
    with np.errstate(all="ignore"):
        panel = build_panel(market)
        days = panel.member[panel.first_day :].sum(axis=1)
        covered = panel.in_universe[panel.first_day :].sum() / max(days.sum(), 1)
        summary += f" {days.min():,} to {days.max():,} members with prices a day; {covered:.1%} of them trade."
        return summary, faults, findings(market, panel)


def findings(data: MarketData, panel: Panel) -> list[Note]:
    return [
        *data.notes,
        *_absent(data),
        *_survivorship(data, panel),
        *_coverage(panel),
        *_outliers(data, panel),
        *telling_gaps(panel),
    ]


def _absent(data: MarketData) -> Iterator[Note]:
    given = set(data.bars.columns)
    lacks = {
        "no_amount": "amount" not in given,
        "no_adjustment": not given & {"adj_factor", "pre_close"},
        "no_float_cap": "float_cap" not in given and "total_cap" in given,
        "no_total_cap": "total_cap" not in given and "float_cap" in given,
        "no_caps": not given & {"float_cap", "total_cap"},
        "no_industries": not given & set(LEVELS),
        "missing_industry_level": 0 < len(given & set(LEVELS)) < len(LEVELS),
        "no_index": data.benchmark is None,
    }
    yield from (Note(code) for code, lacking in lacks.items() if lacking)
    if caps := given & {"float_cap", "total_cap"}:
        bare = data.bars.select(*KEYS, *caps).filter(pl.max_horizontal(caps).fill_null(0) == 0)
        if bare.height:
            yield Note("missing_caps", count=bare.height, symbol=bare["symbol"][0], date=bare["date"][0])


def _survivorship(data: MarketData, panel: Panel) -> Iterator[Note]:
    listed = {symbol for universe in panel.universes.values() for symbol in universe.memberships["symbol"]}
    if not listed:
        yield Note("no_members")
    elif unpriced := listed - set(panel.symbols):
        yield Note("members_without_bars", count=len(unpriced), symbol=min(unpriced))
    yield from (Note("dated_by_period", name=name) for name in sorted(panel.dated_by_period))
    if len(panel.dates) - panel.first_day < SURVIVAL_DAYS or len(panel.symbols) < SURVIVAL_STOCKS:
        return
    if (panel.days_missing[-1] < LONG_GAP_DAYS).all():
        yield Note("no_delistings")
    if listed and (panel.member[-1] >= panel.member.any(axis=0)).all():
        yield Note("no_leavers")


def _coverage(panel: Panel) -> Iterator[Note]:
    dates = panel.dates
    sessions = calendar_of(likely_market(panel.symbols)).between(*dates[[0, -1]].tolist())
    if missing := sorted(set(sessions) - set(dates.tolist())):
        yield Note("missing_days", count=len(missing), date=missing[0])
    members = (panel.member & (panel.days_missing < LONG_GAP_DAYS)).sum(axis=1)
    if len(thin := dates[panel.in_universe.sum(axis=1) < THIN_SHARE * members]):
        yield Note("thin_days", count=len(thin), date=thin[0])
    resumed = panel.traded & (previous(panel.days_missing, 0) >= LONG_GAP_DAYS) & np.isfinite(panel.returns)
    yield from _cells(panel, resumed, "long_gaps")
    if panel.is_adjusted.any():
        yield Note(
            "adjusted_prices",
            count=int(panel.is_adjusted.any(axis=0).sum()),
        )


def implausible_returns(panel: Panel, days: range) -> np.ndarray:
    """Beyond the board's limit or, without limits, the size of a split. New and resuming stocks are free to move."""
    start = max(days.start - 1, 0)
    part, skipped = panel.part(range(start, days.stop)), days.start - start
    bars = panel.traded[:start].sum(axis=0) + part.traded.cumsum(axis=0, dtype=np.int32)
    if likely_market(panel.symbols) == CHINA.name:
        unknown = np.full(len(panel.symbols), -1)
        limit = CHINA.limit_percents(part.dates, panel.symbols, np.zeros_like(part.member), unknown)[0]
        large = (limit > 0) & (np.abs(part.returns) > limit / 100 + LIMIT_SLACK + 0.01 / part.pre_close)
    else:
        large = np.abs(np.log1p(part.returns)) > np.log(LIKE_A_SPLIT)
    return (large & (bars > UNLIMITED_BARS) & (previous(part.days_missing, 0) == 0))[skipped:]


def _outliers(data: MarketData, panel: Panel) -> Iterator[Note]:
    yield from _cells(panel, implausible_returns(panel, range(len(panel.dates))), "implausible_returns")
    outside = (np.fmax(panel.open, panel.close) > panel.high * 1.0001) | (
        np.fmin(panel.open, panel.close) < panel.low / 1.0001
    )
    yield from _cells(panel, outside, "outside_range")
    if "amount" in data.bars.columns:
        odd = (panel.vwap > panel.high * 1.02) | (panel.vwap < panel.low / 1.02)
        yield from _cells(panel, odd & ~panel.is_adjusted, "odd_vwap")
    if "pre_close" in data.bars.columns:
        yield from _cells(
            panel,
            (previous(panel.days_missing, 0) > 0) & (panel.pre_close > previous(panel.last_close) * 1.002 + 0.01),
            "missing_rows",
        )


def _cells(panel: Panel, where: np.ndarray, code: str) -> Iterator[Note]:
    if count := int(np.count_nonzero(where)):
        day, stock = np.unravel_index(where.argmax(), where.shape)
        yield Note(code, count=count, symbol=panel.symbols[stock], date=panel.dates[day])
