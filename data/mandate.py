"""The three sets of stocks, each point in time: those that models learn from, those that may be bought, and the
benchmark."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np
import polars as pl
from pydantic import Field

from resgat.core.arrays import carry_forward
from resgat.core.errors import InputError, suggest
from resgat.core.notes import Note
from resgat.core.settings import Settings
from resgat.data.identity import as_companies_over
from resgat.data.io.tables import conform, read_table, refuse_rows
from resgat.data.panel import Panel
from resgat.data.schema import MEMBER_COLUMNS
from resgat.data.symbols import INDICES, spelt_as
from resgat.data.universes import ALL, MEMBERS, Universe, first_day_of, listed_between, members_of

Names = Annotated[list[str], Field(min_length=1)]
MIN_WEIGHTED = 0.9
"""The official weights count on a day when they cover this share of the members."""
EVER_MEMBERS, BEFORE_JOINING = 0.98, 0.05
RESTRICTED_NAMES = {"证券代码": "symbol", "股票代码": "symbol", "代码": "symbol", "code": "symbol", "ticker": "symbol"}
RESTRICTED_NAMES |= {
    "ts_code": "symbol",
    "start_date": "start",
    "end_date": "end",
    "开始日期": "start",
    "结束日期": "end",
}


class UniverseSettings(Settings):
    benchmark: str = MEMBERS
    """Excess, IR and active risk are against this universe's total return: by its weights, or else by float cap."""
    trade: Names | None = None
    """The universes that may be bought; `all` is every listed stock. Unset: the benchmark."""
    train: Names | None = None
    """Those that the models learn from. Unset: every list of the data folder, or `all` if it has none."""
    screen: str | None = None
    """A formula. A stock is bought only on a day when it is true."""
    exclude: Path | None = None
    """A file of `symbol`, with optional `start, end`. These are never bought, and are sold if held."""
    buy_st: bool = False
    """Whether stocks that are ST, or in their delisting period, may be bought."""
    min_listed_days: int = Field(60, ge=0, le=2000)
    """Trading days after its listing on which a stock may first be bought."""


class Panels(NamedTuple):
    """The same bars twice. They differ in who counts as a member."""

    research: Panel
    """Its members get factors and scores: those that are learnt from, and those that may be bought."""
    trading: Panel
    """Its members may be held."""


def apply_mandate(panel: Panel, settings: UniverseSettings) -> Panels:
    """Everything but `screen`, which is a formula."""
    train = _lists(panel, settings.train or list(panel.universes) or [ALL], "train")
    trade, benchmark = (
        _lists(panel, settings.trade or [settings.benchmark], "trade"),
        _lists(panel, [settings.benchmark], "benchmark"),
    )
    first_day = first_day_of(train or panel.universes, panel.dates)

    def members(lists: dict[str, Universe]) -> np.ndarray:
        return members_of(lists, panel.dates, panel.symbols, first_day) & panel.listed if lists else panel.listed

    learnt, tradable, in_benchmark = members(train), members(trade), members(benchmark)
    for name, mask in {"train": learnt, "trade": tradable, "benchmark": in_benchmark}.items():
        if not mask.any():
            raise InputError(
                f"universe.{name}: none of its stocks has a bar while it belongs. Check symbols and dates."
            )
    research = panel.with_members(learnt | tradable, learnt=learnt, first_day=first_day)

    restricted, notes = _restricted(settings.exclude, panel)
    excluded = listed_between(restricted, panel.dates, panel.symbols)
    barred = excluded | (panel.listed_days < settings.min_listed_days)
    if not settings.buy_st:
        barred |= _delisting(panel) | (False if panel.is_st is None else panel.is_st)
    official = next((universe.weights for universe in benchmark.values()), None)
    weights, known, weighting = _benchmark_weights(panel.with_members(in_benchmark), official, notes)
    trading = panel.with_members(
        tradable & ~excluded,
        first_day=max(first_day_of(benchmark, panel.dates), first_day_of(trade, panel.dates)),
        buyable=~barred,
        barred=barred,
        restricted=restricted,
        benchmark_weights=weights,
        known_weights=known,
        benchmark_name=settings.benchmark,
        weighting=weighting,
        notes=panel.notes + notes,
    )
    if (
        settings.benchmark != MEMBERS
        and MEMBERS in panel.universes
        and INDICES.get(settings.benchmark) != (panel.index or "")
    ):
        trading = replace(trading, benchmark=np.full(len(panel.dates), np.nan), index=None)  # That of another list.
    return Panels(research, trading)


