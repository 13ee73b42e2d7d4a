import os
from pathlib import Path

import pytest
from hypothesis import settings

import resgat

# numba's cache is not safe against two processes that compile one function at the same moment.
if worker := os.environ.get("PYTEST_XDIST_WORKER"):
    os.environ["NUMBA_CACHE_DIR"] = str(Path(os.environ.get("NUMBA_CACHE_DIR", "build"), "numba", worker).resolve())

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=int(os.environ.get("RESGAT_TEST_EXAMPLES", 40)),
    database=None,
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def market():
    return resgat.data.simulate(resgat.data.SimulationSettings(stocks=40, days=330, seed=1)).data


@pytest.fixture(scope="session")
def panel(market):
    return resgat.data.build_panel(market)


@pytest.fixture(scope="session")
def real_data():
    """A folder that holds data/csi500, data/sp500 and peers/qlib_scores.parquet."""
    if not os.environ.get("RESGAT_TEST_DATA"):
        pytest.skip("RESGAT_TEST_DATA is not set")
    return Path(os.environ["RESGAT_TEST_DATA"])


def pytest_collection_modifyitems(items):
    """Tests of whole runs and downloads are slow."""
    for item in items:
        if item.path.parent.name in ("pipeline", "reports", "stored", "tests") or item.path.stem == "test_download":
            item.add_marker(pytest.mark.slow)
