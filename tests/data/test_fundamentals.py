from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from resgat.data import InputError, MarketData, build_panel, import_files, read_folder
from resgat.data.checks import check
from resgat.data.fundamentals import AS_REPORTED, QUARTER, TTM, Fundamentals
from resgat.factors import FactorSettings, compute, compute_features
from resgat.factors.preprocessing import preprocess
from tests.build import bars_of, save, statements_of

A = "600000.SH"
ENDS = [date(year, month, day) for year in (2018, 2019, 2020) for month, day in ((3, 31), (6, 30), (9, 30), (12, 31))]


def slowly(rows, day, take, lag):
    known = {
        ENDS.index(period): value
        for period, announced, value in sorted(rows, key=lambda row: row[1])
        if announced < day
    }
    if not known:
        return np.nan
    latest = max(known)
    if (day - ENDS[latest]).days > (310 if {latest - 1, latest - 2} & {*known} else 490):
        return np.nan
    n = latest - lag

    def value(place):
        return known.get(place, np.nan)

    if take == QUARTER:
        return value(n) - (value(n - 1) if n % 4 else 0)
    return value(n) + value(n // 4 * 4 - 1) - value(n - 4) if take == TTM and n % 4 != 3 else value(n)


@given(
    st.dictionaries(
        st.tuples(st.sampled_from(ENDS), st.integers(1, 500)), st.integers(-99, 99), min_size=1, max_size=25
    ),
    st.sampled_from([AS_REPORTED, QUARTER, TTM]),
    st.integers(0, 5),
)
def test_values_are_those_of_reading_every_announcement_so_far(announced, take, lag):
    rows = [(period, period + timedelta(delay), float(value)) for (period, delay), value in announced.items()]
    table = pl.DataFrame(rows, ["period", "announced", "x"], orient="row").with_columns(symbol=pl.lit(A))
    days = np.arange("2018-01-01", "2023-01-01", 13, "datetime64[D]")
    found = Fundamentals.of(table, ["000001.SZ", A, "900000.SH"]).values("x", days, take, lag)
    assert_array_equal(found[:, 1], [slowly(rows, day, take, lag) for day in days.tolist()])
    assert np.isnan(found[:, [0, 2]]).all()


@pytest.fixture
def folder(tmp_path):
    return save(MarketData(bars_of({A: [10] * 90}, "2021-03-01")), tmp_path / "data")


def imported(folder, text, formula):
    (folder.parent / "new.csv").write_text(text, encoding="utf-8")
    import_files(folder.parent / "new.csv", folder)
    values = compute(folder, {"f": formula})
    return {
        str(day): value for day, value in values.filter(pl.col("f").ne_missing(pl.col("f").shift()))["date", "f"].rows()
    }


@pytest.mark.parametrize(
    "text",
    [
        "symbol,period,announced,net_profit_ytd\n600000,2020-12-31,2021-03-10,4e4\n",
        "ts_code,ann_date,f_ann_date,end_date,report_type,n_income,n_income_attr_p,update_flag\n"
        "600000.SH,20210305,20210310,20201231,1,5e4,4.4e4,1\n600000.SH,20210305,20210310,20201231,1,5e4,4e4,0\n"
        "600000.SH,20210305,20210310,20201231,2,1e4,1e4,0\n",
        "code,pubDate,statDate,roeAvg,netProfit,MBRevenue\nsh.600000,2021-03-10,2020-12-31,0.1,40000,\n",
        "S_INFO_WINDCODE,ANN_DT,REPORT_PERIOD,STATEMENT_TYPE,CRNCY_CODE,NET_PROFIT_EXCL_MIN_INT_INC\n"
        "600000.SH,20210310,20201231,408001000,CNY,39000\n600000.SH,20210310,20201231,408005000,CNY,40000\n"
        "600000.SH,20210310,20201231,408006000,CNY,7\n",
        "证券代码,证券简称,报告期,定期报告实际披露日期,归属母公司股东的净利润(万元)\n600000.SH,浦发银行,2020/12/31,2021/3/10,4\n",
    ],
)
def test_each_vendors_statements_count_from_the_session_after_their_announcement(folder, text):
    assert imported(folder, text, "net_profit_ttm") == {"2021-03-11": 40_000}


def test_the_newest_period_is_current_and_a_restatement_changes_only_its_own(folder):
    text = f"symbol,period,announced,roe\n{A},2021-03-31,2021-04-28,4\n{A},2020-12-31,2021-04-28,15\n"
    assert imported(folder, text, "roe") == {"2021-04-29": 4}
    restated = f"symbol,period,announced,roe\n{A},2020-12-31,2021-06-01,-20\n"
    assert imported(folder, restated, "roe") == {"2021-04-29": 4}
    assert imported(folder, restated, "lag_quarters(2 * roe, 1)") == {"2021-04-29": 30, "2021-06-02": -40}


def test_a_column_dated_by_quarter_ends_counts_from_its_announcement_or_is_refused(folder):
    rows = f"{A},2020-12-31,1\n{A},2021-03-31,2\n"
    with pytest.raises(InputError, match="all quarter ends"):
        imported(folder, "symbol,date,mine\n" + rows, "mine")
    (folder / "extras.csv").write_text("symbol,date,mine\n" + rows)
    with pytest.raises(InputError, match="all quarter ends"):
        compute(folder, {"f": "mine"})
    assert "dated_by_period" in [note.code for note in check(folder)[2]]
    dated = (
        f"symbol,date,mine,ann_date\n{A},2020-12-31,1,20210310\n{A},2021-03-31,2,20210428\n{A},2020-09-30,9,20210505\n"
    )
    (folder / "extras.csv").write_text(dated)
    by_hand = compute(folder, {"f": "mine"})
    (folder / "extras.csv").unlink()
    assert imported(folder, dated, "mine") == {"2021-03-11": 1, "2021-04-29": 2}
    assert compute(folder, {"f": "mine"}).equals(by_hand)


@pytest.mark.parametrize(
    ("text", "formula", "message"),
    [
        (f"symbol,period,announced,x\n{A},2021-03-31,2021-03-31,1\n", "x", "before its period is over"),
        (f"symbol,period,announced,x\n{A},2021-03-31,,1\n", "x", "announced is empty"),
        (f"ts_code,ann_date,end_date,report_type,x\n{A},20210428,20210331,2,1\n", "x", "single quarters"),
        (f"symbol,period,announced,x\n{A},2021-03-31,2021-04-28,1\n", "ttm(close)", "year-to-date item"),
        (f"symbol,period,announced,x\n{A},2021-03-31,2021-04-28,1\n", "lag_quarters(x / cap, 1)", "or arithmetic"),
        (f"symbol,period,announced,x\n{A},2021-03-31,2021-04-28,1\n", "lag_quarters(x, -1)", "whole number"),
    ],
)
def test_what_cannot_be_dated_or_lagged_is_refused(folder, text, formula, message):
    with pytest.raises(InputError, match=message):
        imported(folder, text, formula)


def test_the_reaction_to_a_report_stands_until_the_next(tmp_path):
    save(MarketData(bars_of({A: [10, 10, 10, 10, (11, 11), 11, 11, 11, (9.9, 9.9), 9.9]})), tmp_path / "data")
    text = f"symbol,period,announced,x\n{A},2020-06-30,2021-03-01,0\n"
    text += f"{A},2020-09-30,2021-03-04,1\n{A},2020-12-31,2021-03-10,2\n"
    formula = "last_when(days_since_report < delay(days_since_report, 1), returns, 60)"
    assert imported(tmp_path / "data", text, formula) == pytest.approx({"2021-03-05": 0.1, "2021-03-11": -0.1})


def test_the_shipped_set_joins_with_the_items_that_the_data_has(market, panel, tmp_path):
    def names(data):
        return compute_features(build_panel(data), FactorSettings(sets=["fundamental"], formulas={"c": "close"})).names

    whole = statements_of(market)
    assert names(market) == ["c"] and len(names(market.with_table("fundamentals", whole))) == 25
    assert (
        "book_yield" not in (some := names(market.with_table("fundamentals", whole.drop("equity"))))
        and "net_margin" in some
    )
    assert read_folder(save(market.with_table("fundamentals", whole), tmp_path / "data")).fundamentals.equals(whole)


def test_a_stock_without_statements_takes_all_its_values_from_one_other_and_keeps_to_it(market):
    statements = statements_of(market)
    absent = market.members["symbol"][0]
    panel = build_panel(market.with_table("fundamentals", statements.filter(pl.col("symbol") != absent)))
    settings = FactorSettings(sets=[], formulas={"a": "equity", "b": "revenue_ttm", "c": "close"})
    features = preprocess(compute_features(panel, settings, range(100, 103)), panel, [])
    lenders = set()
    for rows in features.days:
        values, stocks = features.values[rows], features.stock[rows]
        own = values[stocks == panel.symbols.index(absent)][0]
        lenders |= set(stocks[(values[:, :2] == own[:2]).all(axis=1) & (values[:, 2] != own[2])])
    assert len(lenders) == 1
    kept = preprocess(compute_features(panel, settings.changed(missing="keep"), range(100, 103)), panel, [])
    assert_allclose(kept.values[kept.stock == panel.symbols.index(absent), :2], 0)
