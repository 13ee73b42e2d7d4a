from itertools import groupby

import gymnasium
import numpy as np
import polars as pl
import pytest
from gymnasium.utils.env_checker import check_env
from hypothesis import given
from hypothesis import strategies as st

from resgat.allocation.intraday.environment import Fee, Intraday, account
from resgat.allocation.intraday.kalman import forecasts, kalman_positions
from resgat.allocation.intraday.performance import performance
from resgat.allocation.intraday.settings import SpanSettings
from resgat.allocation.intraday.spans import split, whole_span
from resgat.core.errors import InputError
from resgat.data.simulation.minutes import MinuteSimulation, simulate_minutes
from tests.allocation.intraday.reference import bars_of

DAY = 24 * 60


def span_of(bars, window=1, scale=1.0, **settings):
    return whole_span(bars, SpanSettings(window=window, **settings), scale)


def test_an_action_earns_the_next_change_and_pays_only_on_closing():
    market = Intraday(span_of(bars_of([98, 99, 100, 103, 101, 105, 110, 108]), window=2), Fee(0.01))
    assert market.reset()[0].tolist() == [1, 1, 0]
    states, rewards, ends, _, _ = zip(*(market.step(action) for action in (2, 2, 0, 1, 0)), strict=True)
    assert rewards == pytest.approx([3, -2, -4 - 1.01, -1.05, 2 - 1.08])
    assert [state.tolist() for state in states[:4]] == [[1, 3, 1], [3, -2, 1], [-2, 4, -1], [4, 5, 0]]
    assert ends == (False, False, False, False, True)
    with pytest.raises(gymnasium.error.ResetNeeded):
        market.step(1)
    with pytest.raises(ValueError, match="must be 0"):
        market.step(-1)
    check_env(market, skip_render_check=True)


@given(st.lists(st.tuples(st.integers(-1, 1), st.integers(90, 110), st.integers(0, 6)), min_size=1, max_size=40))
def test_the_account_equals_a_list_of_round_trips(rows):
    wanted, close, draws = np.array([(0, 100, 1)] * 3 + rows).T
    segment = np.cumsum(draws == 0)
    span, expected = span_of(bars_of(close, segment=segment)), []
    tradable = [bar for bar in range(1, len(close) - 1) if segment[bar - 1] == segment[bar + 1]]
    for (side, _), run in groupby(tradable, lambda bar: (wanted[bar], segment[bar])):
        bars = list(run)
        entry, leave = close[bars[0]], close[bars[-1] + 1]
        expected += [side * (leave - entry) - 0.003 * leave - 0.5] if side else []
    profit, _, trades = account(span, Fee(0.003, 0.5), wanted[span.bar])
    assert span.bar.tolist() == tradable
    assert (profit.sum(), trades.sum()) == (pytest.approx(sum(expected)), len(expected))


@pytest.mark.parametrize(
    ("pause", "options", "columns", "gains", "seen", "trades"),
    [
        (90, {"overnight": "flat"}, {}, [1, 4, 1, 1], [1, 1, 4, 1], 1),
        (DAY, {}, {}, [1, 4, 1, 1], [1, 1, 4, 1], 1),
        (DAY, {"overnight": "flat"}, {}, [1, 1, 1], [1, 0, 1], 2),
        (1, {}, {"segment": list("aaabbb")}, [1, 1], [1, 1], 2),
        (13 * DAY, {}, {}, [1, 1], [1, 1], 2),
    ],
)
def test_a_gap_is_taken_only_within_a_segment_and_a_held_night(pause, options, columns, gains, seen, trades):
    bars = bars_of([10, 11, 12, 16, 17, 18], [0, 1, 2, 2 + pause, 3 + pause, 4 + pause], **columns)
    span = span_of(bars, **options)
    profit, _, closed = account(span, Fee(0.0), np.ones(len(span.price), np.int64))
    assert (profit.tolist(), span.recent[:, 0].tolist(), closed.sum()) == (gains, seen, trades)


