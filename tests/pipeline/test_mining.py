import json
import tomllib
from dataclasses import replace
from datetime import date
from pathlib import Path

import polars as pl
import pytest
import tomli_w
from polars.testing import assert_frame_equal

from resgat.core.errors import InputError
from resgat.factors.formula_sets import FormulaSet, read_set
from resgat.factors.mining import search
from resgat.pipeline import mine, mining, open_run
from resgat.pipeline.config.loading import _merge
from resgat.reports import report
from resgat.reports.research.mining import write_report
from tests.build import save, scramble, statements_of
from tests.factors.planted import likeness, noise, planted
from tests.pipeline.small import FORMULAS, small_run
from tests.pipeline.test_cli import resgat
from tests.reports.reading import pages_of, squeezed, watch_for_english

PLANTED, END = "correlation(volume, high / low, 10)", date(2017, 1, 31)
CONFIG = {"factors": {"sets": [], "formulas": FORMULAS}, "mining": {"budget": 1000, "end": END, "horizon": 1}}
CONFIG["universe"] = {"buy_st": True}
CONFIG["mining"]["inputs"] = ["high", "low", "close", "volume", "returns"]


def mined(data, out=None, **changes):
    return mine(_merge(CONFIG, changes), data, out)


@pytest.fixture(scope="module")
def signal():
    return planted(noise(0, 60, 330), PLANTED, 0.003)


@pytest.fixture
def _undrawn(monkeypatch):
    monkeypatch.setattr(mining, "write_report", lambda folder: (folder / "report.pdf").touch())


pytestmark = pytest.mark.usefixtures("_undrawn", "_no_pdf")


@pytest.mark.parametrize("seed", range(5))
def test_a_planted_formula_is_found(seed):
    data = planted(noise(seed, 60, 330), PLANTED, 0.003)
    assert likeness(data, PLANTED, mined(data, seed=seed, mining={"budget": 2000}).formulas) > 0.9


def test_nothing_survives_in_noise_though_the_search_is_pleased():
    found = [mined(noise(seed, 60, 330), mining={"budget": 400}) for seed in range(10)]
    assert sum(not each.formulas for each in found) >= 9
    assert all((json.loads((each.folder / "mining.json").read_bytes())["joint_t"] or 0) < 3 for each in found)
    assert pl.concat(each.finalists for each in found)["search_ic"].mean() > 0.02


def test_what_is_in_use_is_not_found_again_and_its_days_count_as_seen(signal):
    Path("earlier.toml").write_text(FormulaSet({"known": PLANTED}, date(2017, 3, 1)).as_toml(1))
    found = mined(signal, factors={"sets": ["earlier.toml"]})
    assert read_set(found.file) == ({}, date(2017, 3, 1))


def test_nothing_after_the_last_day_matters_and_the_holdout_does_not_steer_the_search(signal):
    signal = replace(signal, fundamentals=statements_of(signal))
    settings = {"budget": 300, "stocks": 40, "inputs": None}
    first = mined(signal, mining=settings)
    assert first.finalists.height
    for changes in ({"mining": settings}, {"mining": settings | {"end": None}, "split": {"test_start": "2017-02-01"}}):
        other = mined(scramble(signal, END), **changes)
        for name, table in first.tables.items():
            assert_frame_equal(table, other.tables[name], check_exact=True)
    eve = signal.bars.filter(pl.col("date") < first.tables["finalist_ic"].filter(span="holdout")["date"].min())["date"][
        -1
    ]
    other = mined(scramble(signal, eve), mining=settings)
    searched = ["formula", "fitness", "search_ic"]
    assert_frame_equal(first.finalists[searched], other.finalists[searched], abs_tol=1e-6)
    assert first.finalists["holdout_ic"][0] != other.finalists["holdout_ic"][0]


def test_a_return_that_cannot_be_had_is_not_mined():
    """The day's move foretells the night's gap, which is over before the fill."""
    data, inputs = noise(0, 60, 330), {"inputs": ["open", "close"], "budget": 200}
    assert not mined(planted(data, "close / open", 0.01, lag=1), mining=inputs).formulas
    assert mined(planted(data, "close / open", 0.01, lag=2), mining=inputs).formulas
    with pytest.raises(InputError, match="cannot be traded"):
        mined(data, label={"delay": 0, "price": "close"})


