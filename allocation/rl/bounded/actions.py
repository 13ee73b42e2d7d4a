"""The policy's choices: how to blend fresh and older scores, how much to believe each stock's, and how fast to trade.

An action is a few numbers, the same for any number of stocks. At 0 it leaves the optimizer as it is.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from resgat.allocation.optimizer import Outlook, daily_problem, signal_of
from resgat.allocation.solver import Problem
from resgat.backtest.account import Positions
from resgat.backtest.allocator import Close
from resgat.core.arrays import centred_ranks

SMOOTHING_DAYS = np.array([5.0, 20, 60])
ACTIONS = ["today", "week", "month", "quarter", "volatile", "liquid", "favoured", "patience"]
BLEND, BELIEF, PATIENCE = slice(0, 4), slice(4, 7), 7
MAX_ACTION = 4.0


def action_of(parameters: Mapping[str, np.ndarray]) -> np.ndarray:
    """A trained policy's."""
    return MAX_ACTION * parameters["choices"].clip(-1, 1).astype(float)


def smoothed_further(smoothed: np.ndarray, close: Close) -> np.ndarray:
    """`[span, stock]`: exponential averages of the signal, one day on. A fast part of it fades from the longer ones."""
    signal = np.zeros(len(close.scores))
    signal[close.members] = np.nan_to_num(signal_of(close))
    return smoothed + (signal - smoothed) / SMOOTHING_DAYS[:, None]


class Choice(NamedTuple):
    """One rebalance, before the action. Arrays are over the day's members."""

    close: Close
    outlook: Outlook
    signals: np.ndarray
    traits: np.ndarray
    """Both are `[stock, action]`, for the blend and for the belief."""

    @classmethod
    def at(cls, close: Close, outlook: Outlook, smoothed: np.ndarray) -> "Choice":
        members, quotes = close.members, close.quotes
        amount = quotes.volume[members] * quotes.close[members]
        traits = [centred_ranks(values) for values in (close.risk.specific, amount, outlook.signal)]
        signals = np.column_stack([outlook.signal, smoothed[:, members].T])
        return cls(close, outlook, signals, np.nan_to_num(np.column_stack(traits)))

    def problem(self, action: np.ndarray, positions: Positions) -> Problem:
        outlook = self.outlook._replace(
            signal=self._belief(action) * self._blend(action),
            settings=self.outlook.settings.model_copy(update={"cost_multiple": self.cost_multiple(action)}),
        )
        return daily_problem(self.close, outlook, positions)

    def cost_multiple(self, action: np.ndarray) -> float:
        return self.outlook.settings.cost_multiple * float(np.exp(action[PATIENCE]))

    def slopes(self, action: np.ndarray) -> np.ndarray:
        """`[stock, action]`: the derivative of the expected returns."""
        slopes = np.zeros((len(self.signals), len(ACTIONS)))
        slopes[:, BLEND], slopes[:, BELIEF] = self.signals, self._blend(action)[:, None] * self.traits
        scored = ~np.isnan(self.outlook.signal)
        return np.where(scored[:, None], self.outlook.strength * self._belief(action)[:, None] * slopes, 0.0)

    def _blend(self, action: np.ndarray) -> np.ndarray:
        return self.outlook.signal + self.signals @ action[BLEND]

    def _belief(self, action: np.ndarray) -> np.ndarray:
        return np.exp(self.traits @ action[BELIEF])
