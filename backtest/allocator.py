"""What the daily loop asks of an allocator, and the read-only past that it shows it."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from resgat.backtest.account import Positions
from resgat.backtest.exchange import BY_STOCK, Exchange, Quotes, open_exchange
from resgat.backtest.risk import Risk
from resgat.core.arrays import read_only
from resgat.core.settings import Settings
from resgat.data.panel import Panel

WARM_UP_DAYS = 40


class Close:
    """What is known at a day's close. Nothing later can be reached from its public attributes."""

    def __init__(
        self, exchange: Exchange, today: int, scores: np.ndarray, is_rebalance: bool, base: np.ndarray | None = None
    ) -> None:
        self._exchange, self._today, self.is_rebalance = exchange, today, is_rebalance
        self.day, self.date, self.terms = exchange.days[today], exchange.dates[today], exchange.terms
        self.scores = read_only(scores)
        """By stock; NaN for one without."""
        self.base = None if base is None else read_only(base)
        """The targets of the allocator that the settings name as `base`."""

    @cached_property
    def panel(self) -> Panel:
        """Its last day is this one."""
        return self._exchange.panel.until(self.day)

    @cached_property
    def quotes(self) -> Quotes:
        """This day's row."""
        fields = self._exchange.quotes._asdict().items()
        return Quotes._make(
            read_only(values if name in BY_STOCK else values[self._today, ...]) for name, values in fields
        )

    @cached_property
    def members(self) -> np.ndarray:
        """The stocks that `benchmark` and `risk` are of."""
        return self._exchange.risk.members(self.day)

    @property
    def benchmark(self) -> np.ndarray:
        return self._exchange.risk.benchmark(self.day)

    @property
    def risk(self) -> Risk:
        return self._exchange.risk.on(self.day)

    def replay(self, days: int) -> Exchange:
        """The exchange over the last so many days, this one included. Its panel begins a little earlier."""
        exchange, part = self._exchange, range(max(self.day + 1 - days - WARM_UP_DAYS, 0), self.day + 1)
        replay = open_exchange(
            self.panel.part(part), range(len(part) - days, len(part)), exchange.trading, exchange.costs
        )
        return replay._replace(terms=self.terms, risk=exchange.risk.part(part))


class AllocatorSettings(Settings):
    """An allocator's config section. Its properties tell the engine what the allocator needs."""

    @property
    def base(self) -> str | None:
        """Another allocator, which trades an account of its own, and whose targets this one is shown."""
        return None

    @property
    def earlier_days(self) -> int:
        """Days before the test that the models score for it, out of sample."""
        return 0

    @property
    def memory_days(self) -> int:
        """How far back it reads scores and bars."""
        return 0

    @property
    def shorts(self) -> bool:
        return False

    @property
    def credit(self) -> float:
        """The share of its value that the account may borrow."""
        return 0.0


@dataclass
class Stateless:
    pass


class Allocator:
    """Subclasses name their config section as `Settings`, and keep all that they remember in the dataclass `state`."""

    Settings: ClassVar[type[AllocatorSettings]] = AllocatorSettings

    def __init__(self, settings: Any, stocks: int, seed: int = 0, base: Any = None) -> None:
        """`base` is the config section of the allocator that the settings name as such."""
        self.settings, self.seed, self.base = settings, seed, base
        self.state: Any = self.new_state(stocks)

    def new_state(self, stocks: int) -> Any:
        return Stateless()

    @property
    def outcomes(self) -> dict[str, int]:
        """Counts for `metrics.json`."""
        return {}

    def study(self, close: Close) -> None:
        """Called at each close before the test that has scores, as far back as `memory_days`."""

    def observe(self, close: Close) -> None:
        """Called at each close of the test, whether or not `step` follows."""

    def step(self, close: Close, positions: Positions) -> np.ndarray:
        """Target weights by stock, on a day to rebalance."""
        raise NotImplementedError

    def save_learnt(self, folder: Path) -> None:
        """Write what it trained during a backtest."""

    def load_learnt(self, folder: Path) -> None:
        """Use that in place of training: a what-if changes the account, not the policy."""
