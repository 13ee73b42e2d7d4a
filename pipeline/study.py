"""`resgat factors`: from bars to a study of every factor, with no model and no backtest."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path

import numpy as np
import polars as pl

from resgat.data.errors import InputError
from resgat.data.panel import Panel
from resgat.data.tables import write_for_excel
from resgat.factors.features import parse_factors
from resgat.factors.study import FactorStudy, Holding
from resgat.pipeline.cache import versions
from resgat.pipeline.config import Config
from resgat.pipeline.inputs import data_key, load_panel
from resgat.pipeline.loading import Source, load_config
from resgat.pipeline.progress import say, stage
from resgat.pipeline.run_folder import check_folder, new_folder, staging, write_folder
from resgat.reports.document import write_report
from resgat.reports.stored import STUDY


@dataclass(frozen=True)
class Study:
    folder: Path
    config: Config
    tables: dict[str, pl.DataFrame]
    """Every table of the folder, by its name there."""

    @property
    def factors(self) -> pl.DataFrame:
        return self.tables["factors"]


def study(
    config: Source = None,
    data: str | Path | None = None,
    out: str | Path | None = None,
    *,
    overrides: Sequence[str] = (),
) -> Study:
    """Study the factors of a config, before preprocessing, and write the folder. The arguments are those of `run`."""
    config = load_config(config, data, overrides)
    folder = None if out is None else check_folder(out, config.scores, STUDY)
    with stage("Data"):
        panel = load_panel(config)
    for note in panel.notes:
        say(note)
    factors, label = parse_factors(config.factors, panel.extras), config.resolved_label
    with stage("Factors"):
        holding = Holding(label.horizons[0], label.price, label.delay)
        tables = FactorStudy(panel, _days(panel, config), holding).tables(factors)
    manifest = {
        "kind": STUDY,
        "simulated": config.data is None,
        "stocks": len(panel.symbols),
        "first_date": str(panel.dates[0]),
        "last_date": str(panel.dates[-1]),
        "notes": panel.notes,
        "findings": [note.stored() for note in panel.notes],
        "data_hash": data_key(config),
        "versions": versions(),
    }
    folder = folder or new_folder()
    with stage("Report"), staging(folder) as draft:
        write_for_excel(tables["factors"], draft / "factors.csv")
        write_folder(draft, config, tables, manifest)
        write_report(draft)
    return Study(folder, config, tables)


def _days(panel: Panel, config: Config) -> range:
    first = config.report.study_start or config.split.train_start or date.min
    last = config.report.study_end or config.split.test_end or date.max
    start = max(panel.first_day, int(np.searchsorted(panel.dates, np.datetime64(first))))
    days = range(start, int(np.searchsorted(panel.dates, np.datetime64(last), side="right")))
    if len(days) <= (reach := config.label.delay + config.label.horizons[0]):
        raise InputError(
            f"The study has {len(days)} days, and a return needs {reach + 1}. The data has members from "
            f"{panel.dates[panel.first_day]} to {panel.dates[-1]}: set report.study_start and study_end inside that."
        )
    return days
