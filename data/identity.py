"""Which rows are the same company. A folder keeps codes as they were given, and they are resolved when it is read.

A company goes by its newest code. One whose ticker went to another is named with its last day, as `ZZZ~2021-01-25`.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from datetime import date, timedelta
from typing import NamedTuple

import polars as pl

from resgat.core.notes import Note
from resgat.data.actions import BUY_OUTS, CODE_CHANGE
from resgat.data.ex_dates import ORDINARY_MOVE
from resgat.data.io.tables import by_date, filtered
from resgat.data.markets import A_SHARE
from resgat.data.schema import KEYS, STATEMENT_KEYS, MarketData

REUSE_DAYS, RENAMED_REUSE_DAYS = 180, 30
"""A ticker that is silent this long comes back as another company: without names, and under another name."""
CHANGE_SESSIONS, TWIN_DAYS = 10, 20


class Alias(NamedTuple):
    """Rows of `symbol` up to `until` are the company's."""

    until: date
    symbol: str
    company: str


def identified(data: MarketData) -> MarketData:
    """Every table with one symbol for each company, and one company for each symbol. It may empty `data.bars`."""
    ends = _ends(data.bars)
    declared = list(_declared(data))
    retired = list(_reused(data, declared, ends["symbol"]))
    known = {alias.symbol for alias in declared}
    found = [alias for alias in (*_twins(data.bars, ends), *_carried_on(data.bars, ends)) if alias.symbol not in known]
    if not (aliases := _resolved([*declared, *retired, *found], dict(ends["symbol", "date_last"].rows()))):
        return data
    notes = list(data.notes)
    if changes := [alias for alias in (*declared, *found) if alias.symbol in ends["symbol"]]:
        notes.append(Note("codes_joined", count=len(changes), symbol=changes[0].symbol, new=changes[0].company))
    if retired:
        notes.append(Note("tickers_reused", count=len(retired), symbol=retired[0].symbol, date=retired[0].until))
    joined = replace(data, bars=_joined(data.bars, aliases), aliases=aliases, notes=notes)
    for name, table in data.tables().items():
        if "start" in table.columns and "date" not in table.columns:
            joined = joined.with_table(name, as_companies_over(table, aliases))
        elif name == "fundamentals":
            table = as_companies(table, aliases, "period").unique([*STATEMENT_KEYS], keep="last")
            joined = joined.with_table(name, table.sort(*STATEMENT_KEYS))
        elif name == "actions":
            acquirers = _companies(table.select("date", symbol="new_symbol"), aliases, "date")
            eve = table.with_columns(_eve=pl.col("date") - timedelta(1), new_symbol=acquirers)
            joined = joined.with_table(name, as_companies(eve, aliases, "_eve").drop("_eve"))
        elif name == "extras" or "weight" in table.columns:
            table = as_companies(table, aliases).group_by(*KEYS).max()  # A leaver's weight of 0 hides no other.
            joined = joined.with_table(name, table.sort(*KEYS))
    return joined


def as_companies(table: pl.DataFrame, aliases: list[Alias], dated_by: str = "date") -> pl.DataFrame:
    """A dated table with each symbol as the bars have it."""
    return table.with_columns(_companies(table, aliases, dated_by)) if aliases else table


def as_companies_over(spells: pl.DataFrame, aliases: list[Alias]) -> pl.DataFrame:
    """The same for `symbol, start, end`. A spell that outlasts a company holds for the ticker's next one too."""
    days = [pl.col("start").fill_null(date.min), pl.col("end").fill_null(date.max)]
    both = (as_companies(spells.with_columns(_day=day), aliases, "_day").drop("_day") for day in days)
    return pl.concat(both).unique(maintain_order=True)


def _companies(table: pl.DataFrame, aliases: list[Alias], dated_by: str) -> pl.Series:
    names = pl.DataFrame(aliases, orient="row").sort("until")
    rows = (
        table.select("symbol", until=dated_by)
        .with_row_index()
        .filter(pl.col("symbol").is_in(names["symbol"].implode()))
    )
    rows = rows.sort("until").join_asof(names, on="until", by="symbol", strategy="forward", check_sortedness=False)
    rows = rows.drop_nulls("company").sort("index")
    return table["symbol"].clone().scatter(rows["index"], rows["company"]) if rows.height else table["symbol"]


