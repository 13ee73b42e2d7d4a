"""What makes each table of a data folder valid."""

from collections.abc import Iterator
from datetime import timedelta
from typing import Any

import polars as pl

from resgat.core.errors import InputError
from resgat.data.actions import ex_dates
from resgat.data.doubts import HELD, IS_NAMED, no_doubts, problems
from resgat.data.ex_dates import SPLIT
from resgat.data.io.sheets import column_name
from resgat.data.io.tables import as_polars, by_date, conform, filtered, one_row_each, refuse_rows, wrong_rows
from resgat.data.schema import (
    ANNOUNCED_NAMES,
    BAR_COLUMNS,
    BENCHMARK_COLUMNS,
    INDUSTRY_COLUMNS,
    KEYS,
    LABELS,
    MEMBER_COLUMNS,
    PRICES,
    REQUIRED,
    STATEMENT_KEYS,
    WEIGHT_COLUMNS,
)
from resgat.data.unimported import weigh_folder

VWAP_SLACK, WEIGHT_SLACK = 1.1, 0.02
BY_PERIOD = (
    "its dates are all quarter ends, so its figures would be used months before they were published. Add the day of "
    "each announcement, as a column ann_date."
)


def check_bars(frame: Any, source: str = "bars") -> pl.DataFrame:
    bars, faults, _ = judged(typed_bars(frame, source), source)
    if faults:
        raise InputError(faults[0])
    return bars


def typed_bars(frame: Any, source: str, compact: bool = False) -> pl.DataFrame:
    """Typed and sorted, without the days on which a stock did not trade, but not yet judged."""
    frame = as_polars(frame)
    labels = {name: pl.Categorical for name in LABELS if compact and frame.schema.get(name) == pl.Categorical}
    bars = conform(frame, {**BAR_COLUMNS, **labels}, REQUIRED, source, keep_numbers=True)
    del frame
    bars = traded_rows(one_row_each(by_date(bars), [*KEYS], source), source)
    if bars.is_empty():
        raise InputError(f"{source} has no row with a volume above 0. Export days on which the stocks traded.")
    return bars


def traded_rows(bars: pl.DataFrame, source: str) -> pl.DataFrame:
    """Vendors spell a suspension as no row, zero prices, a repeated close or an empty row. None trades a share."""
    volume, moved = pl.col("volume"), pl.col("high") > pl.col("low")
    refuse_rows(bars, (volume < 0) | volume.is_infinite(), source, "the volume is negative or infinite. Correct it.")
    if bars["volume"].has_nulls() or (bars["volume"] < 1).any():
        refuse_rows(bars, volume.is_null() & moved, source, "the price moved but the volume is empty. Fill it in.")
        bars = filtered(bars, volume >= 1)
    return bars.drop(column.name for column in bars if column.name not in REQUIRED and not column.count())


def judged(
    bars: pl.DataFrame, source: str, actions: pl.DataFrame | None = None
) -> tuple[pl.DataFrame, list[str], pl.DataFrame]:
    """Bars as they are to be used; each way in which they could only give wrong results; and their doubts."""
    faults = list(row_faults(bars, source))
    if "adj_factor" in bars.columns:
        return bars, [*faults, *_factor_faults(bars, source)], no_doubts()
    if faults or "is_adjusted" in bars.columns:
        return bars, faults, no_doubts()
    bars, doubts = weigh_folder(bars, None if actions is None else ex_dates(actions))
    refused = doubts.filter(pl.col("reason").is_in(["fall"] if "pre_close" in bars.columns else [*HELD]))
    return bars, list(problems(refused.with_columns(file=pl.lit(source)))), doubts.filter(IS_NAMED)


def row_faults(bars: pl.DataFrame, source: str) -> Iterator[str]:
    positive = [*PRICES, "adj_factor", "pre_close", "amount", "float_cap", "total_cap"]
    rules = dict(_positive(name) for name in positive if name in bars.columns)
    rules["the open or close lies outside low to high. Check the column order, and that no price is adjusted."] = (
        (pl.col("high") < pl.col("low")) | ~near_range(pl.col("open"), 1.02) | ~near_range(pl.col("close"), 1.02)
    )
    if "amount" in bars.columns:
        odd = (pl.col("amount") > 0) & ~near_range(pl.col("amount") / pl.col("volume"), VWAP_SLACK)
        problem = (
            "amount / volume is not a price of that day. Give shares, currency units and prices as traded, "
            "or let resgat import convert the file."
        )
        rules[problem] = odd & (odd.mean() > 0.05)
    broken = bars.select(wrong.any().alias(problem) for problem, wrong in rules.items()).row(0, named=True)
    yield from (str(wrong_rows(bars, rules[problem], source, problem)) for problem in rules if broken[problem])


def _factor_faults(bars: pl.DataFrame, source: str) -> Iterator[str]:
    change = pl.col("adj_factor") / before("adj_factor")
    events = bars.select(*KEYS, change=change, gap=pl.col("open") / before("close")).filter(pl.col("change") != 1)
    splits, unmoved = events.filter(pl.col("change") > SPLIT), pl.col("gap").is_between(0.89, 1.11)
    if splits.filter(unmoved)["date"].n_unique() > max(splits["date"].n_unique() / 2, 2):
        problem = "adj_factor shows a split but the price does not, so it is already adjusted. Give prices as traded."
        yield str(wrong_rows(splits, unmoved, source, problem))
    undone = (pl.col("change") * pl.col("change").shift(-1).over("symbol") - 1).abs() < 1e-6
    stray = unmoved & undone & (pl.col("change").log().abs() > 0.1)
    problem = "adj_factor strays and comes back, and the price does not. Correct it, or let resgat import weigh it."
    if message := wrong_rows(events, stray, source, problem):
        yield message


