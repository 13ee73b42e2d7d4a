"""A few days of ledger for each rule, worked out on paper. Accounts start with 100,000 and no costs unless given."""

from datetime import date

import numpy as np
import polars as pl
import pytest
from pytest import approx

from resgat.backtest.loop import trade
from resgat.data import InputError
from tests.build import FREE, Scripted, exchange_of, panel_of, traded

A, B, CHINEXT, STAR, BEIJING = "600000.SH", "600001.SH", "300001.SZ", "688001.SH", "920001.BJ"


def rows(portfolio, table, *columns):
    return portfolio.statements()[table].select(columns).rows()


def test_an_order_is_sized_at_the_close_and_filled_at_the_next_open():
    portfolio = traded({A: [10, (10.5, 11), 11]}, {0: {A: 0.5}})
    assert rows(portfolio, "fills", "date", "shares", "price") == [(date(2021, 3, 2), 5000, 10.5)]
    assert portfolio.track.value == approx([100_000, 102_500, 102_500])


@pytest.mark.parametrize(("fill", "price"), [("open", 10.1), ("vwap", 10.2), ("close", 10.4), ("same_close", 10)])
def test_each_fill_price(fill, price):
    second = {"open": 10.1, "close": 10.4, "volume": 1e6, "amount": 1.02e7}
    assert rows(traded({A: [10, second]}, {0: {A: 0.5}}, fill=fill), "fills", "price") == [(approx(price),)]


@pytest.mark.parametrize(("start", "duty", "transfer"), [("2021-03-01", 49.975, 0.2), ("2023-09-04", 24.9875, 0.1)])
def test_default_costs_of_a_round_trip(start, duty, transfer):
    # 5,000 shares bought at 10.005 for 50,025 and sold at 9.995 for 49,975.
    portfolio = traded({A: [10, 10, 10]}, {0: {A: 0.5}, 1: {}}, start, costs={"impact": 0})
    fees = 15.0075 + 5.0025 * transfer, 14.9925 + 4.9975 * transfer + duty
    assert rows(portfolio, "fills", "shares", "price", "fees") == [
        approx((5000, 10.005, fees[0])),
        approx((-5000, 9.995, fees[1])),
    ]
    assert portfolio.track.value[-1] == approx(100_000 - 50 - sum(fees))
    assert portfolio.track.costs.sum(axis=0) == approx([30, duty + 10 * transfer, 50, 0, 0, 0])


def test_the_minimum_commission_is_five_yuan_and_none_in_the_us():
    costs = {"slippage_bp": 0, "duties": False}
    assert rows(traded({A: [10, 10]}, {0: {A: 0.01}}, costs=costs), "fills", "fees") == [(5,)]
    assert rows(traded({"IBM": [10, 10]}, {0: {"IBM": 0.01}}, costs=costs), "fills", "fees") == [approx((0.3,))]


@pytest.mark.parametrize(
    ("symbol", "wanted", "bought"),
    [
        (A, 299, 200),
        (A, 99, 0),
        (STAR, 199, 0),
        (STAR, 201, 201),
        (BEIJING, 99, 0),
        (BEIJING, 101, 101),
        ("IBM", 7.9, 7),
    ],
)
def test_lots(symbol, wanted, bought):
    assert traded({symbol: [10, 10]}, {0: {symbol: wanted / 10_000}}).details()["shares"][1, 0] == bought


def test_an_order_at_the_open_is_judged_by_the_open():
    stocks = {A: [10, 10, 11], B: [10, 10, (10, 11)], CHINEXT: [10, 10, 11]}
    buying = traded(stocks, {1: dict.fromkeys(stocks, 0.1)})
    assert rows(buying, "fills", "symbol") == [(CHINEXT,), (B,)]
    assert rows(buying, "blocked", "symbol", "ordered", "filled", "reason") == [(A, 1000, 0, "limit_up")]
    assert rows(traded(stocks, {0: {A: 0.1}, 1: {}}), "fills", "shares", "price") == [(1000, 10), (-1000, 11)]


def test_at_the_lower_limit_a_stock_is_bought_but_not_sold():
    assert rows(traded({A: [10, 9]}, {0: {A: 0.1}}), "fills", "shares") == [(1000,)]
    portfolio = traded({A: [10, 10, (9, 9.5), 9.4]}, {0: {A: 0.1}, 1: {}, 2: {}})
    assert rows(portfolio, "blocked", "reason") == [("limit_down",)]
    assert portfolio.details()["shares"][:, 0].tolist() == [0, 1000, 1000, 0]


