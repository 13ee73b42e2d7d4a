from datetime import date

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from resgat.data import InputError, read_bars, read_folder
from resgat.data.validation import check_bars
from tests.build import bars_of

CLEAN = """date,symbol,open,high,low,close,volume,name
2021-03-01,600000.SH,10,11,9,10.5,1000,浦发银行股份
2021-03-02,600000.SH,10.5,11,10,10.8,2000,浦发银行股份
"""


def read(tmp_path, text, encoding="utf-8"):
    (tmp_path / "bars.csv").write_bytes(text.encode(encoding))
    return read_bars(tmp_path)


def test_a_clean_file_is_typed(tmp_path):
    assert read(tmp_path, CLEAN).row(0) == (date(2021, 3, 1), "600000.SH", 10, 11, 9, 10.5, 1000, "浦发银行股份")


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CLEAN, "utf-8-sig"),
        (CLEAN, "gb18030"),
        (CLEAN.replace(",", "\t"), "utf-16"),
        (CLEAN.replace("\n", "\r\n"), "utf-8"),
        (CLEAN.replace("\n", "\r"), "utf-8"),
        (CLEAN.replace(",", ";"), "utf-8"),
        (CLEAN.replace(",", " , "), "utf-8"),
        (CLEAN.replace("date,symbol", "Date,SYMBOL"), "utf-8"),
        (CLEAN.replace("2021-03-0", "2021/3/"), "utf-8"),
        (CLEAN.replace("2021-03-0", "2021030"), "utf-8"),
        (CLEAN.replace(",600000", " 00:00:00,600000"), "utf-8"),
        ("\n" + CLEAN + ",,,,,,,\n\n", "utf-8"),
        (CLEAN + CLEAN.splitlines()[1], "utf-8"),
        (CLEAN + CLEAN, "utf-8"),
        (CLEAN.replace(",", ";").replace(".5", ",5").replace(".8", ",8").replace(";2000", ";2.000"), "utf-8"),
        (CLEAN.replace(",2000", ',"2,000"'), "utf-8"),
        (CLEAN.replace(",2000", ",2\u00a0000"), "utf-8"),
        ("sep=,\nDaily bars, by date\n\n" + CLEAN + "Total,,,,,,3000,\nSource: my broker\n", "utf-8"),
        (CLEAN.replace("name\n", "name\n,,CNY,CNY,CNY,CNY,shares,\n"), "utf-8"),
        (CLEAN.replace("2021-03-01", "44256").replace("2021-03-02", "44257"), "utf-8"),
        (CLEAN.replace("2021-03-01", "1 Mar 2021").replace("2021-03-02", "2021年3月2日"), "utf-8"),
        (CLEAN.replace("600000.SH", "sh.600000"), "utf-8"),
        (CLEAN + "2021-03-03,600000.SH,10.8,10.8,10.8,10.8,0,halted\n", "utf-8"),
    ],
)
def test_a_file_as_people_save_it_reads_the_same(tmp_path, text, encoding):
    assert_frame_equal(read(tmp_path, text, encoding), read(tmp_path, CLEAN))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("2021-03-02", "02/03/2021", "data row 2, column 'date': '02/03/2021' could be day-first or month-first"),
        ("2021-03-02", "02-03-21", "is not a date"),
        ("10.8", "ten", "data row 2, column 'close': 'ten' is not a number"),
        ("volume", "size", "lacks the column 'volume'"),
        ("2021-03-02", "2021-03-01", "600000.SH 2021-03-01: it appears twice"),
        ("10.8", "-0.02", "600000.SH 2021-03-02: close must be a number above 0"),
        ("10.8", "", "close must be a number above 0"),
        ("10.8", "18", "outside low to high"),
        (",10.8,2000", ',"10,8","2,000.5"', "a comma that could mark decimals or thousands"),
        ("2000", "-1", "the volume is negative"),
        ("2000", "", "the volume is empty"),
        ("10.5,11,10,10.8", "5,5,5,5", "a split is unadjusted"),
    ],
)
def test_a_bad_file_is_refused_with_its_place(tmp_path, old, new, message):
    with pytest.raises(InputError, match=f"bars.csv.*{message}"):
        read(tmp_path, CLEAN.replace(old, new))


def test_volume_in_lots_is_refused():
    bars = bars_of({"600000.SH": [10, 10]}).with_columns(volume=100.0, amount=100_000.0)
    with pytest.raises(InputError, match="amount / volume"):
        check_bars(bars)


def test_a_header_wrapped_within_its_cells_reads_the_same(tmp_path):
    wrapped = CLEAN.replace("volume", '"Volume\r\n(lots)"').replace("date", '"Trade\nDate"').replace("00,浦", ",浦")
    (file := tmp_path / "export.csv").write_bytes(wrapped.encode())
    assert_frame_equal(read_bars(file), read(tmp_path, CLEAN))


def test_symbols_stay_as_written(tmp_path):
    for symbol in ("NA", "000001", "TRUE", "BRK.B"):
        assert read(tmp_path, CLEAN.replace("600000.SH", symbol))["symbol"].to_list() == [symbol] * 2


def test_two_bars_files_are_ambiguous(tmp_path):
    read(tmp_path, CLEAN).write_parquet(tmp_path / "bars.parquet")
    with pytest.raises(InputError, match="both"):
        read_folder(tmp_path)


def test_a_pandas_frame_reads_as_a_polars_one(market):
    frame = market.bars.to_pandas().sample(frac=1, random_state=0).set_index(["date", "symbol"])
    assert_frame_equal(check_bars(frame), market.bars)


def test_numeric_extra_columns_are_kept_and_text_ones_are_not():
    bars = check_bars(bars_of({"A": [10, 11]}).with_columns(PE=pl.lit("12.5"), remark=pl.lit("fine")))
    assert bars["pe"].to_list() == [12.5, 12.5]
    assert "remark" not in bars.columns


def test_a_header_in_words_is_still_that_column():
    assert "adj_factor" in check_bars(bars_of({"A": [10]}).rename({"adj_factor": "Adj Factor"})).columns
