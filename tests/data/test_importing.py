"""Importing again merges, and a failure changes nothing."""

import json
from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from polars.testing import assert_frame_equal

from resgat.data import InputError, import_files, read_bars, read_folder
from resgat.data.checks import check
from resgat.data.universes import memberships_of
from resgat.data.vendors.side_tables import merge_members
from tests.data import vendor_files as vendors
from tests.data.vendor_files import PRICES, by_ratio, returns, traded, true_bars, write
from tests.pipeline.test_cli import resgat

TRUE, APPLE = true_bars(), true_bars("AAPL", market="us")


def imported(folder, *tables, name="600000.csv"):
    for table in tables:
        import_files(write(folder / "in" / name, table), folder / "data")
    return read_bars(folder / "data")


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=12)
@given(cut=st.integers(2, 68), overlap=st.integers(0, 3), backwards=st.booleans())
@pytest.mark.slow
def test_an_update_equals_a_rebuild(tmp_path_factory, cut, overlap, backwards):
    parts = [vendors.tushare(TRUE[:cut]), vendors.tushare(TRUE[max(cut - overlap, 0) :])][:: -1 if backwards else 1]
    merged = imported(tmp_path_factory.mktemp("a"), *parts)
    assert_frame_equal(merged, imported(tmp_path_factory.mktemp("b"), vendors.tushare(TRUE)), rel_tol=1e-12)
    assert not merged["date"].is_in(TRUE["date"][vendors.HALT].implode()).any()


@pytest.mark.parametrize(
    "layout", [vendors.joinquant, vendors.wind, vendors.csmar, lambda bars: vendors.baostock(by_ratio(bars))]
)
def test_restated_adjustment_leaves_no_jump(tmp_path, layout):
    bars = imported(tmp_path, layout(TRUE[:22]), layout(TRUE[18:45]), layout(TRUE[44:]))
    assert_allclose(returns(bars), returns(traded(TRUE)), atol=1e-5)
    assert_allclose(bars["close"], traded(TRUE)["close"], rtol=2e-3)


@pytest.mark.parametrize("stored", [2, 4])
@pytest.mark.parametrize("symbol", [{}, {"symbol": pl.lit("AAPL")}])
def test_prices_that_a_split_has_restated_leave_the_stored_ones_and_a_return_of_0(tmp_path, stored, symbol):
    def flat(price, days):
        return APPLE[days].select("date", **symbol, **dict.fromkeys(PRICES, price), volume=1e6 / price)

    bars = imported(tmp_path, flat(100.0, slice(stored)), flat(50.0, slice(stored - 2, stored + 1)), name="AAPL.csv")
    assert bars["close"].to_list() == [100] * stored + [50] and not returns(bars).any()


def test_a_day_added_leaves_the_past_to_the_bit_and_casts_no_doubt_on_dividends(tmp_path):
    market = pl.concat(TRUE[:12].with_columns(symbol=pl.lit(f"{600000 + n}.SH")) for n in range(800))
    first, last = market.filter(pl.col("date") < TRUE["date"][11]), market.filter(date=TRUE["date"][11])
    before = imported(tmp_path, vendors.tushare(first))
    assert imported(tmp_path, vendors.tushare(last))[: before.height].equals(before)
    assert not read_folder(tmp_path / "data").notes


def test_years_without_an_ex_date_are_noted_once_for_all_the_files(tmp_path, monkeypatch):
    monkeypatch.setattr("resgat.data.vendors.files.BATCH_FILES", 2)
    days = pl.Series(np.busday_offset("2015-01-05", np.arange(800)))
    flat = pl.DataFrame({"date": days, **dict.fromkeys([*PRICES, "pre_close"], 10.0), "volume": 100.0})
    for n in range(5):
        write(tmp_path / "in" / f"60000{n}.csv", flat)
    (note,) = import_files(tmp_path / "in", tmp_path / "data").contents.notes
    assert "for years in 5 stocks, such as 600000.SH" in note


def twins(bars, count=3):
    return pl.concat(bars.with_columns(symbol=pl.lit(f"60000{n}.SH")) for n in range(count))


