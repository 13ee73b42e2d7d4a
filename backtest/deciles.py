"""Ten equally weighted portfolios by score, lowest first, which measure the signal rather than an account."""

import numpy as np

from resgat.backtest.exchange import Exchange
from resgat.backtest.loop import rebalance_days
from resgat.backtest.portfolio import Portfolio
from resgat.core.deciles import DECILE_COUNT, ascending, decile_weights
from resgat.core.threads import cores, in_threads

DECILES = [f"D{decile + 1}" for decile in range(DECILE_COUNT)]


def deciles(exchange: Exchange, scores: np.ndarray) -> list[Portfolio]:
    """They meet halts, limits and proportional costs, but nothing that depends on the account's size."""
    exchange = exchange.with_terms(whole_lots=False, min_commission=0.0, impact=0.0, volume_share=0.0)
    scores = np.where(exchange.quotes.buyable, scores, np.nan)
    due = rebalance_days(exchange, scores)
    blocks = np.array_split(scores, cores())
    order, counts = np.concatenate(in_threads(ascending, blocks)), np.count_nonzero(~np.isnan(scores), axis=1) * due
    return in_threads(
        lambda decile: Portfolio(exchange, decile_weights(decile, scores, order, counts), due), range(DECILE_COUNT)
    )


def spread(portfolios: list[Portfolio]) -> tuple[np.ndarray, np.ndarray]:
    """Daily returns of the highest decile less the lowest: gross, and net of the costs of both legs."""
    gross = portfolios[-1].gross_returns - portfolios[0].gross_returns
    return gross, gross - sum(leg.gross_returns - leg.returns for leg in (portfolios[0], portfolios[-1]))
