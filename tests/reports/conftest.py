import shutil

import pytest

from tests.pipeline.small import small_run


@pytest.fixture(scope="session")
def full(tmp_path_factory):
    """A run on the simulated market whose report has every section."""
    root = tmp_path_factory.mktemp("full")
    models, allocators = ["resgat", "resgat-none", "ridge", "ensemble"], ["optimizer", "rl", "top"]
    return small_run(out=root / "run", cache=root / "cache", models=models, allocators=allocators)


@pytest.fixture
def copy(full, tmp_path):
    return shutil.copytree(full.folder, tmp_path / "copy", ignore=shutil.ignore_patterns("models", "report.pdf"))
