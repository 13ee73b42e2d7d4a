"""Add bars to stored ones, so that the result is what one download of everything would have given."""

import numpy as np
import polars as pl

from resgat.core.errors import InputError
from resgat.data.io.tables import refuse_rows
from resgat.data.schema import KEYS, LEVELS, PRICES
from resgat.data.validation import SPLIT, UNLIMITED_BARS, before, near_range, unadjusted
from resgat.data.vendors.prices import VWAP

SOURCE = "The new bars"
SLOW = ["name", *LEVELS, "is_st"]
SAME_RATIO, SEAM_JUMP = 0.005, 0.08
OFF_TICK = (pl.col("close") - pl.col("close").round(2)).abs() > 1e-9
IMPLIED_STEP = before("close") / pl.when(pl.col("pre_close") > 0).then("pre_close")


def merge_bars(old: pl.DataFrame, new: pl.DataFrame) -> pl.DataFrame:
    """New rows replace old ones of the same stock and day, but keep the optional columns that they lack.

    `old` is in order of date and symbol. Of its days before the new ones, only each stock's last few are worked on.
    """
    earlier, later = split_at(old, new) if set(new.columns) <= set(old.columns) else (old.clear(), old)
    rows = earlier.select("symbol").with_row_index().group_by("symbol").agg(pl.col("index").tail(UNLIMITED_BARS + 1))
    lead_in = earlier[rows["index"].explode().sort()]
    merged = merge_whole(pl.concat([lead_in, later]), new)
    return pl.concat([_following(earlier, lead_in, merged[: lead_in.height]), merged[lead_in.height :]], how="diagonal")


