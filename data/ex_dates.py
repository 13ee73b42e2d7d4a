"""The one place that decides what happened to a share between two bars: nothing, an ex-date, or something unexplained.

A verdict is a step: what the factor is multiplied by. It rests on the stock's own rows up to that day and on the
calendar. docs/adjustment.md states the rules.
"""

from typing import NamedTuple

import numpy as np
import polars as pl

from resgat.data.calendars import calendar_of
from resgat.data.doubts import HELD
from resgat.data.markets import A_SHARE, CHINA
from resgat.data.schema import KEYS

SPLIT = 1.25
"""A change of this ratio overnight is a split rather than a dividend or rounding."""
UNLIMITED_BARS = 5
"""A new listing may have no price limit for so many days."""
LIMITS_SINCE, STRICT_LIMITS_SINCE = np.datetime64("1997-01-01"), np.datetime64("2008-01-01")
ORDINARY_MOVE, LIMIT_SLACK, TICK = 0.11, 0.015, 0.01
BEYOND_ANY_LIMIT, SPLIT_SIZED, VAST, SEAM_JUMP = 0.69, 1.4, 3.0, 0.08
SHORT_GAP, LARGE_DIVIDEND, NEWS_GAP, NEWS_TURNOVER = 3, 1.05, 0.045, 3.0
RESUMES_WITHIN, MARKET_STOCKS, LOT_ROWS = 20, 3, 1 << 18
EVIDENCE = {
    "_factor": pl.Float64,
    "_step": pl.Float64,
    "_return": pl.Float64,
    "_since": pl.Date,
    "_estimated": pl.Boolean,
}
"""What a row's file said: its factor; the factor's change, or the growth of its adjusted price, since that file's
previous row; that row's date; and whether the price is other than traded."""


class Context(NamedTuple):
    """What is known besides the bars."""

    events: pl.DataFrame | None = None
    """The user's `date, symbol, ratio, cash`."""
    halts: pl.DataFrame | None = None
    skipped: pl.DataFrame | None = None
    """`date, symbol`: days without a trade, and days whose row is faulty."""
    days: np.ndarray | None = None
    """Those on which the market has any bar, if it has enough stocks for another to be missing."""


class Verdict(NamedTuple):
    step: np.ndarray
    doubted: np.ndarray
    reasons: np.ndarray
    """The rows that are held back or named, and why."""


class _Rows:
    """Columns as arrays, where one that is absent is missing throughout."""

    def __init__(self, rows: pl.DataFrame) -> None:
        self.frame, self.stock = rows, rows["_stock"].to_numpy()
        self.date, self.open, self.close = (rows[name].to_numpy() for name in ("date", "open", "close"))
        self.first = np.append(True, self.stock[1:] != self.stock[:-1])
        self.starts = np.flatnonzero(self.first)

    def get(self, name: str, at: np.ndarray | None = None) -> np.ndarray:
        if name not in self.frame.columns:
            return np.broadcast_to(np.nan, len(self.stock if at is None else at))
        return (self.frame[name] if at is None else self.frame[name].gather(at)).cast(pl.Float64).to_numpy()

    def next_bars(self, table: pl.DataFrame | None) -> tuple[pl.DataFrame, np.ndarray]:
        """The rows of a dated table that fall after one of their stock's bars, up to another; and that other bar."""
        if table is None or table.is_empty():
            return pl.DataFrame(schema=KEYS), np.zeros(0, int)
        table = table.join(self.frame["symbol", "_stock"][self.starts], on="symbol")
        own, theirs = (
            (each["_stock"].cast(pl.Int64) * (1 << 32) + each["date"].to_physical()) for each in (self.frame, table)
        )
        rows = np.searchsorted(own.to_numpy(), theirs.to_numpy())
        inside = ~np.append(self.first, True)[rows]
        return table.filter(inside), rows[inside]

    def days_before(self, table: pl.DataFrame | None, at: np.ndarray) -> np.ndarray:
        """How many of a table's days lie in the gap before each of these bars."""
        table, rows = self.next_bars(table)
        return np.bincount(rows[self.date[rows] != table["date"].to_numpy()], minlength=len(self.stock))[at]


