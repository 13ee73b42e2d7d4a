"""A real account's night: its own targets from the night's scores, its orders, and its record."""

from pathlib import Path

import numpy as np
import polars as pl

from resgat.allocation.orders import OrderSheet, order_sheet
from resgat.backtest import ledger
from resgat.backtest.account import Account
from resgat.backtest.exchange import Exchange
from resgat.backtest.live.execution import execution_summary
from resgat.core.errors import InputError
from resgat.core.notes import Note
from resgat.data.brokers.order_files import order_file
from resgat.pipeline.engine.engine import rebalance
from resgat.pipeline.nightly import outputs
from resgat.pipeline.nightly.account_record import HISTORY_COLUMNS, STOCK_COLUMNS, AccountRecord
from resgat.pipeline.nightly.checking import CheckedAccount
from resgat.pipeline.nightly.issuing import Issue
from resgat.pipeline.nightly.outbox import BASKET, LATER_BASKET

SHOWN_DOUBTS = 5


def issue_orders(
    checked: CheckedAccount, issue: Issue, eve: Path, symbols: list[str], earlier: AccountRecord, folder: Path
) -> AccountRecord | None:
    """Draft the account's folder. Returns its new record, or None if doubts stop the orders.

    Args:
        eve: The folder in which the engine left the allocator, before tonight's close.
        symbols: The panel's, as that folder spells them.
        earlier: The account's record of this same night, if it has had orders already.
    """
    request, statement, before = checked.request, checked.statement, checked.before
    doubts = [doubt.stored() for doubt in checked.doubts]
    if doubts and request.accept != issue.date:
        more = f"\n... and {len(doubts) - SHOWN_DOUBTS} more." if len(doubts) > SHOWN_DOUBTS else ""
        remedy = f"If the account is as given, run again with --accept {issue.date}."
        message = "\n".join(checked.doubts[:SHOWN_DOUBTS]) + f"{more}\n{remedy}"
        issue.write_status(folder, "unexplained", message, account=request.name, doubts=doubts)
        return None

    account, today = Account.opened(len(symbols), statement.cash or 0.0), len(checked.exchange.days) - 1
    account.shares, account.targets = statement.shares.copy(), checked.was["target"] * ~statement.spared
    if (value := ledger.net_value(checked.exchange.quotes, today, account.book)) <= 0:
        raise InputError(f"{checked.holdings.source} holds no cash and no stock of the data. Add a row: CASH,1000000")
    exchange, strategy = (
        _without(checked.exchange, statement.spared).with_terms(capital=value),
        issue.about["config_hash"],
    )
    # An account whose holdings came about otherwise is rebalanced at once, as is one that missed a rebalance.
    period = before.period if before.strategy == strategy and not doubts else None
    due, period = rebalance(issue.config, eve, symbols, exchange, account, period)
    account.targets[statement.spared] = 0.0
    session = np.datetime64(issue.about["next_session"]).item()
    sheet = order_sheet(exchange, today, account, due, issue.config.nightly.price_band, session, checked.locked)

    record = AccountRecord(
        night=issue.date,
        number=checked.holdings.account or before.number,
        cash=statement.cash,
        strategy=strategy,
        period=period,
        stocks=_stocks(checked, account, sheet, earlier),
        alone=statement.alone,
        history=_history(checked, value),
        executions=pl.concat([before.executions, checked.executions]),
    )
    accepted = {"accepted": Note("accepted", count=len(doubts))} if doubts else {}
    _write(
        folder,
        checked,
        issue.flagged(checked.flags | accepted),
        sheet,
        record,
        outputs.exposures(exchange, today, account.targets),
        due,
    )
    return record


def _without(exchange: Exchange, spared: np.ndarray) -> Exchange:
    quotes = exchange.quotes
    return exchange._replace(quotes=quotes._replace(buyable=quotes.buyable & ~spared, barred=quotes.barred | spared))


def _stocks(checked: CheckedAccount, account: Account, sheet: OrderSheet, earlier: AccountRecord) -> pl.DataFrame:
    panel, replaced = checked.panel, earlier.by_stock(checked.panel)
    places = {symbol: stock for stock, symbol in enumerate(panel.symbols)}
    orders, limits = np.zeros((2, len(places)))
    for symbol, side, shares, limit in sheet.orders["symbol", "side", "shares", "limit_price"].rows():
        orders[places[symbol]] += shares if side == "buy" else -shares
        limits[places[symbol]] = limit
    columns = {
        "symbol": panel.symbols,
        "held": account.shares,
        "locked": checked.locked,
        "close": checked.exchange.quotes.close[-1],
        "target": account.targets,
        "order": orders,
        "limit": limits,
        "most_bought": np.maximum(orders, replaced["most_bought"]),
        "most_sold": np.maximum(-orders, replaced["most_sold"]),
    }
    return pl.DataFrame(columns, STOCK_COLUMNS).filter(pl.any_horizontal(pl.exclude("symbol", "close") != 0))


def _history(checked: CheckedAccount, value: float) -> pl.DataFrame:
    """`nav` compounds the days' returns, so that money paid in or out is no gain or loss."""
    history, reconciled = checked.before.history, checked.reconciled
    flow, nav = reconciled.flow if reconciled else 0.0, history["nav"][-1] if history.height else 1.0
    if reconciled and reconciled.opening > 0:
        nav *= (value - flow) / reconciled.opening
    return history.vstack(pl.DataFrame([(checked.session, value, flow, nav)], HISTORY_COLUMNS, orient="row")).rechunk()


def _write(
    folder: Path,
    checked: CheckedAccount,
    issue: Issue,
    sheet: OrderSheet,
    record: AccountRecord,
    exposures: pl.DataFrame,
    due: bool,
) -> None:
    request, alone = checked.request, checked.statement.alone
    record.history.write_parquet(folder / "account.parquet")
    if alone.height:
        outputs.write_csv(alone.with_columns(pl.col("value").round(2)), folder / "left_alone.csv")
    if request.fills is not None:
        table = checked.executions.drop("pressure").with_columns(
            pl.col("price", "vwap").round(4), pl.col("shortfall_bp", "fees").round(2)
        )
        outputs.write_csv(table, folder / "reconciled.csv")
    if request.template:
        orders, waits = outputs.with_account(sheet.orders, request.name), pl.col("after_sales") > 0
        for name, part in {BASKET: orders.filter(~waits), LATER_BASKET: orders.filter(waits)}.items():
            content = order_file(part, request.template, request.settings.broker_account, issue.about["next_session"])
            (folder / name).write_bytes(content)
    untouched = alone.select("symbol", "name", wanted=0.0, reason="reason", ordered=0.0)
    issue.write_orders(
        folder,
        request.name,
        sheet._replace(blocked=pl.concat([sheet.blocked, untouched], how="diagonal")),
        exposures,
        rebalance=due,
        whole_value=round(sheet.value + float(alone["value"].sum()), 2),
        doubts=[doubt.stored() for doubt in checked.doubts],
        cash_difference=checked.reconciled and checked.reconciled.difference,
        execution=execution_summary(record.executions) | {"assumed_impact": issue.config.costs.impact}
        if record.executions.height
        else None,
    )
