"""An allocator with memory, as a newcomer would add it."""

from dataclasses import dataclass

import numpy as np

from resgat.backtest.allocator import Allocator, AllocatorSettings
from resgat.core.state import ByStock


class SmoothedSettings(AllocatorSettings):
    memory: float = 0.9


@dataclass
class SmoothedState:
    average: ByStock


class Smoothed(Allocator):
    """The five stocks with the best running average of their scores."""

    Settings = SmoothedSettings

    def new_state(self, stocks):
        return SmoothedState(np.zeros(stocks))

    def observe(self, close):
        self.state.average = self.settings.memory * self.state.average + np.nan_to_num(close.scores)

    def step(self, close, positions):
        targets = np.zeros(len(close.scores))
        targets[np.argsort(-np.where(positions.member, self.state.average, -np.inf))[:5]] = 0.2
        return targets
