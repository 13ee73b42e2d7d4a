"""Join the Ray cluster that the setting `cluster` names."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from resgat.core.errors import InputError, needing

RETRIES = 5


@contextmanager
def joined(address: str) -> Iterator[Any]:
    """The module `ray`, connected. A connection that the caller had made is left open."""
    with needing("ray", "The setting cluster"):
        import ray
    if ray.is_initialized():
        yield ray
        return
    try:
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except (ConnectionError, ValueError) as error:
        raise InputError(f"cluster: no Ray cluster answers at '{address}' ({error}). Start one, or unset it.") from None
    try:
        yield ray
    finally:
        ray.shutdown()