def test_a_folder_with_only_previous_closes_keeps_the_returns_of_stocks_left_out_of_an_update(tmp_path):
    write(tmp_path / "data" / "bars.csv", twins(TRUE[:-1].drop("adj_factor")))
    bars = imported(tmp_path, TRUE[-1:].drop("adj_factor"))
    assert_allclose(returns(bars.filter(symbol="600002.SH")), returns(traded(TRUE[:-1])), atol=1e-12)


@pytest.mark.parametrize("first", range(21, 27))
def test_a_short_adjusted_update_leaves_the_traded_prices(tmp_path, first):
    bars = imported(tmp_path, vendors.baostock(TRUE[:25]), vendors.baostock(by_ratio(TRUE[min(first, 24) : first + 6])))
    true = traded(TRUE[: first + 6])
    assert_allclose(returns(bars), returns(true), atol=1e-5)
    assert bars["close"][:25].equals(true["close"][:25])
    assert_allclose(bars["float_cap"], true["float_cap"], rtol=2e-3)


@pytest.mark.slow
def test_weekly_adjusted_updates_keep_every_return(tmp_path):
    at_the_low = pl.when(pl.int_range(pl.len()) % 3 == 0).then("low").otherwise("high") * pl.col("volume")
    true = TRUE.with_columns(amount=at_the_low)  # Which makes the recovered levels rough.
    windows = [true[:22], *(true[first : first + 7] for first in range(17, 64, 2))]
    bars = imported(tmp_path, *(vendors.baostock(by_ratio(window)) for window in windows))
    assert_allclose(returns(bars), returns(traded(TRUE)), atol=1e-5)


def test_each_days_factors_may_follow_its_bars(tmp_path):
    steady = TRUE.with_columns(
        pl.col(PRICES).first(), pl.col("amount").first(), pl.col("volume").first(), adj_factor=2.0
    )
    market = pl.concat([twins(steady, 4)[TRUE.height :], TRUE]).drop("pre_close")
    days = TRUE["date"][48:53]
    imported(tmp_path, market.filter(pl.col("date") < days[0]))
    imported(tmp_path, *(market.filter(date=day).drop("adj_factor") for day in days))
    assert "Dividends are lost" in " ".join(read_folder(tmp_path / "data").notes)
    bars = imported(tmp_path, *(market.filter(date=day).select("date", "symbol", "adj_factor") for day in days))
    assert_allclose(returns(bars.filter(symbol="600000.SH")), returns(traded(TRUE[:53])), atol=1e-12)
    assert not read_folder(tmp_path / "data").notes


def test_one_corrected_bar_restates_no_other(tmp_path):
    bare = APPLE[:20].select("date", "symbol", *PRICES, "volume")
    wrong = bare.with_columns(pl.col(PRICES) * pl.when(pl.int_range(pl.len()) == 9).then(1.03).otherwise(1))
    assert_frame_equal(imported(tmp_path, wrong, bare[9:10]), bare)


def test_a_small_update_does_not_shrink_a_remembered_note(tmp_path):
    bare = TRUE.drop("pre_close", "adj_factor")
    imported(tmp_path, twins(bare[:10]), bare[10:12])
    assert "32 bars of 3 stocks" in " ".join(read_folder(tmp_path / "data").notes)


def test_adjusted_prices_that_do_not_meet_are_refused(tmp_path):
    with pytest.raises(InputError, match="starting from a stored day"):
        imported(tmp_path, vendors.stooq(APPLE[:20]), vendors.stooq(APPLE[20:]))


def test_a_split_between_two_imports_is_not_booked_as_a_loss(tmp_path):
    bare = TRUE.drop("pre_close", "adj_factor")
    with pytest.raises(InputError, match="a split is unadjusted"):
        imported(tmp_path, bare[:25], bare[25:])


