"""Every layout gives the true market back, or is refused for its true cause."""

from datetime import date

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from polars.testing import assert_frame_equal

from resgat.backtest import ledger
from resgat.data import InputError, build_panel, read_bars, read_folder
from resgat.data.symbols import standard, symbol_in
from resgat.data.vendors.levels import traded_over_adjusted
from resgat.data.vendors.options import Options
from resgat.factors import compute
from tests.build import exchange_of
from tests.data import vendor_files as vendors
from tests.data.vendor_files import PRICES, by_cash, by_ratio, returns, traded, true_bars, write

TRUE = true_bars("000651.SZ")
EXACT = {
    "tushare": ("a.csv", vendors.tushare(TRUE)),
    "tushare in Parquet": ("a.parquet", vendors.tushare(TRUE)),
    "tushare, its codes cut by a spreadsheet": ("a.xlsx", vendors.tushare(TRUE).with_columns(ts_code=651)),
    "baostock": ("a.csv", vendors.baostock(TRUE), "gbk"),
    "East Money": ("a.csv", vendors.east_money(TRUE), "utf-8-sig"),
    "East Money, named by its file": ("000651.csv", vendors.east_money(TRUE).drop("股票代码")),
    "NetEase": ("a.csv", vendors.netease(TRUE), "gbk"),
    "CSMAR": ("TRD_Dalyr.csv", vendors.csmar(TRUE), "utf-16", "\t"),
    "JoinQuant": ("000651.XSHE.csv", vendors.joinquant(TRUE)),
    "plain": ("prices.txt", TRUE, "utf-8", "|"),
    "plain, in lots": ("a.csv", TRUE.with_columns(pl.col("volume") / 100)),
    "plain, with a change in percent": (
        "a.csv",
        TRUE.with_columns(pct_chg=(100 * (pl.col("close") / pl.col("pre_close") - 1)).round(4)).drop(
            "pre_close", "adj_factor"
        ),
    ),
}


@pytest.mark.parametrize("case", EXACT)
def test_each_layout_gives_the_true_bars(tmp_path, case):
    name, *how = EXACT[case]
    bars, expected = read_bars(write(tmp_path / name, *how)), traded(TRUE)
    shared = [name for name in bars.columns if name in TRUE.columns and name != "adj_factor"]
    assert {"date", "symbol", *PRICES, "volume", "amount"} <= set(shared)
    assert_frame_equal(bars[shared], expected[shared], rel_tol=1e-6)
    assert_allclose(returns(bars), returns(expected), atol=1e-6)


@pytest.mark.parametrize(
    ("name", "table"),
    [
        ("a.xlsx", vendors.wind(TRUE)),
        ("a.csv", vendors.baostock(by_ratio(TRUE))),
        ("a.csv", vendors.tushare(by_ratio(TRUE))),
    ],
)
def test_traded_prices_are_recovered_from_amount_over_volume(tmp_path, name, table):
    data = read_folder(write(tmp_path / name, table))
    assert_allclose(data.bars[PRICES], traded(TRUE)[PRICES], rtol=1e-3)
    assert_allclose(returns(data.bars), returns(traded(TRUE)), atol=1e-6)
    assert "is_adjusted" not in data.bars.columns and "adjusted by ratio" in data.notes[0]


@given(st.integers(0, 10_000))
def test_the_ratio_is_found_between_ex_dates_despite_a_wrong_amount(seed):
    rng = np.random.default_rng(seed)
    typical, truth = 20 * np.cumprod(1 + rng.normal(0, 0.02, 90)), np.repeat(rng.permutation([1.0, 1.1, 2.0]), 30)
    vwap = typical * truth * (1 + rng.uniform(-0.003, 0.003, 90))
    vwap[rng.integers(5, 25)] *= 3
    found = traded_over_adjusted(np.arange(90) == 0, typical * 0.99, typical * 1.01, typical, vwap)
    assert_allclose(found, truth, rtol=0.003)


def test_a_workbook_named_csv_is_still_a_workbook(tmp_path):
    book = write(tmp_path / "a.xlsx", vendors.tushare(TRUE))
    assert_frame_equal(read_bars(write(tmp_path / "b.csv", book.read_bytes())), read_bars(book))


