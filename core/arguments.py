"""Check what a caller passes to a documented function."""

from types import UnionType

from resgat.core.errors import InputError


def expect(name: str, value: object, kind: type | UnionType, wanted: str) -> None:
    """Refuse an argument of the wrong type, before it fails somewhere that means nothing to the caller."""
    if not isinstance(value, kind):
        raise InputError(f"{name} must be {wanted}, not a {type(value).__name__}.")
