"""The pipeline as a notebook uses it: frames in, objects out."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from resgat.core.errors import InputError
from resgat.factors import compute
from resgat.pipeline import load_config, open_run, run
from resgat.pipeline.study import study
from resgat.reports import report
from tests.build import save
from tests.pipeline.small import SMALL, small_run

pytestmark = pytest.mark.usefixtures("_no_pdf")


class Mean:
    def fit(self, train, valid):
        pass

    def predict(self, samples):
        return samples.x.mean(axis=1)


def test_frames_give_what_their_folder_gives(market):
    from_folder = small_run(save(market, Path("folder")))
    frames = {name: table.to_pandas() for name, table in market.tables().items()}
    frames["bars"] = frames["bars"].set_index(["date", "symbol"])
    for data in (frames, market):
        assert_frame_equal(small_run(data).nav, from_folder.nav, check_exact=True)


def test_a_run_on_a_frame_is_found_again_and_repeated_by_its_config(market, capsys):
    first = small_run(market.bars, cache_gb=0)
    capsys.readouterr()
    assert (
        small_run(market.bars.clone(), cache_gb=0).metrics == first.metrics == run(first.folder / "config.toml").metrics
    )
    assert "took" not in capsys.readouterr().err
    assert small_run(market.bars.with_columns(pl.col("volume", "amount") * 0.01)).metrics != first.metrics


def test_scores_and_restrictions_may_be_frames(market):
    scores = market.bars.select("date", "symbol", score="volume")
    scores.write_parquet("scores.parquet")
    expected = small_run(market, scores="scores.parquet")
    as_qlib_has_them = scores.to_pandas().set_index(["date", "symbol"]).rename_axis(["datetime", "instrument"])
    assert_frame_equal(run(SMALL, market, scores=as_qlib_has_them).nav, expected.nav)
    barred = expected.fills["symbol"][0]
    without = small_run(market, scores=scores, universe={"exclude": pl.DataFrame({"symbol": [barred]})})
    assert without.fills.height and barred not in without.fills["symbol"]


def test_an_opened_run_is_the_run(market):
    ran = small_run(folder := save(market, Path("folder")), "a")
    opened = open_run("a")
    assert (opened.config, opened.metrics, set(opened.tables)) == (ran.config, ran.metrics, set(ran.tables))
    assert_frame_equal(opened.fills, ran.fills)
    np.testing.assert_array_equal(opened.portfolios["ridge/top"].nav, ran.portfolios["ridge/top"].nav)
    excess = ran.metrics["portfolios"]["ridge/top"]["annual_excess"]
    assert repr(opened) == repr(ran) and len(repr(ran)) < 100
    assert f"a: ridge/top, 2016-12-01 to 2017-04-07, net excess {excess:.1%} a year" in repr(ran)
    market.bars.with_columns(pl.col("volume", "amount") * 0.01).write_parquet(folder / "bars.parquet")
    with pytest.raises(InputError, match="the data or resgat has changed"):
        open_run(ran).portfolios["ridge/top"]


def test_a_run_with_an_own_model_and_a_study_open_too(monkeypatch):
    opened = open_run(small_run(predictors={"mine": Mean}))
    assert "mine" in opened.scores["model"] and "simulated" in repr(opened)
    with pytest.raises(InputError, match="does not hold your model 'mine'"):
        list(opened.portfolios)
    monkeypatch.setattr("resgat.pipeline.study.write_report", lambda folder: (folder / "report.pdf").touch())
    assert_frame_equal(open_run(found := study(SMALL)).factors, found.factors, check_column_order=False)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda bars: run(bars), "The config must be a preset's name"),
        (lambda bars: run(["ridge"]), "not a list"),
        (lambda bars: run({1: 2}), "A setting's name"),
        (lambda bars: run(SMALL, 7), "The data must be a folder"),
        (lambda bars: run(SMALL, bars.to_numpy()), "not a ndarray"),
        (lambda bars: run(SMALL, bars.drop("close")), "close"),
        (lambda bars: run(SMALL, pl.DataFrame()), "bars"),
        (lambda bars: run(SMALL, {"bars": bars, "member": bars}), "Did you mean 'members'"),
        (lambda bars: run(SMALL, {"bars": bars, "universes/../x": bars}), "not a table"),
        (lambda bars: run(SMALL, {"bars": "bars.csv"}), "must be a pandas or polars frame"),
        (lambda bars: run(SMALL, {"members": bars}), "no bars"),
        (lambda bars: run(SMALL, out=3), "out must be"),
        (lambda bars: run(SMALL, overrides="seed=1"), "overrides must be a list"),
        (lambda bars: run(SMALL, overrides={"seed": 1}), "overrides must be a list"),
        (lambda bars: run(SMALL, overrides=[1]), "An override must be text"),
        (lambda bars: run(SMALL, predictors=[Mean]), "predictors must be"),
        (lambda bars: run(SMALL, predictors={1: Mean}), "model's name must be text"),
        (lambda bars: run(SMALL, predictors={"mine": Mean()}), "Give the class"),
        (lambda bars: run(SMALL, scores=[1, 2]), "scores"),
        (lambda bars: load_config({"seed": bars}), "not a frame"),
        (lambda bars: load_config({"cache": 1}), "cache must be a folder"),
        (lambda bars: study(bars), "The config must be"),
        (lambda bars: compute(None), "The data must be"),
        (lambda bars: compute(bars, ["close"]), "formulas must be"),
        (lambda bars: compute(bars, {"a": 1}), "'a' must be text"),
        (lambda bars: compute(bars, "close / open"), "not a factor set"),
        (lambda bars: compute(bars, members=["600000.SH"]), "frame, not a list"),
        (lambda bars: open_run(None), "folder must be"),
        (lambda bars: open_run("nowhere"), "is not a run"),
        (lambda bars: report(None), "runs must be"),
        (lambda bars: report([1]), "A run must be"),
    ],
)
def test_a_wrong_argument_gets_a_message(market, call, message):
    with pytest.raises(InputError, match=message):
        call(market.bars)
