"""Research equals production, and nothing that happens to a night harms the record."""

import json
import os
import shutil
from dataclasses import replace
from datetime import UTC, date, datetime, time
from pathlib import Path

import numpy as np
import polars as pl
import pypdf
import pytest
import tomli_w
from filelock import FileLock
from polars.testing import assert_frame_equal

from resgat.allocation.catalogue import ALLOCATORS
from resgat.data import InputError, calendars
from resgat.data.download import job as download
from resgat.data.download.source import FetchError
from resgat.factors import features
from resgat.pipeline import run_nightly
from resgat.pipeline.config.loading import _merge
from resgat.pipeline.config.schema import with_allocator_sections
from resgat.pipeline.nightly import issuing, monitor
from resgat.pipeline.nightly.resuming import Resumed
from tests.build import cut, save
from tests.pipeline.small import SMALL, small_run
from tests.pipeline.smoothed import Smoothed
from tests.pipeline.test_cli import resgat

PRICES = ["open", "high", "low", "close"]
FRIDAY, MONDAY, TUESDAY = date(2017, 3, 10), date(2017, 3, 13), date(2017, 3, 14)
QUIET = {"nightly": {"max_missing": 0.3}, "report": {"explain_days": 0}, "rl": {"history_days": 0}}
pytestmark = pytest.mark.usefixtures("_no_pdf")


@pytest.fixture(autouse=True)
def _no_nightly_pdf(monkeypatch, request):
    if "pdf" not in request.node.name:
        monkeypatch.setattr(issuing, "write_nightly_report", lambda folder, _: (folder / "report.pdf").touch())


@pytest.fixture
def data(market, tmp_path):
    return save(market, tmp_path / "data")


def night(day, data="data", out="out", holdings=None, cash=None, predictors=None, **changes):
    account = {name: changes.pop(name, None) for name in ("fills", "account", "accept")}
    config = _merge(_merge(SMALL, QUIET), changes)
    return run_nightly(config, data, out, date=day, holdings=holdings, cash=cash, predictors=predictors, **account)


def issued(name, out="out"):
    return pl.read_parquet(sorted(Path(out).glob(f"2*/{name}.parquet")))


def record(out="out"):
    return {file.relative_to(out): file.read_bytes() for file in Path(out).glob("2*/**/*.*")}


def rewrite(bars):
    bars.write_parquet("data/bars.parquet")


def at(monkeypatch, day, hour=12):
    monkeypatch.setattr(calendars, "now", lambda: datetime.combine(day, time(hour), UTC))


@pytest.mark.parametrize(
    "changes",
    [
        {
            "models": ["ensemble", "resgat", "lightgbm"],
            "allocators": ["optimizer"],
            "ensemble": {"shrinkage": 0.2, "min_days": 10},
        },
        {"allocators": ["rl"], "rl": {"start": "buffer", "min_t": -99, "history_days": 60, "window_days": 70}},
        {"allocators": ["rl"], "rl": {"min_t": -99, "history_days": 60, "window_days": 70}},
        {"allocators": ["smoothed"], "smoothed": {"memory": 0.95}},
        {
            "models": ["gru"],
            "allocators": ["dropout"],
            "dropout": {"count": 8},
            "trading": {"rebalance": 3},
            "network": {"warm_start": True},
        },
        {
            "preprocess": [{"step": "normalise", "window": 5}],
            "trading": {"rebalance": "weekly"},
            "tuning": {"space": {"ridge": {"penalty": [0.01, 9]}}, "fold_days": 30},
        },
    ],
)
def test_nights_across_a_retraining_give_the_backtests_scores_and_targets(data, monkeypatch, changes):
    monkeypatch.setattr("resgat.pipeline.nightly.window.MARGIN_DAYS", 20)
    monkeypatch.setattr("resgat.backtest.risk.WINDOW", 60)
    whole_reads, read = [], Resumed._read_history
    monkeypatch.setattr(Resumed, "_read_history", lambda self: whole_reads.append(self.session) or read(self))
    monkeypatch.setitem(ALLOCATORS, "smoothed", Smoothed)
    monkeypatch.setattr("resgat.pipeline.config.loading.Config", with_allocator_sections())
    nights = [date(2017, 3, 27), date(2017, 3, 28), date(2017, 3, 30), date(2017, 4, 5), date(2017, 4, 7)]
    assert [night(day, **changes).status for day in nights] == ["ok"] * 5
    assert "preprocess" in changes or whole_reads == [nights[0], nights[3]]
    research = small_run(data, **_merge(QUIET, changes))
    portfolio, since = research.metrics["headline"], pl.col("date") >= nights[0]
    assert_frame_equal(issued("scores"), research.scores.filter(since, model=portfolio.split("/")[0]), check_exact=True)
    weights = research.weights.filter(since, portfolio=portfolio)
    assert_frame_equal(
        issued("weights").filter(pl.col("date").is_in(weights["date"].implode())), weights, check_exact=True
    )
    statuses = [json.loads(file.read_bytes()) for file in sorted(Path("out").glob("2*/status.json"))]
    assert [s["date"] for s in statuses if s["retrained"]] == ["2017-04-03"]
    assert [s["date"] for s in statuses if s["rebalance"]] == weights["date"].unique().sort().cast(str).to_list()
    assert len(list(Path("out/state").iterdir())) == 1


