"""Each kind of doubtful export gives true prices and returns, or says what it left out."""

import os
from datetime import UTC, date, datetime
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from polars.testing import assert_frame_equal

from resgat.data import InputError, import_files, read_bars, read_folder
from tests.data import vendor_files as vendors
from tests.data.vendor_files import DIVIDEND_DAY, PRICES, SPLIT_DAY, by_ratio, returns, traded, true_bars, write

TRUE, APPLE = true_bars(), true_bars("AAPL", market="us")
BARE = ["date", "symbol", *PRICES, "volume"]
ROW = pl.int_range(pl.len())


def where(rows, **changes):
    return [pl.when(rows).then(value).otherwise(name).alias(name) for name, value in changes.items()]


def scaled(rows, ratio, names=PRICES):
    return where(rows, **{name: (pl.col(name) * ratio).round(2) for name in names})


def reasons(imported):
    return imported.doubts["reason"].unique(maintain_order=True).to_list()


def assert_true_returns(bars, true=TRUE, **tolerance):
    assert_allclose(
        returns(bars), returns(true.join(bars, on=["date", "symbol"], how="semi")), **{"atol": 1e-9} | tolerance
    )


@pytest.mark.parametrize("days", [slice(0, 8), slice(10, 20), slice(16, 24)])
def test_block_trades_in_beijing_rewrite_no_price(days):
    true = true_bars("835185.BJ", 24, first=date(2022, 3, 1))
    bars = read_bars(vendors.tushare(true.with_columns(scaled(ROW.is_between(days.start, days.stop), 0.9, ["amount"]))))
    assert bars[PRICES].equals(true[PRICES])


def test_wrong_amounts_rewrite_no_price_that_is_in_cents():
    for rows, bars in [(ROW.is_between(8, 15), TRUE[:24].drop("pre_close")), (ROW < 20, TRUE)]:
        found = read_bars(bars.drop("adj_factor").with_columns(scaled(rows, 1.05, ["amount"])))
        assert found[PRICES].equals(traded(bars)[PRICES])


def test_back_adjusted_prices_are_recovered_too():
    ratio = pl.col("adj_factor") / pl.col("adj_factor").first()
    bars = read_bars(vendors.baostock(TRUE.with_columns((pl.col(*PRICES, "pre_close") * ratio).round(2))))
    assert bars[PRICES].head(SPLIT_DAY).equals(TRUE[PRICES].head(SPLIT_DAY))
    assert_allclose(bars["close"], traded(TRUE)["close"], rtol=1e-3)
    assert_true_returns(bars, atol=5e-4)


def test_the_traded_end_of_an_adjusted_download_stays_to_the_cent():
    bars = read_bars(vendors.baostock(by_ratio(TRUE)))
    assert bars[PRICES].tail(20).equals(TRUE[PRICES].tail(20))


@pytest.mark.parametrize("columns", [["pre_close"], []])
@pytest.mark.parametrize("stray", [1 / 6, 0.85, 6])
def test_a_stray_factor_moves_no_return(tmp_path, stray, columns):
    table = TRUE.with_columns(where(ROW.is_between(5, 14), adj_factor=pl.col("adj_factor") * stray))
    imported = import_files(table.select(*BARE, "adj_factor", *columns), tmp_path / "data")
    assert_true_returns(imported.contents.bars)
    assert reasons(imported) == ["factor"]
    with pytest.raises(InputError, match="strays and comes back"):
        read_bars(write(tmp_path / "mine" / "bars.csv", table).parent)


def test_a_factor_counts_where_the_previous_close_was_overwritten():
    assert_true_returns(read_bars(TRUE.with_columns(pre_close=pl.col("close").shift())))


@pytest.mark.parametrize("by_hand", [False, True])
def test_a_day_that_every_stock_lacks_is_no_ex_date(tmp_path, by_hand):
    true = pl.concat(true_bars(f"60000{n}.SH", 20, n) for n in range(6))
    table = true.filter(pl.col("date") != TRUE["date"][9]).drop("adj_factor")
    data = read_folder(write(tmp_path / "bars.csv", table).parent if by_hand else table)
    shown = data.bars.with_columns(
        adj_factor=(pl.col("close").shift() / pl.col("pre_close")).fill_null(1).cum_prod().over("symbol")
    )
    assert_true_returns(shown if by_hand else data.bars, true)
    assert "returns_by_rule" in [note.code for note in data.notes]


