"""Lay new rows over stored ones, and weigh the result as if it had all come at once."""

from datetime import date
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from resgat.data.doubts import HELD, NAMED
from resgat.data.ex_dates import EVIDENCE, TICK, Context, chained, weigh
from resgat.data.schema import KEYS, LEVELS, PRICES
from resgat.data.vendors.prices import OUTSIDE

SLOW = ["name", *LEVELS, "is_st"]
LINK = ["_step", "_return", "_since"]
OF_THE_BASIS = ["pre_close", "is_adjusted", "_factor", "_estimated"]
SAME_RATIO, SINGLE_TRIES = 0.005, 2
ESTIMATED = pl.col("_estimated").fill_null(False)
BEFORE = pl.col("symbol") == pl.col("symbol").shift()
"""Whether the row before is the same stock's."""


class Lot(NamedTuple):
    """All that is known of some stocks, from a few bars before the first day that changes."""

    stored: pl.DataFrame
    held: pl.DataFrame
    """Rows that were held back."""
    new: list[pl.DataFrame]
    facts: list[pl.DataFrame]


class Terms(NamedTuple):
    context: Context
    since: date
    """The first day that may change."""
    reopened: pl.DataFrame
    """`date, symbol, _accepted`: stored rows to be weighed again, and rows whose doubt the user has waived."""
    remove: bool


class Weighed(NamedTuple):
    bars: pl.DataFrame
    """With the EVIDENCE, by stock and date. `_changed` is empty for a row that is new to the folder."""
    doubts: list[pl.DataFrame]
    """Rows with their `_reason`."""


def weighed(lot: Lot, terms: Terms) -> Weighed:
    """A stored row never gives way to a doubt, unless that is asked for: the new rows that raise it do."""
    new, faults = _one_layer(lot.new)
    new = _with_rescaled(lot.stored, new)
    refused: list[pl.DataFrame] = []
    while True:
        rows = _merged(lot, new, terms)
        step, doubted, reasons = weigh(rows, terms.context)
        doubts = rows[doubted].with_columns(_reason=pl.Series(reasons, dtype=pl.String))
        is_held = pl.col("_reason").is_in([*HELD])
        displaced = doubts.filter(is_held, pl.col("_changed").is_not_null())
        if terms.remove or displaced.is_empty():
            break
        rounds = len(refused) // 2
        culprits = _culprits(rows, displaced, everything=rounds >= SINGLE_TRIES)
        found = [table.join(culprits, on=[*KEYS], how="semi") for table in (new, lot.held)]
        if not any(table.height for table in found):  # Nothing new is to blame, so the rows stand as they did.
            waived = pl.concat([displaced.select(*KEYS, _accepted=True), terms.reopened])
            terms = terms._replace(reopened=waived.unique([*KEYS], keep="first"))
            continue
        refused += [table.with_columns(_reason=pl.lit("displaces")) for table in found]
        new, held = (table.join(culprits, on=[*KEYS], how="anti", maintain_order="left") for table in (new, lot.held))
        lot = lot._replace(held=held)
    if (held_rows := doubted[np.isin(reasons, [*NAMED], invert=True)]).size:
        kept = np.ones(rows.height, bool)
        kept[held_rows] = False
        rows, step = rows.filter(kept), step[kept]
    return Weighed(_with_factor(rows, step, terms.since), [*faults, *refused, doubts])


def _culprits(rows: pl.DataFrame, displaced: pl.DataFrame, everything: bool) -> pl.DataFrame:
    """Of each stock, the last new row up to its first displaced one; or all its new rows up to there."""
    first = displaced.group_by("symbol").agg(_first=pl.col("date").min())
    rows = (
        rows.filter(pl.col("_changed").fill_null(True))
        .join(first, on="symbol")
        .filter(pl.col("date") <= pl.col("_first"))
    )
    return rows.filter((pl.col("date") == pl.col("date").max().over("symbol")) | everything).select(*KEYS)