def test_a_corrected_bar_replaces_the_old_one(tmp_path):
    live = TRUE.with_columns(pl.when(pl.col("date") == TRUE["date"][-1]).then("low").otherwise("close").alias("close"))
    bars = imported(tmp_path, live, TRUE[-1:].drop("float_cap"))
    assert_frame_equal(bars, traded(TRUE)[bars.columns])
    assert "float_cap" in bars.columns


def test_a_failed_import_leaves_the_folder_as_it_was(tmp_path, monkeypatch):
    with pytest.raises(InputError):
        imported(tmp_path, vendors.tongdaxin(TRUE))
    assert not (tmp_path / "data").exists()
    imported(tmp_path, TRUE[:30])
    before = contents(tmp_path / "data")
    with pytest.raises(InputError):
        imported(tmp_path, TRUE.with_columns(close=-1.0))
    monkeypatch.setattr("os.fsync", lambda _: (_ for _ in ()).throw(OSError(28, "No space left on device")))
    with pytest.raises(OSError, match="No space"):
        imported(tmp_path, TRUE)
    assert contents(tmp_path / "data") == before


def test_a_folder_written_by_hand_keeps_its_files(tmp_path):
    mine = write(tmp_path / "data" / "bars.csv", TRUE[:30].with_columns(remark=pl.lit("mine"))).read_bytes()
    assert imported(tmp_path, TRUE[28:]).height == 67
    assert (tmp_path / "data" / "bars.csv.orig").read_bytes() == mine
    for edited in (False, True):
        import_files(write(tmp_path / "m.csv", b"symbol,start,end\n600000.SH,2021-03-01,\n"), tmp_path / "data")
        assert (tmp_path / "data" / "members.csv.orig").exists() == edited
        write(tmp_path / "data" / "members.csv", b"symbol,start,end\n600000.SH,2021-03-02,\n")
    manifest = json.loads((tmp_path / "data" / "data.json").read_bytes())
    assert manifest["format"] == 1 and manifest["sources"][0]["files"] == ["600000.csv"]
    write(tmp_path / "data" / "data.json", json.dumps(manifest | {"format": 99}).encode())
    with pytest.raises(InputError, match="later resgat"):
        read_bars(tmp_path / "data")


@pytest.mark.parametrize("together", [True, False])
def test_companion_tables(tmp_path, together):
    other, days = true_bars("000651.SZ", seed=1), TRUE["date"]
    both = pl.concat([TRUE, other]).with_columns(ts_code="symbol", trade_date=vendors.day("%Y%m%d"))
    tables = {
        "daily": vendors.tushare(both),
        "factors": both.select("ts_code", "trade_date", "adj_factor"),
        "basic": both.select("ts_code", "trade_date", "close", pe=9.0, circ_mv=pl.col("float_cap") / 1e4),
        "weights": pl.DataFrame(
            {
                "index_code": "399300.SZ",
                "con_code": ["600000.SH", "000651.SZ", "000651.SZ"],
                "trade_date": days[[0, 0, 40]],
            }
        ).with_columns(weight=100 / pl.len().over("trade_date")),
        "industries": pl.DataFrame({"updateDate": days[[10, 60]], "code": "sh.600000", "industry": ["银行", "J66"]}),
        "index": vendors.tushare(pl.concat([true_bars("000300.SH"), true_bars("000905.SH", seed=3)])),
    }
    files = [write(tmp_path / "in" / f"{name}.csv", table) for name, table in tables.items()]
    for paths in [files] if together else files:
        import_files(paths, tmp_path / "data", benchmark=None if together else "399300.SZ")
    data, expected = read_folder(tmp_path / "data"), traded(both).sort("date", "symbol")
    assert_frame_equal(data.bars[TRUE.columns], expected[TRUE.columns])
    assert data.members.rows() == [("000651.SZ", days[0], None), ("600000.SH", days[0], days[40] - timedelta(1))]
    assert data.bars.filter(symbol="600000.SH")["industry"].rle().to_list() == [
        {"len": 10, "value": None},
        {"len": 47, "value": "银行"},
        {"len": 10, "value": "J66"},
    ]
    assert data.benchmark["close"].equals(TRUE["close"].filter(TRUE["volume"] > 0))
    assert data.extras["index_weight"].drop_nulls().to_list() == [0.5, 0.5, 1.0, 0.0] and data.extras["pe"][0] == 9