@pytest.mark.parametrize(("move", "reason"), [(0.92, "gap"), (1.03, "gap"), (0.5, "halt")])
def test_a_row_that_one_stock_lacks_is_told_from_an_ex_date_in_a_halt(tmp_path, move, reason):
    calm = TRUE[:20].with_columns(**dict.fromkeys([*PRICES, "pre_close"], 20.0)).select(*BARE, "pre_close")
    table = calm.with_columns(scaled(ROW > 9, move, [*PRICES, "pre_close"])).filter(ROW != 9)
    imported = import_files(table, tmp_path / "data")
    assert returns(imported.contents.bars).sum() == pytest.approx(move - 1 if reason == "gap" else 0)
    assert imported.doubts.select("date", "reason").rows() == [(TRUE["date"][10], reason)]


def test_rows_of_a_halt_prove_its_ex_date(tmp_path):
    halted = where(ROW == DIVIDEND_DAY, volume=pl.lit(0.0), **dict.fromkeys(PRICES, pl.col("pre_close")))
    after = where(ROW == DIVIDEND_DAY + 1, pre_close=pl.col("pre_close").shift())
    table = vendors.baostock(TRUE.with_columns(*halted, *after))
    for part in (table[DIVIDEND_DAY + 1 :], table[: DIVIDEND_DAY + 1]):
        imported = import_files(part, tmp_path / "data")
    assert_true_returns(imported.contents.bars)
    assert not (tmp_path / "data" / "set_aside.csv").exists()


@pytest.mark.parametrize("day", [SPLIT_DAY, DIVIDEND_DAY])
@pytest.mark.parametrize("factor_first", [False, True])
def test_one_stocks_factor_may_come_after_its_bar_or_before(tmp_path, day, factor_first):
    other = true_bars("600016.SH", seed=1).with_columns(**dict.fromkeys(PRICES, 9.0), adj_factor=1.0)
    market = pl.concat([TRUE, other]).select(*BARE, "adj_factor")
    import_files(market.filter(pl.col("date") < TRUE["date"][day]), tmp_path / "data")
    parts = [market.filter(date=TRUE["date"][day]).select(BARE), TRUE[day].select("date", "symbol", "adj_factor")]
    for part in parts[:: -1 if factor_first else 1]:
        import_files(part, tmp_path / "data")
    bars = read_bars(tmp_path / "data").filter(symbol="600000.SH")
    assert bars["date"][-1] == TRUE["date"][day] and not (tmp_path / "data" / "set_aside.csv").exists()
    assert_true_returns(bars)


@pytest.mark.parametrize("header", [{}, {"amount": "money"}])
def test_bars_without_a_sign_of_adjustment_are_not_called_adjusted(tmp_path, header):
    table = TRUE[40:].select("date", *PRICES, "volume", *header).rename(header)
    data = read_folder(write(tmp_path / "600000.XSHG.csv", table))
    assert "is_adjusted" not in data.bars.columns and "Dividends are lost" in " ".join(data.notes)
    assert (
        import_files(tmp_path / "600000.XSHG.csv", tmp_path / "data", prices="adjusted")
        .contents.bars["is_adjusted"]
        .all()
    )


def test_an_unknown_layout_that_looks_adjusted_is_never_taken_as_traded(tmp_path):
    adjusted = by_ratio(TRUE, 2).select(BARE)
    marked = adjusted.rename({name: f"{name} (qfq)" for name in PRICES})
    for source in (marked, write(tmp_path / "daily_qfq.csv", adjusted)):
        assert read_bars(source)["is_adjusted"].all()
    table = TRUE.select(*BARE, cum_adj=pl.col("adj_factor"))
    with pytest.raises(InputError, match="'cum_adj', so its prices may be adjusted"):
        read_bars(table)
    assert_true_returns(read_bars(table, {"adj_factor": "cum_adj"}))
    for name in ("close_hfq", "close(后复权)"):
        assert_true_returns(read_bars(TRUE.select(*BARE, (pl.col("close") * pl.col("adj_factor")).alias(name))))


def reverse_split(*columns):
    table = APPLE[:20].with_columns(*scaled(ROW > 9, 10), *scaled(ROW > 9, 0.1, ["volume"]))
    return table.select(*BARE, *columns)


def test_an_unadjusted_reverse_split_is_refused_or_adjusted_on_evidence(tmp_path):
    for source in (reverse_split(), write(tmp_path / "mine" / "bars.csv", reverse_split()).parent):
        with pytest.raises(InputError, match=r"AAPL 2021-03-15.*a split is unadjusted"):
            read_bars(source)
    assert_true_returns(read_bars(reverse_split("float_cap")), APPLE)
    action = pl.DataFrame({"date": ["2021-03-15"], "symbol": "aapl", "action": "split", "ratio": 0.1})
    assert_true_returns(import_files([reverse_split(), action], tmp_path / "data").contents.bars, APPLE)
    write(tmp_path / "mine" / "actions.csv", action)
    assert_true_returns(read_bars(tmp_path / "mine"), APPLE)


