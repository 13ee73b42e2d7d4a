import os
import subprocess
import sys

import pytest

from resgat.backtest import portfolio
from resgat.core import sources
from resgat.core.files import atomic_write
from resgat.data import build_panel
from resgat.pipeline.inputs import PANEL_MODULES


def test_the_product_runs_without_compiling():
    script = (
        "import resgat.pipeline.backtest.stages, resgat;"
        "bars = resgat.data.simulate(resgat.data.SimulationSettings(stocks=10, days=30)).data.bars;"
        "print(resgat.factors.compute(bars, {'f': 'mean(close, 3)'})['f'].count() > 200)"
    )
    assert (
        subprocess.check_output([sys.executable, "-c", script], env=os.environ | {"NUMBA_DISABLE_JIT": "1"}).strip()
        == b"True"
    )


def test_a_kernels_cache_is_named_by_that_digest():
    assert portfolio._replay.__qualname__.endswith(sources.source_digest(portfolio.__name__)[:12])


@pytest.mark.parametrize(
    ("module", "edited", "changes"),
    [
        ("backtest.portfolio", "backtest.ledger", True),  # Its kernel compiles in the ledger's constants.
        ("factors.stored", "factors.windows", True),
        ("factors.stored", "data.download.baostock", False),
        ("data.reading", "data.download.job", False),
        ("models.trees.lightgbm", "models.networks.trainer", False),
    ],
)
def test_a_digest_covers_the_modules_that_run_and_no_others(monkeypatch, module, edited, changes):
    before, source = sources.source_digest(f"resgat.{module}"), sources._source
    monkeypatch.setattr(sources, "_source", lambda name: source(name) + (b"#" if name == f"resgat.{edited}" else b""))
    assert (sources.source_digest.__wrapped__(f"resgat.{module}") != before) == changes


def test_a_write_that_fails_leaves_the_old_file_and_no_other(tmp_path):
    (file := tmp_path / "file").write_text("old")
    with pytest.raises(OSError), atomic_write(file) as draft:
        draft.write_text("half")
        raise OSError
    assert list(tmp_path.iterdir()) == [file] and file.read_text() == "old"


def test_the_code_that_builds_the_panel_is_in_the_datas_key(monkeypatch):
    before, source = sources.source_digest(*PANEL_MODULES), sources._source
    monkeypatch.setattr(sources, "_source", lambda name: source(name) + b"#" * (name == build_panel.__module__))
    assert sources.source_digest.__wrapped__(*PANEL_MODULES) != before
