"""Vendors' financial statements, and any other table that says when each of its rows was announced."""

from functools import lru_cache

import polars as pl

from resgat.core.errors import InputError
from resgat.data.io.sheets import Sheet, cells
from resgat.data.io.tables import Schema, conform, refuse_repeats, refuse_rows
from resgat.data.schema import ANNOUNCED_NAMES, STATEMENT_KEYS
from resgat.data.symbols import spellings
from resgat.data.validation import check_extras, check_fundamentals
from resgat.data.vendors.layouts import ALIASES, PERIOD_NAMES, UNITS, split_unit

# Reports of the whole group, year to date: tushare's `report_type` and Wind's `statement_type`. Where two share a day,
# the one that comes first here is what was announced on it, and the other a later correction.
REPORT_TYPES = ["5", "408005000", "408050000", "1", "408001000", "4", "408004000"]
NOT_ITEMS = {
    "report_type",
    "statement_type",
    "comp_type",
    "end_type",
    "update_flag",
    "opdate",
    "opmode",
    "s_info_compcode",
}
# The items of the set `fundamental`, by vendors' names for them. The first that a table has is copied.
ITEMS = {
    "net_profit_ytd": "n_income_attr_p net_profit_excl_min_int_inc 归属母公司股东的净利润 归属于母公司股东的净利润 "
    "归母净利润 netprofit n_income net_profit_incl_min_int_inc 净利润",
    "revenue_ytd": "total_revenue oper_rev tot_oper_rev mbrevenue 营业总收入 营业收入",
    "equity": "total_hldr_eqy_exc_min_int tot_shrhldr_eqy_excl_min_int 归属母公司股东的权益 归属于母公司股东权益合计",
    "operating_cash_flow_ytd": "n_cashflow_act net_cash_flows_oper_act 经营活动产生的现金流量净额",
}
MIN_ROE = 0.001


@lru_cache(maxsize=64)
def is_announced(header: tuple[str, ...]) -> bool:
    names = {ALIASES.get(name, name) for name in (_name_and_unit(cell)[0] for cell in header)}
    return bool(names & {*ANNOUNCED_NAMES}) and "open" not in names


def read_announced(sheet: Sheet) -> tuple[pl.DataFrame, dict[str, str]]:
    """Statements as `symbol, period, announced` and items. A table with a `date` for a period comes as extras.

    Also returns our name for each column, empty for one that is dropped.
    """
    names, units = zip(*map(_name_and_unit, sheet.header), strict=True)
    period = next((name for name in PERIOD_NAMES if name in names), None)
    ours = ["period" if name == period else ALIASES.get(name, name) for name in names]
    refuse_repeats([name for name in ours if name], sheet.source)
    table = cells(sheet).select(pl.col(str(n)).alias(name) for n, name in enumerate(ours) if name)
    if period is None and "date" not in ours:
        raise InputError(f"{sheet.source} says when its rows were announced, but not for which period. Add `period`.")
    dates = [name for name in ANNOUNCED_NAMES if name in ours]
    schema: Schema = {"symbol": pl.String, **dict.fromkeys(["period" if period else "date", *dates], pl.Date)}
    rows = conform(table, schema, schema, sheet.source, keep_numbers=True)
    spelt = spellings(rows["symbol"].drop_nulls().unique().to_list(), chinese="announced" not in dates)
    rows = rows.with_columns(
        pl.col("symbol").replace(spelt),
        *(pl.col(name) * unit for name, unit in zip(ours, units, strict=True) if unit and name in rows.columns),
    )
    header = {cell: name if name in rows.columns else "" for cell, name in zip(sheet.header, ours, strict=True)}
    if period is None:
        return check_extras(rows, sheet.source), header
    # Of a planned and an actual date, the later one cannot be too early.
    rows = _as_first_announced(rows.select(pl.exclude(dates), announced=pl.max_horizontal(dates)), sheet.source)
    return check_fundamentals(_with_our_items(rows), sheet.source), header


def merge_statements(old: pl.DataFrame | None, new: list[pl.DataFrame]) -> pl.DataFrame:
    """Income statements, balance sheets and so on share their rows. A new value replaces a stored one."""
    rows = pl.concat([table for table in (old, *new) if table is not None], how="diagonal")
    return rows.group_by(*STATEMENT_KEYS).agg(pl.all().drop_nulls().last()).sort(*STATEMENT_KEYS)


def _name_and_unit(cell: str) -> tuple[str, float | None]:
    """Any item may have its unit in brackets."""
    name, unit = split_unit(cell)
    bare, _, bracketed = name.partition("(")
    return (bare.rstrip("_"), UNITS[bracketed[:-1]]) if bracketed[:-1] in UNITS else (name, unit)


def _as_first_announced(rows: pl.DataFrame, source: str) -> pl.DataFrame:
    """A correction that carries the original's date would be known too early, so the original is kept."""
    order = [pl.col("update_flag")] if "update_flag" in rows.columns else []
    for name in {"report_type", "statement_type"} & {*rows.columns}:
        kind = pl.col(name).cast(pl.Int64).cast(pl.String)
        problem = (
            "these are reports of single quarters or of the parent alone. Export the consolidated ones (合并报表)."
        )
        refuse_rows(rows, (~kind.is_in(REPORT_TYPES)).all() & kind.is_not_null(), source, problem)
        rows = rows.filter(kind.is_in(REPORT_TYPES) | kind.is_null())
        order.insert(0, kind.cast(pl.Enum(REPORT_TYPES)))
    if order:
        rows = rows.sort(order, maintain_order=True).unique([*STATEMENT_KEYS], keep="first")
    return rows.drop(NOT_ITEMS, strict=False)


def _with_our_items(rows: pl.DataFrame) -> pl.DataFrame:
    for ours, theirs in ITEMS.items():
        if ours not in rows.columns and (name := next((name for name in theirs.split() if name in rows.columns), None)):
            rows = rows.with_columns(pl.col(name).alias(ours))
    if "equity" not in rows.columns and {"netprofit", "roeavg"} <= {*rows.columns}:  # baostock gives only ratios.
        roe = pl.col("roeavg")
        rows = rows.with_columns(equity=pl.when(roe.abs() >= MIN_ROE).then(pl.col("netprofit") / roe))
    return rows