def test_the_eve_of_the_test_with_a_model_of_ones_own_and_without_the_future(market, data):
    class Mine:
        def fit(self, train, valid):
            self.sign = np.nanmean(train.x[:, 0] * train.y)

        def predict(self, samples):
            return self.sign * samples.x[:, 0]

    options = {"models": ["mine"], "predictors": {"mine": Mine}}
    for day in (date(2016, 11, 30), date(2016, 12, 2)):
        night(day, **options)
        night(day, save(cut(market, day), Path(f"cut-{day}")), "cut", **options)
    assert record("out") == record("cut")
    assert_frame_equal(issued("scores"), small_run(data, **options).scores.head(issued("scores").height))


def test_paper_orders_are_whole_lots_that_the_cash_covers_and_are_filled(data, panel):
    small = {"trading": {"capital": 2e5}, "top": {"count": 8}, "nightly": {"price_band": 0.002}}
    night(FRIDAY, **small)
    orders = pl.read_csv(f"out/{FRIDAY}/orders.csv")
    assert Path(f"out/{FRIDAY}/orders.csv").read_bytes().startswith(b"\xef\xbb\xbfsymbol,name,side,shares,")
    assert set(orders["side"]) == {"buy"} and (orders["shares"] % 100 == 0).all()
    assert 1.8e5 < (orders["shares"] * orders["limit_price"] * 1.0003).sum() <= 2e5
    assert orders["limit_price"].is_between(orders["reference_price"], orders["limit_up"]).all()
    night(MONDAY, **small)
    prices = dict(zip(panel.symbols, panel.vwap[panel.dates == np.datetime64(MONDAY)][0], strict=True))
    filled = {s: n for s, n, limit in orders.select("symbol", "shares", "limit_price").rows() if prices[s] <= limit}
    assert dict(pl.read_csv(f"out/{MONDAY}/holdings.csv").select("symbol", "held").rows()) == filled
    assert 0 < len(filled) < orders.height


def test_real_holdings_with_a_halt_an_odd_lot_and_an_unknown_symbol(market, data):
    night(FRIDAY)
    others = issued("scores").sort("score")["symbol"]
    halted, odd = others[:2]
    named = market.bars.with_columns(name=pl.lit("=1+1"))
    rewrite(named.filter(~((pl.col("symbol") == halted) & (pl.col("date") == MONDAY))))
    rows = f"{halted[:6]}\tA\t1,000\n{odd[:6]}\tB\t150\n510300\tC\t500\n"
    Path("mine.txt").write_bytes(
        f"人民币: 余额:90000.00 可用:50000.00\n\n证券代码\t证券名称\t股票余额\n{rows}".encode("gbk")
    )
    night(MONDAY)
    paper = Path(f"out/{MONDAY}/orders.csv").read_bytes()
    result = night(MONDAY, holdings="mine.txt")
    orders, blocked = (pl.read_csv(result.folder / f"{name}.csv") for name in ("orders", "blocked"))
    assert orders.row(0)[:4] == (odd, "'=1+1", "sell", 150)
    assert dict(blocked.select("symbol", "reason").rows()).items() >= {halted: "suspended", "510300": "no_data"}.items()
    spent = (orders["shares"] * orders["limit_price"] * orders["side"].replace_strict({"buy": 1, "sell": -1})).sum()
    assert 45_000 < spent < 50_000 and "unknown_holdings" in result.flags
    assert (result.folder / "orders.1.csv").read_bytes() == paper
    before = record()
    assert night(MONDAY, holdings="mine.txt") == result and record() == before


