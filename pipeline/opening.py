"""`open_run`: a folder that exists already, as the object that its command returned."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from resgat.backtest.portfolio import Portfolio
from resgat.core.arguments import expect
from resgat.core.errors import InputError
from resgat.models.catalogue import ENSEMBLE, MODELS, SKLEARN
from resgat.pipeline.backtest.stages import replay
from resgat.pipeline.config.loading import stored_config
from resgat.pipeline.config.schema import NO_MODEL
from resgat.pipeline.mining import Mined
from resgat.pipeline.run_folder import Deferred, Run
from resgat.pipeline.study import Study
from resgat.pipeline.sweeping import Sweep
from resgat.reports.run_format import BACKTEST, MINING, STUDY, SWEEP, TABLES
from resgat.reports.stored import Stored, StoredRun, kind_of

OTHERS = {STUDY: Study, MINING: Mined, SWEEP: Sweep}


def open_run(folder: str | os.PathLike) -> Any:
    """Read a finished folder without computing anything: a `Run` for a backtest, or a `Study`, `Mined` or `Sweep`.

    A run's `portfolios` are replayed when first asked for, which needs its data and the shipped models that made it.

    Args:
        folder: What `resgat backtest`, `factors`, `mine` or `sweep` wrote.

    Example:
        open_run("runs/weekly").nav
    """
    expect("folder", folder, str | os.PathLike, "a run folder's path")
    kind = kind_of(path := Path(folder).expanduser())
    if kind != BACKTEST and kind not in OTHERS:
        raise InputError(f"{path} is from `resgat {kind}`. Read its Parquet files with polars or pandas.")
    stored = StoredRun(path) if kind == BACKTEST else Stored(path)
    shipped = (*MODELS, ENSEMBLE, NO_MODEL)
    own = [name for name in stored.config["models"] if name not in shipped and not name.startswith(SKLEARN)]
    config = stored_config(stored.config, path, own)
    tables = {name: stored.table(name) for name in TABLES[kind] if f"{name}.parquet" in stored.about["files"]}
    if not isinstance(stored, StoredRun):
        return OTHERS[kind](path, config, tables)

    def portfolios() -> Mapping[str, Portfolio]:
        if own:
            raise InputError(f"{path} does not hold your model '{own[0]}', so it cannot be replayed. Use its tables.")
        return replay(config, tables["nav"])

    return Run(path, config, tables, stored.metrics, Deferred(portfolios))
