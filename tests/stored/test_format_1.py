"""A data folder, a run and a week of nights as 0.2.0 wrote them, on a simulated market."""

import json
import shutil
from datetime import date
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from resgat.data import build_panel, import_files, read_folder
from resgat.data.mandate import UniverseSettings, apply_mandate
from resgat.factors.features import compute_features
from resgat.factors.preprocessing import preprocess
from resgat.models.catalogue import find_model
from resgat.models.samples import Dataset
from resgat.pipeline import load_config, run_nightly
from resgat.reports import report
from resgat.reports.stored import StoredRun
from tests.reports.reading import pages_of

FRIDAY, MONDAY = date(2016, 9, 23), date(2016, 9, 26)


@pytest.fixture(autouse=True)
def _unpacked(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("format_1.zip"), tmp_path)


def test_the_data_folder_opens_whole_and_takes_an_update():
    data = read_folder("data")
    assert_frame_equal(data.bars, pl.read_parquet("data/bars.parquet"))
    assert data.members.height == pl.read_csv("data/members.csv").height and data.benchmark.height == 200
    assert [(note.code, note.severity) for note in data.notes] == [("undated_industries", "flatters")]
    data.bars.tail(20).write_csv("again.csv")
    assert_frame_equal(import_files("again.csv", "data").contents.bars, data.bars)
    assert read_folder("data").notes == data.notes


def test_its_column_of_index_weights_is_the_benchmark_and_still_an_input():
    panel, stored = build_panel(read_folder("weighted")), pl.read_parquet("weighted/extras.parquet")
    trading = apply_mandate(panel, UniverseSettings()).trading
    rows, day, stock = panel.locate(stored)
    assert trading.weighting == "official" and rows.height == stored.height
    np.testing.assert_allclose(trading.benchmark_weights[day, stock], rows["index_weight"])
    np.testing.assert_allclose(panel.extras["index_weight"][day, stock], rows["index_weight"])


def test_the_run_makes_its_report_with_its_own_figures_and_warnings():
    figures, first = StoredRun(Path("run")).figures, pages_of(report("run"))[0]
    assert f"{figures['annual_excess']:z.1%}" in first and "leave out market impact" in first
    assert "Undated industries" in first


@pytest.mark.parametrize("model", ["resgat", "lightgbm", "ridge"])
def test_its_models_load_and_give_its_scores(model):
    config, panel = load_config("run/config.toml"), build_panel(read_folder("data"))
    features = preprocess(compute_features(panel, config.factors), panel, config.preprocess)
    predictor = find_model(model).build(find_model(model).settings(config), len(features.names), 0)
    predictor.load(next(Path("run/models", model).glob("2016-*")))
    rows, day, stock = panel.locate(pl.read_parquet("run/scores.parquet").filter(model=model))
    scores = Dataset(panel, features, np.zeros(len(features.day))).score(predictor, range(len(panel.dates)))
    np.testing.assert_allclose(scores[day, stock], rows["score"], atol=1e-5)


def test_an_account_joins_its_last_night_and_is_never_given_paper_orders():
    before = {file.name: file.read_bytes() for file in Path(f"nights/{FRIDAY}").iterdir()}
    night = run_nightly("resgat.toml", "data", "nights", date=FRIDAY, cash=5e5)
    assert night.status == "ok" and set(pl.read_csv(night.folder / "orders.csv")["account"]) == {"holdings"}
    assert (night.folder / "orders.1.csv").read_bytes() == before["orders.csv"]
    assert set(before.values()) <= {file.read_bytes() for file in night.folder.iterdir()}
    shutil.rmtree("nights/state/accounts")  # As after a night that 0.2.0 ran with --holdings.
    for day in (MONDAY, "2016-09-27"):
        assert run_nightly("resgat.toml", "data", "nights", date=day).status == "no_holdings"


def test_the_nights_stay_as_they_were_and_go_on():
    before = {file: file.read_bytes() for file in Path("nights").glob("2*/*")}
    assert run_nightly("resgat.toml", "data", "nights", date=FRIDAY).status == "ok"
    night = run_nightly("resgat.toml", "data", "nights", date=MONDAY)
    assert night.status == "ok" and "config_changed" in night.flags
    assert all(file.read_bytes() == content for file, content in before.items())
    assert_frame_equal(
        pl.read_parquet(night.folder / "paper.parquet").head(5), pl.read_parquet(f"nights/{FRIDAY}/paper.parquet")
    )

    held, orders = (pl.read_csv(f"nights/{FRIDAY}/{name}.csv") for name in ("holdings", "orders"))
    ordered = {
        row[0]: row[2] if row[1] == "buy" else -row[2] for row in orders.select("symbol", "side", "shares").rows()
    }
    now = dict(pl.read_csv(night.folder / "holdings.csv").select("symbol", "held").rows())
    assert held.height > 3
    for symbol, shares in held.select("symbol", "held").rows():
        assert now.get(symbol, 0) in (shares, shares + ordered.get(symbol, 0))
    assert "config_changed" not in run_nightly("resgat.toml", "data", "nights", date="2016-09-27").flags
    assert json.loads(next(Path("nights/state").glob("*/state.json")).read_bytes())["format"] == 2
