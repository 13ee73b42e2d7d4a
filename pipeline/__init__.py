"""Config, stage cache and command line. The stub beside this file lists the exports, which load on first use."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