def split_at(bars: pl.DataFrame, *tables: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The bars before the tables' first date, and the rest, without a copy."""
    cut = bars["date"].search_sorted(pl.Series([table["date"].min() for table in tables]), "left").sort()[0]
    return bars[:cut], bars[cut:]


def _following(earlier: pl.DataFrame, was: pl.DataFrame, now: pl.DataFrame) -> pl.DataFrame:
    """Restate each stock's earlier rows as its last few were."""
    leaders = dict.fromkeys([*PRICES, "pre_close"], "close") | {"volume": "volume", "adj_factor": "adj_factor"}
    leaders = {name: leader for name, leader in leaders.items() if name in earlier.columns}
    ratios = was.select("symbol", *(now[leader] / was[leader] for leader in {*leaders.values()})).unique(
        "symbol", keep="first"
    )
    for name, leader in leaders.items():
        if (moved := ratios.filter((pl.col(leader) - 1).abs() > 1e-12)).height:
            ratio = pl.col("symbol").replace_strict(moved["symbol"], moved[leader], default=1.0)
            earlier = earlier.with_columns(pl.col(name) * ratio)
    if "is_adjusted" in earlier.columns and not now["is_adjusted"].equals(was["is_adjusted"]):
        adjusted = now.filter("is_adjusted")["symbol"].implode()
        earlier = earlier.with_columns(is_adjusted=pl.col("symbol").is_in(adjusted))
    return earlier


def merge_whole(old: pl.DataFrame, new: pl.DataFrame) -> pl.DataFrame:
    touched = pl.col("symbol").is_in(new["symbol"].unique().implode())
    rest, old = old.filter(~touched), old.filter(touched)
    if not old.is_empty():
        new = _at_traded_levels(old, new) if "amount" in old.columns else new
        new = _linked(_restated(old, new), new)
    return pl.concat([rest, new], how="diagonal").sort(*KEYS)


def _at_traded_levels(old: pl.DataFrame, new: pl.DataFrame) -> pl.DataFrame:
    """A few new rows cannot show that they are adjusted. The stored ones, borne out by amount / volume, can."""
    traded = near_range(VWAP, 1.002) & ~_adjusted(old)
    stored = old.select(*KEYS, pl.col(PRICES).name.suffix("_was"), _vwap=VWAP, _traded=traded)
    rows, level = new.join(stored, on=[*KEYS], how="left"), pl.col("close_was") / pl.col("close")
    vwap = pl.coalesce(VWAP, "_vwap") if "amount" in new.columns else pl.col("_vwap")
    ratios = [vwap / pl.col("_vwap"), *(pl.col(f"{name}_was") / pl.col(name) / level for name in PRICES)]
    rescaled = pl.all_horizontal((ratio - 1).abs() < SAME_RATIO for ratio in ratios) & (level != 1)
    adjusted = (rescaled & pl.col("_traded") & (OFF_TICK | ~near_range(vwap, 1.002))).any().over("symbol")
    rows = rows.with_columns(_level=pl.when(adjusted & rescaled).then(level), _any=adjusted)
    if not rows["_any"].any():
        return new
    level, own = pl.col("_level"), pl.col("adj_factor") if "adj_factor" in new.columns else pl.lit(None, pl.Float64)
    columns: dict[str, pl.Expr] = {
        name: pl.when(level.is_null()).then(name).otherwise(f"{name}_was") for name in PRICES
    }
    # An empty cell keeps the stored value.
    kept = {"pre_close", "float_cap", "total_cap"} & {*old.columns} & {*new.columns}
    columns |= {name: pl.when(level.is_null()).then(name) for name in kept}
    columns["adj_factor"] = pl.when("_any").then(own.fill_null(1.0) / level.fill_null(1.0)).otherwise(own)
    return rows.with_columns(**columns).select(*dict.fromkeys([*new.columns, *columns]))


def _restated(old: pl.DataFrame, new: pl.DataFrame) -> pl.DataFrame:
    """Adjusted prices are served anew after each split. Where the overlap shows that, the stored ones follow."""
    factor = pl.col("adj_factor") if "adj_factor" in old.columns else pl.lit(1.0)
    gap = (pl.col("open") * factor / (pl.col("close") * factor).shift()).over("symbol")
    stored = old.with_columns(_floats=_floats(old), _adjusted=_adjusted(old), _into=gap).with_columns(
        _out=pl.col("_into").shift(-1).over("symbol")
    )
    overlap = stored.join(new.with_columns(_floats(new).alias("_floats")), on=[*KEYS], suffix="_new").sort("date")
    ratios = [(pl.col(f"{name}_new") / pl.col(name)).median() for name in PRICES]
    alike = pl.sum_horizontal((ratio / ratios[0] - 1).abs() < SAME_RATIO for ratio in ratios) >= 3
    # Where the new prices remove a jump from the stored ones, they are a correction.
    into, out = pl.col("_into").first(), pl.col("_out").last()
    mends = pl.any_horizontal(
        (was.log().abs() > now.log().abs() + 0.1).fill_null(False)
        for was, now in [(into, into * ratios[0]), (out, out / ratios[0])]
    )
    # So is a lone row, unless its prices come adjusted or have moved as by a split.
    lone = (pl.len() == 1) & ~pl.col("_adjusted").any() & (ratios[0].log().abs() < np.log(1.1))
    floats = ((pl.col("_floats") | pl.col("_floats_new")).any() | (pl.len() > 2)) & ~lone
    moved = alike & floats & ~mends & ((ratios[0] - 1).abs() > 1e-9)
    levels = overlap.group_by("symbol").agg(_level=ratios[0], _moved=moved).filter("_moved").drop("_moved")
    if levels.is_empty():
        return old
    level = pl.col("_level").fill_null(1.0)
    # A dividend restates prices alone. A split restates the volume too.
    volume = pl.col("volume") / pl.when(level.log().abs() > np.log(1.1)).then(level).otherwise(1.0)
    prices = [name for name in [*PRICES, "pre_close"] if name in old.columns]
    restated = old.join(levels, on="symbol", how="left", maintain_order="left")
    if "is_adjusted" in new.columns:
        adjusted = pl.col("symbol").is_in(new.filter("is_adjusted")["symbol"].implode()) & (level != 1)
        restated = restated.with_columns(is_adjusted=adjusted | _adjusted(old))
    return restated.with_columns(pl.col(prices) * level, volume).drop("_level")


def _floats(bars: pl.DataFrame) -> pl.Expr:
    """Whether a price's level depends on when it was downloaded."""
    unfactored = pl.col("adj_factor").is_null() if "adj_factor" in bars.columns else pl.lit(True)
    return unfactored | _adjusted(bars) | OFF_TICK


def _adjusted(bars: pl.DataFrame) -> pl.Expr:
    return pl.col("is_adjusted").fill_null(False) if "is_adjusted" in bars.columns else pl.lit(False)


def _linked(old: pl.DataFrame, new: pl.DataFrame) -> pl.DataFrame:
    """Factors of two downloads share no base, so each day's change is taken from one that holds both of its days."""
    factored = "adj_factor" in [*old.columns, *new.columns]
    columns = dict.fromkeys([*old.columns, *new.columns, "adj_factor", "pre_close", "is_adjusted"])
    absent = {"adj_factor": pl.Float64, "pre_close": pl.Float64, "is_adjusted": pl.Boolean}
    schema = absent | dict(old.schema) | dict(new.schema)
    both = (pl.concat([pl.DataFrame(schema=schema), part], how="diagonal") for part in (old, new))
    rows = next(both).join(next(both), on=[*KEYS], how="full", coalesce=True, suffix="_new").sort("symbol", "date")
    is_new, was_stored = pl.col("close_new").is_not_null(), pl.col("close").is_not_null()
    rows = rows.with_columns(
        *(pl.coalesce(f"{name}_new", name).alias(name) for name in columns if name not in (*KEYS, "adj_factor")),
        # Adjusted prices that merely continue traded ones are traded prices too.
        _adjusted=((pl.col("is_adjusted") & ~is_new).any() | pl.col("is_adjusted_new").first()).over("symbol"),
        _revised=(pl.col("close_new") != pl.col("close")).fill_null(False),
        _any=pl.coalesce("adj_factor_new", "adj_factor"),
        _new_pair=is_new & is_new.shift().over("symbol"),
        _old_pair=was_stored & was_stored.shift().over("symbol"),
    ).with_columns(_floats=pl.col("is_adjusted"), is_adjusted="_adjusted")
    factor, gap = pl.col("_any") / before("_any"), pl.col("open") / before("close")
    # Where neither holds both days: the factors as they stand, if the prices bear them out.
    borne_out = ((factor >= 1) | (factor < 1 / SPLIT)) & ((gap * factor).log().abs() <= gap.log().abs() + 0.1)
    # A day's factor may follow its bars, which then show no change. Most stocks' factors, unchanged, show one base.
    same = ((pl.col("adj_factor_new") / pl.col("adj_factor") - 1).abs() < 1e-9).filter(pl.col("adj_factor") != 1)
    one_base = bool((rows.select(same.mean()).item() or 0) > 0.5)
    late = pl.lit(one_base) & is_new & (pl.col("adj_factor") == before("adj_factor")) & borne_out
    step = pl.coalesce(
        pl.col("adj_factor_new") / before("adj_factor_new"),
        pl.when(pl.col("_revised") | before("_revised")).then(IMPLIED_STEP),
        pl.when(late).then(factor),
        pl.col("adj_factor") / before("adj_factor"),
        IMPLIED_STEP,
        pl.when(borne_out).then(factor),
    )
    rows = rows.with_columns(_step=step, _gap=gap * step.fill_null(1.0))
    seam = ~(pl.col("_new_pair") | pl.col("_old_pair")) & pl.col("pre_close").is_null()
    refuse_rows(
        rows,
        seam & (pl.col("_floats") | before("_floats")) & (pl.col("_gap").log().abs() > SEAM_JUMP),
        SOURCE,
        "adjusted prices jump where they meet the stored ones. Export this stock again, starting "
        "from a stored day of its own, which after a halt lies further back.",
    )
    for fault in unadjusted(rows, SOURCE, among=pl.col("_step").fill_null(1.0).eq(1.0) & seam):
        raise InputError(fault)
    chain = pl.col("_step").fill_null(1.0).cum_prod().over("symbol")
    # A derived factor starts at 1, as a rebuild's would. A vendor's keeps the base of its latest download.
    derived = pl.col("adj_factor_new").drop_nulls().first().eq(1.0) & pl.col("pre_close_new").is_not_null().any()
    given = pl.col("_any") / pl.col("_chain")
    latest = pl.coalesce(given.filter(is_new & one_base).drop_nulls().last(), given.drop_nulls().last())
    base = pl.when(derived).then(given.drop_nulls().first()).otherwise(latest).over("symbol")
    rows = rows.with_columns(_chain=chain).with_columns(adj_factor=pl.col("_chain") * base)
    slow = [name for name in SLOW if name in old.columns and name not in new.columns]
    rows = rows.with_columns(pl.col(slow).forward_fill().over("symbol")) if slow else rows
    kept = [name for name in columns if name in (*old.columns, *new.columns) or (name == "adj_factor" and factored)]
    return rows.select(kept)