def weigh(bars: pl.DataFrame, context: Context) -> Verdict:
    """`bars` are sorted by `_stock` and date. Where `_settled` has a step it stands, and `_accepted` ends any doubt."""
    rows = _Rows(bars)
    last, step = np.roll(rows.close, 1), np.ones(bars.height)
    with np.errstate(all="ignore"):
        given, linked = _given_steps(rows, last)
        declared = _declared_steps(rows, last, context.events)
        moved = np.maximum(np.abs(rows.open - last), np.abs(rows.close - last)) > ORDINARY_MOVE * last
        pre_close, estimated, settled = rows.get("pre_close"), rows.get("_estimated") == 1, rows.get("_settled")
        eventful = moved | _differs(pre_close, last) | _differs(given, 1) | (declared > 0)
        eventful |= (estimated | np.roll(estimated | (rows.get("_return") > 0), 1)) & ~linked
        at = np.flatnonzero(eventful & ~rows.first & np.isnan(settled))
        if "_settled" in bars.columns:
            step = np.where(np.isnan(settled) | rows.first, step, settled)
        links = _Links(rows, at, given, linked, declared, context)
        step[at], reasons = links.verdicts()
        doubtful = (reasons != "") & (rows.get("_accepted", at) != 1)
        found = dict(zip(at[doubtful].tolist(), reasons[doubtful].tolist(), strict=True))
        _hold_back(rows, step, np.where(linked, given, np.nan), found)
    return Verdict(step, np.array(list(found), np.int64), np.array(list(found.values()), str))


def _differs(values: np.ndarray, others: np.ndarray | float) -> np.ndarray:
    """False where a value is missing."""
    return (values > others) | (values < others)


