import os
from pathlib import Path

import pytest
from hypothesis import settings

from resgat.data import SimulationSettings, build_panel, simulate

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def market():
    return simulate(SimulationSettings(stocks=40, days=330, seed=1)).data


@pytest.fixture(scope="session")
def panel(market):
    return build_panel(market)


@pytest.fixture(scope="session")
def real_data():
    """A folder that holds data/csi500, data/sp500 and peers/qlib_scores.parquet."""
    if not os.environ.get("RESGAT_TEST_DATA"):
        pytest.skip("RESGAT_TEST_DATA is not set")
    return Path(os.environ["RESGAT_TEST_DATA"])