@pytest.mark.parametrize(
    ("days", "blocked"),
    [
        ([{"close": 10, "is_st": True}, {"close": 10.5, "is_st": True}], True),
        ([{"close": 10, "name": "*ST康美"}, {"close": 10.5, "name": "*ST康美"}], True),
        ([10, 10.5], False),
        ([10.05, 11.06], True),
        ([10.05, 11.05], False),
        ([20, {"close": 11, "adj_factor": 2.0}], True),
        ([10, 13], False),
    ],
)
def test_where_the_upper_limit_is(days, blocked):
    assert rows(traded({A: days}, {0: {A: 0.1}}), "blocked", "reason") == [("limit_up",)] * blocked


def test_a_new_listing_has_no_limit_for_five_days():
    stocks = {A: [1] * 7, STAR: [None, 10, 10, 10, 10, 12, 14.4]}
    assert rows(traded(stocks, {4: {STAR: 0.1}, 5: {STAR: 0.5}}), "blocked", "date") == [(date(2021, 3, 9),)]


def test_slippage_stops_at_the_limit():
    portfolio = traded({A: [100, 109.99]}, {0: {A: 0.5}}, costs=FREE | {"slippage_bp": 5})
    assert rows(portfolio, "fills", "price") == [(110,)]


def test_a_sale_pays_for_a_purchase_at_once_and_shares_sell_the_next_day():
    portfolio = traded({A: [10] * 3, B: [20] * 3}, {0: {B: 1}, 1: {A: 1}})
    assert portfolio.details()["shares"].tolist() == [[0, 0], [0, 5000], [10_000, 0]]


def test_a_blocked_sale_frees_no_cash():
    portfolio = traded({A: [10] * 3, B: [20, 20, None]}, {0: {B: 0.8}, 1: {A: 1}})
    assert rows(portfolio, "blocked", "symbol", "filled", "reason") == [(A, 2000, "cash"), (B, 0, "suspended")]


def test_a_gap_up_cuts_purchases_in_proportion():
    # 10,000 shares at 10.50 would cost 105,000. 20/21 of each order is 5,714 and 3,809, and 250 stays over.
    portfolio = traded({A: [10, 10.5], B: [10, 10.5]}, {0: {A: 0.6, B: 0.4}})
    assert rows(portfolio, "fills", "shares") == [(5700,), (3800,)]
    assert portfolio.track.cash[-1] == approx(250)


def test_short_of_cash_orders_of_one_lot_are_not_all_lost():
    stocks = {f"60000{n}.SH": [250, 251] for n in range(4)}
    assert rows(traded(stocks, {0: dict.fromkeys(stocks, 0.25)}), "fills", "shares") == [(100,)] * 3


def test_a_lower_target_never_buys_and_an_odd_holding_sells_whole():
    assert rows(traded({A: [10, 10, 10]}, {0: {A: 0.5}, 1: {A: 0.49}}), "fills", "shares") == [(5000,), (-100,)]
    assert rows(traded({A: [100, 100, 100]}, {0: {A: 0.5}, 1: {A: 0.49}}), "fills", "shares") == [(500,)]
    bonus = {"close": 10, "adj_factor": 1.5}
    assert rows(traded({A: [15, 15, bonus, bonus]}, {0: {A: 0.015}, 2: {}}), "fills", "shares") == [(100,), (-150,)]


def test_a_dividend_adds_whole_shares_and_pays_the_fraction():
    # 1,000 shares at 10 go ex at 9.70 and become 1,030.93: 1,030 shares and 9.00 in cash.
    portfolio = traded({A: [10, 10, {"close": 9.7, "adj_factor": 10 / 9.7}]}, {0: {A: 0.1}})
    assert rows(portfolio, "events", "event", "shares_before", "shares_after", "amount") == [
        ("ex_rights", 1000, 1030, approx(9))
    ]
    assert portfolio.track.value == approx(100_000)