def _given_steps(rows: _Rows, last: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The vendor's step, and whether it comes from a file that has both days. Two files may have different bases."""
    bars = rows.frame
    if not {"_factor", "_return"} & {*bars.columns}:
        return rows.get("_factor"), np.zeros(bars.height, bool)
    estimated = rows.get("_estimated") == 1
    traded = ~(estimated | np.roll(estimated, 1))
    by_return = rows.get("_return") * last / rows.close
    rounding = np.where(traded, TICK / rows.close + 5e-4, 1e-9)
    own = np.where(np.isnan(by_return), rows.get("_step"), np.where(np.abs(by_return - 1) < rounding, 1.0, by_return))
    linked = ~np.isnan(own) & (rows.get("_since") == np.roll(rows.date, 1).astype(np.int64))
    factor = pl.Series(np.where(estimated, np.nan, rows.get("_factor")), nan_to_null=True)
    earlier = (
        pl.DataFrame({"factor": factor, "stock": rows.stock})
        .select(pl.all().shift())
        .with_columns(pl.when(pl.col("factor").is_not_null()).then(pl.all()).forward_fill(UNLIMITED_BARS - 1))
    )
    across = np.where(
        earlier["stock"].to_numpy() == rows.stock, factor.to_numpy() / earlier["factor"].to_numpy(), np.nan
    )
    step = np.where(linked, own, np.where(own == 1, 1.0, across))
    return np.where(rows.first, np.nan, np.where(np.abs(step - 1) < 1e-12, 1.0, step)), linked


def _declared_steps(rows: _Rows, last: np.ndarray, events: pl.DataFrame | None) -> np.ndarray:
    events, at = rows.next_bars(events)
    if not len(at):
        return np.broadcast_to(np.nan, len(last))
    ex_rights = last.copy()
    for row, (ratio, cash) in zip(at, events["ratio", "cash"].rows(), strict=True):
        ex_rights[row] = (ex_rights[row] - cash) / ratio
    return np.where((ex_rights != last) & (ex_rights > 0), last / ex_rights, np.nan)


class _Links:
    """The evidence on each eventful pair of bars: the rows `at`, and the ones before them."""

    def __init__(
        self, rows: _Rows, at: np.ndarray, given: np.ndarray, linked: np.ndarray, declared: np.ndarray, context: Context
    ) -> None:
        self.rows, self.at = rows, at
        self.date, self.open, self.close, self.last = rows.date[at], rows.open[at], rows.close[at], rows.close[at - 1]
        self.given, self.linked, self.declared = given[at], linked[at], declared[at]
        self.implied = self.last / np.where(rows.get("pre_close", at) > 0, rows.get("pre_close", at), np.nan)
        self.implied[np.abs(self.implied - 1) < 1e-9] = 1.0
        self.estimated = (rows.get("_estimated", at) == 1) | (rows.get("_estimated", at - 1) == 1)
        self.trusted = self.linked & ~np.isnan(rows.get("_return", at))
        self.age = at - rows.starts[np.searchsorted(rows.starts, at, side="right") - 1]
        caps = (np.fmax(rows.get("total_cap", n), rows.get("float_cap", n)) / rows.close[n] for n in (at, at - 1))
        self.shares = np.divide(*caps)

        symbols = rows.frame["symbol"].gather(at)
        self.chinese = symbols.str.contains(A_SHARE).to_numpy()
        self.limit = _limits(self.date, symbols) * (self.chinese & (self.date >= LIMITS_SINCE))
        self.gap, absent = _sessions_between(rows.date[at - 1], self.date, self.chinese, context.days)
        self.unseen = np.maximum(self.gap - rows.days_before(context.halts, at), 0)
        """Sessions in the gap that are not known to be halts."""
        self.missing = np.minimum(absent + rows.days_before(context.skipped, at), self.unseen)

        # A factor that comes back from a dip has not gone ex.
        changes = np.flatnonzero(_differs(given, 1))
        dip, back = given[changes[:-1]], given[changes[1:]]
        same = rows.stock[changes[:-1]] == rows.stock[changes[1:]]
        self.recovers = np.isin(
            at, changes[1:][same & (dip < 0.995) & (back < SPLIT) & (np.abs(dip * back - 1) < 1e-3)]
        )

    def opening(self, step: np.ndarray | float) -> np.ndarray:
        """The size of the overnight move, if this were the step."""
        return np.abs(np.log(self.open * step / self.last))

    def possible(self, step: np.ndarray, margin: float = 0.1) -> np.ndarray:
        """An ex-date lowers the price, unless shares are merged; and the open must show it. A halt excuses any open."""
        news = (self.gap > 0) & (self.opening(1) > ORDINARY_MOVE)
        direction = (step > 0.9975) | (step < 1 / SPLIT) | (self.estimated & (step > 0))
        return direction & (news | (self.opening(step) <= self.opening(1) + margin))

    def reach(self, sessions: np.ndarray) -> np.ndarray:
        """The ratio by which a price can fall, or at most rise, in so many sessions."""
        return (1 - np.where(self.limit > 0, self.limit, 1 - BEYOND_ANY_LIMIT) - LIMIT_SLACK - TICK / self.last).clip(
            0.01
        ) ** -sessions

    def goes_ex_in_gap(self) -> np.ndarray:
        """After a gap, a lower previous close is an ex-date in a halt, or the fall on a missing row."""
        implied, at = self.implied, self.at
        marked = np.zeros(len(at), bool)
        if "name" in self.rows.frame.columns:
            marked = (
                self.rows.frame["name"]
                .gather(at)
                .cast(pl.String)
                .str.contains("^(XD|XR|DR)")
                .fill_null(False)
                .to_numpy()
            )
        halted = (self.unseen > SHORT_GAP) | (implied < LARGE_DIVIDEND) | (self.opening(implied) > NEWS_GAP)
        signs = marked | (self.shares > LARGE_DIVIDEND) | (halted & (self.missing == 0))
        return self.out_of_reach() | (signs & ((implied > 1) | (implied < 1 / SPLIT) & (self.missing == 0)))

    def out_of_reach(self) -> np.ndarray:
        """Whether no trading on the days without a bar could have led to the previous close."""
        sessions = np.where(self.missing > 0, self.missing, np.minimum(self.unseen, SHORT_GAP))
        return np.abs(np.log(self.implied)) > np.log(self.reach(sessions))

    def verdicts(self) -> tuple[np.ndarray, np.ndarray]:
        step, reasons = self.steps()
        doubt = self.doubts(step)
        split = np.isin(doubt, ["fall", "jump"]) & (np.abs(np.log(self.shares)) > np.log(1.1))
        split &= self.opening(step * self.shares) < np.minimum(self.opening(step) / 2, ORDINARY_MOVE)
        step = np.where(
            split, step * np.where(self.shares > 1, self.shares.round(3), 1 / (1 / self.shares).round(3)), step
        )
        return step, np.select([split, doubt != ""], ["shares", doubt], reasons)

    def steps(self) -> tuple[np.ndarray, np.ndarray]:
        """The first rule that applies gives the step, and the reason if the return is to be named."""
        given, implied, adjacent = self.given, self.implied, self.unseen == 0
        by_factor, by_close, has_close = _differs(given, 1), _differs(implied, 1), ~np.isnan(implied)
        agree = np.abs(given / implied - 1) < 0.002 + 1.1 * TICK * implied / self.last
        factor_holds = self.trusted | (self.possible(given) & ~self.recovers)
        factor_holds &= self.trusted | ~(has_close & adjacent) | self.possible(given, margin=0.02)
        close_holds = by_close & self.possible(implied)
        against = np.where(self.linked & ~agree, "disagree", "")
        late = np.isnan(self.rows.get("_factor", self.at - 1)) & ~self.linked
        restated = self.estimated | (self.rows.get("_return", self.at - 1) > 0)
        rules = [
            (agree & (by_factor | self.estimated), given, ""),
            (adjacent & close_holds, implied, against),
            (by_factor & factor_holds, given, np.select([late, has_close & adjacent], ["late_factor", "disagree"], "")),
            (close_holds & self.linked & self.out_of_reach(), implied, "disagree"),
            (by_close & ~adjacent & self.linked & ~by_factor, 1.0, ""),
            (close_holds & self.goes_ex_in_gap(), implied, np.where(self.missing > 0, "gap", "halt")),
            ((self.declared > 0) & ~self.trusted, self.declared, ""),
            (by_close, 1.0, np.where(adjacent, "pre_close", "gap")),
            (by_factor & (self.linked | ~has_close), 1.0, "factor"),
            (restated & ~self.linked & ~has_close, 1.0, "unlinked"),
        ]
        applies, steps, reasons = zip(*rules, strict=True)
        return np.select(applies, steps, 1.0), np.select(applies, reasons, "")

    def doubts(self, step: np.ndarray) -> np.ndarray:
        """Whether the return that is left can be true."""
        rows, at = self.rows, self.at
        lowest, highest = (pick(self.open, self.close) * step / self.last for pick in (np.minimum, np.maximum))
        told = ~np.isnan(self.implied) | ~np.isnan(self.given) | (self.declared > 0)
        vwap = rows.get("amount", at) / rows.get("volume", at)
        confirmed = (vwap > rows.get("low", at) / 1.02) & (vwap < rows.get("high", at) * 1.02)

        limited = (self.limit > 0) & (self.age >= UNLIMITED_BARS) & (self.gap <= SHORT_GAP)
        reach = self.reach(self.unseen + 1)
        falls, rises = limited & (lowest < 1 / reach), limited & (highest > reach)
        excused = told & ((self.gap > 0) | (self.date < STRICT_LIMITS_SINCE)) & (confirmed | np.isnan(vwap))
        fall = (falls & ~excused) | (self.chinese & ~told & (self.open * step < BEYOND_ANY_LIMIT * self.last))
        jump = (rises & ~confirmed & ~excused) | (
            self.chinese & (self.gap <= SHORT_GAP) & (highest > VAST) & ~confirmed
        )

        # Without limits, a split shows in the shares traded, and news in the money.
        volume, gap = rows.get("volume", at) / rows.get("volume", at - 1), self.open * step / self.last
        abroad = ~self.chinese & (self.gap <= RESUMES_WITHIN)
        in_step = (np.log(volume) / -np.log(gap) > 0.4) & (volume * gap < NEWS_TURNOVER)
        jump |= abroad & ~told & ((gap > VAST) | (in_step & (self.opening(step) > np.log(SPLIT_SIZED))))
        vast = abroad & (self.opening(step) > np.log(np.where(told, VAST, SPLIT_SIZED)))
        seam = self.estimated & ~told & (self.opening(step) > SEAM_JUMP)
        return np.select([seam, fall, jump, falls | rises | vast], ["seam", "fall", "jump", "large"], "")


def _limits(dates: np.ndarray, symbols: pl.Series) -> np.ndarray:
    """Each row's ordinary limit as a fraction, were it an A-share."""
    (days, day), names = np.unique(dates, return_inverse=True), symbols.unique().sort()
    nothing = np.zeros((len(days), len(names)), bool)
    percents = CHINA.limit_percents(days, names.to_list(), nothing, np.full(len(names), -1))[0]
    return percents[day, names.search_sorted(symbols).to_numpy()] / 100


def _sessions_between(
    after: np.ndarray, before: np.ndarray, chinese: np.ndarray, days: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """How many there are, and on how many of them the market has no bar at all."""
    if not np.busday_count(after + 1, before).any():  # The calendar takes a second to load.
        return np.zeros(len(after), int), np.zeros(len(after), int)
    span = np.arange(after.min(), before.max())
    sessions = span[~calendar_of("cn" if chinese.any() else "us").is_closed(span)]
    absent = sessions[:0] if days is None else np.setdiff1d(sessions, days)
    gap, missing = (
        np.searchsorted(each, before) - np.searchsorted(each, after, "right") for each in (sessions, absent)
    )
    return gap, missing


def _hold_back(rows: _Rows, step: np.ndarray, given: np.ndarray, found: dict[int, str]) -> None:
    """Rows after an unexplained move are held back with it, until the price comes back as suddenly."""
    done = 0
    for row in sorted(row for row, reason in found.items() if reason in HELD):
        if row <= done:
            continue
        stop = int(np.searchsorted(rows.stock, rows.stock[row], side="right"))
        later = np.arange(row + 1, stop)
        known = np.nancumprod(given[row:stop])
        size = np.log(rows.close[row] * known[0] / rows.close[row - 1])
        level = np.log(rows.open[later] * known[1:] / rows.close[row - 1])
        jump = np.log(rows.open[later] * known[1:] / (rows.close[later - 1] * known[:-1]))
        soon = (later - row <= UNLIMITED_BARS) & (np.abs(level) < np.minimum(abs(size) / 2, 0.1 * (later - row + 1)))
        undone = (np.abs(jump) > ORDINARY_MOVE) & (np.abs(size + jump) < min(abs(size) / 2, ORDINARY_MOVE))
        back = later[(soon | undone) & (found[row] != "seam")]
        end = int(back[0]) if len(back) else stop
        found.update(dict.fromkeys(range(row + 1, end), "follows"))
        step[row:end], done = 1.0, end
        if end < stop:
            step[end] = known[end - row]
            found.pop(end, None)
            if np.isnan(given[row : end + 1]).any() and rows.get("_accepted", np.array([end]))[0] != 1:
                found[end] = "gap"


def chained(step: np.ndarray, first: np.ndarray, base: np.ndarray) -> np.ndarray:
    """The factor: each stock's steps multiplied up, from `base` on its first row."""
    starts, factor = np.append(np.flatnonzero(first), len(step)), np.where(first, base, step)
    chain = factor[starts[:-1]].repeat(np.diff(starts))
    for stock in np.unique(np.searchsorted(starts, np.flatnonzero((step != 1) & ~first), side="right")):
        rows = slice(starts[stock - 1], starts[stock])
        np.cumprod(factor[rows], out=chain[rows])
    return chain
