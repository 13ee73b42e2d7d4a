"""Every shipped allocator by name. A new one is a row of ALLOCATORS, which also gives it a config section."""

from resgat.allocation.optimizer import Optimizer
from resgat.allocation.rl.allocator import Reinforcement
from resgat.allocation.rules import Buffer, Dropout, Equal, LongShort, Top
from resgat.backtest.allocator import Allocator

ALLOCATORS: dict[str, type[Allocator]] = {
    "top": Top,
    "buffer": Buffer,
    "dropout": Dropout,
    "long_short": LongShort,
    "equal": Equal,
    "optimizer": Optimizer,
    "rl": Reinforcement,
}