def test_the_spans_follow_each_other_and_only_training_sets_the_scale():
    bars = simulate_minutes(MinuteSimulation(bars=1061))
    spans = split(bars, SpanSettings())
    assert [(span.bar[0], span.bar[-1]) for span in spans] == [(60, 619), (620, 759), (760, 1059)]
    assert all(span.last.tolist() == [False] * (len(span.last) - 1) + [True] for span in spans)
    assert {span.scale for span in spans} == {np.diff(bars["close"][60:621]).std()}


def test_bars_that_cannot_be_traded_are_refused():
    with pytest.raises(InputError, match="100 bars leave 39 minutes"):
        split(bars_of(range(1, 101)), SpanSettings())
    with pytest.raises(InputError, match="never changes"):
        split(bars_of([5] * 400), SpanSettings())
    with pytest.raises(InputError, match="No segment is long enough"):
        span_of(bars_of([1, 2]))
    with pytest.raises(InputError, match="in order of time"):
        span_of(bars_of([1, 2, 3], [0, 2, 1]))
    with pytest.raises(InputError, match="09:31:00 is not a positive price"):
        span_of(bars_of([1, np.nan, 3]))
    with pytest.raises(InputError, match="0 bars leave 0 minutes"):
        split(bars_of([1]).clear(), SpanSettings())


def test_performance_by_hand():
    span = span_of(bars_of([100, 100, 104, 102, 101, 107]))
    figures = performance(span, Fee(0.0, 1.0), np.array([1, 1, -1, 0]), np.array([0, 0, 1, 1]))
    # The minutes earn 4, -2, 1 - 1 and -1, so the days 2 and -1. Late, they earn 0, -2, -1 and -6 - 2.
    expected = {"end_profit": 1, "fees": 2, "sharpe": 0.5 / 4.5**0.5 * 252**0.5, "t": 1 / 3, "max_drawdown": 3}
    assert figures == pytest.approx(expected | {"trades": 2, "long": 0.5, "short": 0.25, "late_profit": -11})
    assert performance(span, Fee(0.01), np.zeros(4, np.int64), np.array([0, 0, 1, 1]))["sharpe"] == 0


def test_the_forecasts_are_a_textbook_kalman_filters_and_are_calibrated():
    model = MinuteSimulation(bars=60_000, seed=7)
    close = simulate_minutes(model)["close"].to_numpy()
    returns, noise, keep = close[1:] / close[:-1] - 1, (model.noise_bp / 1e4) ** 2, model.persistence
    mean, variance, expected = 0.0, model.drift**2 * noise, []
    for value in returns[:1000]:
        gain = variance / (variance + noise)
        mean = keep * (mean + gain * (value - mean))
        variance = keep**2 * (1 - gain) * variance + (1 - keep**2) * model.drift**2 * noise
        expected.append(mean)
    found = forecasts(close, model)
    assert found[800:1001] == pytest.approx(expected[799:], abs=1e-10)
    assert np.polyfit(found[:-1], returns, 1)[0] == pytest.approx(1, abs=0.1)


def test_the_kalman_trader_beats_following_the_sign_sees_no_future_and_sits_out_a_random_walk():
    model, settings, fee = MinuteSimulation(bars=40_000, seed=7), SpanSettings(), Fee(2e-4)
    bars = simulate_minutes(model)
    span = span_of(bars)
    positions = kalman_positions(bars, span, model, settings, fee.rate)
    signs = np.sign(forecasts(bars["close"].to_numpy(), model)[span.bar]).astype(np.int64)
    assert account(span, fee, positions)[0].sum() > account(span, fee, signs)[0].sum() > 0

    later = bars.with_columns(
        pl.col("close") * pl.when(pl.int_range(pl.len()) > 500).then(1 - 0.5 * positions[500]).otherwise(1)
    )
    changed = kalman_positions(later, span_of(later), model, settings, fee.rate)
    assert span.bar[np.flatnonzero(changed != positions)[0]] == 501
    assert not kalman_positions(bars, span, model.changed(drift=0), settings, fee.rate).any()
