"""The formula language and its engine, the shipped factor sets, preprocessing and factor statistics."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