@pytest.mark.parametrize(("symbol", "days_held", "tax"), [(A, 10, 60), (A, 100, 30), (A, 300, 0), ("IBM", 10, 0)])
def test_the_tax_on_a_dividend_falls_with_the_time_held(symbol, days_held, tax):
    # 1,000 shares receive 0.30 each.
    days = [10] * days_held + [{"close": 9.7, "adj_factor": 10 / 9.7}]
    portfolio = traded({symbol: days}, {0: {symbol: 0.1}}, costs=FREE | {"dividend_tax": None})
    assert portfolio.track.value[-1] == approx(100_000 - tax)


@pytest.mark.parametrize(("ex_price", "tax"), [(5.0, 0), (7.69, 0), (6.47, 29.5)])
def test_bonus_shares_are_not_taxed_but_the_cash_beside_them_is(ex_price, tax):
    # Two for one; three for ten; and five for ten with 0.295 in cash.
    days = [10, 10, {"close": ex_price, "adj_factor": 10 / ex_price}]
    portfolio = traded({A: days}, {0: {A: 0.1}}, costs=FREE | {"dividend_tax": 0.1})
    assert portfolio.track.value[-1] == approx(100_000 - tax, abs=0.5)


def test_orders_follow_a_split_on_their_day():
    stocks = {A: [20, 20, {"close": 10, "adj_factor": 2.0}]}
    assert rows(traded(stocks, {1: {A: 0.1}}), "fills", "shares") == [(1000,)]
    assert rows(traded(stocks, {0: {A: 0.1}, 1: {}}), "fills", "shares") == [(500,), (-1000,)]


def test_a_delisting_is_a_halt_until_it_is_written_down():
    script, settings = {0: {"A": 0.5, "B": 0.5}}, {"write_down_days": 3}
    gone = traded({"A": [10, 10, 5], "B": [10] * 8}, script, **settings)
    back = traded({"A": [10, 10, 5, None, None, None, 6, 6], "B": [10] * 8}, script, **settings)
    assert gone.nav == approx([1, 1, 0.75, 0.75, 0.75, 0.5, 0.5, 0.5])
    assert back.nav == approx([1, 1, 0.75, 0.75, 0.75, 0.5, 0.8, 0.8])
    events = [("halt", 0), ("write_down", -25_000), ("resumption", 0), ("restoration", 25_000)]
    assert rows(back, "events", "event", "amount") == events


def test_a_holding_that_leaves_the_universe_is_sold_when_it_can_be():
    members = pl.DataFrame({"symbol": [A, B], "start": date(2021, 3, 1), "end": [date(2021, 3, 2), None]})
    portfolio = traded({A: [10, 10, 10, None, 10], B: [10] * 5}, {0: {A: 0.5}}, members=members, rebalance=10)
    assert portfolio.details()["shares"][:, 0].tolist() == [0, 5000, 5000, 5000, 0]


def test_the_volume_cap_uses_the_days_before_the_fill():
    days = [{"close": 10, "volume": volume} for volume in (10_000, 35_000, 1e9)]
    assert rows(traded({A: days}, {1: {A: 1}}), "blocked", "ordered", "filled", "reason") == [(10_000, 2200, "volume")]


@pytest.mark.parametrize(("fill", "multiple"), [("vwap", 1), ("open", 5), ("close", 5)])
def test_impact_grows_with_the_square_root_of_the_share_of_the_days_or_the_auctions_volume(fill, multiple):
    # Volatility is 2%. 100 shares are 1/400 of the volume, and 400 shares are 1/100.
    days = [{"close": price, "volume": 40_000} for price in (100, 102, 100)]
    for weight, move in ((0.11, 0.05), (0.41, 0.1)):
        portfolio = traded({A: days}, {1: {A: weight}}, costs=FREE | {"impact": 0.5, "auction_share": 0.04}, fill=fill)
        assert rows(portfolio, "fills", "price") == [approx((100 + multiple * move,))]


def test_a_short_pays_to_borrow_and_its_proceeds_buy_nothing():
    # Thursday to Monday. 50,000 short at 3.6525% is 5 a calendar day.
    stocks, costs = {"L": [10, 10, 10], "S": [10, 10, 8]}, FREE | {"borrow_bp": 365.25}
    portfolio = traded(stocks, {0: {"L": 1.5, "S": -0.5}, 1: {"L": 1}}, "2021-03-04", costs=costs)
    assert portfolio.details()["shares"].tolist() == [[0, 0], [10_000, -5000], [10_000, 0]]
    assert portfolio.track.value == approx([100_000, 100_000, 109_985])