def _resolved(aliases: list[Alias], last_days: dict[str, date]) -> list[Alias]:
    """Chains are followed to their end. A code that nobody took over stays the company's for good."""
    resolved: list[Alias] = []
    for alias in sorted(set(aliases)):
        resolved = [each._replace(company=alias.company) if each.company == alias.symbol else each for each in resolved]
        resolved.append(alias)
    taken = {alias.company for alias in aliases}
    return [
        alias._replace(until=date.max)
        if last_days.get(alias.symbol, date.min) <= alias.until and alias.symbol not in taken
        else alias
        for alias in resolved
        if alias.symbol != alias.company
    ]


def _joined(bars: pl.DataFrame, aliases: list[Alias]) -> pl.DataFrame:
    """Where two codes overlap, the newer one counts. The older one's factor is scaled to meet it."""
    involved = pl.col("symbol").is_in([name for alias in aliases for name in (alias.symbol, alias.company)])
    rows = bars.with_row_index("_row").filter(involved)
    rows = rows.with_columns(_code="symbol", symbol=_companies(rows, aliases, "date"))
    kept = []
    for company in rows.partition_by("symbol"):
        codes = company.partition_by("_code")
        whole, *earlier = sorted(codes, key=lambda code: (code["date"][-1], code["_code"][0] == code["symbol"][0]))[
            ::-1
        ]
        for code in earlier:
            whole = pl.concat([_leading_to(code, whole.row(0, named=True)), whole])
        kept.append(whole)
    rows = pl.concat([rows.clear(), *kept])
    if (rows["symbol"] == rows["_code"]).all():
        return filtered(bars, ~involved | pl.int_range(pl.len(), dtype=pl.UInt32).is_in(rows["_row"].implode()))
    return by_date(pl.concat([filtered(bars, ~involved), rows.drop("_row", "_code")]))


def _leading_to(earlier: pl.DataFrame, first: dict) -> pl.DataFrame:
    earlier = earlier.filter(pl.col("date") <= first["date"])
    if "adj_factor" in first and earlier.height:
        last = earlier.row(-1, named=True)
        step = 1.0 if last["date"] == first["date"] else _step_between(last, first)
        earlier = earlier.with_columns(pl.col("adj_factor") * (first["adj_factor"] / step / last["adj_factor"]))
    return earlier.filter(pl.col("date") < first["date"])


def _step_between(last: dict, first: dict) -> float:
    """By the previous close, or else by the two codes' factors if the open bears them out."""
    step = last["close"] / first["pre_close"] if first.get("pre_close") else first["adj_factor"] / last["adj_factor"]
    gap = first["open"] / last["close"]
    return step if step > 1 and abs(math.log(gap * step)) < abs(math.log(gap)) + 0.02 else 1.0


def _ends(bars: pl.DataFrame) -> pl.DataFrame:
    """Each symbol's first bar, and its last under names that end in `_last`."""
    columns = [name for name in ("date", "name", "open", "close", "pre_close", "volume") if name in bars.columns]
    rows = bars.select("symbol").with_row_index().group_by("symbol").agg(first=pl.min("index"), last=pl.max("index"))
    first, last = (bars[columns][rows[end]] for end in ("first", "last"))
    ends = pl.concat([rows["symbol"].to_frame(), first, last.rename(lambda name: f"{name}_last")], how="horizontal")
    ends = ends.cast({pl.Categorical: pl.String})
    absent = {"name": pl.String, "name_last": pl.String, "pre_close": pl.Float64}
    return pl.concat([pl.DataFrame(schema=absent), ends], how="diagonal").sort("symbol")


def _declared(data: MarketData) -> Iterator[Alias]:
    changes = (
        [] if data.actions is None else data.actions.filter(action=CODE_CHANGE)["date", "symbol", "new_symbol"].rows()
    )
    return (Alias(day - timedelta(1), old, new) for day, old, new in changes)


def _reused(data: MarketData, declared: list[Alias], symbols: pl.Series) -> Iterator[Alias]:
    """A-share codes are never given out again. Tickers are, after a long silence, a buy-out or a change of code."""
    tickers = pl.col("symbol").is_in(symbols.filter(~symbols.str.contains(A_SHARE)).implode())
    name = pl.col("name") if "name" in data.bars.columns else pl.lit(None, pl.String)
    bars = data.bars.lazy().filter(tickers).select(*KEYS, "close", name.alias("name")).collect()
    if bars.is_empty():
        return
    following = pl.col("date", "name").shift(-1).over("symbol").name.suffix("_next")
    silence, renamed = (pl.col("date_next") - pl.col("date")).dt.total_days(), pl.col("name_next") != pl.col("name")
    other = pl.when(renamed.is_null()).then(silence > REUSE_DAYS).otherwise(renamed & (silence > RENAMED_REUSE_DAYS))
    lasts = set(bars.with_columns(following).filter(other).select(*KEYS).rows())
    for day, symbol in (
        [] if data.actions is None else data.actions.filter(pl.col("action").is_in(BUY_OUTS))[[*KEYS]].rows()
    ):
        days = bars.filter(symbol=symbol)["date"]
        if len(days) and days[0] <= day < days[-1]:
            lasts.add((days.filter(days <= day)[-1], symbol))
    for until, old, new in declared:
        was, before = (bars.filter(pl.col("date") <= until, symbol=symbol) for symbol in (old, new))
        shared = was.join(before, on="date")
        same = ((shared["close"] / shared["close_right"] - 1).abs() < 0.01).sum()
        if shared.height and 2 * same < shared.height:
            lasts.add((before["date"][-1], new))
        lasts -= {(day, old) for day in was["date"].tail(1)}
    yield from (Alias(day, symbol, f"{symbol}~{day}") for day, symbol in sorted(lasts))