def test_an_interrupted_search_resumes_and_a_longer_one_goes_on(signal, monkeypatch):
    monkeypatch.setattr(search, "ROUND_BUDGET", 200)
    expected = mined(signal, mining={"budget": 600}, cache="elsewhere")
    scored, in_batches, stop_at = [], mining._in_batches, [300]

    def counted(score, workers, unexplained, formulas):
        if len(scored) >= stop_at[0]:
            raise KeyboardInterrupt
        scored.extend(formulas)
        return in_batches(score, 3, unexplained, formulas)

    monkeypatch.setattr(mining, "_in_batches", counted)
    with pytest.raises(KeyboardInterrupt):
        mined(signal, mining={"budget": 400})
    stop_at[0] = 1000
    mined(signal, mining={"budget": 400})
    assert len(scored) == 400
    assert_frame_equal(mined(signal, mining={"budget": 600}).finalists, expected.finalists, check_exact=True)
    assert len(scored) == 600


def test_ray_gives_what_this_machine_does(signal, monkeypatch):
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # Ray then keeps to the loopback address.
    utilities = pytest.importorskip("ray.cluster_utils")
    # That server asks the cloud's metadata address where it runs, even with usage statistics off. Tasks do not need it.
    monkeypatch.setattr("ray._private.node.Node.start_api_server", lambda *_, **__: None)
    settings = {"budget": 60, "stocks": 40}
    expected = mined(signal, mining=settings)
    node = {"num_cpus": 1, "object_store_memory": 100 << 20, "node_ip_address": "127.0.0.1", "include_dashboard": False}
    nodes = utilities.Cluster(initialize_head=True, head_node_args=node)
    monkeypatch.setattr(mining, "in_threads", None)
    try:
        found = mined(signal, mining=settings, cluster=nodes.address, cache="remote")
    finally:
        nodes.shutdown()
    assert_frame_equal(found.tables["generations"], expected.tables["generations"], check_exact=True)


def test_a_backtest_uses_the_set_only_after_its_last_day(signal):
    found = mined(signal, "mined")
    factors = {"sets": [found.file], "formulas": FORMULAS}
    with pytest.raises(InputError, match="mined on days up to 2017-01-31, and the test would begin on 2017-01-31"):
        small_run(signal, factors=factors, split={"test_start": END})
    without, with_it = (
        small_run(signal, factors=each, split={"test_start": "2017-02-01"}).metrics["models"]["ridge"]["rank_ic"]
        for each in ({}, factors)
    )
    assert with_it > without + 0.05
    with pytest.raises(InputError, match="would be overwritten"):
        mined(signal, "mined", factors=factors)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"mining": {"end": "2016-05-01"}}, "needs 40 of each"),
        ({"mining": {"end": "2001-01-01"}}, "The data begins on 2016-01-04"),
        ({"mining": {"budget": 0}}, "mining.budget"),
        ({"universe": {"screen": "close < 0"}}, "Too few stocks"),
    ],
)
def test_a_search_that_cannot_be_judged_is_refused(signal, changes, message):
    with pytest.raises(InputError, match=message):
        mined(signal, **changes)


@pytest.mark.parametrize("budget", [10, 1000])
def test_the_command_writes_a_set_and_a_pdf_in_either_language(signal, monkeypatch, budget):
    monkeypatch.setattr(mining, "write_report", write_report)
    Path("a.toml").write_text(tomli_w.dumps(_merge(CONFIG, {"mining": {"budget": budget}}) | {"factors": {"sets": []}}))
    result = resgat("mine", "a.toml", "--data", str(save(signal, Path("data"))), "--out", "out")
    written, opened = tomllib.loads(Path("out/mined.toml").read_text()), open_run("out")
    assert result.exit_code == 0 and written.pop("mining") == {"last_day": END, "tried": budget}
    assert written == opened.formulas and bool(written) == (budget == 1000) and f"{budget:,} formulas" in repr(opened)
    assert read_set("out/finalists.toml") == (dict(opened.finalists["factor", "formula"].rows()), END)
    page = squeezed(pages_of("out/report.pdf")[0])
    assert ("thesetisempty" in page) != bool(written) and "2017-01-31" in page
    assert all(text in result.stdout and squeezed(text) in page for text in written.values())
    missing = watch_for_english(monkeypatch)
    assert "因子挖掘" in pages_of(report(opened, language="zh"))[0] and not missing
