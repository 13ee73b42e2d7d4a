"""What is doubtful in data that can be used. `resgat check` prints it, and every report repeats it."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

from resgat.data.arrays import previous
from resgat.data.calendars import calendar_of
from resgat.data.folder import KEYS, LEVELS, UNLIMITED_BARS, MarketData
from resgat.data.markets import CHINA, likely_market
from resgat.data.notes import Note
from resgat.data.panel import Panel, build_panel
from resgat.data.reading import read_folder
from resgat.data.vendors.assembly import Contents

LIKE_A_SPLIT, LONG_GAP_DAYS, THIN_SHARE, LIMIT_SLACK = 1.85, 60, 0.5, 0.02
SURVIVAL_DAYS, SURVIVAL_STOCKS = 500, 20
WITHOUT = {
    "amount": "No amount: VWAP is the mean of high, low and close.",
    "adjustment": "No adj_factor or pre_close: prices are taken as free of splits and dividends.",
    "float_cap": "No float_cap: total_cap stands in for it.",
    "total_cap": "No total_cap: float_cap stands in for it.",
    "caps": "No market caps: the universe is equally weighted, and nothing is neutralised or weighted by size.",
    "industries": "No industries: all stocks form one group.",
    "levels": "Not every industry level is given: a missing one takes the next coarser, or is one group.",
    "benchmark": "No benchmark.csv: there is no index to compare with.",
}


def check(data: str | Path) -> tuple[str, list[str], list[Note]]:
    """What the data covers, what makes it unusable, and what is doubtful."""
    faults: list[str] = []
    market = read_folder(data, faults=faults)
    summary = Contents(market.bars, market.members, market.benchmark, market.extras).summary()
    with np.errstate(all="ignore"):
        panel = build_panel(market)
        days = panel.member[panel.first_day :].sum(axis=1)
        covered = panel.peers[panel.first_day :].sum() / max(days.sum(), 1)
        summary += f" {days.min():,} to {days.max():,} members with prices a day; {covered:.1%} of them trade."
        return summary, faults, findings(market, panel)


def findings(data: MarketData, panel: Panel) -> list[Note]:
    return [*data.notes, *_absent(data), *_survivorship(data, panel), *_coverage(panel), *_outliers(data, panel)]


def _absent(data: MarketData) -> Iterator[Note]:
    given = set(data.bars.columns)
    lacks = {
        "amount": "amount" not in given,
        "adjustment": not given & {"adj_factor", "pre_close"},
        "float_cap": "float_cap" not in given and "total_cap" in given,
        "total_cap": "total_cap" not in given and "float_cap" in given,
        "caps": not given & {"float_cap", "total_cap"},
        "industries": not given & set(LEVELS),
        "levels": 0 < len(given & set(LEVELS)) < len(LEVELS),
        "benchmark": data.benchmark is None,
    }
    yield from (Note(WITHOUT[name]) for name, lacking in lacks.items() if lacking)
    if caps := given & {"float_cap", "total_cap"}:
        bare = data.bars.select(*KEYS, *caps).filter(pl.max_horizontal(caps).fill_null(0) == 0)
        if bare.height:
            template = (
                "{count} bars have no market cap, such as {symbol} on {date}. The last known, or the mean, stands in."
            )
            yield Note(template, count=bare.height, symbol=bare["symbol"][0], date=bare["date"][0])


def _survivorship(data: MarketData, panel: Panel) -> Iterator[Note]:
    if data.members is None:
        yield Note("No members.csv: every stock with a bar is a member. If all are survivors, returns are flattered.")
    elif unpriced := set(data.members["symbol"]) - set(panel.symbols):
        template = (
            "{count} members have no bars, such as {symbol}. If they are the ones that failed, returns are flattered."
        )
        yield Note(template, count=len(unpriced), symbol=min(unpriced))
    if len(panel.dates) - panel.first_day < SURVIVAL_DAYS or len(panel.symbols) < SURVIVAL_STOCKS:
        return
    if (panel.days_missing[-1] < LONG_GAP_DAYS).all():
        yield Note(
            "No stock's bars end before the data does. Delisted ones seem to be missing, which flatters returns."
        )
    if data.members is not None and (panel.member[-1] >= panel.member.any(axis=0)).all():
        yield Note("No member ever leaves. If the list is today's, it is hindsight, which flatters returns.")


def _coverage(panel: Panel) -> Iterator[Note]:
    dates = panel.dates
    sessions = calendar_of(likely_market(panel.symbols)).between(*dates[[0, -1]].tolist())
    if missing := sorted(set(sessions) - set(dates.tolist())):
        yield Note("{count} trading days have no bar at all, such as {date}.", count=len(missing), date=missing[0])
    members = (panel.member & (panel.days_missing < LONG_GAP_DAYS)).sum(axis=1)
    if len(thin := dates[panel.peers.sum(axis=1) < THIN_SHARE * members]):
        yield Note(
            "Under half of the members have a bar on {count} days, such as {date}.", count=len(thin), date=thin[0]
        )
    resumed = panel.traded & (previous(panel.days_missing, 0) >= LONG_GAP_DAYS) & np.isfinite(panel.returns)
    yield from _cells(
        panel, resumed, "{count} gaps in a stock's bars last 60 days or more, such as {symbol} to {date}."
    )
    if panel.is_adjusted.any():
        yield Note(
            "{count} stocks have adjusted prices only. Their levels are kept out of factors, limits and lots.",
            count=int(panel.is_adjusted.sum()),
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
    template = "{count} returns are beyond the price limit or as large as a split, such as {symbol} on {date}."
    yield from _cells(panel, implausible_returns(panel, range(len(panel.dates))), template)
    outside = (np.fmax(panel.open, panel.close) > panel.high * 1.0001) | (
        np.fmin(panel.open, panel.close) < panel.low / 1.0001
    )
    yield from _cells(panel, outside, "{count} bars open or close outside their range, such as {symbol} on {date}.")
    if "amount" in data.bars.columns:
        odd = (panel.vwap > panel.high * 1.02) | (panel.vwap < panel.low / 1.02)
        template = "{count} bars have an amount / volume outside their range, such as {symbol} on {date}."
        yield from _cells(panel, odd & ~panel.is_adjusted, template)
    if "pre_close" in data.bars.columns:
        yield from _cells(
            panel,
            (previous(panel.days_missing, 0) > 0) & (panel.pre_close > previous(panel.last_close) * 1.002 + 0.01),
            "{count} previous closes are above the last bar, such as {symbol} on {date}: rows seem to be missing.",
        )


def _cells(panel: Panel, where: np.ndarray, template: str) -> Iterator[Note]:
    if count := int(np.count_nonzero(where)):
        day, stock = np.unravel_index(where.argmax(), where.shape)
        yield Note(template, count=count, symbol=panel.symbols[stock], date=panel.dates[day])
