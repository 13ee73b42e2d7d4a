from .loop import Account as Account
from .loop import Allocator as Allocator
from .portfolio import Portfolio as Portfolio