def before(name: str) -> pl.Expr:
    """The value in the stock's previous row."""
    return pl.col(name).shift().over("symbol")


def near_range(price: pl.Expr, slack: float) -> pl.Expr:
    return price.is_between(pl.col("low") / slack, pl.col("high") * slack)


def check_members(frame: Any, source: str = "members") -> pl.DataFrame:
    members = conform(as_polars(frame), MEMBER_COLUMNS, MEMBER_COLUMNS, source)
    if members.is_empty():
        raise InputError(f"{source} has no rows. Remove it to use every stock.")
    refuse_rows(members, pl.col("symbol").is_null() | pl.col("start").is_null(), source, "give a symbol and a start.")
    refuse_rows(members, pl.col("end") < pl.col("start"), source, "the membership ends before it starts. Correct it.")
    return members


def check_benchmark(frame: Any, source: str = "benchmark") -> pl.DataFrame:
    benchmark = conform(as_polars(frame), BENCHMARK_COLUMNS, BENCHMARK_COLUMNS, source)
    benchmark = one_row_each(benchmark, ["date"], source).drop_nulls()
    problem, wrong = _positive("close")
    refuse_rows(benchmark, wrong, source, problem)
    return benchmark


def check_universe(frame: Any, source: str = "universe") -> pl.DataFrame:
    """Memberships, or lists of weights."""
    table = as_polars(frame)
    if "weight" not in map(column_name, table.columns):
        return check_members(table, source)
    table = one_row_each(conform(table, WEIGHT_COLUMNS, WEIGHT_COLUMNS, source), [*KEYS], source)
    if table.is_empty():
        raise InputError(f"{source} has no rows. Fill it in, or remove it.")
    weight = pl.col("weight")
    refuse_rows(table, weight.is_null() | weight.is_infinite(), source, "the weight is empty. Fill it in.")
    refuse_rows(table, weight < 0, source, "the weight is negative. An index holds no short positions.")
    for day, total in table.group_by("date", maintain_order=True).agg(weight.sum()).rows():
        if abs(total / 100 - 1) <= WEIGHT_SLACK:
            raise InputError(
                f"{source}: the weights of {day} add up to {total:.4g}, so they are in percent. Give fractions."
            )
        if abs(total - 1) > WEIGHT_SLACK:
            raise InputError(f"{source}: the weights of {day} add up to {total:.4g}, not to 1. Give the whole list.")
    return table


def check_fundamentals(frame: Any, source: str = "fundamentals") -> pl.DataFrame:
    table = conform(as_polars(frame), STATEMENT_KEYS, STATEMENT_KEYS, source, keep_numbers=True)
    if table.width == len(STATEMENT_KEYS):
        raise InputError(f"{source} has no numeric item beside symbol, period and announced. Add one.")
    table = table.filter(pl.any_horizontal(pl.exclude(*STATEMENT_KEYS).is_not_null()))
    table = one_row_each(table, [*STATEMENT_KEYS], source)
    problem = "it is announced before its period is over. Give the day on which the report was published."
    refuse_rows(table, pl.col("announced") <= pl.col("period"), source, problem)
    return table


def check_extras(frame: Any, source: str = "extras") -> pl.DataFrame:
    """A row that says when it was announced is dated by the day after that. One about an older date comes too late."""
    table = as_polars(frame)
    announced = [name for name in map(column_name, table.columns) if name in ANNOUNCED_NAMES]
    table = conform(table, {**KEYS, **dict.fromkeys(announced, pl.Date)}, KEYS, source, keep_numbers=True)
    if announced:
        table = table.with_columns(_known=pl.max_horizontal(announced) + timedelta(1)).drop(announced)
        refuse_rows(
            table, pl.col("_known").is_null(), source, f"{announced[0]} is empty. Fill it in or remove the row."
        )
        table = table.sort("_known", "date").filter(pl.col("date") == pl.col("date").cum_max().over("symbol"))
        table = table.with_columns(date=pl.max_horizontal("date", "_known")).drop("_known").unique([*KEYS], keep="last")
    return one_row_each(table, [*KEYS], source)


def dated_by_period(extras: pl.DataFrame) -> list[str]:
    """The columns whose values all stand on quarter ends: those are the periods described, not when they were known."""
    day = pl.col("date")
    quarter_end = (day == day.dt.month_end()) & (day.dt.month() % 3 == 0)
    dates = {
        name: extras.filter(pl.col(name).is_not_null()).select(day.unique())
        for name in extras.columns
        if name not in KEYS
    }
    return [name for name, days in dates.items() if days.height > 1 and days.select(quarter_end.all()).item()]


def check_industries(frame: Any, source: str = "industries") -> pl.DataFrame:
    return conform(as_polars(frame), INDUSTRY_COLUMNS, KEYS, source)


def _positive(name: str) -> tuple[str, pl.Expr]:
    value = pl.col(name)
    # In the optional columns an empty cell or a 0 means unknown.
    wrong = value.is_null() | (value <= 0) if name in [*PRICES, "adj_factor"] else value < 0
    return f"{name} must be a number above 0. Export prices as traded, with adj_factor.", wrong | value.is_infinite()
