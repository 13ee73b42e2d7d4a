import json
import os
from datetime import date
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from resgat.data import InputError, MarketData
from resgat.models import linear
from resgat.pipeline import run
from resgat.pipeline.backtest import stages
from resgat.pipeline.cache import Cache
from tests.build import save
from tests.pipeline.small import SMALL, small_run

pytestmark = pytest.mark.usefixtures("_no_pdf")


@pytest.fixture
def fits(monkeypatch):
    """The last training day of every ridge that is fitted."""
    calls, fit = [], linear.Ridge.fit
    monkeypatch.setattr(
        linear.Ridge, "fit", lambda self, train, valid: (calls.append(train.day[-1]), fit(self, train, valid))
    )
    return calls


def test_the_run_folder_has_the_promised_files(panel, tmp_path):
    result = small_run(out=tmp_path / "out")
    columns = {
        "scores": "date symbol model score",
        "weights": "date portfolio symbol weight",
        "fills": "date portfolio symbol shares price fees",
        "nav": "date portfolio nav universe benchmark",
    }
    for name, names in columns.items():
        assert_frame_equal(pl.read_parquet(tmp_path / "out" / f"{name}.parquet"), getattr(result, name))
        assert getattr(result, name).columns == names.split()
    metrics = json.loads((tmp_path / "out" / "metrics.json").read_text())
    assert metrics == result.metrics and metrics["headline"] == "ridge/top"
    assert set(metrics["portfolios"]) == {"ridge/top", *(f"ridge/D{n}" for n in range(1, 11))}
    assert result.nav.row(0)[2:] == (1, 1, 1)
    assert result.nav["date"][0] == result.scores["date"][0] == result.weights["date"][0] == date(2016, 11, 30)
    assert result.fills["date"][0] == date(2016, 12, 1)
    assert result.scores.height == panel.in_universe[panel.dates >= np.datetime64("2016-11-30")].sum()
    assert (tmp_path / "out" / "models" / "ridge" / "2016-11-30" / "weights.npy").exists()


def test_the_saved_config_reproduces_the_run(market, tmp_path):
    first = small_run(save(market, tmp_path / "data"), models=["mlp"], seed=3)
    again = run(first.folder / "config.toml", overrides=["cache=elsewhere"])
    assert again.folder != first.folder
    assert again.metrics == first.metrics


def test_a_fee_retrains_nothing_but_a_label_or_the_data_does(market, tmp_path, fits):
    folder = save(market, tmp_path / "data")
    cheap, dear = small_run(folder), small_run(folder, costs={"commission_bp": 20})
    assert len(fits) == 3
    assert dear.metrics["models"]["ridge"]["spread_net"] < cheap.metrics["models"]["ridge"]["spread_net"]
    small_run(folder, label={"horizons": [3]})
    assert len(fits) == 6
    market.members.slice(1).write_csv(folder / "members.csv")
    small_run(folder)
    assert len(fits) == 9


def test_an_interrupted_run_resumes(fits, monkeypatch):
    monkeypatch.setenv("NUMBA_NUM_THREADS", "1")

    def interrupt(self, folder):
        if len(fits) == 2:
            raise KeyboardInterrupt
        original(self, folder)

    original = linear.Ridge.save
    monkeypatch.setattr(linear.Ridge, "save", interrupt)
    with pytest.raises(KeyboardInterrupt):
        small_run()
    resumed = small_run()
    assert fits[2] == fits[1] and len(fits) == 4
    assert_frame_equal(resumed.scores, small_run(cache="fresh").scores, check_exact=True)


def test_a_warm_start_changes_only_later_folds():
    cold, warm = (small_run(models=["mlp"], network={"warm_start": flag}).scores for flag in (False, True))
    same = (
        cold.with_columns(same=pl.col("score") == warm["score"])
        .group_by(pl.col("date") < date(2017, 2, 1))
        .agg(pl.mean("same"))
    )
    assert dict(same.rows()) == {True: 1, False: 0}


def test_external_scores_are_traded_whatever_their_order(tmp_path):
    own = small_run()
    signal = own.scores.select("date", "symbol", pl.col("score").round(2))
    stranger = pl.DataFrame({"date": [date(2017, 1, 3)], "symbol": ["999999.SH"], "score": [9.0]})
    runs = []
    for seed in (0, 1):
        pl.concat([signal, stranger]).sample(fraction=1, shuffle=True, seed=seed).write_csv(tmp_path / "signal.csv")
        runs.append(small_run(scores=tmp_path / "signal.csv", split={"test_start": None}))
    assert runs[0].metrics == runs[1].metrics and runs[0].metrics["headline"] == "external/top"
    assert_frame_equal(runs[0].scores.drop("model"), signal)
    stranger.write_csv(tmp_path / "signal.csv")
    with pytest.raises(InputError, match="no score is for a member"):
        small_run(scores=tmp_path / "signal.csv")


