"""`resgat factors`: from bars to a study of every factor, with no model and no backtest."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path

import numpy as np
import polars as pl

from resgat.core.errors import InputError
from resgat.data.io.tables import write_for_excel
from resgat.data.panel import Panel
from resgat.factors.features import panel_factors
from resgat.factors.study import FactorStudy, Holding
from resgat.pipeline.config.loading import Source, load_config
from resgat.pipeline.config.schema import Config
from resgat.pipeline.inputs import describe, load_panels
from resgat.pipeline.progress import say, stage
from resgat.pipeline.run_folder import check_folder, new_folder, staging, write_folder
from resgat.reports.research.study import write_report
from resgat.reports.run_format import STUDY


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
    """Study the factors of a config, before preprocessing, and write the folder.

    Args:
        config: A preset's name, a TOML file or a mapping.
        data: A data folder. Without one, the simulated market.
        out: The folder to write. By default a new one under `runs/`.
        overrides: Settings, each as `--set` takes it.

    Example:
        study({"report": {"study_end": "2019-12-31"}}, "my_data").factors.sort("rank_icir")
    """
    config = load_config(config, data, overrides)
    folder = None if out is None else check_folder(out, config.scores, STUDY)
    with stage("Data"):
        panel, trading = load_panels(config)
    for note in trading.notes:
        say(note)
    factors, label = panel_factors(config.factors, panel), config.resolved_label
    with stage("Factors"):
        holding = Holding(label.horizons[0], label.price, label.delay)
        tables = FactorStudy(panel, _days(panel, config), holding).tables(factors)
    manifest = describe(panel, config, trading.notes) | {"kind": STUDY}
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
    if len(days) <= (span := config.label.delay + config.label.horizons[0]):
        raise InputError(
            f"The study has {len(days)} days, and a return needs {span + 1}. The data has members from "
            f"{panel.dates[panel.first_day]} to {panel.dates[-1]}: set report.study_start and study_end inside that."
        )
    return days
