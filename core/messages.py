"""Marks text that a report translates later."""


def message(english: str) -> str:
    """Return it as it is. `make translations` collects what stands in this call, and in `tr`."""
    return english
