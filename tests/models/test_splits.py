from datetime import date

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from resgat.data import InputError
from resgat.models.settings import TuningSettings
from resgat.models.splits import Fold, SplitSettings, fold_for, fold_spans, scored_days
from resgat.models.tuning import tuning_folds

DATES = np.arange("2018-01-01", "2021-01-01", dtype="datetime64[D]")  # Every day trades, so positions are easy to see.


def folds_of(dates=DATES, purge_gap=6, **values):
    settings = SplitSettings(**{"test_start": date(2020, 1, 1), "valid_days": 100, "retrain_months": 6} | values)
    days = scored_days(dates, 0, settings)
    spans = fold_spans(dates, days, dates[days.start + 1].item(), settings)
    return [fold_for(span, dates, 0, purge_gap, settings) for span in spans.values()]


def test_each_scheme_by_hand():
    first = Fold(range(617), range(623, 723), range(729, 912))
    assert folds_of(scheme="expanding") == [first, Fold(range(800), range(806, 906), range(912, 1096))]
    assert folds_of(scheme="fixed") == [first._replace(test=range(729, 1096))]
    assert [fold.train for fold in folds_of(scheme="rolling", window_days=500)] == [range(223, 617), range(406, 800)]
    assert folds_of(scheme="fixed", valid_days=0, train_start=date(2019, 1, 1))[0].train == range(365, 723)


@given(st.integers(1, 30), st.integers(1, 13), st.integers(0, 200), st.sampled_from(["rolling", "expanding", "fixed"]))
def test_labels_end_before_the_next_span(purge_gap, months, valid, scheme):
    folds = folds_of(purge_gap=purge_gap, retrain_months=months, valid_days=valid, scheme=scheme)
    assert [day for fold in folds for day in fold.test] == list(range(729, 1096))
    for fold in folds:
        assert fold.train[-1] + purge_gap < (fold.valid or fold.test)[0]
        assert (fold.valid or fold.train)[-1] + purge_gap < fold.test[0]


@given(st.integers(731, 1096))
def test_a_new_bar_moves_no_fold(days):
    for short, full in zip(folds_of(DATES[:days], retrain_months=1), folds_of(retrain_months=1), strict=False):
        assert (short.train, short.valid, short.test.start) == (full.train, full.valid, full.test.start)


def test_the_test_begins_with_the_first_year_that_has_enough_history():
    assert DATES[scored_days(DATES, 0, SplitSettings(history_days=365))[1]] == np.datetime64("2019-01-01")
    assert DATES[scored_days(DATES, 1, SplitSettings(history_days=365))[1]] == np.datetime64("2020-01-01")
    with pytest.raises(InputError, match="Give more data"):
        scored_days(DATES[:400], 0, SplitSettings())


@pytest.mark.parametrize("start", [date(2017, 1, 1), date(2018, 1, 10), date(2022, 1, 1)])
def test_a_start_without_history_or_future_is_refused(start):
    with pytest.raises(InputError, match=r"split\.test_start"):
        folds_of(test_start=start)


def test_tuning_cannot_see_the_test():
    folds = tuning_folds(DATES, 0, 729, 6, SplitSettings(), TuningSettings(folds=3, fold_days=50))
    assert [fold.test for fold in folds] == [range(573, 623), range(623, 673), range(673, 723)]