def _one_layer(parts: list[pl.DataFrame]) -> tuple[pl.DataFrame, list[pl.DataFrame]]:
    """The import's rows, each day once; and those on which its files contradict each other."""
    if not parts:
        return pl.DataFrame(schema=KEYS), []
    rows = pl.concat(parts, how="diagonal_relaxed")
    if len(parts) == 1 and "_stock" in rows.columns and np.all(np.diff(_keys(rows)) > 0):
        return rows, []
    rows = rows.drop("_stock", strict=False).sort("symbol", "date", maintain_order=True)
    if not rows.select((BEFORE & (pl.col("date") == pl.col("date").shift())).any()).item():
        return rows, []
    rows = rows.with_columns(pl.col("_source").cast(pl.String), _layer=pl.int_range(pl.len()).over(*KEYS))
    layers = [layer.drop("_layer") for layer in rows.sort("_layer", maintain_order=True).partition_by("_layer")]
    merged, conflicts = layers[0], []
    for layer in layers[1:]:
        layer = _with_rescaled(merged, layer)
        both = _padded(merged).join(_padded(layer), on=[*KEYS], suffix="_new")
        differ = pl.any_horizontal((pl.col(f"{name}_new") / pl.col(name) - 1).abs() > 1e-4 for name in PRICES)
        conflicts.append(both.filter(differ, ~ESTIMATED, ~pl.col("_estimated_new").fill_null(False)).select(*KEYS))
        merged = overlaid(merged, layer).drop("_changed", "_corrected", strict=False)
    keys = pl.concat(conflicts)
    faults = rows.join(keys, on=[*KEYS], how="semi").with_columns(_reason=pl.lit("conflict"))
    return merged.join(keys, on=[*KEYS], how="anti").sort("symbol", "date"), [faults]


def _keys(rows: pl.DataFrame) -> np.ndarray:
    return (rows["_stock"].to_numpy().astype(np.int64) << 32) + rows["date"].to_physical().to_numpy()


def _padded(rows: pl.DataFrame, **columns: Any) -> pl.DataFrame:
    """With every column of EVIDENCE, and these."""
    absent = {name: kind for name, kind in (EVIDENCE | columns).items() if name not in rows.columns}
    return rows.with_columns(pl.lit(None, kind).alias(name) for name, kind in absent.items())


def _rescaled(suffix: str) -> pl.Expr:
    """Whether a row's prices are another's times one ratio, as a later adjustment makes them."""
    ratio, rounding = pl.col(f"close{suffix}") / pl.col("close"), 1.1 * TICK / pl.min_horizontal("low", f"low{suffix}")
    alike = (
        (pl.col(f"{name}{suffix}") / pl.col(name) / ratio - 1).abs() < SAME_RATIO / 5 + rounding for name in PRICES
    )
    return pl.all_horizontal(*alike, *(pl.col(f"{name}{suffix}") != pl.col(name) for name in PRICES))


def _with_rescaled(old: pl.DataFrame, new: pl.DataFrame) -> pl.DataFrame:
    """A few rows cannot show that they are adjusted. Those that they overlap can: the same trades, at other prices."""
    if old.is_empty() or new.is_empty() or (both := new.join(old, on=[*KEYS], how="semi")).is_empty():
        return new
    optional = dict.fromkeys(["amount", "pre_close"], pl.Float64)
    both = _padded(old, **optional).join(_padded(both, **optional), on=[*KEYS], suffix="_new")
    ratio, volume = pl.col("close_new") / pl.col("close"), pl.col("volume_new") / pl.col("volume")
    same_money = (pl.coalesce("amount_new", "amount") / pl.col("amount") - 1).abs() < 1e-3
    untold = pl.all_horizontal(pl.col("pre_close", "_factor", "pre_close_new", "_factor_new").is_null())
    as_by_a_split = (ratio.log().abs() > 0.1) & (
        ((ratio * volume).log().abs() < 0.02)
        | (pl.len().over("symbol") > 1) & (ratio.log().std().over("symbol") < SAME_RATIO)
    )
    shown = _rescaled("_new") & ((same_money & ~OUTSIDE) | (untold & as_by_a_split) | ESTIMATED)
    shown &= pl.col("_return_new").is_null().all().over("symbol") & pl.col("_factor_new").is_null()
    if (stocks := both.filter(shown)["symbol"].unique()).is_empty():
        return new
    chosen, rows = pl.col("symbol").is_in(stocks.implode()), _padded(new).sort("symbol", "date")
    return rows.with_columns(
        _estimated=pl.when(chosen).then(True).otherwise("_estimated"),
        _return=pl.when(chosen & BEFORE).then(pl.col("close") / pl.col("close").shift()).otherwise("_return"),
        _since=pl.when(chosen & BEFORE).then(pl.col("date").shift()).otherwise("_since"),
    )


