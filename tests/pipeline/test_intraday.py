import json
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

from resgat.allocation.intraday.spans import whole_span
from resgat.allocation.intraday.training import Trader
from resgat.core.errors import InputError
from resgat.data.simulation.minutes import MinuteSimulation, simulate_minutes
from resgat.pipeline import intraday
from resgat.pipeline.cli import app
from resgat.pipeline.intraday import run_intraday
from resgat.reports import report as remake
from resgat.reports.intraday import pages as report
from tests.reports.reading import pages_of, watch_for_english

AGENT = {"hidden": 8, "steps": 1200, "checkpoints": 2, "learning_rate": 0.01}
SMALL = {"seeds": 2, "agent": AGENT, "spans": {"window": 5}, "simulation": {"bars": 3000, "drift": 0.5}}
BARS = simulate_minutes(MinuteSimulation(bars=3000, drift=0.5))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return run_intraday(SMALL, out=tmp_path_factory.mktemp("intraday"))


@pytest.fixture
def no_pdf(monkeypatch):
    monkeypatch.setattr(intraday, "write_intraday_report", lambda folder: (folder / "report.pdf").touch())


def test_every_method_fee_and_seed_is_reported_and_adds_up(run):
    rows, prices = run.metrics["seeds"], run.tables["prices"]
    assert len(rows) == 2 * (3 + 2 + 3) + 2 * 2 and len(run.metrics["means"]) == 7 + 5
    for row in rows:
        held = run.tables["positions"].filter(
            pl.col("seed").eq_missing(row["seed"]), method=row["method"], fee_bp=row["fee_bp"]
        )
        gross = (held["position"] * (prices["next"] - prices["close"])).sum()
        assert row["end_profit"] == pytest.approx(held["profit"].sum()) == pytest.approx(gross - row["fees"])
    holding = next(row for row in rows if (row["method"], row["fee_bp"]) == ("buy_and_hold", 1))
    assert holding["end_profit"] == pytest.approx(BARS["close"][-1] * (1 - 1e-4) - prices["close"][0])
    manifest = json.loads((run.folder / "run.json").read_bytes())
    written = {path.relative_to(run.folder).as_posix() for path in run.folder.rglob("*") if path.is_file()}
    assert manifest["kind"] == "intraday" and written == {"run.json", *manifest["files"]}


def test_a_saved_trader_takes_the_same_positions(run):
    trader = Trader.load(run.folder / "models" / "ddpg_lstm-2bp-1.safetensors")
    expected = run.tables["positions"].filter(method="ddpg_lstm", fee_bp=2, seed=1)["position"]
    later = BARS.tail(len(expected) + 6)
    assert expected.n_unique() > 1
    assert trader.positions(whole_span(later, run.config.spans, trader.scale)).tolist() == expected.to_list()
    with pytest.raises(ValueError, match="another scale"):
        trader.positions(whole_span(later, run.config.spans, 1.0))


def test_the_pdf_shows_the_metrics_and_warns_on_every_page(run):
    pages, own = pages_of(run.folder / "report.pdf"), run.metrics["means"][0]
    assert len(pages) >= 4 and all("SIMULATED MINUTES" in page and "no spread" in page for page in pages)
    assert "DDPG-LSTM {end_profit:,.1f} {sharpe:.2f} {t:.2f} {trades:.0f}".format(**own) in pages[0]


def test_the_chinese_pdf_comes_from_the_folder_alone_and_leaves_nothing_in_english(run, monkeypatch):
    missing = watch_for_english(monkeypatch)
    pages = pages_of(remake(shutil.copytree(run.folder, Path("moved")), language="zh"))
    assert all("模拟分钟数据" in page for page in pages)
    assert missing == {"DDPG-LSTM"}


@pytest.mark.parametrize(
    ("figures", "said"),
    [
        ({"end_profit": -1.0, "t": -0.1}, "made no profit"),
        ({"end_profit": 9.0, "t": 2.5}, "within what chance gives"),  # The test span has only a few days.
        ({"end_profit": 9.0, "t": None}, "within what chance gives"),
        ({"end_profit": 9.0, "t": 5.0}, "more than chance gives"),
    ],
)
def test_the_verdict_claims_no_more_than_the_figures(run, figures, said):
    stored = report.StoredIntraday(run.folder)
    stored.metrics["means"][0] |= figures
    stored.metrics["seeds"][0] |= {"short": 0.95}
    stored.metrics["seeds"][1] |= {"long": 0.04, "short": 0.04}
    assert all(words in report._verdict(stored) for words in (said, "did better", "held one side", "stayed flat"))


def test_later_prices_change_no_earlier_position_and_no_checkpoint(run, no_pdf):
    cut, shocks = 2600, np.random.default_rng(0).uniform(0.9, 1.1, len(BARS))
    BARS.with_columns(pl.col("close") * np.where(np.arange(len(BARS)) > cut, shocks, 1)).write_parquet("later.parquet")
    changed = run_intraday(SMALL, "later.parquet")
    before = run.tables["positions"].filter(pl.col("method") != "kalman")
    moved = before.filter(changed.tables["positions"]["position"] != before["position"])
    assert moved["datetime"].min() == BARS["datetime"][cut + 1]
    assert changed.tables["learning"].equals(run.tables["learning"])


def test_the_command_picks_an_instrument_and_its_config_repeats_the_run(run, no_pdf):
    pl.concat([BARS.with_columns(symbol=pl.lit(name)) for name in ("IH", "510050")]).write_csv("two.csv")
    arguments = [
        "intraday",
        str(run.folder / "config.toml"),
        "--data",
        "two.csv",
        "--out",
        "out",
        "--set",
        "seeds=1",
    ]
    for extra, message in (([], "holds 510050, IH. Name one"), (["--set", "symbol=IF"], "and not 'IF'")):
        refused = CliRunner().invoke(app, arguments + extra)
        assert refused.exit_code == 1 and message in refused.stderr
    result = CliRunner().invoke(app, [*arguments, "--set", "symbol=510050"], catch_exceptions=False)
    assert f"{run.metrics['seeds'][0]['end_profit']:,.1f}" in result.stdout
    assert "SIMULATED" not in result.stdout and "Kalman" not in result.stdout


def test_a_run_replaces_an_earlier_one_but_no_file_of_the_users(run, no_pdf):
    folder = shutil.copytree(run.folder, Path("out"))
    (folder / "notes.txt").write_text("mine", encoding="utf-8")
    with pytest.raises(InputError, match="would be overwritten"):
        run_intraday(SMALL, folder / "prices.parquet", folder)
    run_intraday(SMALL | {"methods": ["dqn"], "ablations": [], "fees_bp": [0.5], "seeds": 1}, out=folder)
    assert [path.name for path in (folder / "models").iterdir()] == ["dqn-0.5bp-0.safetensors"]
    assert (folder / "notes.txt").exists()
    Path("config.toml").write_text("# mine", encoding="utf-8")
    with pytest.raises(InputError, match="not part of a run"):
        run_intraday(SMALL, out=".")


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ('methods=["dpg"]', "Did you mean 'ddpg'"),
        ("fees_bp=[1, 1]", "twice"),
        ("fees_bp=[-1]", "greater than or equal to 0"),
        ("agent.checkpoints=1000", "without an update"),
        ("spans.test=0.999", "The simulation: 3,000 bars leave"),
        ("data=nowhere.csv", "nowhere.csv is not a file"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(override, message):
    with pytest.raises(InputError, match=message):
        run_intraday(SMALL, overrides=[override])
    assert not list(Path().iterdir())
