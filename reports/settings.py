"""The config section of the reports."""

from typing import Literal

from resgat.data.settings import Settings


class ReportSettings(Settings):
    language: Literal["en", "zh"] = "en"
