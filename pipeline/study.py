"""`resgat factors`: from bars to a study of every factor, with no model and no backtest."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import polars as pl
from threadpoolctl import threadpool_limits

from resgat.core.errors import InputError
from resgat.data.io.tables import write_for_excel
from resgat.data.mandate import Panels
from resgat.factors.features import panel_factors
from resgat.factors.sample import Holding
from resgat.factors.study import FactorStudy
from resgat.pipeline.config.loading import Data, Source, load_config
from resgat.pipeline.config.schema import Config
from resgat.pipeline.inputs import describe, load_panels
from resgat.pipeline.judging import days_to_choose_on, frictions, known_by
from resgat.pipeline.progress import say, stage
from resgat.pipeline.run_folder import Finished, check_folder, new_folder, staging, write_folder
from resgat.reports.research.study import write_report
from resgat.reports.run_format import STUDY


@dataclass(frozen=True, repr=False)
class Study(Finished):
    @property
    def factors(self) -> pl.DataFrame:
        return self.tables["factors"]

    def summary(self) -> str:
        dates = self.tables["factor_ic"]["date"]
        return f"{self.factors.height} factors, {dates[0]} to {dates[-1]}"


def study(
    config: Source = None,
    data: Data = None,
    out: str | Path | None = None,
    *,
    overrides: Sequence[str] = (),
) -> Study:
    """Study the factors of a config, before preprocessing, and write the folder. By default it ends before the test.

    Args:
        config: A preset's name, a TOML file or a mapping.
        data: A data folder or frames, as `run` takes them. Without one, the simulated market.
        out: The folder to write. By default a new one under `runs/`.
        overrides: Settings, each as `--set` takes it.

    Example:
        study({"report": {"study_end": "2019-12-31"}}, "my_data").factors.sort("rank_icir")
    """
    config = load_config(config, data, overrides)
    folder = None if out is None else check_folder(out, config.scores, STUDY)
    with stage("Data"):
        panels = load_panels(config)
    for note in panels.trading.notes:
        say(note)
    days, label = _days(panels, config), config.resolved_label
    factors, panel = panel_factors(config.factors, panels.research), known_by(panels, days)
    with stage("Factors"), threadpool_limits(1, "blas"):
        holding = Holding(label.horizons[0], label.price, label.delay)
        tables = FactorStudy(panel, days, holding, frictions(panel, config)).tables(factors)
    manifest = describe(panels.research, config, panels.trading.notes) | {"kind": STUDY}
    folder = folder or new_folder()
    with stage("Report"), staging(folder) as draft:
        write_for_excel(tables["factors"], draft / "factors.csv")
        write_folder(draft, config, tables, manifest)
        write_report(draft)
    return Study(folder, config, tables)


def _days(panels: Panels, config: Config) -> range:
    panel, days = panels.research, days_to_choose_on(panels, config, config.report.study_start, config.report.study_end)
    if len(days) <= (span := config.label.delay + config.label.horizons[0]):
        raise InputError(
            f"The study has {len(days)} days, and a return needs {span + 1}. The data has members from "
            f"{panel.dates[panel.first_day]} to {panel.dates[-1]}: set report.study_start and study_end inside that. "
            "Without study_end, the study ends before the test."
        )
    return days
