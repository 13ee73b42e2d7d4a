"""Whether tonight's account follows from last night's, by its orders or fills and by the ex-dates between."""

from typing import NamedTuple

import numpy as np
import polars as pl

from resgat.backtest import ledger
from resgat.backtest.exchange import Exchange
from resgat.backtest.live.execution import usual_fees
from resgat.backtest.live.statement import Statement
from resgat.core.notes import Note
from resgat.data.actions import ex_rights

CASH_SLACK = 0.001
"""Of the account's value. It covers interest, dividend tax, and fees that differ from the config's."""
ALONE_SLACK = 0.1
"""Of what was traded among the holdings that are left alone, whose prices are known only at a close."""
NOISE = 1e-4


class LastNight(NamedTuple):
    """The managed part as it was reconciled. Arrays are by stock."""

    shares: np.ndarray
    closes: np.ndarray
    most_bought: np.ndarray
    most_sold: np.ndarray
    """Under any orders that were issued for that night. The desk may have sent those that were later corrected."""
    cash: float | None
    alone: pl.DataFrame


class Expected(NamedTuple):
    shares: np.ndarray
    spare: np.ndarray
    """Further shares that an ex-date may have given, where the data does not announce its terms."""
    growth: np.ndarray
    """What one share of the next session has become since."""
    cash: float
    dividends: float


class Reconciled(NamedTuple):
    doubts: list[Note]
    traded: np.ndarray
    """By stock: the net shares bought."""
    opening: float
    """The value last night."""
    difference: float
    """The broker's cash less ours."""
    flow: float
    """What was paid in, or moved in from the holdings that are left alone. It is no gain."""


def roll_forward(last: LastNight, exchange: Exchange, trades: pl.DataFrame | None) -> Expected:
    """From the exchange's first close to its last, by the ex-dates and any fills."""
    shares, spare, growth = last.shares.copy(), np.zeros(len(last.shares)), np.ones(len(last.shares))
    cash, dividends = last.cash or 0.0, 0.0
    for day in range(1, len(exchange.days)):
        split, dividend, most = _entitlements(exchange, day, last.closes, shares != 0)
        dividends += float(np.floor(shares * dividend * 100 + 0.500001).sum()) / 100
        spare = spare * most + np.abs(shares) * (most - split) + (split != 1)
        shares = np.where(split != 1, np.trunc(shares * split + np.sign(shares) * NOISE), shares)
        growth *= split if day > 1 else 1.0
        if trades is not None:
            today = trades.filter(day=day)
            np.add.at(shares, today["stock"].to_numpy(), today["shares"].to_numpy())
            cash -= float(today["value"].sum()) + float(today["fees"].sum())
    return Expected(shares, spare, growth, cash + dividends, dividends)


def reconcile(last: LastNight, now: Statement, exchange: Exchange, trades: pl.DataFrame | None) -> Reconciled:
    """With `trades`, the shares must follow exactly. Without, any part of each order may have been filled."""
    panel, quotes, session = exchange.panel, exchange.quotes, exchange.days[1]
    expected = roll_forward(last, exchange, trades)
    change = now.shares - expected.shares
    change -= np.clip(change, 0, np.floor(expected.spare))
    may_trade = panel.traded[session] * expected.growth * (trades is None)
    is_wrong = (change > last.most_bought * may_trade + NOISE) | (change < -last.most_sold * may_trade - NOISE)
    code = "shares_unexplained" if trades is None else "shares_against_fills"
    doubts = [
        Note(code, symbol=panel.symbols[stock], held=round(now.shares[stock]), expected=round(expected.shares[stock]))
        for stock in np.flatnonzero(is_wrong)
    ]

    def cost(prices: np.ndarray) -> np.ndarray:
        return change * np.where(is_wrong, quotes.close[-1], np.nan_to_num(prices[session]) / expected.growth)

    likely, extremes = cost(panel.vwap), np.array([cost(panel.low), cost(panel.high)])
    fees = usual_fees(exchange, 1, likely).sum()
    difference = (now.cash or 0.0) - (expected.cash - likely.sum() - fees)
    opening = (last.cash or 0.0) + ledger.position_values(last.shares, last.closes, quotes.written_down[0]).sum()
    slack = CASH_SLACK * abs(opening) + 1
    least = (likely - extremes.max(axis=0)).sum() - max(expected.dividends, 0.0) - slack
    most = (likely - extremes.min(axis=0)).sum() + slack
    is_flow = not least <= difference <= most
    raised, turnover = _raised_by(last.alone, now.alone)
    by_others = least - ALONE_SLACK * turnover <= difference - raised <= most + ALONE_SLACK * turnover
    if is_flow and not by_others and last.cash is not None:
        figures = {"cash": f"{now.cash or 0.0:,.2f}", "expected": f"{(now.cash or 0.0) - difference:,.2f}"}
        doubts.append(Note("cash_unexplained", **figures))
    return Reconciled(doubts, change, float(opening), round(float(difference), 2) + 0.0, float(difference) * is_flow)


def locked_shares(now: Statement, bought: np.ndarray, before: np.ndarray) -> np.ndarray:
    """What today's purchases do not explain, and what was locked `before` and is still not free."""
    return np.maximum(now.unavailable - np.maximum(now.bought, bought), np.minimum(before, now.unavailable)).clip(0)


def _entitlements(
    exchange: Exchange, day: int, closes: np.ndarray, held: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """By stock: what a share became, the cash that it was paid, and the most that it can have become."""
    panel, quotes = exchange.panel, exchange.quotes
    split, dividend, is_announced = ex_rights(panel.actions, panel.symbols, exchange.dates[day].item())
    ratio, close = quotes.split_ratio[day].copy(), quotes.close[day - 1].copy()
    if day == 1:  # Adjusted prices show an ex-date only by being restated.
        restated = quotes.is_adjusted[0] & held & (closes > 0) & (close > 0)
        ratio[restated] *= closes[restated] / close[restated]
        close[restated] = closes[restated]
    most = split.copy()
    for stock in np.flatnonzero(held & ~is_announced & (np.abs(ratio - 1) > NOISE)):
        paid = ledger.dividend_yield(close[stock], ratio[stock])
        split[stock], dividend[stock] = round(ratio[stock] * (1 - paid), 6), close[stock] * paid
        most[stock] = max(ratio[stock] * (1 + 10 * NOISE), split[stock])
    return split, dividend, most


def _raised_by(then: pl.DataFrame, now: pl.DataFrame) -> tuple[float, float]:
    """The cash that changes among the holdings left alone have brought in, and their turnover."""
    rows = pl.concat([now.with_columns(sign=-1), then.with_columns(sign=1)])
    price = (pl.col("value") / pl.col("held")).drop_nulls().first()
    raised = rows.group_by("symbol").agg(cash=(pl.col("held") * pl.col("sign")).sum() * price)["cash"]
    return float(raised.sum()), float(raised.abs().sum())
