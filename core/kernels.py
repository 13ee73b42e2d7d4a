"""Decorators that compile a function with numba."""

from collections.abc import Callable
from typing import Any, TypeVar

import numba

from resgat.core.sources import source_digest

F = TypeVar("F", bound=Callable)


def kernel(function: F, **special: Any) -> F:
    """Cached on disk, free of the GIL, and with IEEE division."""
    options: Any = {"_nrt": True, "forceinline": False, "fastmath": False} | special  # Or it takes its caller's.
    # numba names its cache files after the function and watches only that function's own file, though it compiles in
    # the kernels and constants of others. With their digest in the name, a change to any of them finds no old file.
    function.__qualname__ += f"_{source_digest(function.__module__)[:12]}"
    return numba.njit(cache=True, nogil=True, error_model="numpy", **options)(function)


def lean(function: F) -> F:
    """A kernel that neither makes nor returns an array, and so need not count references to each one it is given."""
    return kernel(function, _nrt=False, forceinline=True)


def reordering(function: F) -> F:
    """A kernel that may add in any order, which lets its sums become vector code."""
    return kernel(function, fastmath={"reassoc", "contract"})
