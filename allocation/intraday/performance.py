"""What a series of positions earned, in points of the price."""

import numpy as np

from resgat.allocation.intraday.environment import Fee, account
from resgat.allocation.intraday.spans import Span
from resgat.backtest.statistics import sharpe

TRADING_DAYS = 252
"""A year's. The calendar cannot count them, since segments may lie weeks apart."""


def performance(span: Span, fee: Fee, positions: np.ndarray, days: np.ndarray) -> dict[str, float]:
    """`days` numbers each minute's day from 0."""
    profit, fees, trades = account(span, fee, positions)
    total = np.append(0, profit.cumsum())
    late = np.append(0, positions[:-1] * ~span.last[:-1])
    return {
        "end_profit": total[-1],
        "fees": fees.sum(),
        "sharpe": float(sharpe(np.bincount(days, profit), TRADING_DAYS)) if positions.any() else 0.0,
        "t": t_statistic(profit, days),
        "max_drawdown": (np.maximum.accumulate(total) - total).max(),
        "trades": int(trades.sum()),
        "long": (positions > 0).mean(),
        "short": (positions < 0).mean(),
        "late_profit": account(span, fee, late)[0].sum(),
    }


def t_statistic(profit: np.ndarray, days: np.ndarray) -> float:
    """Of the mean daily profit."""
    daily = np.bincount(days, profit)
    return float(sharpe(daily, len(daily)))
