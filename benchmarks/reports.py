"""The factor study beside alphalens, and the time that a run's PDF takes."""

import contextlib
import io
import tempfile
import time
import warnings
from pathlib import Path

import polars as pl

from benchmarks.timing import BIN, Result, command, duration, ratio
from resgat.data import SimulationSettings, simulate
from resgat.factors import compute
from resgat.pipeline import run
from resgat.pipeline.study import study


def factor_study():
    """Ours reads the bars, computes the factors and writes the PDF. alphalens is handed one factor and the prices."""
    import matplotlib

    matplotlib.use("agg")
    from alphalens import tears, utils
    from matplotlib import pyplot

    bars = simulate(SimulationSettings(stocks=500, days=1500)).data.bars
    factor = compute(bars, {"factor": "-correlation(open, volume, 10)"}).drop_nulls().to_pandas()
    opens = bars.select("date", "symbol", price=pl.col("open") * pl.col("adj_factor")).to_pandas()
    prices = opens.pivot(index="date", columns="symbol", values="price").ffill().shift(-1)
    config = {"factors": {"sets": ["alpha101"]}, "report": {"study_end": bars["date"][-1]}}  # All the peer's days.
    with tempfile.TemporaryDirectory() as scratch:
        bars.write_parquet(Path(scratch, "bars.parquet"))
        for _ in range(2):  # The first compiles the kernels.
            started = time.perf_counter()
            study(config | {"cache": f"{scratch}/cache"}, scratch, f"{scratch}/study")
            ours = time.perf_counter() - started

    with warnings.catch_warnings(), contextlib.redirect_stdout(io.StringIO()):
        warnings.simplefilter("ignore")
        started = time.perf_counter()
        values = factor.set_index(["date", "symbol"])["factor"]
        data = utils.get_clean_factor_and_forward_returns(values, prices, quantiles=10, periods=(1, 5, 10, 20))
        tears.create_full_tear_sheet(data)
        theirs = time.perf_counter() - started
    pyplot.close("all")
    yield ratio("A study of 101 factors, 500 x 1,500", ours, "alphalens's tear sheet of one", theirs, 2)


def pdf():
    """The whole command, on the demo's eight models and four allocators. Few factors only shorten the training."""
    formulas = {f"mean_{days}": f"smooth(returns, {days})" for days in range(2, 22)}
    with tempfile.TemporaryDirectory() as scratch:
        folder = run(
            {"factors": {"sets": [], "formulas": formulas}, "cache": f"{scratch}/cache"}, out=f"{scratch}/run"
        ).folder
        seconds, _ = command([BIN / "resgat", "report", str(folder)])
    yield Result("resgat report, on the demo's models", duration(seconds), "", "15 s", seconds <= 15)
