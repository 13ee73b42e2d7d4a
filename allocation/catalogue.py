"""Every shipped allocator by name, which is also the name of its config section."""

from collections.abc import Callable
from typing import Any

from resgat.allocation.optimizer import Optimizer
from resgat.allocation.rules import Buffer, Dropout, Equal, LongShort, Top
from resgat.backtest.loop import Allocator
from resgat.backtest.tape import Venue

RL = "rl"
"""It starts from one of the others and needs earlier scores, so the pipeline builds it apart."""
ALLOCATORS: dict[str, Callable[[Venue, Any], Allocator]] = {
    "equal": Equal,
    "top": Top,
    "buffer": Buffer,
    "dropout": Dropout,
    "long_short": LongShort,
    "optimizer": Optimizer,
}