def test_a_users_model_plugs_in_and_is_shown_no_test_label():
    class FirstFactor:
        def fit(self, train, valid):
            self.sign = np.sign(np.nanmean(train.x[:, 0] * train.y))

        def predict(self, samples):
            assert np.isnan(samples.y).all() and samples.features.day[-1] == samples.day[-1]
            shown = {"x", "y", "by_horizon", "weight", "day", "stock", "features", "panel"}
            assert np.isnan(samples.by_horizon).all()
            assert samples.panel is None and set(vars(samples)) == shown
            return self.sign * samples.x[:, 0]

    result = small_run(predictors={"mine": FirstFactor}, models=["mine", "ridge", "ensemble"])
    assert result.metrics["headline"] == "mine/top"
    assert result.tables["ensemble"]["model"].unique().sort().to_list() == ["mine", "ridge"]


@pytest.mark.parametrize(
    ("tuning", "tried"),
    [
        ({"space": {"ridge": {"penalty": [0.001, 1.0, 1000.0]}}}, 3),
        (
            {
                "space": {"ridge": {"penalty": {"low": 0.001, "high": 10.0, "log": True}}},
                "method": "optuna",
                "trials": 4,
            },
            4,
        ),
    ],
)
def test_tuning_uses_its_best_variant_and_counts_them(tuning, tried):
    result = small_run(tuning=tuning | {"fold_days": 40})
    trials = result.tables["tuning"]
    assert trials.height == result.metrics["models"]["ridge"]["variants_tried"] == tried
    best = trials.filter("chosen")
    assert best["annual_excess"].item() == trials["annual_excess"].max() > trials["annual_excess"].min()
    assert_frame_equal(result.scores, small_run(ridge=json.loads(best["settings"].item())).scores)


def test_an_earlier_run_is_replaced_only_by_a_finished_one(tmp_path, monkeypatch):
    first = small_run(out=tmp_path / "out")
    (notes := tmp_path / "out" / "models" / "notes.txt").write_text("mine")
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(stages, "write_report", lambda folder: 1 / 0)
        small_run(out=tmp_path / "out", seed=1)
    assert json.loads((tmp_path / "out" / "metrics.json").read_text()) == first.metrics
    small_run(out=tmp_path / "out", models=["ic_blend"])
    assert sorted(path.name for path in notes.parent.iterdir()) == ["ic_blend", "notes.txt"]
    assert notes.read_text() == "mine"
    with pytest.raises(InputError, match="would be overwritten"):
        small_run(out=tmp_path / "out", scores=tmp_path / "out" / "scores.parquet")


@pytest.mark.parametrize("locked", ["report.pdf", "config.toml", "nav.parquet"])
def test_a_file_that_is_open_elsewhere_leaves_the_earlier_run_whole(monkeypatch, locked):
    folder, rename = small_run(out="run").folder, os.replace
    before = {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}

    def as_on_windows(source, target):
        if folder / locked in (Path(source), Path(target)):
            raise PermissionError(13, "Access is denied")
        rename(source, target)

    monkeypatch.setattr(os, "replace", as_on_windows)
    with pytest.raises(InputError, match=f"{locked} cannot be replaced"):
        small_run(out="run", costs={"commission_bp": 9})
    assert {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()} == before


def test_a_users_file_is_never_overwritten(tmp_path):
    (tmp_path / "config.toml").write_text("# mine")
    with pytest.raises(InputError, match="not part of a run"):
        small_run(out=tmp_path)


def test_pruning_spares_this_run_and_other_peoples_files(tmp_path):
    def write(folder):
        (folder / "payload").write_bytes(b"x" * 1000)

    old = Cache(tmp_path).entry("model", "a" * 32, write)
    (tmp_path / "holiday").mkdir()
    new = (cache := Cache(tmp_path)).entry("model", "b" * 32, write)
    cache.prune(1)
    assert old.exists()
    cache.prune(0)
    assert sorted(tmp_path.iterdir()) == [tmp_path / "holiday", new]


def test_a_monthly_signal_is_carried_in_held_to_the_end_and_its_losses_are_noted(panel, tmp_path):
    ends = [date(2016, 6, 30), date(2016, 7, 31), date(2016, 8, 31)]  # The second is a Sunday.
    symbols = [*panel.symbols, "609999.SH"]
    rows = [(end, symbol, float(n)) for end in ends for n, symbol in enumerate(symbols)]
    pl.DataFrame(rows, ["date", "symbol", "score"], orient="row").write_csv(tmp_path / "monthly.csv")
    result = small_run(scores=tmp_path / "monthly.csv", split={"test_start": date(2016, 7, 6)})
    assert result.weights["date"].unique().sort().to_list() == [date(2016, 7, 5), date(2016, 7, 29), date(2016, 8, 31)]
    assert result.nav["date"].max() == date(2016, 9, 30)
    assert "such as 609999.SH" in (result.folder / "run.json").read_text()


