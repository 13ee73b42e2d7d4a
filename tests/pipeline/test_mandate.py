"""Universes, official weights, screens and the restricted list, through whole runs."""

import json
from dataclasses import replace
from datetime import date
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from polars.testing import assert_frame_equal

from resgat.data import InputError, SimulationSettings, import_files, read_folder, simulate
from resgat.data.checks import check
from resgat.models import linear
from resgat.pipeline.config.loading import _merge
from tests.build import save, statements_of
from tests.pipeline.small import small_run
from tests.pipeline.test_nightly import FRIDAY, MONDAY, QUIET, issued, night

pytestmark = pytest.mark.usefixtures("_no_pdf")
EVERY = ["optimizer", "rl", "top", "buffer", "dropout", "equal"]
LAST = date(2017, 1, 16)


@pytest.fixture
def mandate(market):
    """`large` has weights at each month's first close, and `small` is a list of the other stocks but five."""
    symbols = market.bars["symbol"].unique().sort()
    firsts = market.bars.filter(pl.col("date") == pl.col("date").min().over(pl.col("date").dt.month_start()))
    weight = pl.col("total_cap").sqrt()
    large = firsts.filter(pl.col("symbol").is_in(symbols[:20].implode())).select(
        "date", "symbol", weight=weight / weight.sum().over("date")
    )
    small = pl.DataFrame({"symbol": symbols[20:35], "start": date(2016, 1, 4), "end": None}, market.members.schema)
    return replace(market, members=None, universes={"large": large, "small": small}, fundamentals=statements_of(market))


def test_the_benchmark_is_its_weights_left_to_drift_and_a_second_one_retrains_nothing(mandate, panel, monkeypatch):
    folder = save(mandate, Path("data"))
    run = small_run(
        folder, universe={"benchmark": "large"}, allocators=["optimizer"], factors={"sets": ["fundamental"]}
    )
    nav = dict(run.nav.filter(portfolio="ridge/optimizer").select("date", "universe").rows())
    first, last = (panel.dates.tolist().index(day) for day in (date(2017, 1, 2), date(2017, 2, 1)))
    level = panel.last_close * panel.adjustment
    listed = mandate.universes["large"].filter(date=date(2017, 1, 2))
    stocks = [panel.symbols.index(symbol) for symbol in listed["symbol"]]
    assert nav[date(2017, 2, 1)] / nav[date(2017, 1, 2)] == pytest.approx(
        listed["weight"].to_numpy() @ (level[last] / level[first])[stocks]
    )
    about = json.loads((run.folder / "run.json").read_bytes())
    assert (about["benchmark"], about["weighting"], about["trained_on"]) == ("large", "official", ["large", "small"])
    assert set(run.fills["symbol"]) <= set(mandate.universes["large"]["symbol"]) and about["factors"] == 27

    monkeypatch.setattr(linear.Ridge, "fit", None)
    other = small_run(folder, universe={"benchmark": "small"}, factors={"sets": ["fundamental"]})
    assert set(other.scores["symbol"]) <= set(mandate.universes["small"]["symbol"])


def test_value_and_growth_are_styles_once_there_are_statements(market):
    run = small_run(
        save(market.with_table("fundamentals", statements_of(market)), Path("data")), allocators=["optimizer"]
    )
    exposures = run.tables["exposures"]
    assert {"value", "growth"} <= set(exposures["name"]) and exposures.filter(name="value")["exposure"].abs().max() > 0


@pytest.mark.parametrize("share", [0.0, 0.1])
def test_the_optimizer_buys_outside_the_benchmark_up_to_its_share(mandate, share):
    eager = {
        "max_outside": share,
        "max_active_weight": 0.1,
        "prior_ic": 0.5,
        "max_industry": 0.2,
        "max_tracking_error": 0.3,
    }
    universe = {"benchmark": "large", "trade": ["large", "small"]}
    run = small_run(
        save(mandate, Path("data")),
        universe=universe,
        allocators=["optimizer"],
        optimizer=eager,
        trading={"capital": 1e7},
    )
    outside = pl.col("weight").filter(pl.col("symbol").is_in(mandate.universes["small"]["symbol"].implode())).sum()
    assert run.weights.filter(portfolio="ridge/optimizer").group_by("date").agg(outside)[
        "weight"
    ].median() == pytest.approx(share, abs=0.005)