def overlaid(old: pl.DataFrame, new: pl.DataFrame) -> pl.DataFrame:
    """A new row replaces an old one, but keeps the optional columns that it lacks. A traded price beats any other."""
    if old.is_empty() or new.is_empty():
        return new if old.is_empty() else old
    old, new = (
        rows.drop("_stock", strict=False).with_columns(pl.col("^_source$").cast(pl.String)) for rows in (old, new)
    )
    if new.join(old, on=[*KEYS], how="semi").is_empty():
        return pl.concat([old, new], how="diagonal")
    schema = {**EVIDENCE, "_changed": pl.Boolean, **old.schema, **new.schema}
    old, new = (_padded(rows, **schema) for rows in (old, new))
    both, names = old.join(new, on=[*KEYS], suffix="_new"), [name for name in schema if name not in KEYS]
    was_estimated, is_estimated = ESTIMATED, pl.col("_estimated_new").fill_null(False)
    stays, same_basis = is_estimated & ~was_estimated, ~(is_estimated | was_estimated)
    corrected = ~stays & (pl.col("close_new") != pl.col("close")) & ~_rescaled("_new") & (is_estimated == was_estimated)
    # The link that spans the fewest days counts. One from an adjusted file does not replace one from a traded file.
    nearer = (pl.col("_since") > pl.col("_since_new")) | (stays & (pl.col("_since") == pl.col("_since_new")))
    keeps_link = pl.col("_since_new").is_null() | nearer

    def value(name: str) -> pl.Expr:
        was, now = pl.col(name), pl.col(f"{name}_new")
        if name in LINK:
            return pl.when(keeps_link).then(pl.when(~corrected | (name != "_return")).then(was)).otherwise(now)
        if name in OF_THE_BASIS:
            return pl.when(stays).then(was).when(same_basis).then(pl.coalesce(now, was)).otherwise(now)
        return pl.when(stays).then(pl.coalesce(was, now)).otherwise(pl.coalesce(now, was))

    def differs(name: str) -> pl.Expr:
        unequal = value(name).ne_missing(pl.col(name))
        return unequal & ~value(name).is_close(pl.col(name)).fill_null(False) if schema[name] == pl.Float64 else unequal

    changed = pl.any_horizontal(differs(name) for name in names if name[0] != "_")
    changed = pl.when(pl.col("_changed").is_not_null()).then(pl.col("_changed") | changed)
    told = pl.any_horizontal(differs(name) for name in EVIDENCE)
    values = {name: value(name) for name in names} | {"_changed": changed, "_corrected": corrected & keeps_link}
    if "_was_after" in schema:
        values["_was_after"] = pl.when(~told).then("_was_after")
    rest = [one.join(other, on=[*KEYS], how="anti") for one, other in ((old, new), (new, old))]
    return pl.concat([*rest, both.select(*KEYS, **values)], how="diagonal")