def test_another_config_never_rewrites_the_record(data):
    night(FRIDAY)
    before = record()
    assert night(FRIDAY).status == "ok" and record() == before
    with pytest.raises(InputError, match="another config"):
        night(FRIDAY, models=["ic_blend"])
    assert night(FRIDAY, lightgbm={"depth": 3}).status == "ok"
    assert "config_changed" in night(TUESDAY, models=["ic_blend"]).flags
    assert pl.read_parquet(f"out/{TUESDAY}/ic.parquet").filter("issued").is_empty()
    night(TUESDAY, out="fresh", models=["ic_blend"])
    for name in ("scores", "weights"):
        assert_frame_equal(issued(name).filter(date=TUESDAY), issued(name, "fresh"))
    assert record().items() >= before.items() and pl.read_parquet(f"out/{TUESDAY}/paper.parquet").height == 3


def test_a_changed_formula_or_engine_is_never_fed_to_the_old_models(data, monkeypatch, tmp_path):
    monkeypatch.setitem(features.SETS, "slow", file := tmp_path / "slow.toml")
    factors = {"factors": {"sets": ["slow"]}}
    file.write_text('gap = "open / delay(close, 1)"')
    night(FRIDAY, **factors)
    file.write_text('gap = "-open / delay(close, 1)"')
    assert "config_changed" in night(MONDAY, **factors).flags
    night(MONDAY, out="fresh", cache="fresh-cache", **factors)
    assert_frame_equal(issued("scores").filter(date=MONDAY), issued("scores", "fresh"))
    assert "config_changed" not in night(TUESDAY, **factors).flags
    monkeypatch.setattr("resgat.pipeline.nightly.headline.source_digest", lambda *_: "other code")
    assert night(TUESDAY, **factors).status == "ok" and "config_changed" in night(date(2017, 3, 15), **factors).flags


def test_a_replay_before_the_record_leaves_the_state_alone(data):
    night(TUESDAY)
    state = {file: file.read_bytes() for file in Path("out/state").rglob("*.*")}
    assert json.loads((night(FRIDAY).folder / "status.json").read_bytes())["replay"]
    assert {file: file.read_bytes() for file in Path("out/state").rglob("*.*")} == state


def test_no_orders_on_bad_bars_and_orders_once_they_are_right(market, data):
    night(FRIDAY)
    bars, tonight = market.bars.filter(pl.col("date") <= MONDAY), pl.col("date") == MONDAY
    member = issued("scores")["symbol"][0]

    def scaled(names, factor, where=True):
        return bars.with_columns(pl.col(names) * pl.when(tonight, where).then(factor).otherwise(1))

    repeated = pl.concat([bars.filter(~tonight), bars.filter(date=FRIDAY).with_columns(date=MONDAY)])
    for status, code, table in [
        ("stale", 3, bars.filter(~tonight)),
        ("stale", 3, repeated),
        ("partial", 4, bars.filter(~tonight | (pl.col("symbol") < "3"))),
        ("implausible", 5, scaled([*PRICES, "amount"], 1.5, pl.col("symbol") == member)),
        ("implausible", 5, scaled(["volume", "amount"], 0.01)),
        ("implausible", 5, scaled(["close"], -1)),
    ]:
        rewrite(table)
        result = night(MONDAY)
        assert (result.status, result.exit_code) == (status, code)
        assert [file.name for file in Path(f"out/{MONDAY}").iterdir()] == ["status.json"]
        assert json.loads(Path("out/status.json").read_bytes())["status"] == status
    rewrite(bars)
    assert night(MONDAY).status == "ok" and Path(f"out/{MONDAY}/orders.csv").exists()


def test_a_missed_night_that_stayed_partial_is_passed_without_orders(market, data):
    night(FRIDAY)
    rewrite(market.bars.filter((pl.col("date") != MONDAY) | (pl.col("symbol") < "3")))
    assert night(TUESDAY).status == "ok" and not Path(f"out/{MONDAY}/orders.csv").exists()


