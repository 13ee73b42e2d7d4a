"""What a portfolio held beyond its universe, by style and industry, and what each of those bets returned."""

import numpy as np
import polars as pl

from resgat.backtest.benchmarks import universe_returns, universe_weights
from resgat.backtest.ledger import position_values
from resgat.backtest.portfolio import Portfolio
from resgat.backtest.risk import regress, style_exposures, style_names
from resgat.core.arrays import centred_ranks

STYLE_DAYS = 5
"""Styles and industries are renewed this often."""
MIN_STOCKS = 30
"""With fewer, the styles and industries would explain any return."""
KINDS = ["style", "industry", "market", "selection", "timing", "costs"]


class Attribution:
    def __init__(self, portfolio: Portfolio) -> None:
        self.portfolio, self.exchange = portfolio, portfolio.exchange
        self.shares = portfolio.details()["shares"].copy()  # A view would keep all the details alive.
        self.universe = universe_weights(self.exchange)

    def positions(self, scores: np.ndarray) -> pl.DataFrame:
        """The holdings at the last close, largest first, with each one's percentile among these scores."""
        panel, quotes, day = self.exchange.panel, self.exchange.quotes, self.exchange.days[-1]
        values = position_values(self.shares[-1:], quotes.close[-1:], quotes.written_down[-1:])[0]
        held, account = np.flatnonzero(self.shares[-1]), self.portfolio.track.value[-1]
        names = panel.names_on(day)
        positions = panel.table(
            np.full(len(held), day),
            held,
            name=pl.Series([names.get(panel.symbols[stock]) for stock in held], dtype=pl.String),
            industry=self._industries(panel.industries[day, held]),
            weight=values[held] / (account if account > 0 else np.nan),
            universe_weight=self.universe[-1, held],
            score_percentile=centred_ranks(scores)[held] + 0.5,
        )
        largest_first = positions.sort(pl.col("weight").abs(), "symbol", descending=[True, False])
        return largest_first.with_columns(cumulative_weight=pl.col("weight").abs().cum_sum())

    def by_day(self) -> pl.DataFrame | None:
        """Each day's active exposures and their contributions, which add up to its excess return after costs."""
        exchange, portfolio, panel, quotes = self.exchange, self.portfolio, self.exchange.panel, self.exchange.quotes
        if np.median(np.count_nonzero(self.universe, axis=1)) < MIN_STOCKS:
            return None
        # The shares held at each close are taken as bought at the close before. `timing` is what that leaves out.
        values = position_values(self.shares[1:], quotes.close[:-1] / quotes.split_ratio[1:], quotes.written_down[:-1])
        weights = values * portfolio.share_of_value(np.ones(len(exchange.days)))[:, None]
        active, market = weights - self.universe[:-1], universe_returns(exchange)
        returns = np.nan_to_num(panel.returns[exchange.days.start + 1 : exchange.days.stop])
        parts, selection = [], np.zeros(len(market))
        for start in range(0, len(market), STYLE_DAYS):
            days, known_on = slice(start, start + STYLE_DAYS), exchange.days[start]
            stocks = np.flatnonzero(((weights[days] != 0) | (self.universe[:-1][days] != 0)).any(axis=0))
            if not len(stocks):
                continue
            styles = style_exposures(panel, known_on, stocks)
            codes, groups = np.unique(panel.industries[known_on, stocks], return_inverse=True)
            factors, residuals = regress(returns[days, stocks] - market[days, None], styles, groups)
            bets = active[days, stocks]
            exposures = np.hstack([bets @ styles, [np.bincount(groups, day) for day in bets]])
            selection[days] = np.sum(bets * residuals, axis=1)
            names = pl.concat([pl.Series(style_names(panel)), self._industries(codes)])
            kinds = ["style"] * len(style_names(panel)) + ["industry"] * len(codes)
            parts.append(self._rows(days, kinds, names, exposures, exposures * factors))
        invested, unmeasured = active.sum(axis=1), np.full(len(market), np.nan)
        timing = portfolio.gross_returns - np.sum(weights * returns, axis=1)
        rest = np.column_stack([invested * market, selection, timing, portfolio.returns - portfolio.gross_returns])
        nameless = pl.Series([None] * rest.shape[1], dtype=pl.String)
        parts.append(self._rows(slice(None), KINDS[2:], nameless, np.column_stack([invested, *[unmeasured] * 3]), rest))
        return pl.concat(parts).sort("date", maintain_order=True)

    def _industries(self, codes: np.ndarray) -> pl.Series:
        return pl.Series([self.exchange.panel.group_names.get(code) for code in codes.tolist()], dtype=pl.String)

    def _rows(
        self, days: slice, kinds: list[str], names: pl.Series, exposures: np.ndarray, contributions: np.ndarray
    ) -> pl.DataFrame:
        dates, column = self.exchange.dates[1:][days], np.arange(exposures.size) % len(kinds)
        labels = {"date": dates.repeat(len(kinds)), "kind": pl.Series(kinds)[column], "name": names[column]}
        values = {"exposure": exposures.ravel(), "contribution": contributions.ravel()}
        return pl.DataFrame(labels | values, nan_to_null=True)


def annual_by_kind(exposures: pl.DataFrame, periods: float) -> dict[str, float]:
    """Annual excess return by kind."""
    years = exposures["date"].n_unique() / periods
    return {kind: float(exposures.filter(kind=kind)["contribution"].sum()) / years for kind in KINDS}