def _merged(lot: Lot, new: pl.DataFrame, terms: Terms) -> pl.DataFrame:
    """Ready to be weighed. A step between two stored rows of which nothing new is said is settled."""
    stored = lot.stored
    if stored.height:
        stored = stored.with_columns(
            _changed=False,
            _was_after=pl.when(BEFORE).then(pl.col("date").shift()),
            _was_step=pl.when(BEFORE).then(pl.col("adj_factor") / pl.col("adj_factor").shift()),
        )
    rows = reduce(overlaid, [stored, lot.held, new])
    if "_stock" not in rows.columns:
        rows = rows.sort("symbol", "date").with_columns(_stock=(~BEFORE).fill_null(True).cum_sum())
    if "_changed" not in rows.columns:
        rows = rows.with_columns(_changed=pl.lit(None, pl.Boolean))
    if "_corrected" in rows.columns:  # The next row's return was from the old close.
        rows = rows.with_columns(
            pl.when(~(BEFORE & pl.col("_corrected").shift() & ~pl.col("_changed")).fill_null(False))
            .then("_return")
            .name.keep()
        )
    rows = reduce(with_facts, lot.facts, rows)
    if terms.reopened.height:
        rows = rows.join(terms.reopened, on=[*KEYS], how="left", maintain_order="left")
    if not stored.height:
        return rows
    if slow := [name for name in SLOW if name in stored.columns and name not in new.columns]:
        rows = rows.with_columns(pl.col(slow).forward_fill().over("_stock"))
    untouched = (pl.col("_was_after") == pl.col("date").shift()) & ~pl.col("_changed") & ~pl.col("_changed").shift()
    if terms.reopened.height:
        untouched &= pl.col("_accepted").is_null()
    return rows.with_columns(_settled=pl.when(untouched | (pl.col("date") < terms.since)).then("_was_step"))


def with_facts(rows: pl.DataFrame, facts: pl.DataFrame) -> pl.DataFrame:
    """Join a `date, symbol` table, whose values replace the bars' own. An `event_factor` holds until the next."""
    if "event_factor" in facts.columns:
        events = facts.select(*KEYS, adj_factor="event_factor").drop_nulls().sort("date")
        facts = rows.select(*KEYS).sort("date").join_asof(events, on="date", by="symbol", check_sortedness=False)
    names = [name for name in facts.columns if name not in KEYS]
    rows = _padded(rows, **{name: facts.schema[name] for name in names if name != "adj_factor"})
    rows = rows.join(
        facts.rename(lambda name: name if name in KEYS else f"{name}_new"),
        on=[*KEYS],
        how="left",
        maintain_order="left",
    )
    values = {name: pl.coalesce(f"{name}_new", name) for name in names if name != "adj_factor"}
    changed = pl.any_horizontal(False, *(value.ne_missing(pl.col(name)) for name, value in values.items()))
    if "adj_factor" in names:
        factor = pl.when(~ESTIMATED).then("adj_factor_new")
        step = pl.when(BEFORE).then(factor / factor.shift())
        link = {"_step": step, "_return": pl.lit(None, pl.Float64), "_since": pl.col("date").shift()}
        values |= {name: pl.when(step.is_not_null()).then(value).otherwise(name) for name, value in link.items()}
        values["_factor"] = pl.coalesce(factor, "_factor")
        if "_was_after" in rows.columns:
            told = values["_factor"].ne_missing(pl.col("_factor"))
            values["_was_after"] = pl.when(
                ~(told | told.shift(fill_value=False) | values["_step"].ne_missing(pl.col("_step")))
            ).then("_was_after")
    return rows.with_columns(
        **values, _changed=pl.when(pl.col("_changed").is_not_null()).then(pl.col("_changed") | changed)
    ).drop("^.*_new$")


def _with_factor(rows: pl.DataFrame, step: np.ndarray, since: date) -> pl.DataFrame:
    """It starts from the stored one, or else the vendor's, and keeps their digits where only rounding differs."""
    known: list[pl.Expr] = [pl.when(pl.col("date") < since).then("adj_factor")] if "adj_factor" in rows.columns else []
    known += [pl.col(name) for name in ("_factor", "adj_factor") if name in rows.columns]
    first = np.diff(rows["_stock"].to_numpy(), prepend=-1) != 0
    base = rows.select(pl.coalesce(*known, 1.0)).to_series().to_numpy()
    factor = pl.lit(pl.Series(chained(step, first, base)))
    for name in ("_factor", "adj_factor"):
        if name in rows.columns:
            factor = pl.when((factor / pl.col(name) - 1).abs() < 1e-12).then(name).otherwise(factor)
    if "_was_step" in rows.columns:
        moved = (pl.col("_was_step") / step - 1).abs() > 1e-9
        rows = rows.with_columns(
            _changed=pl.col("_changed") | (moved & BEFORE & pl.col("_changed").shift().is_not_null()).fill_null(False)
        )
    working = ["_source", "_was_after", "_was_step", "_settled", "_accepted", "_corrected"]
    return rows.with_columns(adj_factor=factor).drop(working, strict=False)
