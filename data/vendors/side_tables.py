"""The tables that come beside bars: members, industries, factors and caps, and the index."""

from datetime import date, timedelta

import polars as pl

from resgat.core.errors import InputError, suggest
from resgat.core.notes import Note
from resgat.data.schema import KEYS, LEVELS
from resgat.data.symbols import standard

LABELS = [*LEVELS, "name"]


def merge_members(old: pl.DataFrame | None, new: pl.DataFrame, through: object = None) -> pl.DataFrame:
    """`new` speaks from its first start. If it is lists that end on `through`, later changes in `old` still stand."""
    if old is None:
        return new
    changes = pl.concat([old["start"], (old["end"] + timedelta(1)).drop_nulls()])
    resumes = changes.filter(changes > through).min() if through else None
    begins, end = new["start"].min(), pl.col("end")
    parts = [_until(old, begins), _until(new, resumes)]
    if resumes:
        parts.append(old.filter(end.is_null() | (end >= resumes)).with_columns(pl.col("start").clip(resumes)))  # type: ignore[arg-type]
    memberships = pl.concat(parts).sort("symbol", "start")
    joined = (pl.col("symbol") == pl.col("symbol").shift()) & (pl.col("start") == end.shift() + timedelta(1))
    membership = (~joined.fill_null(False)).cum_sum().alias("spell")
    merged = memberships.group_by(membership, maintain_order=True).agg(pl.col("symbol", "start").first(), end.last())
    return merged.drop("spell")


def _until(memberships: pl.DataFrame, day: object) -> pl.DataFrame:
    if day is None:
        return memberships
    last = pl.lit(day) - timedelta(1)
    return memberships.filter(pl.col("start") <= last).with_columns(end=pl.min_horizontal("end", last))


def one_index(rows: pl.DataFrame, column: str, wanted: str | None, option: str) -> pl.DataFrame:
    names = rows[column].drop_nulls().unique().sort().to_list()
    if wanted and standard(wanted) not in names:
        raise InputError(f"{option} {wanted}: the files hold no such index. {suggest(wanted, names)}")
    if len(names) > 1 and not wanted:
        raise InputError(f"The files hold several indices. Name one with {option}: {', '.join(names[:12])}.")
    return rows.filter(pl.col(column) == standard(wanted)) if wanted else rows


def with_facts(bars: pl.DataFrame, facts: pl.DataFrame) -> pl.DataFrame:
    """Join a `date, symbol` table, whose values replace the bars' own. A factor holds until the next."""
    bars = bars.sort("date", maintain_order=True)
    facts, events = facts.rename({"event_factor": "adj_factor"}, strict=False), "event_factor" in facts.columns
    names = [name for name in facts.columns if name not in KEYS]
    by_day = facts.drop("adj_factor", strict=False)
    joined = bars.join(by_day, on=[*KEYS], how="left", suffix="_new", maintain_order="left")
    if "adj_factor" in names:
        # A table of ex-dates says that there was none later. A daily one says nothing past its last row.
        until = pl.lit(date.max) if events else pl.col("date").max().over("symbol")
        factors = facts.select(*KEYS, "adj_factor").drop_nulls().with_columns(_until=until).sort("date")
        joined = joined.join_asof(factors, on="date", by="symbol", suffix="_new", check_sortedness=False)
        factor = "adj_factor_new" if "adj_factor" in bars.columns else "adj_factor"
        joined = joined.with_columns(pl.when(pl.col("date") <= pl.col("_until")).then(factor)).drop("_until")
    replaced = [name for name in names if name in bars.columns]
    joined = joined.with_columns(pl.coalesce(f"{name}_new", name).alias(name) for name in replaced)
    return joined.drop(f"{name}_new" for name in replaced)


def with_extras(extras: pl.DataFrame | None, new: pl.DataFrame) -> pl.DataFrame:
    keys = (
        new.select(*KEYS) if extras is None else extras.join(new.select(*KEYS), on=[*KEYS], how="full", coalesce=True)
    )
    return with_facts(keys, new).sort(*KEYS)


def changes_only(industries: pl.DataFrame) -> pl.DataFrame:
    """One row for each time that a stock's labels changed. An empty label stays as it was."""
    latest = industries.group_by(*KEYS).agg(pl.all().drop_nulls().last()).sort("symbol", "date")
    ordered = latest.with_columns(pl.exclude(*KEYS).forward_fill().over("symbol"))
    compared = [pl.col(name).ne_missing(pl.col(name).shift()) for name in ordered.columns if name != "date"]
    return ordered.filter(pl.any_horizontal(compared))


def with_industries(bars: pl.DataFrame, industries: pl.DataFrame, notes: list[Note]) -> pl.DataFrame:
    """Each bar takes the labels last published by its day. Later ones are never carried back."""
    labels = [name for name in LABELS if name in industries.columns]
    joined = bars.join_asof(industries.sort("date"), on="date", by="symbol", suffix="_new", check_sortedness=False)
    # A bar's own name is that day's, and so the better one.
    order = {name: [name, f"{name}_new"][:: 1 if name == "name" else -1] for name in labels if name in bars.columns}
    joined = joined.with_columns(pl.coalesce(pair).alias(name) for name, pair in order.items())
    since = industries["date"].min()
    if since > bars["date"].min():  # type: ignore[operator]
        notes.append(Note("industries_begin_late", date=since))
    return joined.drop(f"{name}_new" for name in order)
