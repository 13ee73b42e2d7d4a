"""The tables that come beside bars: members, industries, factors and caps, and the index."""

from datetime import timedelta

import polars as pl

from resgat.core.errors import InputError, suggest
from resgat.core.notes import Note
from resgat.data.schema import KEYS, LABELS
from resgat.data.symbols import standard

CSRC = r"^[A-S]\d\d(\D|$)"


def merge_memberships(old: pl.DataFrame | None, new: pl.DataFrame) -> pl.DataFrame:
    """`new` speaks of its own stocks alone, each from its first start."""
    if old is None:
        return new
    old = old.join(new.group_by("symbol").agg(_begins=pl.col("start").min()), on="symbol", how="left")
    return _in_one_piece([_until(old, pl.col("_begins")).drop("_begins"), new])


def merge_members(old: pl.DataFrame | None, new: pl.DataFrame, through: object = None) -> pl.DataFrame:
    """`new` is the whole list from its first start. If it ends on `through`, later changes in `old` stand."""
    if old is None:
        return new
    changes = pl.concat([old["start"], (old["end"] + timedelta(1)).drop_nulls()])
    resumes = changes.filter(changes > through).min() if through else None
    begins, end = new["start"].min(), pl.col("end")
    parts = [_until(old, begins), _until(new, resumes)]
    if resumes:
        parts.append(old.filter(end.is_null() | (end >= resumes)).with_columns(pl.col("start").clip(resumes)))  # type: ignore[arg-type]
    return _in_one_piece(parts)


def _in_one_piece(parts: list[pl.DataFrame]) -> pl.DataFrame:
    memberships, end = pl.concat(parts).sort("symbol", "start"), pl.col("end")
    joined = (pl.col("symbol") == pl.col("symbol").shift()) & (pl.col("start") == end.shift() + timedelta(1))
    membership = (~joined.fill_null(False)).cum_sum().alias("spell")
    merged = memberships.group_by(membership, maintain_order=True).agg(pl.col("symbol", "start").first(), end.last())
    return merged.drop("spell")


def _until(memberships: pl.DataFrame, day: object) -> pl.DataFrame:
    """Where `day` is empty, a membership stays as it is."""
    last = (day if isinstance(day, pl.Expr) else pl.lit(day, pl.Date)) - timedelta(1)
    return memberships.filter((pl.col("start") <= last).fill_null(True)).with_columns(
        end=pl.min_horizontal("end", last)
    )


def one_index(rows: pl.DataFrame, column: str, wanted: str | None, option: str) -> pl.DataFrame:
    names = rows[column].drop_nulls().unique().sort().to_list()
    if wanted and standard(wanted) not in names:
        raise InputError(f"{option} {wanted}: the files hold no such index. {suggest(wanted, names)}")
    if len(names) > 1 and not wanted:
        raise InputError(f"The files hold several indices. Name one with {option}: {', '.join(names[:12])}.")
    return rows.filter(pl.col(column) == standard(wanted)) if wanted else rows


def with_extras(extras: pl.DataFrame | None, new: pl.DataFrame) -> pl.DataFrame:
    rows = pl.concat([table for table in (extras, new) if table is not None], how="diagonal")
    return rows.group_by(*KEYS).agg(pl.all().drop_nulls().last()).sort(*KEYS)


def with_levels(labels: pl.DataFrame) -> pl.DataFrame:
    """Coarser levels that a code implies: Shenwan's six digits, and the CSRC's letter.

    Manufacturing is half of the market, so it keeps its first digit.
    """
    if "sector" in labels.columns:
        return labels
    if "subindustry" in labels.columns and "industry" not in labels.columns:
        code = pl.col("subindustry")
        return labels.with_columns(
            sector=code.str.extract(r"^(\d\d)\d{4}$"), industry=code.str.extract(r"^(\d{4})\d\d$")
        )
    if "industry" in labels.columns and labels["industry"].str.contains(CSRC).any():
        return labels.with_columns(
            sector=pl.when(pl.col("industry").str.contains(CSRC)).then(pl.col("industry").str.extract(r"^(C\d|.)"))
        )
    return labels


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
