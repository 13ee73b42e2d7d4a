"""Through the whole pipeline: whatever happens after a day, everything up to it stays as it was."""

from dataclasses import replace
from datetime import date

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from resgat.allocation.catalogue import ALLOCATORS
from resgat.data import SimulationSettings, simulate
from resgat.models.catalogue import ENSEMBLE
from tests.build import cut, save, scramble
from tests.pipeline.small import small_run

TRAINED = [
    "resgat",
    "gat",
    "mlp",
    "xgboost",
    "lightgbm",
    "ridge",
    "gru",
    "lstm",
    "equal_blend",
    "ic_blend",
    "sklearn-SVR",
]
GRAPHS = ["resgat-industry", "resgat-correlation", "resgat-edges", "resgat-none"]
SETUPS = {
    "every model": {
        "models": [*TRAINED, *GRAPHS, ENSEMBLE],
        "ensemble": {"min_days": 5, "shrinkage": 0.5, "members": []},
    },
    "every allocator": {
        "allocators": [name for name in ALLOCATORS if name not in ("long_short", "rl")],
        "costs": {"impact": 0.5},
    },
    "rl": {"allocators": ["rl"], "rl": {"min_t": -99, "sparse_atoms": 6}},
    "a3c": {"allocators": ["rl"], "rl": {"start": "top", "min_t": -99, "learner": "a3c", "features": "technical"}},
    "shorts, weekly": {
        "allocators": ["long_short"],
        "trading": {"market": "us", "rebalance": "weekly", "fill": "vwap"},
    },
    "tuned and warm": {
        "models": ["mlp", "ridge"],
        "network": {"warm_start": True, "loss": "ic"},
        "split": {"valid_days": 20},
        "factors": {"columns": ["roe"]},
        "tuning": {"space": {"ridge": {"penalty": [0.01, 100.0]}}, "fold_days": 30},
    },
}
# The second fold's first score, where a leak through its labels would show; and the eve of the first fills.
DAYS = {"every model": date(2017, 2, 1), "tuned and warm": date(2016, 12, 1)}


pytestmark = pytest.mark.usefixtures("_no_pdf")


@pytest.mark.parametrize("setup", SETUPS)
def test_the_future_changes_nothing(market, tmp_path, setup):
    last, symbols = DAYS.get(setup, date(2017, 2, 1)), market.bars["symbol"].unique().sort()
    market = replace(market, bars=market.bars.with_columns(roe=pl.col("close").log() * pl.col("volume").log()))
    edges = pl.DataFrame({"source": symbols, "target": symbols.reverse(), "start": date(2016, 1, 1), "end": None})
    later = edges.with_columns(target=symbols.shuffle(seed=0), start=pl.col("start").dt.offset_by("13mo1d"))
    runs = []
    for name, data in {"whole": market, "cut": cut(market, last), "other": scramble(market, last)}.items():
        folder = save(data, tmp_path / name)
        (pl.concat([edges, later]) if name == "other" else edges).write_csv(folder / "edges.csv")
        network = SETUPS[setup].get("network", {}) | {"edges": folder / "edges.csv"}
        runs.append(small_run(folder, report={"explain_days": 0}, **SETUPS[setup] | {"network": network}))
    whole, shorter, other = runs
    for table in ("scores", "weights", "fills", "nav"):
        past = whole.tables[table].filter(pl.col("date") <= last)
        assert past.height or table == "fills"
        assert_frame_equal(shorter.tables[table], past, check_exact=True)
        assert_frame_equal(other.tables[table].filter(pl.col("date") <= last), past, check_exact=True)
    assert shorter.scores["date"].max() == last  # The last day of the data has scores.
    if "rl" in SETUPS[setup]:
        assert shorter.metrics["portfolios"]["ridge/rl"]["outcomes"].items() >= {"folds": 2, "left_start": 2}.items()
    assert not other.scores.equals(whole.scores)


@pytest.mark.parametrize(("strength", "low", "high"), [(0.0, -0.02, 0.02), (0.1, 0.04, 0.2)])
def test_noise_gives_no_ic_and_a_planted_signal_is_found(tmp_path, strength, low, high):
    settings = SimulationSettings(stocks=100, days=650, own_signal=strength, neighbour_signal=0.0)
    run = small_run(
        save(simulate(settings).data, tmp_path / "data"),
        models=["resgat", "lightgbm", "ridge"],
        split={"test_start": date(2017, 1, 1), "retrain_months": 6},
        network={"learning_rate": 0.003, "seeds": 1},
    )
    for figures in run.metrics["models"].values():
        assert low < figures["rank_ic"] < high