def test_the_test_ends_with_the_last_membership(market, tmp_path):
    members = market.members.with_columns(pl.col("end").fill_null(date(2017, 1, 31))).filter(
        pl.col("start") < date(2017, 1, 1)
    )
    assert small_run(save(MarketData(market.bars, members), tmp_path / "data")).nav["date"].max() == date(2017, 1, 31)


def test_tuning_leaves_a_models_own_graph_alone():
    result = small_run(models=["gat-none"], tuning={"space": {"network": {"graph": ["all", "industry"]}}})
    assert "tuning" not in result.tables


def test_rl_follows_its_rule_until_it_has_enough_history():
    result = small_run(allocators=["rl", "buffer"], rl={"start": "buffer", "min_t": -99, "history_days": 0})
    assert result.metrics["portfolios"]["ridge/rl"]["outcomes"] == {"folds": 3, "left_start": 2}
    rl, rule = (result.weights.filter(portfolio=f"ridge/{name}").drop("portfolio") for name in ("rl", "buffer"))
    assert_frame_equal(*(weights.filter(pl.col("date") < date(2017, 2, 1)) for weights in (rl, rule)))
    assert not rl.equals(rule)
    assert (result.folder / "models" / "ridge" / "rl" / "2017-02-01.safetensors").exists()


def test_the_scores_that_rl_learns_from_are_out_of_sample():
    gaps = []

    class Spy:
        def fit(self, train, valid):
            self.last_label = train.day[-1] + 1 + max(SMALL["label"]["horizons"])

        def predict(self, samples):
            gaps.append((samples.day[0], samples.day[0] - self.last_label))
            return samples.x[:, 0]

    small_run(predictors={"spy": Spy}, models=["spy"], allocators=["rl"], rl={"start": "top"})
    assert gaps[-1][0] < gaps[0][0] and {gap for _, gap in gaps} == {1}


def test_a_draw_keeps_the_warning_about_survivors(market, tmp_path):
    members = pl.concat([market.members, market.members.head(1).with_columns(symbol=pl.lit("600999.SH"))])
    result = small_run(save(MarketData(market.bars, members), tmp_path / "data"), draw_sectors=["sector 0-0"])
    about = (result.folder / "run.json").read_text()
    assert "1 members have no bars" in about and "No members.csv" not in about


def test_labels_use_the_fill_price():
    vwap, opening = (small_run(trading={"fill": fill}).scores for fill in ("vwap", "open"))
    assert_frame_equal(small_run(trading={"fill": "open"}, label={"price": "vwap"}).scores, vwap)
    assert not vwap.equals(opening)


def test_capacity_is_what_a_run_of_that_size_earns():
    small, large = (
        small_run(allocators=["optimizer"], trading={"capital": capital, "capacity_sizes": [1e9]})
        for capital in (1e6, 1e9)
    )
    row, figures = small.tables["capacity"].row(-1, named=True), large.metrics["portfolios"]["ridge/optimizer"]
    assert (row["annual_excess"], row["turnover"]) == (figures["annual_excess"], figures["turnover"])


def test_rl_keeps_its_policies_at_other_sizes_but_starts_from_a_rule_of_that_size():
    sizes = {"capital": 1e6, "capacity_sizes": [1e9]}
    result = small_run(allocators=["rl", "optimizer"], trading=sizes, rl={"min_t": 99})
    rl, rule = (result.metrics["portfolios"][f"ridge/{name}"] for name in ("rl", "optimizer"))
    assert rl["capacity"] == rule["capacity"] and rl["annual_excess_a_day_late"] == rule["annual_excess_a_day_late"]
    result = small_run(allocators=["rl", "optimizer"], trading=sizes, rl={"min_t": -99})
    assert result.metrics["portfolios"]["ridge/rl"]["capacity"][-1] != rule["capacity"][-1]


def test_a_short_history_trains_on_the_horizons_that_it_has_complete():
    seen = []

    class Spy:
        def fit(self, train, valid):
            seen.append((train.by_horizon.shape[1], train.day[-1], train.factors))

        def predict(self, samples):
            seen[-1] += (samples.day[0],)
            return samples.x[:, 0]

    early = {"test_start": date(2016, 3, 1), "test_end": date(2016, 5, 20)}
    small_run(predictors={"spy": Spy}, models=["spy"], split=early, label={"horizons": [5, 10, 20, 40]})
    assert [(horizons, scored - last) for horizons, last, _, scored in seen] == [(2, 12), (4, 42)]
    assert seen[0][2] == ["reversal", "surge", "against_sector"]
