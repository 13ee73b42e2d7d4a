import pytest

from resgat.pipeline.backtest import stages


@pytest.fixture
def _no_pdf(monkeypatch):
    """Drawing is most of a small run's time, and has its own tests."""
    monkeypatch.setattr(stages, "write_report", lambda folder: (folder / "report.pdf").touch())
