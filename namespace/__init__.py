"""Stock selection from daily bars to a tradable backtest. Each stage is imported when it is first used."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(
    __name__, submodules=["core", "data", "factors", "models", "backtest", "allocation", "reports", "pipeline"]
)
