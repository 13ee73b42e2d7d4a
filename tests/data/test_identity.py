"""A company is one column of the panel, whatever its codes, and a holding that is bought out is paid."""

from datetime import date

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

from resgat.backtest.loop import trade
from resgat.data import InputError, build_panel, read_folder
from resgat.data.actions import ex_rights
from tests.build import Scripted, bars_of, exchange_of
from tests.data.vendor_files import returns, traded, true_bars, write

TRUE = traded(true_bars("835123.BJ"))
OTHER = traded(true_bars(seed=1))
HEADER = "date,symbol,action,ratio,cash,new_symbol\n"


def folder_of(tmp_path, *bars, actions="", members=""):
    write(tmp_path / "data" / "bars.csv", pl.concat(bars, how="diagonal"))
    for name, text in {"actions": actions and HEADER + actions, "members": members}.items():
        if text:
            write(tmp_path / "data" / f"{name}.csv", text.encode())
    return read_folder(tmp_path / "data")


def holding(data, symbol, weight=0.5, **terms):
    panel = build_panel(data)
    exchange = exchange_of(panel, write_down_days=3, **terms)
    return trade(exchange, np.zeros(panel.close.shape), Scripted(panel, {0: {symbol: weight}}))


def under(bars, symbol):
    return bars.with_columns(symbol=pl.lit(symbol))


@pytest.mark.parametrize("day", [20, 25])
def test_a_beijing_stock_goes_on_under_its_920_code(tmp_path, day):
    new = under(TRUE[day:], "920123.BJ").with_columns(pl.col("adj_factor") / 7)
    split = "" if day == 20 else f"{TRUE['date'][day]},835123.BJ,code_change,,,920123.BJ\n"
    data = folder_of(tmp_path, TRUE[:day], new, OTHER, actions=split, members="symbol,start,end\n835123,2021-03-01,\n")
    assert_allclose(returns(data.bars.filter(symbol="920123.BJ")), returns(TRUE), atol=1e-12)
    panel = build_panel(data)
    assert panel.renamed == {"835123.BJ": "920123.BJ"} and panel.member[:, 1].all()
    assert panel.locate(TRUE[:1].select("date", "symbol"))[2].tolist() == [1]


def test_a_listing_at_a_delisted_stocks_last_price_is_another_company(tmp_path):
    data = folder_of(tmp_path, under(TRUE[:20], "600001.SH"), under(TRUE[20:], "601001.SH"))
    assert not data.aliases


def test_a_history_under_two_codes_counts_once(tmp_path):
    data = folder_of(tmp_path, under(TRUE[:40], "000022.SZ"), under(TRUE, "001872.SZ"), OTHER)
    assert data.bars["symbol"].unique_counts().to_list() == [67, 67] and data.notes[0].code == "codes_joined"


@pytest.mark.parametrize(
    ("names", "silence", "companies"), [("AB", 40, 2), ("AA", 280, 1), (None, 280, 2), (None, 40, 1)]
)
def test_a_reused_ticker_is_a_new_company(tmp_path, names, silence, companies):
    first, second = ({"close": price} | ({"name": names[n]} if names else {}) for n, price in enumerate([2.0, 40.0]))
    data = folder_of(
        tmp_path, bars_of({"ZZZ": [first] * 5 + [None] * silence + [second] * 3, "A": [1] * (silence + 8)})
    )
    assert data.bars["symbol"].n_unique() == 1 + companies
    if companies == 2:
        assert holding(data, "ZZZ~2021-03-05").nav[-1] == pytest.approx(0.5)


def test_a_ticker_that_is_taken_over_leaves_its_first_owner_apart(tmp_path):
    bars = bars_of({"FB": [10, 11, 12], "META": [3, 3, None, 13, 14]})
    data = folder_of(tmp_path, bars, actions="2021-03-04,FB,code change,,,META\n")
    assert data.bars.filter(symbol="META")["close"].to_list() == [10, 11, 12, 13, 14]
    assert data.bars.filter(symbol="META~2021-03-02").height == 2


@pytest.mark.parametrize("weight", [0.5, -0.5])
@pytest.mark.parametrize("terms", ["cash_out,,13,", "swap,0.5,3,B"])
def test_a_holding_that_is_bought_out_is_paid(tmp_path, terms, weight):
    bars = bars_of({"A": [10, 10, 10], "B": [30] * 7 + [20, 25, 25]})
    portfolio = holding(folder_of(tmp_path, bars, actions=f"2021-03-10,A,{terms}\n"), "A", weight)
    assert portfolio.nav[-1] == pytest.approx(1 + 0.3 * weight)
    assert portfolio.statements()["fills"]["date"].to_list() == [date(2021, 3, 2), date(2021, 3, 10)]
    assert portfolio.exchange.panel.returns[7, 0] == pytest.approx(0.3)


def test_a_buy_out_costs_nothing(tmp_path):
    data = folder_of(tmp_path, bars_of({"A": [10] * 3, "B": [9] * 5}), actions="2021-03-04,A,cash_out,,10,\n")
    nav = holding(data, "A", costs={}).nav
    assert nav[2] < 1 and nav[-1] == pytest.approx(nav[2], abs=1e-12)


def test_announced_ex_dates_may_lie_ahead(tmp_path):
    actions = "2021-04-01,A,dividend,,0.5,\n2021-04-01,A,split,1.3,,\n"
    panel = build_panel(folder_of(tmp_path, bars_of({"A": [10], "B": [9]}), actions=actions))
    assert np.array(ex_rights(panel.actions, panel.symbols, date(2021, 4, 1))).tolist() == [[1.3, 1], [0.5, 0], [1, 0]]


@pytest.mark.parametrize(
    ("row", "message"),
    [("A,merger,,,", "must be one of"), ("A,swap,2,,", "needs new_symbol"), ("A,split,0,,", "above 0")],
)
def test_an_action_that_cannot_be_applied_is_refused(tmp_path, row, message):
    with pytest.raises(InputError, match=message):
        folder_of(tmp_path, OTHER, actions=f"2021-03-04,{row}\n")
