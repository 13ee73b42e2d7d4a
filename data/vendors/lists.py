"""Lists of members and index weights, each into its own universe."""

from dataclasses import replace
from datetime import date, timedelta

import polars as pl

from resgat.core.errors import InputError
from resgat.core.notes import Note
from resgat.data.io.tables import one_row_each
from resgat.data.schema import KEYS, MEMBER_COLUMNS, MarketData
from resgat.data.universes import MEMBERS, STORED_WEIGHT, memberships_of, universes_of
from resgat.data.validation import WEIGHT_SLACK, check_members, check_universe
from resgat.data.vendors import side_tables
from resgat.data.vendors.options import Options

SAME_INDEX = 0.5
"""An index keeps more than this share of its stocks from one list to the next."""
FEW = 0.2


def with_list(held: MarketData, name: str, rows: pl.DataFrame, options: Options) -> MarketData:
    """`rows` are `symbol, start, end`, which speak of their own stocks; or whole dated lists, perhaps with weights."""
    source, weights, through = rows["_source"][0], None, None
    if "index" in rows.columns:
        rows = side_tables.one_index(rows, "index", options.universe, "--universe").drop("index")
    if "start" in rows.columns:
        memberships = check_members(rows.select(*MEMBER_COLUMNS), source)
    else:
        rows = one_row_each(rows, [*KEYS], "")
        memberships, through = memberships_of(rows), rows["date"].max()
        if STORED_WEIGHT in rows.columns:
            weights = _as_fractions(rows.select(*KEYS, weight=STORED_WEIGHT), source, held.notes)
    is_whole = through is not None or options.remove
    if (stored := universes_of(held).get(name)) and not options.remove:
        _refuse_another_index(stored.memberships, memberships, is_whole, name, source)

    def merged(old: pl.DataFrame | None) -> pl.DataFrame:
        return (
            side_tables.merge_members(old, memberships, through)
            if is_whole
            else side_tables.merge_memberships(old, memberships)
        )

    if name == MEMBERS:
        return _with_members(held, merged(held.members), weights)
    old = held.universes.get(name)
    if old is not None and ("weight" in old.columns) != (weights is not None):
        has = "has" if weights is None else "has no"
        raise InputError(
            f"{source}: the universe '{name}' {has} weights, unlike this list. Give another name with --as."
        )
    if weights is None:
        table = merged(old)
    else:
        table = weights if old is None else pl.concat([old.join(weights, on="date", how="anti"), weights]).sort(*KEYS)
    return replace(held, universes={**held.universes, name: table})


def _with_members(held: MarketData, members: pl.DataFrame, weights: pl.DataFrame | None) -> MarketData:
    if weights is None:
        return replace(held, members=members)
    everyone = weights.select(pl.col("date").unique()).join(members.select(pl.col("symbol").unique()), how="cross")
    weights = everyone.join(weights, on=[*KEYS], how="left").fill_null(0.0)  # Or a leaver's would stand for ever.
    extras = side_tables.with_extras(held.extras, weights.rename({"weight": STORED_WEIGHT}))
    return replace(held, members=members, extras=extras)


def _as_fractions(weights: pl.DataFrame, source: str, notes: list[Note]) -> pl.DataFrame:
    total = pl.col("weight").sum().over("date")
    in_percent = (total / 100 - 1).abs() <= WEIGHT_SLACK
    if weights.select(in_percent.any()).item():
        notes.append(Note("weights_in_percent"))
    weights = check_universe(
        weights.with_columns(pl.col("weight") / pl.when(in_percent).then(100).otherwise(1)), source
    )
    return weights.with_columns(pl.col("weight") / total)


def _refuse_another_index(old: pl.DataFrame, new: pl.DataFrame, is_whole: bool, name: str, source: str) -> None:
    """They are compared where both speak, or where the later one begins."""
    day: date = max(min(old["start"]), min(new["start"]))
    current = (pl.col("start") <= day) & ((pl.col("end") >= day - timedelta(1)) | pl.col("end").is_null())
    before, after = (set(table.filter(current)["symbol"]) for table in (old, new))
    a_few_more = not is_whole and len(after) <= max(FEW * len(before), 2)
    if (
        before
        and after
        and not a_few_more
        and len(before & after) < SAME_INDEX * (max(len(before), len(after)) if is_whole else len(after))
    ):
        raise InputError(
            f"{source}: on {day} it lists {len(after)} stocks, of which {len(before & after)} are among the "
            f"{len(before)} of the universe '{name}'. It seems to be another list. Give it a name of its own with --as."
        )