def test_a_missed_weekly_rebalance_is_made_up_from_a_whole_day(market, data):
    weekly = {"trading": {"rebalance": "weekly", "capital": 1e6}, "top": {"count": 8}}
    night(date(2017, 3, 6), **weekly)
    rewrite(market.bars.filter((pl.col("date") != MONDAY) | (pl.col("symbol") < "3")))
    status = json.loads((night(TUESDAY, **weekly).folder / "status.json").read_bytes())
    assert status["rebalance"] and issued("weights").filter(date=TUESDAY)["symbol"].max() > "3"
    pl.read_csv(f"out/{TUESDAY}/holdings.csv").select("symbol", "held").write_csv("mine.csv")
    status = json.loads(
        (night(date(2017, 3, 15), holdings="mine.csv", cash=0.0, **weekly).folder / "status.json").read_bytes()
    )
    assert status["rebalance"] and status["bought"] > 0.8 * status["sold"] > 0


def test_bad_bars_stay_refused_however_long_they_last_until_they_are_accepted(market, data):
    night(FRIDAY)
    held, later, end = issued("weights")["symbol"][0], pl.col("date") >= MONDAY, date(2017, 3, 24)
    split = pl.col(*PRICES, "amount") * pl.when(later, pl.col("symbol") == held).then(0.5).otherwise(1)
    for status, bars in {
        "partial": market.bars.filter(~later | (pl.col("symbol") < "3")),
        "implausible": market.bars.with_columns(split).drop("pre_close"),
    }.items():
        rewrite(bars)
        assert night(end).status == status
    assert night(end, nightly={"accept": [MONDAY]}).status == "ok"
    rewrite(bars.filter(pl.col("symbol") != pl.read_csv(f"out/{end}/holdings.csv")["symbol"][0]))
    assert "has left the data" in night(date(2017, 3, 27)).message


def test_restated_adjusted_prices_leave_the_paper_account_whole(market, data):
    us = {"trading": {"market": "us"}}
    rewrite(bars := market.bars.with_columns(is_adjusted=True))
    with pytest.raises(InputError, match="prices as traded"):
        night(FRIDAY)
    assert "adjusted" in night(date(2017, 3, 9), **us).flags and night(FRIDAY, **us).status == "ok"
    shutil.copytree("out", "other")
    night(MONDAY, **us)
    rewrite(bars.with_columns(pl.col(*PRICES, "pre_close") / 2, pl.col("volume") * 2))
    night(MONDAY, out="other", **us)
    values = [json.loads(Path(f"{out}/{MONDAY}/status.json").read_bytes())["value"] for out in ("out", "other")]
    assert values[0] == pytest.approx(values[1], rel=1e-3)


def test_the_exchanges_clock_and_calendar(data, monkeypatch):
    at(monkeypatch, MONDAY, hour=3)
    assert (result := night(None)).date == FRIDAY and "late" in result.flags
    at(monkeypatch, date(2017, 3, 12))
    assert (night(None).status, night(None).exit_code, night(date(2017, 3, 11)).status) == ("holiday", 0, "holiday")
    with pytest.raises(InputError, match="not closed yet"):
        night(MONDAY)
    at(monkeypatch, date(2040, 3, 6))
    assert night(None).exit_code == 8


def test_a_failed_fetch_issues_nothing(data, monkeypatch):
    def fail(*_, **__):
        raise FetchError("baostock failed")

    at(monkeypatch, MONDAY)
    monkeypatch.setattr(download, "fetch", fail)
    assert night(None, nightly={"source": "baostock"}).exit_code == 6 and not list(Path("out").rglob("orders.csv"))


def test_drift_and_decay_are_flagged(market, data):
    formulas = {"factors": {"formulas": {"value": "pe"}}, "nightly": {"fail_on_flags": True}}
    rewrite(market.bars.with_columns(pe=pl.col("close") * pl.when(pl.col("date") < MONDAY).then(1).otherwise(100)))
    assert night(FRIDAY, **formulas).exit_code == 0
    assert "value" in (result := night(MONDAY, **formulas)).flags["drift"] and result.exit_code == 9
    ic = pl.DataFrame({"rank_ic": np.sin(np.arange(220)) / 5 + 0.05, "issued": np.arange(220) >= 200})
    assert not monitor.decay(monitor.ic_summary(ic.with_columns(pl.col("rank_ic") + 0.02 * pl.col("issued"))))
    assert monitor.decay(monitor.ic_summary(ic.with_columns(pl.col("rank_ic") - 0.05 * pl.col("issued"))))