@pytest.mark.parametrize("headed", [True, False])
def test_tongdaxin_with_or_without_its_title(tmp_path, headed):
    calm = TRUE.head(vendors.SPLIT_DAY)
    text = vendors.tongdaxin(calm)
    bars = read_bars(write(tmp_path / "SZ#000651.txt", text if headed else text.split(b"\n", 2)[2]))
    assert_frame_equal(bars, calm[bars.columns])


@pytest.mark.parametrize("official", [True, False])
def test_a_qlib_folder(tmp_path, official):
    other, index = true_bars(seed=1)[10:], true_bars("000300.SH", seed=2)
    root = vendors.write_qlib(tmp_path / "cn_data", [TRUE, other, index], official)
    data, expected = read_folder(root), traded(pl.concat([TRUE, other])).sort("date", "symbol")
    assert_frame_equal(data.bars[["date", "symbol", *PRICES]], expected[["date", "symbol", *PRICES]], check_exact=True)
    assert_allclose(data.bars["volume"], expected["volume"], rtol=1e-6)
    assert data.members["end"].to_list() == [None, None] and data.benchmark.height == 67
    assert read_folder(root, Options(universe="few")).members.rows() == [("000651.SZ", *TRUE["date"][[5, 20]])]


def test_an_index_is_never_a_stock(tmp_path):
    index = true_bars("000001.SH").with_columns(pl.col(*PRICES, "pre_close") * 100)
    both = pl.concat([index, true_bars("000001.SZ", seed=1)])
    for path in (write(tmp_path / "a.csv", vendors.baostock(both)), write(tmp_path / "ours" / "bars.csv", both).parent):
        data = read_folder(path)
        assert set(data.bars["symbol"]) == {"000001.SZ"} and data.benchmark["close"][0] == index["close"][0]


def test_an_index_under_a_bare_code_is_told_by_its_amount(tmp_path):
    wander = pl.Series(np.random.default_rng(0).uniform(0.4, 0.45, TRUE.height))
    index = true_bars("000001.SZ").with_columns(pl.col(*PRICES, "pre_close") * 100, pl.col("amount") * wander)
    with pytest.raises(InputError, match=r"only the index 000001\.SH"):
        read_bars(write(tmp_path / "000001.csv", vendors.east_money(index)))


@pytest.mark.parametrize(
    "table",
    [
        vendors.tongdaxin(by_cash(TRUE, 29.0)),
        vendors.east_money(by_cash(TRUE)),
        vendors.tongdaxin(by_cash(TRUE, 1.0)),
        vendors.wind(by_cash(TRUE[:24]).with_columns(adj_factor=1.0)),
    ],
)
def test_subtracted_dividends_are_refused(tmp_path, table):
    with pytest.raises(InputError, match=r"dividends were subtracted.*Export unadjusted"):
        read_bars(write(tmp_path / "000651.csv", table))


@pytest.mark.parametrize(
    "table",
    [
        TRUE[24:26].drop("pre_close", "adj_factor", "float_cap"),
        TRUE[45:]
        .drop("pre_close", "adj_factor", "float_cap")
        .with_columns(pl.col(*PRICES, "amount") * pl.when(pl.int_range(pl.len()) > 10).then(0.8).otherwise(1)),
        vendors.tushare(TRUE.with_columns(pre_close=pl.col("close").shift())),
        vendors.tongdaxin(TRUE),
    ],
)
def test_an_unadjusted_split_is_refused(tmp_path, table):
    with pytest.raises(InputError, match="a split is unadjusted"):
        read_bars(write(tmp_path / "000651.csv", table))


def test_lots_and_thousands(tmp_path):
    text = "ts_code,trade_date,open,high,low,close,vol,amount,adj_factor\n600000.SH,20240102,10,10,10,10,100,100,2\n"
    bar = read_bars(write(tmp_path / "a.csv", text.encode())).row(0, named=True)
    assert (bar["amount"] / bar["volume"], bar["adj_factor"], bar["volume"]) == (10, 2, 10_000)


