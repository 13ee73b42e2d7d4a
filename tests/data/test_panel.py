from datetime import date

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import rankdata

from resgat.core.arrays import carry_forward, centred_ranks, trailing_mean
from resgat.data import InputError, MarketData, build_panel
from resgat.data.checks import findings
from resgat.data.validation import check_bars
from tests.build import bars_of, panel_of

NAN = np.nan
GAPPY = arrays(float, st.tuples(st.integers(1, 12), st.integers(1, 6)), elements=st.sampled_from([NAN, 0, 1, 2.5, -3]))


def test_a_split_in_a_halt_is_no_return():
    days = [{"close": 20, "adj_factor": 3.0}, None, {"close": 11, "adj_factor": 6.0}]
    panel = panel_of({"A": days, "B": [1, 1, 1]})
    assert_allclose(panel.adjusted("close")[:, 0], [20, 20, 22])
    assert_allclose(panel.returns[:, 0], [NAN, 0, 0.1])
    assert panel.pre_close[2, 0] == 10
    assert_array_equal(panel.days_missing[:, 0], [0, 1, 0])


def test_the_previous_close_gives_the_adjustment(market, panel):
    derived = build_panel(MarketData(market.bars.drop("adj_factor")))
    assert panel.adjustment.max() > 1.9
    assert_allclose(derived.adjustment, panel.adjustment)


def test_membership_is_inclusive_and_earlier_days_take_the_first_members():
    members = pl.DataFrame(
        {"symbol": ["A", "B"], "start": [date(2021, 3, 2), date(2021, 3, 4)], "end": [date(2021, 3, 3), None]}
    )
    panel = panel_of({"A": [1] * 5, "B": [1] * 5}, members=members)
    assert_array_equal(panel.member.T, [[1, 1, 1, 0, 0], [0, 0, 0, 1, 1]])
    assert panel.first_day == 1


def test_members_spelled_otherwise_are_refused():
    members = pl.DataFrame({"symbol": ["sh600000"], "start": [date(2021, 3, 1)], "end": [None]})
    with pytest.raises(InputError, match="spell the symbols alike"):
        panel_of({"600000.SH": [1, 1]}, members=members)


def test_a_missing_level_takes_the_coarser_one():
    bars = bars_of({symbol: [1] for symbol in "ABCD"})
    bars = bars.with_columns(sector=pl.Series(["x", "x", "x", None]), subindustry=pl.Series(["x", None, None, None]))
    groups = {level: codes[0] for level, codes in build_panel(MarketData(check_bars(bars))).groups.items()}
    assert_array_equal(groups["industry"], groups["sector"])
    first, second, third, fourth = groups["subindustry"]
    assert first != second == third != fourth == 0


def test_an_extra_value_counts_from_the_day_it_was_known():
    bars = check_bars(bars_of({"A": [1] * 4}, start="2021-03-04"))
    saturday, sunday = date(2021, 3, 6), date(2021, 3, 7)
    extras = pl.DataFrame({"date": [saturday, sunday, date(2021, 4, 1)], "symbol": "A", "roe": [1.0, 2.0, 3.0]})
    assert_array_equal(build_panel(MarketData(bars, extras=extras)).extras["roe"][:, 0], [NAN, NAN, 2, 2])


def test_the_notes_say_what_was_absent(market):
    bare = market.bars.select("date", "symbol", "open", "high", "low", "close", "volume")
    notes = " ".join(findings(MarketData(bare), build_panel(MarketData(bare))))
    for absent in ("amount", "adj_factor", "market caps", "industries", "members.csv", "benchmark.csv"):
        assert f"No {absent}" in notes


def test_a_day_without_caps_is_noted(market):
    day = market.bars["date"][-1]
    data = MarketData(market.bars.with_columns(pl.when(pl.col("date") < day).then(pl.col("^.*_cap$"))))
    (note,) = (note for note in findings(data, build_panel(data)) if "no market cap" in note)
    assert note.startswith(f"{market.bars.filter(date=day).height} bars") and str(day) in note
    assert not any("no market cap" in note for note in findings(market, build_panel(market)))


def test_a_forward_return_needs_a_start_and_ends_at_the_last_close():
    panel = panel_of({"A": [(9, 9), (10, 12), (11, 8), None, (16, 16)], "B": [1] * 5})
    assert_allclose(panel.forward_returns(1)[:, 0], [0.1, 8 / 11 - 1, NAN, NAN, NAN])
    assert_allclose(panel.forward_returns(2, "close", delay=0)[:, 0], [8 / 9 - 1, 8 / 12 - 1, 1, NAN, NAN])


@given(GAPPY, st.integers(1, 5))
def test_array_kernels_agree_with_plain_ones(values, window):
    frame = pl.DataFrame(values, orient="row", nan_to_null=True).fill_nan(None)
    assert_array_equal(carry_forward(values), frame.fill_null(strategy="forward").to_numpy())
    means = frame.select(pl.all().rolling_mean(window, min_samples=1).forward_fill()).to_numpy()
    assert_allclose(trailing_mean(values, window), means, atol=1e-12)
    row = values[0]
    assert_allclose(centred_ranks(row), (rankdata(row, nan_policy="omit") - 0.5) / np.sum(~np.isnan(row)) - 0.5)


def test_a_split_that_only_pre_close_shows_is_no_loss():
    panel = panel_of({"600000.SH": [{"close": 20, "pre_close": 20}, {"close": 10, "pre_close": 10}]})
    assert panel.returns[1, 0] == 0


def test_adjusted_prices_with_a_factor_are_refused():
    with pytest.raises(InputError, match="already adjusted"):
        panel_of({"600000.SH": [{"close": 10, "adj_factor": 2.0**n} for n in range(5)]})