def test_factors_on_ex_dates_only_hold_until_the_next(tmp_path):
    events = TRUE[[0, vendors.SPLIT_DAY, vendors.DIVIDEND_DAY]].select(
        code=pl.lit("sh.600000"), dividOperateDate="date", backAdjustFactor=pl.col("adj_factor") / 2
    )
    write(tmp_path / "in" / "factors.csv", events)
    write(tmp_path / "in" / "SH#600000.txt", vendors.tongdaxin(TRUE))
    assert_allclose(returns(read_bars(tmp_path / "in")), returns(traded(TRUE)), atol=1e-12)


def test_factors_that_end_early_hide_no_later_ex_date(tmp_path):
    write(tmp_path / "in" / "factors.csv", TRUE[:30].select("date", "symbol", "adj_factor"))
    write(tmp_path / "in" / "daily.csv", vendors.tushare(TRUE))
    assert_allclose(returns(read_bars(tmp_path / "in")), returns(traded(TRUE)), atol=1e-12)


@given(st.lists(st.sets(st.sampled_from("ABC"), min_size=1), min_size=2, max_size=8), st.data())
def test_lists_of_members_merge_in_any_order(lists, data):
    days = [date(2021, 1, 1) + timedelta(7 * n) for n in range(len(lists))]
    rows = pl.DataFrame(
        [(d, s) for d, names in zip(days, lists, strict=True) for s in names], ["date", "symbol"], orient="row"
    )
    cut = data.draw(st.sampled_from(days[1:]))
    parts = [rows.filter(pl.col("date") < cut), rows.filter(pl.col("date") >= cut)][
        :: data.draw(st.sampled_from([1, -1]))
    ]
    merged = merge_members(memberships_of(parts[0]), memberships_of(parts[1]), parts[1]["date"].max())
    for day, names in zip(days, lists, strict=True):
        assert {s for s, start, end in merged.rows() if start <= day + timedelta(3) <= (end or date.max)} == names


def test_a_backfill_that_meets_one_stored_day_follows_a_split(tmp_path):
    table = by_ratio(APPLE).select("date", *PRICES, "volume")
    bars = imported(tmp_path, table[40:], table[:41].with_columns(pl.col(PRICES) / 2), name="AAPL.csv")
    assert_allclose(returns(bars), returns(traded(APPLE)), atol=1e-6)


def test_corrections_reach_only_their_own_days(tmp_path):
    bare, last = APPLE[:20].select("date", "symbol", *PRICES, "volume"), pl.int_range(pl.len()) == 19
    bars = imported(tmp_path / "a", bare.with_columns(pl.col(PRICES) * pl.when(last).then(100).otherwise(1)), bare[19:])
    assert_frame_equal(bars, bare)
    typo = TRUE.with_columns(close=pl.when(pl.int_range(pl.len()) == 9).then("low").otherwise("close"))
    bars = imported(tmp_path / "b", vendors.tushare(typo), vendors.tushare(TRUE[9:10]))
    assert_allclose(returns(bars), returns(traded(TRUE)), atol=1e-12)


def test_downloads_with_different_anchors_are_chained_by_the_previous_close(tmp_path):
    for n, part in enumerate([TRUE[:22], TRUE[22:]]):
        write(tmp_path / "in" / f"{n}.csv", vendors.tushare(by_ratio(part)))
    assert_allclose(returns(read_bars(tmp_path / "in")), returns(traded(TRUE)), atol=1e-6)