@pytest.mark.parametrize(
    ("death", "day", "cash", "step"),
    [(SystemExit, TUESDAY, None, 4), (OSError, TUESDAY, 1e6, 4), (SystemExit, FRIDAY, 2e6, 2)],
)
def test_dying_at_any_write_loses_nothing(data, monkeypatch, death, day, cash, step):
    """SystemExit skips no `finally`, so for a kill those are made to fail too."""
    night(FRIDAY, out="start", cash=cash and 1e6)
    shutil.copytree("start", "whole")
    night(day, out="whole", cash=cash)
    for fatal in range(0, 1000, step):
        shutil.copytree("start", out := f"out-{fatal}")
        writes = iter(range(fatal))

        def mortal(write, writes=writes):
            def call(*args, **kwargs):
                if next(writes, None) is None:
                    raise death(28, "No space left on device")
                return write(*args, **kwargs)

            return call

        with monkeypatch.context() as patch:
            for owner, name in [
                (Path, "write_text"),
                (os, "rename"),
                (os, "replace"),
                (shutil, "rmtree"),
                (shutil, "copytree"),
            ]:
                patch.setattr(owner, name, mortal(getattr(owner, name)))
            try:
                night(day, out=out, cash=cash)
                break
            except death:
                pass
        assert day == FRIDAY or record(out).items() >= record("start").items()
        assert night(day, out=out, cash=cash).status == "ok" and record(out) == record("whole")
    assert fatal >= 8


def test_an_interrupted_first_night_does_not_block_its_folder_without_the_lock_file(data):
    """On Windows, filelock deletes its file."""
    for leftover in (".draft/state/record", ".outbox/nights"):
        Path("out/state", leftover).mkdir(parents=True)
        Path("out/state", leftover, "0.parquet").touch()
    assert night(FRIDAY).status == "ok"
    Path("mine/state").mkdir(parents=True)
    Path("mine/state/notes.txt").touch()
    with pytest.raises(InputError, match="not the nightly job's"):
        night(FRIDAY, out="mine")


def test_the_calendar_is_flagged_only_at_its_end_and_hides_no_missing_day(market, data, monkeypatch):
    monkeypatch.setattr(calendars.calendar_of("cn"), "last_day", TUESDAY)
    assert "calendar_ending" not in night(FRIDAY).flags
    rewrite(market.bars.filter(pl.col("date") != MONDAY))
    assert night(TUESDAY, nightly={"accept": [TUESDAY]}).flags.keys() >= {"calendar_ending", "missing_day"}


def test_a_second_run_at_the_same_time_does_nothing(data):
    Path("out").mkdir()
    with FileLock("out/.lock"):
        assert night(FRIDAY).exit_code == 7
    assert not record()


def test_the_command_and_its_pdf(market, tmp_path):
    save(replace(market, bars=market.bars.with_columns(name=pl.lit("*ST康美"))), tmp_path / "data")
    Path("mine.toml").write_text(tomli_w.dumps(SMALL))
    arguments = ["nightly", "mine.toml", "--data", "data", "--out", "out", "--date"]
    assert "Orders for 2017-03-13" in resgat(*arguments, str(FRIDAY), "--set", "report.language=zh").stdout
    assert resgat(*arguments, str(MONDAY)).exit_code == 0
    texts = [
        " ".join(page.extract_text() for page in pypdf.PdfReader(f"out/{day}/report.pdf").pages)
        for day in (FRIDAY, MONDAY)
    ]
    status = json.loads(Path(f"out/{MONDAY}/status.json").read_bytes())
    assert "买入" in texts[0] and "*ST康美" in texts[1].replace(" ", "") and f"{status['value']:,.0f}" in texts[1]
    assert resgat(*arguments, "2017-06-01").exit_code == 3
    assert "cannot be traded" in resgat(*arguments, str(TUESDAY), "--set", "trading.fill=same_close").stderr