def _lists(panel: Panel, names: list[str], setting: str) -> dict[str, Universe]:
    """Empty for every listed stock, which is also who `members` are in a folder without that list."""
    for name in names:
        if name not in (*panel.universes, MEMBERS, ALL):
            remedy = suggest(name, {*panel.universes, MEMBERS, ALL})
            raise InputError(f"universe.{setting}: the data has no universe '{name}'. {remedy}")
    if all(name in panel.universes for name in names):
        return {name: panel.universes[name] for name in names}
    if _holds_only_members(panel):
        raise InputError(
            f"universe.{setting}: this folder holds only stocks that were in its lists at some time, so taking "
            f"them all is hindsight. Name lists ({', '.join(panel.universes)}), or fetch the whole market."
        )
    return {}


def _holds_only_members(panel: Panel) -> bool:
    """Whether stocks are here before they join a list, and hardly any is that never joins one."""
    if not panel.universes or panel.offset:
        return False
    joined, traded = np.maximum.accumulate(panel.member)[panel.first_day :], panel.traded[panel.first_day :]
    early = (traded & ~joined).sum()
    return bool(joined[-1].mean() >= EVER_MEMBERS and early > BEFORE_JOINING * traded.sum())


def _delisting(panel: Panel) -> np.ndarray:
    """In its last weeks, an A-share has 退 in its name."""
    rows, day, stock = panel.locate(panel.names)
    flags = np.full(panel.close.shape, np.nan, np.float32)
    flags[day, stock] = rows["name"].str.contains("退").to_numpy()
    return carry_forward(flags) == 1


def _restricted(path: Path | None, panel: Panel) -> tuple[pl.DataFrame, list[Note]]:
    empty = pl.DataFrame(schema=MEMBER_COLUMNS)
    if path is None:
        return empty, []
    cells = read_table(path, [*MEMBER_COLUMNS, *RESTRICTED_NAMES])
    cells = cells.rename({theirs: ours for theirs, ours in RESTRICTED_NAMES.items() if ours not in cells}, strict=False)
    table = pl.concat([empty, conform(cells, MEMBER_COLUMNS, ["symbol"], str(path))], how="diagonal")
    refuse_rows(table, pl.col("symbol").is_null(), str(path), "give a symbol.")
    refuse_rows(table, pl.col("end") < pl.col("start"), str(path), "the restriction ends before it starts. Correct it.")
    table = table.with_columns(spelt_as(table["symbol"], [*panel.symbols, *panel.renamed]))
    table = as_companies_over(table, panel.aliases)
    if not (unknown := set(table["symbol"]) - set(panel.symbols)):
        return table, []
    if names := sorted(symbol for symbol in unknown if not symbol.isascii()):
        raise InputError(f"{path}: '{names[0]}' is not a symbol. Write symbols as '{panel.symbols[0]}'.")
    return table, [Note("restricted_unknown", count=len(unknown), file=path.name, symbol=min(unknown))]


def _benchmark_weights(
    panel: Panel, lists: pl.DataFrame | None, notes: list[Note]
) -> tuple[np.ndarray, np.ndarray, str]:
    """Not yet scaled to 1: the weights that earn the next day's return, and those that are known at the close.

    They differ on the date of an official list, which is known only from the next day. Between lists, weights drift
    with the stocks' total returns.
    """
    by_cap = panel.size * panel.member
    if lists is None:
        return by_cap, by_cap, "equal" if np.isnan(panel.float_cap).all() else "float_cap"
    level, weights, known = panel.last_close * panel.adjustment, np.zeros(by_cap.shape), np.zeros(by_cap.shape)
    stock = pl.col("symbol").cast(pl.Enum(panel.symbols), strict=False).to_physical()
    lists = lists.filter(pl.col("date") <= panel.dates[-1].item()).with_columns(stock=stock).drop_nulls("stock")
    dated = lists.sort("date").partition_by("date")
    days = [max(panel.day_after(rows["date"][0]) - 1, 0) for rows in dated]
    for rows, first, following in zip(dated, days, [*days[1:], len(level)], strict=False):
        stocks, span = rows["stock"].to_numpy(), slice(first, following + 1)
        drifted = np.zeros(level[span].shape)
        drifted[:, stocks] = np.nan_to_num(rows["weight"].to_numpy() * level[span, stocks] / level[first, stocks])
        weights[span], known[first + 1 : following + 1] = drifted, drifted[1:]
    count = np.maximum(panel.member.sum(axis=1), 1)
    covered = [((each > 0) & panel.member).sum(axis=1) >= MIN_WEIGHTED * count for each in (weights, known)]
    covered[0][days] = True  # A new list is whole, though the members may change only tomorrow.
    lacking = ~covered[0] & panel.member.any(axis=1) & (np.arange(len(level)) >= panel.first_day)
    if lacking.any():
        notes.append(Note("weights_missing", count=int(lacking.sum()), date=panel.dates[lacking][-1]))
    weights, known = (
        np.where(whole[:, None], each, by_cap) for whole, each in zip(covered, (weights, known), strict=True)
    )
    return weights, known, "official"
