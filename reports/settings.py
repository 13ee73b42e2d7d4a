"""The config section of the reports."""

from datetime import date
from typing import Literal

from pydantic import Field

from resgat.core.settings import Settings

Language = Literal["en", "zh"]


class ReportSettings(Settings):
    language: Language = "en"
    index_name: str | None = None
    """What to call the index. Unset: its name or symbol where the data tells it, else the file's name."""
    explain_days: int = Field(6, ge=0, le=250)
    """Days of the test on which each factor's part in the scores is measured. 0 looks into no model."""
    study_start: date | None = None
    """The first day of `resgat factors`. Unset: `split.train_start`, or the first day of the membership table."""
    study_end: date | None = None
    """Its last. Unset: the day before the test, or the data's last if that is too short for a test."""
