"""The retraining calendar, of the models and of the RL policy alike."""

from datetime import date


def retraining_number(first_fill: date, day: date, months: int) -> int:
    """How many retrainings are due by a day: one on the first trading day of every so many months after the first."""
    return max(12 * (day.year - first_fill.year) + day.month - first_fill.month, 0) // months
