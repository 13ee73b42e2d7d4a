"""Cells, sheets and frames become the same typed table."""

from datetime import date, datetime

import pandas as pd
import polars as pl
import pytest
import xlsxwriter
from polars.testing import assert_frame_equal

from resgat.data import InputError, import_files, read_bars
from resgat.data.io.tables import conform
from resgat.data.minutes import read_minutes
from resgat.data.reading import read_scores
from resgat.data.validation import check_benchmark
from tests.data import vendor_files as vendors
from tests.data.vendor_files import true_bars, write

TRUE = true_bars()


@pytest.mark.parametrize(
    ("symbol", "stamp", "day"),
    [
        ("600000.SH", "2021-06-30T16:00:00Z", date(2021, 7, 1)),
        ("600000.SH", "2021-06-30 07:00:00+00:00", date(2021, 6, 30)),
        ("600000.SH", "2021-06-30 21:30:00-04:00", date(2021, 7, 1)),
        ("600000.SH", "2021-06-30 23:00:00", date(2021, 6, 30)),
        ("600000.SH", "1625068800000", date(2021, 7, 1)),
        ("600000.SH", "1625068800", date(2021, 7, 1)),
        ("600000.SH", "20210630150000", date(2021, 6, 30)),
        ("AAPL", "2021-06-30T16:00:00Z", date(2021, 6, 30)),
        ("AAPL", "2021-07-01T04:00:00+08:00", date(2021, 6, 30)),
        ("AAPL", "2021-06-30T00:00:00Z", date(2021, 6, 30)),
        ("AAPL", "1625011200000000000", date(2021, 6, 30)),
    ],
)
def test_a_moment_gets_the_exchanges_date(tmp_path, symbol, stamp, day):
    scores = pl.DataFrame({"date": [stamp], "symbol": symbol, "score": 1.0})
    forms = [scores, write(tmp_path / "a.csv", scores)]
    if "-" in stamp:
        forms.append(scores.to_pandas().assign(date=pd.to_datetime([stamp])))
    assert [read_scores(form, [symbol])["date"].item() for form in forms] == [day] * len(forms)


def test_without_symbols_the_time_of_day_tells_the_exchange_or_is_refused():
    def day(stamp):
        return check_benchmark(pl.DataFrame({"date": [stamp], "close": 1.0}))["date"].item()

    assert (day("2021-06-30T16:00:00Z"), day("2021-06-30T20:00:00Z")) == (date(2021, 7, 1), date(2021, 6, 30))
    with pytest.raises(InputError, match="the exchange's date"):
        day("2021-06-30T23:00:00Z")


def test_minutes_are_on_the_exchanges_clock():
    rows = pl.DataFrame({"datetime": ["2021-06-30T01:31:00Z"], "symbol": "600000.SH"})
    assert conform(rows, {"datetime": pl.Datetime}, [], "")["datetime"].item() == datetime(2021, 6, 30, 9, 31)


def test_every_sheet_of_minutes_is_read(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "minutes.xlsx") as book:
        for symbol in ("600000.SH", "600016.SH"):
            pl.DataFrame({"datetime": ["2021-06-30T01:31:00Z"], "close": 1.0}).write_excel(book, symbol)
    minutes = read_minutes(tmp_path / "minutes.xlsx")
    assert minutes["symbol"].to_list() == ["600000.SH", "600016.SH"] and minutes["datetime"][0].hour == 9


def test_a_typeset_minus_is_a_minus(tmp_path):
    path = write(tmp_path / "a.csv", "date,symbol,score\n2021-06-30,A,\u22121.5\n".encode())
    assert read_scores(path, ["A"])["score"].item() == -1.5


def test_a_frame_reads_as_its_file(tmp_path):
    table = vendors.tushare(TRUE)
    expected = read_bars(write(tmp_path / "a.csv", table))
    for frame in (table, table.lazy(), table.to_pandas(), table.to_pandas().set_index(["ts_code", "trade_date"])):
        assert_frame_equal(read_bars(frame), expected)
    assert_frame_equal(import_files(table.to_pandas(), tmp_path / "data").contents.bars, expected)
    index = pd.MultiIndex.from_tuples([(pd.Timestamp("2021-06-30"), "SH600000")], names=["datetime", "instrument"])
    assert read_scores(pd.Series([2.0], index), ["600000.SH"]).rows() == [(date(2021, 6, 30), "600000.SH", 2.0)]
    with pytest.raises(InputError, match="not a dict"):
        read_bars({"close": [1]})


def test_every_sheet_of_a_data_folders_workbook_is_read(tmp_path):
    other = true_bars("600016.SH", seed=1)
    with xlsxwriter.Workbook(tmp_path / "bars.xlsx") as book:
        for table in (pl.DataFrame({"date": ["today"], "name": ["my notes"]}), TRUE, other):
            table.write_excel(book)
    assert read_bars(tmp_path)["symbol"].unique_counts().to_list() == [67, 67]