def test_yahoos_layouts_and_stooq_give_the_same_returns(tmp_path):
    apple, other = true_bars("AAPL", market="us"), true_bars("BRK-B", seed=1, market="us")
    files = {"AAPL.csv": vendors.yahoo(apple), "wide.csv": vendors.yfinance({"AAPL": apple, "BRK-B": other})}
    files |= {"aapl.us.txt": vendors.stooq(apple), "aapl_us_d.csv": by_ratio(apple).select("date", *PRICES, "volume")}
    for name, table in files.items():
        bars = read_bars(write(tmp_path / name, table)).filter(symbol="AAPL")
        assert_allclose(returns(bars), returns(traded(apple)), atol=1e-6)
        assert_allclose(bars["open"] * bars["adj_factor"], by_ratio(traded(apple))["open"], rtol=1e-6)
    assert set(read_bars(tmp_path / "wide.csv")["symbol"]) == {"AAPL", "BRK-B"}


def test_a_later_split_reaches_no_factor_and_no_lot(tmp_path):
    table = vendors.yahoo(true_bars("AAPL", market="us"))
    restated = table.with_columns(pl.exclude("Date", "Volume") / 7, pl.col("Volume") * 7)
    datas = [read_folder(write(tmp_path / str(n) / "AAPL.csv", rows)) for n, rows in enumerate([table, restated])]
    formulas = {name: name for name in ("close", "volume", "vwap", "traded_close")}
    assert_frame_equal(*(compute(data.bars, formulas) for data in datas))
    assert exchange_of(build_panel(datas[0])).quotes.is_adjusted.all()


def test_a_limit_still_blocks_where_prices_are_off_the_tick(tmp_path):
    locked = TRUE[:12].with_columns(
        pl.when(pl.int_range(pl.len()) == 11).then((pl.col("pre_close") * 1.1).round(2)).otherwise(name).alias(name)
        for name in PRICES
    )
    table = vendors.ricequant(locked.with_columns((pl.col(*PRICES) * 0.137).round(3), pl.col("amount") * 0))
    quotes = exchange_of(build_panel(read_folder(write(tmp_path / "a.txt", table, separator=" ")))).quotes
    assert [ledger.at_limits(quotes.price[n], quotes.upper[n], quotes.lower[n])[0][0] for n in (10, 11)] == [
        False,
        True,
    ]


def test_a_folder_of_days_equals_a_folder_of_stocks(tmp_path):
    stocks = [true_bars(symbol, seed=n) for n, symbol in enumerate(["600000.SH", "000651.SZ", "300750.SZ"])]
    for bars in stocks:
        write(
            tmp_path / "stocks" / f"{bars['symbol'][0]}.csv",
            vendors.tushare(bars).drop("ts_code").rename({"vol": "vol(手)", "amount": "amount(千元)"}),
        )
    for (day,), rows in vendors.tushare(pl.concat(stocks)).partition_by("trade_date", as_dict=True).items():
        write(tmp_path / "days" / f"{day}.csv", rows.drop("trade_date"))
    write(tmp_path / "days" / "empty.csv", b"")
    write(tmp_path / "days" / ".hidden.csv", b"junk")
    assert_frame_equal(read_bars(tmp_path / "days"), read_bars(tmp_path / "stocks"))
    assert read_bars(tmp_path / "days").height == 3 * 67


def test_an_unknown_layout_takes_a_mapping(tmp_path):
    table = TRUE.rename({"date": "Tag", "symbol": "Aktie", "close": "Schluss"}).with_columns(
        Lots=pl.col("volume") / 100
    )
    path = write(tmp_path / "a.csv", table.drop("volume", "amount"))
    with pytest.raises(InputError, match="--column"):
        read_bars(path)
    bars = read_bars(path, {"date": "Tag", "symbol": "Aktie", "close": "Schluss", "volume": "Lots*100"})
    assert_frame_equal(bars, traded(TRUE)[bars.columns])