def _twins(bars: pl.DataFrame, ends: pl.DataFrame) -> Iterator[Alias]:
    """A vendor gives a company's early years under its old code and under its new one."""
    lasts = ends.select("symbol", date="date_last", close="close_last", volume="volume_last", name="name_last")
    on_those_days = (
        bars.lazy().select(*KEYS, "close", "volume").filter(pl.col("volume").is_in(lasts["volume"].implode()))
    )
    pairs = lasts.filter(pl.len().over("date", "close", "volume") <= 2).join(
        on_those_days.collect(), on=["date", "close", "volume"], suffix="_new"
    )
    pairs = pairs.filter(pl.col("symbol") != pl.col("symbol_new")).filter(pl.col("symbol").is_unique())
    pairs = pairs.join(ends.select(symbol_new="symbol", ends_new="date_last", name_new="name_last"), on="symbol_new")
    still_both = (pl.col("name") == pl.col("name_new")) & (pl.col("symbol") < pl.col("symbol_new"))
    pairs = pairs.filter((pl.col("ends_new") > pl.col("date")) | still_both)
    rows = bars.filter(pl.col("symbol").is_in([*pairs["symbol"], *pairs["symbol_new"]]))
    for day, old, new in pairs["date", "symbol", "symbol_new"].rows():
        shared = rows.filter(symbol=old).join(rows.filter(symbol=new), on="date")
        same = shared.filter(pl.col("close") == pl.col("close_right"), pl.col("volume") == pl.col("volume_right"))
        if same["volume"].n_unique() >= max(TWIN_DAYS, 0.9 * shared.height):
            yield Alias(day, old, new)


def _carried_on(bars: pl.DataFrame, ends: pl.DataFrame) -> Iterator[Alias]:
    """One code ends, and another begins at its price: a Beijing stock's 920 code, or one of the same name."""
    days = bars["date"].rle().struct.field("value")
    ends = ends.with_columns(day=days.search_sorted(ends["date"]), day_last=days.search_sorted(ends["date_last"]))
    old = ends.filter(pl.col("day_last") < len(days) - 1).select(pl.col("^.*_last$"), old="symbol")
    old = old.with_columns(
        day=pl.int_ranges(pl.col("day_last") + 1, pl.col("day_last") + 1 + CHANGE_SESSIONS, dtype=pl.UInt32)
    )
    pairs = old.explode("day").join(ends.drop("^.*_last$"), on="day")
    in_beijing = pl.col("old").str.contains(r"^[48]\d{5}\.BJ$") & pl.col("symbol").str.contains(r"^920\d{3}\.BJ$")
    same_digits = pl.col("old").str.slice(3) == pl.col("symbol").str.slice(3)
    same_name = (pl.col("name") == pl.col("name_last")).fill_null(False)
    exact = ((pl.col("pre_close") - pl.col("close_last")).abs() < 0.005).fill_null(False)
    near = (pl.col("open") / pl.col("close_last")).log().abs() < ORDINARY_MOVE
    near |= exact | (same_digits & pl.col("pre_close").is_not_null())
    signs = pl.sum_horizontal(exact, in_beijing & same_digits, same_name)
    pairs = pairs.with_columns(signs=signs).filter(near, in_beijing | same_name, pl.col("signs") > 0)
    pairs = pairs.filter(in_beijing | exact | pl.col("pre_close").is_null())
    pairs = pairs.filter(*(pl.col("signs") == pl.col("signs").max().over(code) for code in ("old", "symbol")))
    pairs = pairs.filter(pl.col("old").is_unique(), pl.col("symbol").is_unique()).sort("old")
    return (Alias(*row) for row in pairs["date_last", "old", "symbol"].rows())