def test_factors_reach_stored_bars_and_never_start_from_an_assumed_one(tmp_path):
    imported(tmp_path, TRUE[26:60].drop("pre_close", "adj_factor"))
    assert "Dividends are lost" in " ".join(read_folder(tmp_path / "data").notes)
    paths = [
        write(tmp_path / "f.csv", TRUE.select("date", "symbol", "adj_factor")),
        write(tmp_path / "b.csv", TRUE[60:]),
    ]
    assert_allclose(
        returns(import_files(paths, tmp_path / "data").contents.bars), returns(traded(TRUE[26:])), atol=1e-12
    )
    events = TRUE[[25, 50]].select(code=pl.lit("sh.600000"), dividOperateDate="date", backAdjustFactor="adj_factor")
    write(tmp_path / "late" / "factors.csv", events)
    write(tmp_path / "late" / "bars_raw.csv", vendors.baostock(TRUE))
    assert_allclose(returns(read_bars(tmp_path / "late")), returns(traded(TRUE)), atol=1e-12)


@pytest.mark.parametrize(
    ("first", "then", "message"),
    [
        (TRUE, b"ts_code,trade_date,suspend_type\n600000.SH,20210302,S\n", "may not be a list of members"),
        (TRUE, APPLE, "two markets"),
        (TRUE, vendors.tushare(TRUE.gather_every(5)), "a week or more apart"),
        (
            TRUE,
            vendors.tushare(by_ratio(TRUE)).join(
                vendors.tushare(TRUE).select("trade_date", adj_factor=traded(TRUE)["adj_factor"].reverse()),
                on="trade_date",
            ),
            "already adjusted",
        ),
        (b"date,close\n2021-03-01,5000\n", b"date,close\n2021-03-02,3500\n", "does not continue"),
        (TRUE, b"date,close\n2021-03-02,0\n", "no close above 0"),
        (TRUE, b"date,symbol,open,high,low,close,volume\n2021-03-02,000300,5000,5000,5000,5000,1\n", "an index's"),
    ],
)
def test_what_would_spoil_the_folder_is_refused(tmp_path, first, then, message):
    import_files(write(tmp_path / "first_file.csv", first), tmp_path / "data")
    with pytest.raises(InputError, match=message):
        import_files(write(tmp_path / "second_file.csv", then), tmp_path / "data")


def test_shenwans_levels_are_read_under_their_chinese_headers(tmp_path):
    bars = true_bars("600000.SH", 20, 0).with_columns(申万一级行业=pl.lit("银行"), 新版申万二级行业名称=480300)
    import_files(write(tmp_path / "bars.csv", bars), tmp_path / "data")
    stored = pl.read_parquet(tmp_path / "data" / "bars.parquet")
    assert stored.select("sector", "industry").unique().rows() == [("银行", "480300")]


def test_check_names_what_is_doubtful_and_what_is_impossible(tmp_path):
    bars = pl.concat(true_bars(f"6000{n:02}.SH", 520, n) for n in range(20)).filter(pl.col("date") != date(2021, 3, 9))
    jump = pl.when(pl.col("symbol") == "600001.SH", pl.col("date") > date(2022, 3, 1)).then(1.3).otherwise(1)
    write(tmp_path / "data" / "bars.parquet", bars.with_columns(pl.col(*PRICES, "amount") * jump))
    members = b"symbol,start,end\nsh.600001,2021-03-01,\n600099.SH,2021-03-01,\n"
    write(tmp_path / "data" / "members.csv", members + b"600098.SH,2015-01-05,2016-01-05\n")  # Gone before the bars.
    result = resgat("check", "--data", "data")
    expected = [
        "1 members have no bars",
        "Delisted ones",
        "No member ever leaves",
        "2021-03-09",
        "600001.SH on 2022-03-02",
    ]
    assert result.exit_code == 0 and [text for text in expected if text not in result.output] == []
    write(tmp_path / "data" / "bars.parquet", bars.with_columns(high=np.float64(1), float_cap=-1.0))
    assert len(check("data")[1]) == 3 and resgat("check", "--data", "data").exit_code == 1


def test_the_command_line(tmp_path):
    write(tmp_path / "in" / "a.csv", vendors.tushare(TRUE).rename({"close": "Last"}))
    assert "--column close=THEIRS" in resgat("import", "in", "--data", "data").stderr
    assert "67 bars of 1 stocks" in resgat("import", "in", "--data", "data", "--column", "close=Last").stdout
    assert "lies within" in resgat("import", ".", "--data", "data").stderr
