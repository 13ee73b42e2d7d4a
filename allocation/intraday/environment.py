"""The rules of the game, which the learners, the accounts and the gymnasium environment all call."""

from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium import spaces

from resgat.allocation.intraday.spans import MAX_INPUT, Span
from resgat.core.kernels import kernel


class Fee(NamedTuple):
    """Charged on closing a position: `rate` times the price, plus `fixed` points."""

    rate: float
    fixed: float = 0.0


@kernel
def observe(span: Span, minute: int, held: int, state: np.ndarray) -> None:
    """Write the state: the recent differences, then the position held."""
    for lag in range(len(state) - 1):
        state[lag] = span.recent[minute, lag]
    state[-1] = held


@kernel
def settle(span: Span, fee: Fee, minute: int, held: int, position: int) -> tuple[float, float, int, int]:
    """Go from `held` to `position`. Returns the gain, the fees, the trades completed and what is held afterwards."""
    price, next_price, last = span.price[minute], span.next_price[minute], span.last[minute]
    changed, forced = held != 0 and position != held, last and position != 0
    fees = changed * (fee.rate * price + fee.fixed) + forced * (fee.rate * next_price + fee.fixed)
    return position * (next_price - price), fees, int(changed) + int(forced), 0 if last else position


@kernel
def account(span: Span, fee: Fee, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each minute's profit after fees, its fees and its completed trades."""
    profit, fees, trades = np.empty(len(positions)), np.empty(len(positions)), np.empty(len(positions), np.int64)
    held = 0
    for minute in range(len(positions)):
        gain, fees[minute], trades[minute], held = settle(span, fee, minute, held, positions[minute])
        profit[minute] = gain - fees[minute]
    return profit, fees, trades


class Intraday(gymnasium.Env):
    """One pass over a span. The reward is in points, after fees.

    Actions 0, 1 and 2 are short, flat and long. `info["closed"]` marks where a segment or a flat day has ended, so
    that an agent with a memory can clear it.
    """

    def __init__(self, span: Span, fee: Fee) -> None:
        self.span, self.fee = span, fee
        self.observation_space = spaces.Box(-MAX_INPUT, MAX_INPUT, (span.recent.shape[1] + 1,))
        self.action_space = spaces.Discrete(3)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.minute, self.held = 0, 0
        return self._state(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        if action not in (0, 1, 2):
            raise ValueError(f"The action must be 0 (short), 1 (flat) or 2 (long), not {action!r}.")
        if self.minute == len(self.span.price):
            raise gymnasium.error.ResetNeeded("The span has ended. Call reset().")
        gain, fees, _, self.held = settle(self.span, self.fee, self.minute, self.held, int(action) - 1)
        info = {"fees": fees, "closed": bool(self.span.last[self.minute])}
        self.minute += 1
        return self._state(), gain - fees, self.minute == len(self.span.price), False, info

    def _state(self) -> np.ndarray:
        state = np.empty(self.span.recent.shape[1] + 1, np.float32)
        observe(self.span, min(self.minute, len(self.span.price) - 1), self.held, state)
        return state