def test_no_allocator_buys_what_is_excluded_or_screened_and_a_banned_holding_is_sold(market):
    folder, options = save(market, Path("data")), {"allocators": EVERY, "rl": {"min_t": -99}, "dropout": {"count": 10}}
    free = small_run(folder, universe={"buy_st": True, "min_listed_days": 0}, **options)
    banned = free.tables["holdings"].filter(portfolio="ridge/optimizer", date=LAST)["symbol"][:5]
    Path("banned.csv").write_text(
        "证券代码,start\n" + "".join(f"{symbol[:6]},{LAST}\n" for symbol in banned), encoding="gbk"
    )
    run = small_run(folder, universe={"exclude": "banned.csv", "screen": "volume < adv20"}, **options)

    mean = (pl.col("volume") / pl.col("adj_factor")).rolling_mean(20)
    gapless = (pl.col("date") - pl.col("date").shift(20)).dt.total_days() == 28
    heavy = ((pl.col("volume") / pl.col("adj_factor") > mean * 1.001) & gapless).shift().over("symbol")
    facts = market.bars.select("date", "symbol", "is_st", heavy=heavy)
    reasons = {
        "banned": pl.col("symbol").is_in(banned.implode()) & (pl.col("date") >= LAST),
        "screened": pl.col("heavy"),
    }
    for result, buys_them in ((free, True), (run, False)):
        buys = result.fills.filter(pl.col("shares") > 0).join(facts, on=["date", "symbol"])
        assert set(buys["portfolio"]) == {f"ridge/{name}" for name in EVERY}
        assert all(bool(buys.filter(reason).height) == buys_them for reason in reasons.values())
    assert (
        run.tables["holdings"]
        .filter(pl.col("date") > date(2017, 3, 15), pl.col("symbol").is_in(banned.implode()))
        .is_empty()
    )


def test_st_new_and_delisting_stocks_are_not_bought_by_default(market):
    st, new, leaving = market.members.filter(pl.col("end").is_null())["symbol"][:3]
    symbol, later = pl.col("symbol"), pl.col("date") >= date(2016, 11, 1)
    name = (
        pl.when(later, symbol == st)
        .then(pl.lit("*ST甲"))
        .when(later, symbol == leaving)
        .then(pl.lit("退市乙"))
        .otherwise(pl.lit("丙"))
    )
    bars = market.bars.drop("is_st").filter(later | (symbol != new)).with_columns(name=name)
    fills = small_run(save(replace(market, bars=bars), Path("data")), allocators=["equal"]).fills
    assert not {st, leaving} & set(fills["symbol"])
    assert fills.filter(symbol=new)["date"][0] >= np.busday_offset("2016-11-01", 60).item()


def test_nights_follow_the_mandate_and_a_ban_from_tomorrow_stops_tonights_order(mandate, monkeypatch):
    monkeypatch.setattr(
        "resgat.pipeline.nightly.issuing.write_nightly_report", lambda folder, _: (folder / "report.pdf").touch()
    )
    monkeypatch.setattr("resgat.pipeline.nightly.window.MARGIN_DAYS", 20)
    monkeypatch.setattr("resgat.backtest.risk.WINDOW", 60)
    folder = save(mandate, Path("data"))
    Path("banned.csv").write_text("symbol,start\n")
    universe = {
        "benchmark": "large",
        "trade": ["large", "small"],
        "exclude": "banned.csv",
        "screen": "listed_days > 300",
    }
    changes = {
        "universe": universe,
        "allocators": ["optimizer"],
        "factors": {"formulas": {"yield": "net_profit_ttm / cap"}},
    }
    for day in (date(2017, 2, 27), date(2017, 3, 1), date(2017, 3, 2), FRIDAY):
        night(day, **changes)
    weights = small_run(folder, **_merge(QUIET, changes)).weights.filter(portfolio="ridge/optimizer")
    assert_frame_equal(
        issued("weights"), weights.filter(pl.col("date").is_between(date(2017, 2, 27), FRIDAY)), check_exact=True
    )
    wanted = pl.read_csv(night(FRIDAY, cash=1e7, **changes).folder / "orders.csv")["symbol"][0]
    Path("banned.csv").write_text(f"symbol,start\n{wanted},{MONDAY}\n")
    result = night(FRIDAY, cash=1e7, **changes)
    assert wanted not in pl.read_csv(result.folder / "orders.csv")["symbol"]
    assert pl.read_csv(result.folder / "blocked.csv").filter(symbol=wanted)["reason"].item() == "restricted"


def test_later_statements_weights_and_members_change_nothing_before_them(mandate):
    large, small, statements = mandate.universes["large"], mandate.universes["small"], mandate.fundamentals
    last = date(2017, 2, 1)  # A list of that date is known only from the next day.
    changed = replace(
        mandate,
        fundamentals=statements.with_columns(
            pl.col("equity", "net_profit_ytd") * pl.when(pl.col("announced") >= last).then(-3).otherwise(1)
        ),
        universes={
            "large": large.with_columns(
                pl.when(pl.col("date") >= last).then(pl.col("weight").reverse().over("date")).otherwise("weight")
            ),
            "small": small.with_columns(end=pl.when(pl.int_range(pl.len()) < 7).then(last)),
        },
    )
    options = {"universe": {"benchmark": "large", "trade": ["large", "small"]}, "factors": {"sets": ["fundamental"]}}
    first, second = (
        small_run(save(data, Path(name)), allocators=["optimizer"], **options)
        for name, data in (("a", mandate), ("b", changed))
    )
    for table in ("scores", "weights", "fills", "nav"):
        assert_frame_equal(
            *(run.tables[table].filter(pl.col("date") <= last) for run in (first, second)), check_exact=True
        )
        assert not first.tables[table].equals(second.tables[table])