def test_day_first_is_never_guessed_from_another_file(tmp_path):
    def kaggle(bars):
        return bars.select(vendors.day("%d-%m-%Y"), *PRICES, "volume", Name="symbol")

    shown, unclear = true_bars("PG", 20, market="us"), true_bars("KO", 5, market="us")
    assert read_bars(write(tmp_path / "all" / "a.csv", kaggle(shown)))["date"].equals(shown["date"])
    write(tmp_path / "all" / "b.csv", kaggle(unclear))
    with pytest.raises(InputError, match=r"b\.csv.*day-first or month-first"):
        read_bars(tmp_path / "all")
    assert read_bars(tmp_path / "all", date_order="dmy")["date"].min() == date(2021, 3, 1)


def test_yfinance_in_parquet(tmp_path):
    import pandas as pd

    path = write(
        tmp_path / "wide.csv",
        vendors.yfinance({"KO": true_bars("KO", market="us"), "PG": true_bars("PG", market="us")}),
    )
    pd.read_csv(path, header=[0, 1], index_col=0, parse_dates=True).to_parquet(tmp_path / "wide.parquet")
    assert_frame_equal(read_bars(tmp_path / "wide.parquet"), read_bars(path))


def test_dates_moved_by_utc_are_moved_back_or_refused(tmp_path):
    midnight = pl.col("date").cast(pl.Datetime).dt.replace_time_zone("Asia/Shanghai")
    assert read_bars(write(tmp_path / "a.parquet", TRUE.with_columns(midnight)))["date"][0] == TRUE["date"][0]
    utc = TRUE.with_columns(midnight.dt.convert_time_zone("UTC"))
    assert read_bars(write(tmp_path / "b.parquet", utc))["date"][0] == TRUE["date"][0]
    with pytest.raises(InputError, match="not in UTC"):
        read_bars(write(tmp_path / "c.parquet", utc.with_columns(pl.col("date").dt.replace_time_zone(None))))


def test_stray_bars_on_a_holiday_make_no_trading_day(tmp_path):
    bars = pl.concat(true_bars(f"60000{n}.SH", 30, n) for n in range(4))
    stray = bars[:1].with_columns(date=date(2021, 4, 5))
    data = read_folder(write(tmp_path / "a.csv", pl.concat([bars, stray]).drop("pre_close")))
    assert data.bars.height == 120 and "2021-04-05" in data.notes[0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n", "Git LFS pointer"),
        (b"date,close\n<<<<<<< HEAD\n2021-03-01,1\n", "merge conflict"),
        (b"", "holds no rows"),
        (b"PK\x03\x04 broken", "cannot be read"),
        (b"PAR1 broken", "cannot be read"),
        (b"1,2,3\n4,5,6\n", "no header row"),
        (b"Stkcd,Trddt,Opnprc,Clsprc\n1,2021-03-01,1,1\n", "lacks the column 'high'"),
        (b"date,open,high,low,close,volume\n2021-03-01,1,1,1,1,1\n", "has no symbol"),
        (b"date,symbol,open,high,low,close,volume\n2021-03-01,A,1,1,1,1,1,200\n", "more cells than the header"),
    ],
)
def test_what_is_no_table_is_named(tmp_path, text, message):
    with pytest.raises(InputError, match=rf"prices\.csv.*{message}"):
        read_bars(write(tmp_path / "prices.csv", text))


def test_symbols():
    spelt = ["sh.600000", "SH600000", "SH#600000", "600000.XSHG", "600000.ss", "'600000", "600000.0", '="600000"']
    assert {standard(symbol, bare=True) for symbol in spelt} == {"600000.SH"}
    assert [standard(code, bare=True) for code in ("1", "920001", "10001", "BRK.B")] == [
        "000001.SZ",
        "920001.BJ",
        "10001",
        "BRK.B",
    ]
    names = ["aapl.us", "aapl_us_d", "AAPL_data", "BRK-B", "BRK.B", "prices", "us_daily_KO", "raw_data", "000660.KS"]
    assert list(map(symbol_in, names)) == ["AAPL", "AAPL", "AAPL", "BRK-B", "BRK.B", None, None, None, "000660.KS"]
