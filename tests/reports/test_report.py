import json
from datetime import date

import polars as pl
import pypdf
import pytest

from resgat.data import MarketData
from resgat.reports.reinforcement import _verdict
from tests.build import save
from tests.pipeline.small import small_run


def pages_of(result):
    pages = pypdf.PdfReader(result.folder / "report.pdf").pages
    return [" ".join(page.extract_text().split()) for page in pages]


def test_every_page_on_a_simulated_market_says_so_and_the_figures_are_the_metrics():
    result = small_run(models=["resgat", "resgat-none"], allocators=["optimizer", "top"])
    pages = pages_of(result)
    assert len(pages) >= 5 and all("SIMULATED MARKET" in page for page in pages)
    text = " ".join(pages)
    for name in ("resgat/optimizer", "resgat/top", "resgat-none/top"):
        figures = result.metrics["portfolios"][name]
        row = "{final_nav:.3f} {annual_return:.1%} {sharpe:.2f} {max_drawdown:.1%} {annual_excess:.1%}".format(
            **figures
        )
        assert f"{name.split('/')[0]} {row}" in text
    assert "What the edges add" in text and "cannot be traded" not in text


def test_an_untradable_protocol_says_so_and_users_text_stays_text(market, tmp_path):
    name = "*ST康美 #read(x) $a$"
    pages = pages_of(small_run(save(market, tmp_path / name), trading={"fill": "same_close"}, headline="ridge/D10"))
    assert all("cannot be traded" in page and "SIMULATED" not in page for page in pages)
    assert name.replace(" ", "") in pages[0].replace(" ", "")


def test_bare_us_bars_run_and_say_what_they_lack(market, tmp_path):
    bars = market.bars.select(
        "date", "open", "high", "low", "close", "volume", symbol="US" + pl.col("symbol").rank("dense").cast(str)
    )
    result = small_run(
        save(MarketData(bars), tmp_path / "data"), allocators=["optimizer", "long_short"], top={"weighting": "cap"}
    )
    about = json.loads((result.folder / "run.json").read_text())
    assert about["market"] == "us" and len(about["notes"]) == 6
    assert result.nav["benchmark"].count() == 0 and result.nav["nav"].is_finite().all()


@pytest.mark.parametrize(("stocks", "end"), [(1, None), (3, None), (40, date(2016, 12, 1))])
def test_tiny_universes_and_a_one_day_test_run(market, tmp_path, stocks, end):
    bars = market.bars.filter(pl.col("symbol").rank("dense") <= stocks)
    result = small_run(
        save(MarketData(bars), tmp_path / "data"),
        models=["resgat-correlation", "ridge", "ensemble"],
        allocators=["optimizer", "buffer", "dropout", "top"],
        split={"test_end": end},
    )
    assert result.nav["nav"].is_finite().all()


def test_the_rl_page_shows_every_seed():
    result = small_run(
        models=["none"],
        allocators=["rl"],
        draw_sectors=["sector 0-0", "sector 1-0", "sector 2-0"],
        rl={"start": "equal", "seeds": 2, "min_t": -99, "cash": True},
    )
    (page,) = [page for page in pages_of(result) if "Reinforcement learning on none" in page]
    differences = result.metrics["portfolios"]["none/rl"]["differences"]
    assert all(name in page for name in ("rl, seed 0", "rl, seed 1", "equal"))
    assert list(differences) == ["equal"] and "left that rule in 3 of 3 folds" in page
    assert "Only these stocks are traded" in " ".join(pages_of(result))


def test_the_verdict_names_a_loss_and_takes_no_credit_for_the_rule():
    differences = {
        "top": {"annual": 0.1, "interval": [0.05, 0.2]},
        "buffer": {"annual": -0.031, "interval": [-0.1, 0.1]},
    }
    settings = {"start": "top", "learner": "a3c"}
    left, stayed = (
        _verdict(settings, {"outcomes": {"folds": 2, "left_start": n}, "differences": differences}) for n in (1, 0)
    )
    assert "RL lost to buffer by 3.1%" in left and "It beat top" in left
    assert "that rule's own results" in stayed and "It beat" not in stayed
