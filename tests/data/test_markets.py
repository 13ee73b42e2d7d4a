from decimal import ROUND_HALF_UP, Decimal

import numpy as np
import pytest

from resgat.data import InputError
from resgat.data.markets import CHINA, limit_price, market_of, rates_on


@pytest.mark.parametrize(
    ("symbol", "day", "is_st", "percent"),
    [
        ("600000.SH", "2021-03-01", False, 10),
        ("600300.SH", "2021-03-01", False, 10),
        ("000688.SZ", "2021-03-01", False, 10),
        ("600000.SH", "2026-07-03", True, 5),
        ("600000.SH", "2026-07-06", True, 10),
        ("300001.SZ", "2020-08-21", False, 10),
        ("300001.SZ", "2020-08-21", True, 5),
        ("301001.SZ", "2020-08-24", True, 20),
        ("688001.SH", "2019-08-01", False, 20),
        ("920001.BJ", "2021-11-15", False, 30),
    ],
)
def test_limits_by_board_date_and_status(symbol, day, is_st, percent):
    limits = CHINA.limit_percents(np.array([day], "datetime64[D]"), [symbol], np.array([[is_st]]), np.array([-1]))
    assert [limit.item() for limit in limits] == [percent, percent]


@pytest.mark.parametrize(
    ("symbol", "listed", "up", "first_down"),
    [
        ("600000.SH", "2012-03-01", [0, 10, 10, 10, 10, 10], 0),
        ("600000.SH", "2023-04-07", [44, 10, 10, 10, 10, 10], 36),
        ("600000.SH", "2023-04-10", [0, 0, 0, 0, 0, 10], 0),
        ("300001.SZ", "2020-08-21", [44, 20, 20, 20, 20, 20], 36),
        ("300001.SZ", "2020-08-24", [0, 0, 0, 0, 0, 20], 0),
        ("688001.SH", "2019-07-22", [0, 0, 0, 0, 0, 20], 0),
        ("920001.BJ", "2022-03-01", [0, 30, 30, 30, 30, 30], 0),
    ],
)
def test_limits_by_listing_age(symbol, listed, up, first_down):
    dates = np.busday_offset(listed, np.arange(6))
    upper, lower = CHINA.limit_percents(dates, [symbol], np.zeros((6, 1), bool), np.array([0]))
    assert upper[:, 0].tolist() == up
    assert lower[0, 0] == first_down


@pytest.mark.parametrize("percent", [5, 10, 20, 44, -5, -10, -36])
def test_limit_prices_round_half_up_at_every_cent(percent):
    cents = range(1, 20_000)
    exact = [float((Decimal(n) * (100 + percent) / 10_000).quantize(Decimal("0.01"), ROUND_HALF_UP)) for n in cents]
    assert limit_price(np.array(cents) / 100, np.int8(percent)).tolist() == exact


def test_duties_change_on_their_dates():
    dates = np.array(["2022-04-28", "2022-04-29", "2023-08-25", "2023-08-28"], "datetime64[D]")
    assert rates_on(dates, CHINA.sale_duty) == pytest.approx([1e-3, 1e-3, 1e-3, 5e-4])
    assert rates_on(dates, CHINA.transfer_fee) == pytest.approx([2e-5, 1e-5, 1e-5, 1e-5])


def test_the_market_is_told_from_the_symbols():
    assert market_of(["600000.SH", "000001.SZ", "920001.BJ"]).name == "cn"
    assert market_of(["AAPL", "BRK.B", "S001"]).name == "us"
    for doubtful in (["600000"], ["sh600000"], ["600000.SH", "AAPL"], ["1"]):
        with pytest.raises(InputError, match=r"trading\.market"):
            market_of(doubtful)


def test_beijings_limits_round_towards_the_close():
    inwards = CHINA.rounds_inwards(["920001.BJ", "600000.SH"])
    assert limit_price(np.array([84.63, 84.63]), np.int8(30), inwards).tolist() == [110.01, 110.02]
    assert limit_price(np.array([84.63, 84.63]), np.int8(-30), inwards).tolist() == [59.25, 59.24]
    assert limit_price(np.array([10.0, 10.0]), np.array([30, -30]), True).tolist() == [13, 7]


def test_a_listing_after_the_last_date_changes_nothing():
    dates = np.busday_offset("2021-03-01", np.arange(2))
    assert CHINA.limit_percents(dates, ["600000.SH"], np.zeros((2, 1), bool), np.array([9]))[0].tolist() == [[10], [10]]
