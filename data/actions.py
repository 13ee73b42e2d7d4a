"""Corporate actions: the user's own account of what bars cannot show."""

from datetime import date
from typing import Any

import numpy as np
import polars as pl

from resgat.data.io.tables import Schema, as_polars, conform, one_row_each, refuse_rows

DIVIDEND, SPLIT, CODE_CHANGE, SWAP, CASH_OUT = "dividend", "split", "code_change", "swap", "cash_out"
EX_RIGHTS, BUY_OUTS = [DIVIDEND, SPLIT], [SWAP, CASH_OUT]
NEEDS = {
    DIVIDEND: ["cash"],
    SPLIT: ["ratio"],
    CODE_CHANGE: ["new_symbol"],
    SWAP: ["new_symbol", "ratio"],
    CASH_OUT: ["cash"],
}
ACTION_KEYS: Schema = {"date": pl.Date, "symbol": pl.String, "action": pl.String}
ACTION_COLUMNS: Schema = {**ACTION_KEYS, "ratio": pl.Float64, "cash": pl.Float64, "new_symbol": pl.String}


def check_actions(frame: Any, source: str = "actions") -> pl.DataFrame:
    """`ratio` is the shares that one share becomes, and `cash` is paid for each share held before."""
    table = conform(as_polars(frame), ACTION_COLUMNS, ACTION_KEYS, source)
    table = pl.concat([pl.DataFrame(schema=ACTION_COLUMNS), table], how="diagonal")
    table = table.with_columns(pl.col("action").str.to_lowercase().str.replace_all("[ -]", "_"))
    table, action = one_row_each(table, [*ACTION_KEYS], source), pl.col("action")
    refuse_rows(table, ~action.is_in([*NEEDS]), source, f"the action must be one of {', '.join(NEEDS)}.")
    for name, needs in NEEDS.items():
        lacking = pl.any_horizontal(pl.col(needs).is_null())
        refuse_rows(table, (action == name) & lacking, source, f"a {name} needs {' and '.join(needs)}. Fill that in.")
    wrong = (pl.col("ratio") <= 0) | (pl.col("cash") < 0) | pl.any_horizontal(pl.col("ratio", "cash").is_infinite())
    refuse_rows(table, wrong, source, "ratio must be above 0, and cash 0 or more.")
    refuse_rows(table, pl.col("new_symbol") == pl.col("symbol"), source, "new_symbol is the symbol itself.")
    return table


def ex_dates(actions: pl.DataFrame) -> pl.DataFrame:
    """`date, symbol, ratio, cash`: each day's splits and dividends together."""
    rows = actions.filter(pl.col("action").is_in(EX_RIGHTS)).group_by("date", "symbol")
    return rows.agg(pl.col("ratio").fill_null(1.0).product(), pl.col("cash").sum()).sort("date", "symbol")


def ex_rights(actions: pl.DataFrame | None, symbols: list[str], session: date) -> tuple[np.ndarray, ...]:
    """By stock, for a session that may lie ahead: what a share becomes, its cash, and whether the table has a row."""
    if actions is None:
        return np.ones(len(symbols)), np.zeros(len(symbols)), np.zeros(len(symbols), bool)
    rows = pl.DataFrame({"symbol": symbols}).join(
        ex_dates(actions).filter(date=session), on="symbol", how="left", maintain_order="left"
    )
    columns = rows["ratio"].fill_null(1.0), rows["cash"].fill_null(0.0), rows["date"].is_not_null()
    return tuple(column.to_numpy() for column in columns)


def payouts(
    actions: pl.DataFrame | None, dates: np.ndarray, symbols: list[str], close: np.ndarray
) -> np.ndarray | None:
    """`[day, stock]`: what a share is paid, on the day that it is bought out. None if no stock is.

    That is the first day from the action's date on which the stock has no bar. A swap waits for the acquirer to
    trade, and is worth that close.
    """
    rows = [] if actions is None else actions.filter(pl.col("action").is_in(BUY_OUTS)).rows(named=True)
    stocks, paid = {symbol: stock for stock, symbol in enumerate(symbols)}, None
    for row in rows:
        if row["symbol"] not in stocks or (row["action"] == SWAP and row["new_symbol"] not in stocks):
            continue
        stock, worth = stocks[row["symbol"]], np.full(len(dates), row["cash"] or 0.0)
        if row["action"] == SWAP:
            worth += row["ratio"] * close[:, stocks[row["new_symbol"]]]
        due = (dates >= np.datetime64(row["date"])) & np.isnan(close[:, stock]) & ~np.isnan(worth)
        if due.any():
            paid = np.full(close.shape, np.nan) if paid is None else paid
            paid[due.argmax(), stock] = max(worth[due.argmax()], 1e-9)  # A price of 0 would have no return.
    return paid
