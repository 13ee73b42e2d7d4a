"""The ledger and the daily loop: fills, cash, NAV and performance statistics."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