def test_a_halted_short_is_no_gain():
    assert traded({"L": [1] * 5, "S": [10, 10]}, {0: {"S": -0.5}}, write_down_days=1).nav == approx(1)


def test_a_shares_cannot_be_shorted_and_weights_must_be_numbers():
    for weight, message in ((-0.1, "no short positions"), (np.nan, "not a number")):
        with pytest.raises(InputError, match=message):
            traded({A: [10, 10]}, {0: {A: weight}})


@pytest.mark.parametrize(("schedule", "days"), [(4, [0, 4, 8]), ("weekly", [0, 3, 8]), ("monthly", [0, 6])])
def test_rebalancing_schedules(schedule, days):
    portfolio = traded({A: [10] * 10}, {}, "2021-03-24", rebalance=schedule)
    assert np.flatnonzero(portfolio.due).tolist() == days


def test_a_vwap_fill_stays_inside_the_days_range():
    def day(close, vwap):
        return {"close": close, "volume": 1e6, "amount": vwap * 1e6}

    sealed = traded({A: [day(10, 10), day(11, 10.99)]}, {0: {A: 0.5}}, fill="vwap")
    assert rows(sealed, "blocked", "reason") == [("limit_up",)]
    misprinted = traded({A: [day(10, 10), day(10, 0.1), *[day(10, 10)] * 30]}, {0: {A: 0.5}}, fill="vwap")
    assert misprinted.nav == approx(1)


def test_credit_buys_more_and_pays_interest():
    # 50,000 on credit at 7.305% is 10 a calendar day.
    panel = panel_of({A: [10, 10, 11]})
    exchange = exchange_of(panel, FREE | {"margin_bp": 730.5}).with_terms(credit=0.5)
    portfolio = trade(exchange, np.zeros((3, 1)), Scripted(panel, {0: {A: 2}}))
    assert rows(portfolio, "fills", "shares") == [(15_000,)]
    assert portfolio.track.value == approx([100_000, 100_000, 114_990])


def test_a_ruined_account_stays_at_zero():
    portfolio = traded({"S": [10, 10, 40, 12]}, {0: {"S": -1}}, rebalance=9)
    assert portfolio.nav.tolist() == [1, 1, 0, 0] and portfolio.returns.tolist() == [0, -1, 0]


def test_a_stray_bar_is_no_day_to_rebalance():
    stocks = {f"S{n}": [10, 10 if n == 0 else None, 10] for n in range(20)}
    assert traded(stocks, {}).due.tolist() == [True, False, True]


def test_the_proceeds_of_a_short_do_not_repay_credit():
    panel = panel_of({"L": [10] * 3, "S": [10] * 3})
    exchange = exchange_of(panel, FREE | {"margin_bp": 730.5}, rebalance=9).with_terms(credit=1.0)
    assert trade(exchange, np.zeros((3, 2)), Scripted(panel, {0: {"L": 1.5, "S": -0.5}})).track.value[-1] == approx(
        99_990
    )


def test_adjusted_prices_turn_off_lots_only_for_that_stock_from_that_day():
    stocks = {A: [10, 10, 10, 10], B: [10, 10, {"close": 10, "is_adjusted": True}, {"close": 10, "is_adjusted": True}]}
    portfolio = traded(stocks, {0: {A: 0.015, B: 0.015}, 2: {A: 0.025, B: 0.025}})
    assert portfolio.details()["shares"].tolist() == [[0, 0], [100, 100], [100, 100], [200, approx(250)]]


def test_an_allocator_is_shown_a_past_that_it_cannot_change():
    panel, shown = panel_of({A: [10, 11, 12]}), []

    class Spy(Scripted):
        def observe(self, close):
            shown.append(
                (close.panel.close[:, 0].tolist(), close.replay(1).quotes.close.item(), close.quotes.close.item())
            )
            with pytest.raises(ValueError, match="read-only"):
                close.panel.close[0] = 0

    trade(exchange_of(panel), np.zeros((3, 1)), Spy(panel, {}))
    assert shown == [([10], 10, 10), ([10, 11], 11, 11), ([10, 11, 12], 12, 12)]
