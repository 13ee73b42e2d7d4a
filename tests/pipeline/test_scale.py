"""Blocks, cores, a cluster and the cache change how a run is done, and never its result."""

import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import polars as pl
import psutil
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from polars.testing import assert_frame_equal

from resgat.core.threads import cores, in_threads
from resgat.data import InputError
from resgat.factors import stored
from resgat.factors.features import FactorSettings, compute_features
from resgat.factors.preprocessing import Drop, Fill, Normalise, Winsorise, preprocess
from resgat.models.catalogue import MODELS
from resgat.models.labels import LabelSettings, training_labels
from resgat.models.samples import Dataset
from resgat.models.settings import NetworkSettings
from resgat.pipeline import sizing
from resgat.pipeline.backtest import stages
from tests.pipeline.small import FORMULAS, small_run

pytestmark = pytest.mark.usefixtures("_no_pdf")
MANY = {"models": ["resgat", "gru", "lightgbm", "xgboost", "ridge"], "report": {"explain_days": 0}}


@pytest.mark.parametrize("days", [range(327, 330), range(100, 131)])
def test_some_days_alone_give_the_same_factors_to_the_bit(panel, days):
    whole, part = (compute_features(panel, FactorSettings(), span) for span in (None, days))
    assert_array_equal(part.values, whole.values[np.isin(whole.day, days)])


@pytest.mark.parametrize("steps", [[Drop(), Winsorise(), Fill(), Normalise()], [Winsorise(), Fill(method="last")]])
def test_features_written_by_blocks_are_those_computed_at_once(panel, tmp_path, monkeypatch, steps):
    settings = FactorSettings(sets=["alpha101"])
    monkeypatch.setattr(stored, "BLOCK_CELLS", 1)
    stored.write_features(panel, settings, steps, tmp_path)
    found, expected = stored.open_features(tmp_path), preprocess(compute_features(panel, settings), panel, steps)
    assert_array_equal(found.values, expected.values)
    assert_array_equal(found.trainable, expected.trainable)
    assert type(read := stored.loaded(found.values[50:][7:9])) is np.ndarray and (read == expected.values[57:59]).all()


def test_features_kept_on_the_device_and_days_in_batches_give_the_same_scores(panel):
    features = preprocess(compute_features(panel, FactorSettings(sets=[], formulas=FORMULAS)), panel, [Normalise()])
    dataset, scores = Dataset(panel, features, training_labels(panel, features, LabelSettings(price="open"))), []
    for resident in (False, True):
        predictor = MODELS["resgat"].build(NetworkSettings(epochs=1, loss="ic", device="cpu"), 3, 0)
        predictor.resident = resident
        predictor.fit(dataset.samples(range(60)), dataset.samples(range(70, 75)))
        scores.append(dataset.score(predictor, range(80, 120)))
    assert_allclose(*scores, atol=1e-5)


def test_tasks_share_the_cores(monkeypatch):
    monkeypatch.setenv("NUMBA_NUM_THREADS", "8")
    assert in_threads(lambda _: in_threads(lambda _: cores(), "ab"), "ab") == [[2, 2], [2, 2]]
    assert in_threads(lambda _: cores(), range(9)) == [1] * 9 and cores() == 8


def test_any_number_of_cores_gives_the_same_scores(monkeypatch):
    scores = []
    for count in ("1", "32"):
        monkeypatch.setenv("NUMBA_NUM_THREADS", count)
        scores.append(small_run(cache=count, split={"retrain_months": 12}, **MANY).scores)
    assert_frame_equal(*scores, check_exact=True)


def test_a_rerun_computes_nothing_until_a_portfolio_is_asked_for(monkeypatch):
    first, evaluate = small_run(), stages._evaluate
    monkeypatch.setattr(stages, "_evaluate", None)
    again = small_run()
    assert again.metrics == first.metrics and again.folder != first.folder
    assert_frame_equal(again.weights, first.weights)
    monkeypatch.setattr(stages, "_evaluate", evaluate)
    assert_array_equal(again.portfolios["ridge/top"].nav, first.portfolios["ridge/top"].nav)


def test_a_job_that_cannot_fit_is_refused_with_its_size(monkeypatch):
    with pytest.raises(
        InputError, match=r"10,000 days x 9,000 stocks need about \d+\.\d GB of memory, and there are 8"
    ):
        small_run(simulation={"stocks": 9000, "days": 10_000}, memory_gb=8)
    monkeypatch.setattr(sizing.shutil, "disk_usage", lambda _: type("Usage", (), {"free": 1}))
    with pytest.raises(InputError, match="The features need"):
        small_run()


def test_two_ray_nodes_give_the_local_scores_though_a_worker_is_killed(monkeypatch):
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # Ray then keeps to the loopback address.
    utilities = pytest.importorskip("ray.cluster_utils")
    # That server asks the cloud's metadata address where it runs, even with usage statistics off. Tasks do not need it.
    monkeypatch.setattr("ray._private.node.Node.start_api_server", lambda *_, **__: None)
    node = {"num_cpus": 1, "object_store_memory": 100 << 20, "node_ip_address": "127.0.0.1"}
    nodes = utilities.Cluster(initialize_head=True, head_node_args=node | {"include_dashboard": False})
    killed, finished = [], threading.Event()

    def kill_a_busy_worker():
        while not (killed or finished.wait(0.05)):
            for process in psutil.Process().children(recursive=True):
                with suppress(psutil.Error):
                    if not killed and process.cmdline()[:1] == ["ray::_fit"]:
                        time.sleep(0.2)
                        process.kill()
                        killed.append(process.pid)

    config = {"models": ["resgat", "lightgbm"], "report": {"explain_days": 0}, "network": {"warm_start": True}}
    try:
        nodes.add_node(**node)
        threading.Thread(target=kill_a_busy_worker, daemon=True).start()
        remote = small_run(cluster=nodes.address, cache="remote", **config)
    finally:
        finished.set()
        nodes.shutdown()
    assert killed
    assert_frame_equal(remote.scores, small_run(**config).scores, check_exact=True)


def test_as_on_macos_the_trees_and_torch_never_share_a_process():
    script = f"""
import sys
from resgat.models import catalogue
from resgat.pipeline.backtest import stages
from tests.pipeline.small import small_run
catalogue.TREES_APART, stages.write_report = True, lambda folder: (folder / "report.pdf").touch()
small_run(out="apart", cache="other", **{MANY | {"report": {"explain_days": 1}}})
assert "torch" in sys.modules and not {{"lightgbm", "xgboost"}} & set(sys.modules)
"""
    root = str(Path(__file__).parents[2])
    subprocess.run([sys.executable, "-c", f"import sys; sys.path.append({root!r})" + script], check=True)
    assert_frame_equal(pl.read_parquet("apart/scores.parquet"), small_run(**MANY).scores, check_exact=True)