def test_a_crash_on_heavy_trading_is_no_split():
    crash = APPLE[:20].select(BARE).with_columns(*scaled(ROW > 9, 0.5), *scaled(ROW == 10, 300, ["volume"]))
    assert returns(read_bars(crash)).min() == pytest.approx(-0.5, abs=0.03)


def test_under_one_share_is_no_trade(tmp_path):
    table = TRUE[:9].with_columns(where(ROW == 4, volume=pl.lit(5.9e-39), **dict.fromkeys(PRICES, pl.col("pre_close"))))
    assert read_bars(table).height == read_bars(write(tmp_path / "bars.csv", table).parent).height == 8


def test_funds_bonds_and_b_shares_are_left_out_and_named(tmp_path):
    others = ["113050.SH", "159915.SZ", "200011.SZ", "510300.SH", "900901.SH"]
    table = pl.concat(true_bars(symbol, 9) for symbol in ["600000.SH", *others])
    for source in (vendors.tushare(table), write(tmp_path / "bars.csv", table).parent):
        data = read_folder(source)
        assert set(data.bars["symbol"]) == {"600000.SH"} and ", ".join(others) in data.notes[0]


def test_xtquants_bars_are_in_lots_and_dated_in_milliseconds(tmp_path):
    stamps = pl.col("date").cast(pl.Datetime).dt.replace_time_zone("Asia/Shanghai").dt.epoch("ms")
    table = traded(TRUE).select(*PRICES, "amount", time=stamps, volume=pl.col("volume") / 100, preClose="pre_close")
    bars = read_bars(write(tmp_path / "600000.SH.csv", table.with_columns(openInterest=15, suspendFlag=0)))
    assert_frame_equal(bars.drop("adj_factor"), traded(TRUE)[bars.columns].drop("adj_factor"))


def test_two_spellings_of_a_ticker_meet(tmp_path):
    for spelling, days in {"BRK.B": slice(0, 9), "BRK-B": slice(9, 15), "brk/b": slice(15, 20)}.items():
        import_files(APPLE[days].with_columns(symbol=pl.lit(spelling)), tmp_path / "data")
    import_files(pl.DataFrame({"symbol": ["BRK B"], "start": "2021-03-01", "end": None}), tmp_path / "data")
    data = read_folder(tmp_path / "data")
    assert data.bars["symbol"].unique_counts().to_list() == [20] and data.members["symbol"].item() == "BRK.B"


@pytest.mark.parametrize(("hour", "rows"), [(3, 8), (8, 9)])
def test_a_bar_that_was_saved_before_the_close_is_set_aside(tmp_path, hour, rows):
    path, day = write(tmp_path / "a.csv", TRUE[:9]), TRUE["date"][8]
    os.utime(path, (saved := datetime(day.year, day.month, day.day, hour, tzinfo=UTC).timestamp(), saved))
    assert read_bars(path).height == rows


@pytest.mark.parametrize("layout", [vendors.tushare, vendors.baostock, vendors.netease])
def test_real_stocks_keep_every_price_and_return(real_data, layout):
    bars = pl.scan_parquet(real_data / "data" / "ashares" / "bars.parquet").cast(
        {pl.Decimal: pl.Float64, pl.Float32: pl.Float64}
    )
    eventful = ["000488.SZ", "000670.SZ", "000792.SZ", "002506.SZ", "300278.SZ", "600518.SH", "600610.SH", "600733.SH"]
    true = (
        bars.filter(pl.col("symbol").is_in(eventful) | pl.col("symbol").str.contains(r"77\."))
        .collect()
        .sort("symbol", "date")
    )
    for rows in true.partition_by("symbol"):
        write(Path("in", f"{rows['symbol'][0]}.csv"), layout(rows))
    found = import_files("in", "data").contents.bars.sort("symbol", "date")
    assert found[[*BARE[:-1], "pre_close"]].equals(true[[*BARE[:-1], "pre_close"]])
    by_exchange = true.filter(pl.col("symbol") == pl.col("symbol").shift()).select(
        pl.col("close") / pl.col("pre_close") - 1
    )
    assert np.abs(returns(found) - by_exchange.to_series().to_numpy()).max() < 1e-9
