from .account import Positions as Positions
from .allocator import Allocator as Allocator
from .portfolio import Portfolio as Portfolio