def test_models_gain_nothing_where_only_the_failing_stocks_lack_statements():
    market = simulate(SimulationSettings(stocks=150, days=560, own_signal=0, neighbour_signal=0)).data
    failing = pl.col("symbol").hash(1) % 5 == 0
    # Each fails in its last 130 days, at a different time: so only the lack of statements could tell which will.
    end = pl.lit(date(2016, 8, 1)) + pl.duration(days=pl.col("symbol").hash(2) % 700)
    left = (end - pl.col("date")).dt.total_days()
    fall = pl.when(failing).then(0.994 ** (180 - left).clip(0)).otherwise(1.0)
    bars = (
        market.bars.filter(~failing | left.is_between(0, 200))
        .with_columns(pl.col("open", "high", "low", "close", "amount") * fall)
        .drop("pre_close")
    )
    data = replace(market, bars=bars, members=None, fundamentals=statements_of(market).filter(~failing))
    folder, models = save(data, Path("data")), ["lightgbm", "resgat"]
    assert {"gaps_predict_delisting", "gaps_predict_returns"} <= {note.code for note in check(folder)[2]}

    def percentiles(missing):
        factors = {
            "sets": [],
            "formulas": {"reversal": "volume / adv5", "against_sector": "volume / adv10"},
            "missing": missing,
        }
        factors["formulas"] |= {"book": "rank(equity / revenue_ttm)", "margin": "rank(net_profit_ttm / revenue_ttm)"}
        options = {
            "lightgbm": {"rounds": 100, "min_leaf_rows": 20, "feature_share": 1},
            "network": {"epochs": 15, "learning_rate": 0.01},
        }
        split = {"test_start": date(2017, 6, 1), "retrain_months": 12}
        scores = small_run(
            folder,
            models=models,
            factors=factors,
            split=split,
            label={"horizons": [20], "neutralise": []},
            report={"explain_days": 0},
            **options,
        ).scores
        ranked = scores.with_columns((pl.col("score").rank() / pl.len()).over("date", "model"))
        unseen = ranked.filter(failing, end > date(2017, 6, 1) + pl.duration(days=200))
        return [unseen.filter(model=model)["score"].mean() for model in models]

    assert max(percentiles("keep")) < 0.2
    assert_allclose(percentiles("borrow"), 0.5, atol=0.17)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (pl.col("weight") * 100, "add up to 100, so they are in percent"),
        (pl.col("weight") * 0.7, "add up to 0.7, not to 1"),
        (pl.col("weight") - 0.05, "weight is negative"),
    ],
)
def test_bad_weights_are_refused_for_their_cause(mandate, change, message):
    with pytest.raises(InputError, match=message):
        read_folder(
            save(mandate.with_table("universes/large", mandate.universes["large"].with_columns(change)), Path("data"))
        )


def test_an_unknown_universe_a_hindsight_one_and_a_benchmark_that_begins_late_are_refused(mandate, market):
    with pytest.raises(InputError, match=r"no universe 'larg'\. Did you mean 'large'"):
        small_run(save(mandate, Path("data")), universe={"benchmark": "larg"})
    late = mandate.with_table("universes/small", mandate.universes["small"].with_columns(start=LAST))
    with pytest.raises(InputError, match="The benchmark 'small' has no stocks from 2016-11-30"):
        small_run(save(late, Path("late")), universe={"benchmark": "small"})
    symbols = market.bars["symbol"].unique().sort()
    starts = pl.Series([date(2016, 1, 4)] * 30 + [LAST] * 10)
    members = pl.DataFrame({"symbol": symbols, "start": starts, "end": None}, market.members.schema)
    with pytest.raises(InputError, match="taking them all is hindsight"):
        small_run(save(replace(market, members=members), Path("index")), universe={"train": ["all"]})


def test_a_list_goes_into_the_universe_that_is_named_and_replaces_no_other(mandate):
    folder = save(replace(mandate, members=mandate.universes["small"], universes={}), Path("data"))
    mandate.universes["large"].with_columns(pl.col("weight") * 100).write_csv("weights.csv")
    with pytest.raises(InputError, match="Give it a name of its own with --as"):
        import_files("weights.csv", folder)
    assert "in percent" in " ".join(import_files("weights.csv", folder, as_universe="large").contents.notes)
    data = read_folder(folder)
    assert_frame_equal(data.universes["large"], mandate.universes["large"])
    assert_frame_equal(data.members, mandate.universes["small"])
    with pytest.raises(InputError, match="cannot be named"):
        import_files("weights.csv", folder, as_universe="../x")
