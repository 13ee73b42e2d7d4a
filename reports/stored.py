"""A run folder as the reports read it."""

import json
import tomllib
from pathlib import Path
from typing import Any

import polars as pl

from resgat.reports.formats import percent

MAX_MARKET_BET = 0.15


class StoredRun:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.about: dict[str, Any] = json.loads((folder / "run.json").read_bytes())
        self.metrics: dict[str, Any] = json.loads((folder / "metrics.json").read_bytes())
        self.config = tomllib.loads((folder / "config.toml").read_text(encoding="utf-8"))
        self.headline: str = self.metrics["headline"]
        self.models: list[str] = list(self.metrics["models"])

    def has(self, table: str) -> bool:
        return (self.folder / f"{table}.parquet").exists()

    def table(self, name: str, **equal: str) -> pl.DataFrame:
        return pl.scan_parquet(self.folder / f"{name}.parquet", glob=False).filter(True, **equal).collect()

    @property
    def warnings(self) -> list[str]:
        """Why the figures are not what they seem. Every page carries them."""
        trading, exposure = self.config["trading"], self.metrics["portfolios"][self.headline]["exposure"]
        reasons = {
            "SIMULATED MARKET: these figures say nothing about real returns.": self.about["simulated"],
            "This protocol cannot be traded: it fills at the close that made the score.": trading["fill"]
            == "same_close",
            "Price limits are ignored: some of these orders could not be traded.": (
                not trading["price_limits"] and self.about["market"] == "cn"
            ),
            f"The headline was {percent(exposure, 0)} invested, so its excess is partly a bet on the market.": (
                abs(exposure - 1) > MAX_MARKET_BET
            ),
        }
        return [reason for reason, applies in reasons.items() if applies]
