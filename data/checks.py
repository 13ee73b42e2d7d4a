"""What is doubtful in data that can be used. `resgat check` prints it, and every report repeats it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from resgat.core.arrays import previous
from resgat.core.notes import Note
from resgat.data.calendars import calendar_of
from resgat.data.ex_dates import UNLIMITED_BARS
from resgat.data.markets import CHINA, likely_market
from resgat.data.missing import Gaps, gaps_of, telling_gaps
from resgat.data.panel import Panel, require_size
from resgat.data.panel_building import build_panel, require_members
from resgat.data.reading import read_folder
from resgat.data.schema import KEYS, LEVELS, MarketData
from resgat.data.universes import STORED_WEIGHT, universes_of
from resgat.data.validation import dated_by_period

LIKE_A_SPLIT, LONG_GAP_DAYS, THIN_SHARE, LIMIT_SLACK = 1.85, 60, 0.5, 0.02
SURVIVAL_DAYS, SURVIVAL_STOCKS = 500, 20
PART_CELLS = 250_000


class Tally(NamedTuple):
    """What the findings need of a panel. Those of panels with different stocks add up."""

    symbols: list[str]
    first_day: int
    by_day: np.ndarray
    """Rows that count the members, those that have not ended, and those that trade."""
    ended: bool
    left: bool
    adjusted: int
    cells: list[Note]
    gaps: Gaps


def check(
    data: str | Path, require_room: Callable[[int, int], None] = require_size
) -> tuple[str, list[str], list[Note]]:
    """What the data covers, what makes it unusable, and what is doubtful.

    It looks at some stocks at a time. `require_room` may refuse the whole panel, by its days and stocks.
    """
    faults: list[str] = []
    market = read_folder(data, faults=faults, compact=True)
    dates, symbols = market.bars["date"].unique().sort().to_numpy(), market.bars["symbol"].unique().sort()
    require_room(len(dates), len(symbols))
    stock, tallies = market.bars["symbol"].cast(pl.Enum(symbols)).to_physical().to_numpy(), []
    size = max(PART_CELLS // len(dates), 1)
    with np.errstate(all="ignore"):
        for first in range(0, len(symbols), size):
            bars = market.bars.filter((stock >= first) & (stock <= min(first + size, len(symbols)) - 1))
            part = replace(market, bars=bars.cast({pl.Categorical: pl.String}))
            tallies.append(_tally(part, build_panel(part, among=dates)))
        members, _, trading = np.sum([tally.by_day for tally in tallies], axis=0)[:, tallies[0].first_day :]
        require_members(members.any(), universes_of(market), symbols[0])
        covered = f"{members.min():,} to {members.max():,} members with prices a day; "
        covered += f"{trading.sum() / members.sum():.1%} of them trade."
        return f"{market.summary()} {covered}", faults, _findings(market, dates, tallies)


def findings(data: MarketData, panel: Panel) -> list[Note]:
    return _findings(data, panel.dates, [_tally(data, panel)])


def _tally(data: MarketData, panel: Panel) -> Tally:
    going = panel.days_missing < LONG_GAP_DAYS
    resumed = panel.traded & ~previous(going, True) & np.isfinite(panel.returns)
    return Tally(
        symbols=panel.symbols,
        first_day=panel.first_day,
        by_day=np.array([cells.sum(axis=1) for cells in (panel.member, panel.member & going, panel.in_universe)]),
        ended=not going[-1].all(),
        left=bool((panel.member[-1] < panel.member.any(axis=0)).any()),
        adjusted=int(panel.is_adjusted.any(axis=0).sum()),
        cells=[*_cells(panel, resumed, "long_gaps"), *_outliers(data, panel)],
        gaps=gaps_of(panel),
    )


def _findings(data: MarketData, dates: np.ndarray, tallies: Sequence[Tally]) -> list[Note]:
    symbols = [symbol for tally in tallies for symbol in tally.symbols]
    kinds: dict[str, list[Note]] = {}
    for note in (note for tally in tallies for note in tally.cells):
        kinds.setdefault(note.code, []).append(note)
    firsts = {code: min(same, key=lambda note: note.values["date"]) for code, same in kinds.items()}
    return [
        *data.notes,
        *_absent(data),
        *_survivorship(data, dates, symbols, tallies),
        *_coverage(dates, symbols, tallies),
        *(
            Note(code, **firsts[code].values | {"count": sum(note.size for note in same)})
            for code, same in kinds.items()
        ),
        *telling_gaps([tally.gaps for tally in tallies]),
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


def _survivorship(data: MarketData, dates: np.ndarray, symbols: list[str], tallies: Sequence[Tally]) -> Iterator[Note]:
    first, last = dates[[0, -1]].tolist()
    listed = [universe.memberships for universe in universes_of(data).values()]
    meanwhile = pl.col("start") <= last, pl.col("end").fill_null(last) >= first
    if not listed:
        yield Note("no_members")
    elif unpriced := {symbol for members in listed for symbol in members.filter(*meanwhile)["symbol"]} - set(symbols):
        yield Note("members_without_bars", count=len(unpriced), symbol=min(unpriced))
    if data.extras is not None:
        yield from (
            Note("dated_by_period", name=name) for name in sorted({*dated_by_period(data.extras)} - {STORED_WEIGHT})
        )
    if len(dates) - tallies[0].first_day < SURVIVAL_DAYS or len(symbols) < SURVIVAL_STOCKS:
        return
    if not any(tally.ended for tally in tallies):
        yield Note("no_delistings")
    if listed and not any(tally.left for tally in tallies):
        yield Note("no_leavers")


def _coverage(dates: np.ndarray, symbols: list[str], tallies: Sequence[Tally]) -> Iterator[Note]:
    sessions = calendar_of(likely_market(symbols)).between(*dates[[0, -1]].tolist())
    if missing := sorted(set(sessions) - set(dates.tolist())):
        yield Note("missing_days", count=len(missing), date=missing[0])
    _, going, trading = np.sum([tally.by_day for tally in tallies], axis=0)
    if len(thin := dates[trading < THIN_SHARE * going]):
        yield Note("thin_days", count=len(thin), date=thin[0])
    if adjusted := sum(tally.adjusted for tally in tallies):
        yield Note("adjusted_prices", count=adjusted)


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
