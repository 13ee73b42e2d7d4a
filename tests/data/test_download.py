"""The real clients, against stand-ins for their servers."""

from datetime import UTC, date, datetime, time
from types import SimpleNamespace

import polars as pl
import pytest
from filelock import FileLock
from numpy.testing import assert_allclose
from polars.testing import assert_frame_equal

from resgat.data import InputError, calendars, fetch, read_folder
from resgat.data.download import source
from tests.data import stand_ins
from tests.data.vendor_files import PRICES, returns, traded, true_bars
from tests.pipeline.test_cli import resgat

STOCKS = [f"60000{n}.SH" for n in range(6)]
MARKET = pl.concat(true_bars(symbol, seed=n) for n, symbol in enumerate([*STOCKS, "000905.SH"]))
DAYS = MARKET["date"].unique().sort().to_list()
LISTS = {date(2021, 1, 4): STOCKS[:5], date(2021, 4, 19): STOCKS[1:]}
BARS = "query_history_k_data_plus"


@pytest.fixture
def clock(monkeypatch):
    """Sets the time to some hour, in UTC, of a day. Pauses are recorded in `slept` and take no time."""

    def set_to(day, hour=23):
        monkeypatch.setattr(calendars, "now", lambda: datetime.combine(day, time(hour), UTC))

    set_to.slept = []
    monkeypatch.setattr(source, "time", SimpleNamespace(sleep=set_to.slept.append, monotonic=lambda: 0.0))
    monkeypatch.setitem(source.SIZES, "csi500", 5)
    set_to(DAYS[-1])
    return set_to


@pytest.fixture
def baostock(monkeypatch, clock, tmp_path):
    monkeypatch.setattr("resgat.data.download.baostock.LOCK", tmp_path / "baostock.lock")
    constants = pytest.importorskip("baostock.common.contants")
    with stand_ins.serving(stand_ins.Baostock(MARKET, LISTS)) as server:
        monkeypatch.setattr(constants, "BAOSTOCK_SERVER_IP", "127.0.0.1")
        monkeypatch.setattr(constants, "BAOSTOCK_SERVER_PORT", server.server_address[1])
        yield server


@pytest.fixture
def tushare(monkeypatch, clock):
    client = pytest.importorskip("tushare.pro.client")
    with stand_ins.serving(stand_ins.Tushare(MARKET, LISTS)) as server:
        monkeypatch.setattr(client.DataApi, "_DataApi__http_url", f"http://127.0.0.1:{server.server_address[1]}")
        monkeypatch.setenv("TUSHARE_TOKEN", "s3cret")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield server


def assert_true(bars, truth=MARKET):
    expected = traded(truth).filter(pl.col("symbol").is_in(bars["symbol"].implode())).sort("date", "symbol")
    shared = ["date", "symbol", *PRICES, "volume", *["float_cap"] * ("float_cap" in bars.columns)]
    assert_frame_equal(bars[shared], expected[shared])
    assert_allclose(returns(bars), returns(expected), atol=2e-4)


def test_baostock_from_nothing_and_then_night_by_night(baostock, clock):
    clock(DAYS[23], hour=9)  # 17:00 in Shanghai: the day has closed, but has not landed.
    result = resgat("fetch", "baostock", "--data", "data", "--start", "2021-03-01")
    assert result.stdout == f"data reaches {DAYS[22]}.\n"
    for day in (DAYS[45], DAYS[-1]):
        clock(day)
        baostock.calls.clear()
        fetch("baostock", "data")
    data = read_folder("data")
    assert_true(data.bars)
    assert set(data.bars["symbol"]) == set(STOCKS) and set(data.bars["industry"].tail(200)) == {"银行"}
    assert ("600000.SH", DAYS[0], date(2021, 4, 18)) in data.members.rows() and data.benchmark["date"][-1] == DAYS[-1]
    assert min(call[3] for call in baostock.calls if call[0] == BARS) > str(DAYS[30])
    baostock.calls.clear()
    assert fetch("baostock", "data") == DAYS[-1] and baostock.calls == []


@pytest.mark.parametrize("fault", ["hang", "close", "10002007"])
def test_a_failing_source_keeps_its_progress_and_changes_nothing(baostock, clock, monkeypatch, tmp_path, fault):
    monkeypatch.setattr(source, "DEADLINE_SECONDS", 0.4 if fault == "hang" else 60)
    monkeypatch.setattr(source, "ATTEMPTS", 2)
    baostock.fault = lambda method, page, arguments: fault if method == BARS and arguments[0] > "sh.600002" else None
    clock(DAYS[-2])
    with pytest.raises(InputError, match=r"failed 2 times on .*sh\.600003.*again to resume"):
        fetch("baostock", "data", start=DAYS[0])
    assert not (tmp_path / "data" / "bars.parquet").exists() and 2 in clock.slept
    baostock.fault, baostock.calls = lambda *_: None, []
    monkeypatch.setattr(source, "DEADLINE_SECONDS", 60)
    clock(DAYS[-1])
    fetch("baostock", "data")
    assert [call[1] for call in baostock.calls if call[0] == BARS and call[3] < "2021"] == [
        f"sh.60000{n}" for n in (3, 4, 5)
    ]
    assert_true(read_folder("data").bars)


def test_a_page_that_does_not_come_is_not_the_end(baostock, clock):
    baostock.bars = pl.concat(true_bars(symbol, 2100, first=date(2012, 1, 4)) for symbol in ("600000.SH", "000905.SH"))
    clock(baostock.bars["date"].max())
    faults = ["close"]
    baostock.fault = lambda method, page, _: faults.pop() if page == "2" and faults else None
    fetch("baostock", "data", "600000", date(2012, 1, 4))
    assert not faults and read_folder("data").benchmark.height == 2100


@pytest.mark.parametrize(("late", "message"), [("000905.SH", "not published"), ("60000", "only part of")])
def test_a_day_that_has_not_landed_is_not_stored(baostock, late, message):
    baostock.bars = MARKET.filter(~(pl.col("symbol").str.starts_with(late) & (pl.col("date") == DAYS[-1])))
    with pytest.raises(InputError, match=message):
        fetch("baostock", "data", start=DAYS[0])
    baostock.bars = MARKET
    fetch("baostock", "data")
    assert_true(read_folder("data").bars)


def test_a_revision_in_the_overlap_brings_the_whole_history_again(baostock, clock):
    wrong = pl.when(pl.col("symbol") == STOCKS[2]).then(2).otherwise(1)
    baostock.bars = MARKET.with_columns(pl.col(*PRICES, "pre_close", "amount") * wrong)
    clock(DAYS[60])
    fetch("baostock", "data", start=DAYS[0])
    baostock.bars = MARKET
    clock(DAYS[-1])
    fetch("baostock", "data")
    assert_true(read_folder("data").bars)


@pytest.mark.parametrize("vendor", ["baostock", "tushare"])
def test_several_universes_the_whole_market_and_statements(request, clock, monkeypatch, vendor):
    server = request.getfixturevalue(vendor)
    monkeypatch.setitem(source.SIZES, "csi300", 2)
    monkeypatch.setitem(source.SIZES, "csi500", 3)
    server.lists, server.other = {date(2021, 1, 4): STOCKS[:3]}, {date(2021, 1, 4): STOCKS[3:5]}
    server.bars = MARKET.filter(pl.col("date") <= DAYS[10])
    clock(DAYS[10])
    fetch(vendor, "data", "csi500,csi300", DAYS[0])
    data = read_folder("data")
    assert set(data.members["symbol"]) == set(data.universes["csi500"]["symbol"]) == set(STOCKS[:3])
    assert set(data.universes["csi300"]["symbol"]) == set(STOCKS[3:5]) and data.bars["symbol"].n_unique() == 5
    assert ("weight" in data.universes["csi300"]) == (vendor == "tushare")
    assert data.fundamentals.select("net_profit_ytd", "equity").rows() == [(30, 1000)] * 5
    server.bars = MARKET
    clock(DAYS[-1])
    fetch(vendor, "data", "all")
    data = read_folder("data")
    assert set(data.bars["symbol"]) == set(STOCKS) and set(data.universes) == {"csi500", "csi300"}
    assert data.fundamentals["net_profit_ytd"].to_list() == [30, 44] * 6
    assert_true(data.bars)


@pytest.mark.parametrize("vendor", ["baostock", "tushare"])
def test_a_holiday_that_the_calendar_does_not_know_blocks_no_later_night(request, clock, vendor):
    symbols = [f"6000{n:02}.SH" for n in range(52)]
    market = pl.concat(true_bars(symbol, 12, n) for n, symbol in enumerate([*symbols, "000905.SH"]))
    market = market.with_columns(date=pl.col("date").replace(DAYS[10:12], DAYS[11:13]))
    server = request.getfixturevalue(vendor)
    server.bars = market
    clock(DAYS[9])
    fetch(vendor, "data", ",".join(symbols), DAYS[0])
    clock(DAYS[10])
    with pytest.raises(InputError, match="has not published"):
        fetch(vendor, "data")
    clock(DAYS[12])
    server.calls.clear()
    assert fetch(vendor, "data") == DAYS[12]
    assert_true(read_folder("data").bars, market)
    assert sum(call[0] in ("daily", BARS, "query_daily_history_k_AStock") for call in server.calls) < 12


def test_baostock_asks_stock_by_stock_if_the_call_for_a_whole_day_is_denied(baostock, clock):
    symbols = [f"6000{n:02}.SH" for n in range(40)]
    baostock.bars = pl.concat(true_bars(symbol, 12, n) for n, symbol in enumerate([*symbols, "000905.SH"]))
    baostock.fault = lambda method, *_: "10001006" if method == "query_daily_history_k_AStock" else None
    for day in DAYS[10:12]:
        clock(day)
        fetch("baostock", "data", ",".join(symbols), DAYS[0])
    assert_true(read_folder("data").bars, baostock.bars)


@pytest.mark.parametrize(
    ("code", "message"), [("10001004", "--upgrade"), ("10001005", "too many logins"), ("10001011", "blacklisted")]
)
def test_baostock_does_not_try_again_what_cannot_pass(baostock, code, message):
    baostock.fault = lambda *_: code
    with pytest.raises(InputError, match=message):
        fetch("baostock", "data", start=DAYS[0])
    assert len(baostock.calls) == 1


def test_a_machine_has_one_baostock_session_and_logs_out(baostock, monkeypatch, tmp_path):
    monkeypatch.setattr("resgat.data.download.baostock.LOCK_SECONDS", 0.01)
    with FileLock(tmp_path / "baostock.lock"), pytest.raises(InputError, match="Another fetch on this machine"):
        fetch("baostock", "data", "600000", DAYS[0])
    assert baostock.calls == []
    fetch("baostock", "data")
    assert (baostock.calls[0][0], baostock.calls[-1][0]) == ("login", "logout")


def test_tushares_weights_are_asked_for_by_year(tushare):
    tushare.lists = {date(2020, 12, 31): STOCKS[:5]} | LISTS
    fetch("tushare", "data", start=date(2021, 1, 4))
    spans = [(query["start_date"], query["end_date"]) for api, query in tushare.calls if api == "index_weight"]
    assert spans == [("20201120", "20201231"), ("20210101", f"{DAYS[-1]:%Y%m%d}")]
    assert read_folder("data").universes["csi500"]["date"].n_unique() == 3


def test_a_short_list_of_members_is_refused(baostock):
    baostock.lists = {date(2021, 1, 4): STOCKS[:2]}
    with pytest.raises(InputError, match="lists 2 members"):
        fetch("baostock", "data", start=DAYS[0])


def test_rows_past_the_cap_are_stored(tushare, clock):
    tushare.bars = pl.concat(true_bars(symbol, 6503, first=date(1996, 1, 2)) for symbol in ("600000.SH", "000905.SH"))
    tushare.bars = tushare.bars.with_columns(
        pl.col(*PRICES, "pre_close") + 1e3, pl.col("amount") + 1e3 * pl.col("volume")
    )
    clock(tushare.bars["date"].max())
    fetch("tushare", "data", "600000.SH", date(1996, 1, 2))
    assert read_folder("data").bars.height == 6500


def test_tushare_waits_out_its_limits_and_never_writes_the_token(tushare, clock, tmp_path):
    faults = [502, "抱歉, 您每分钟最多访问该接口200次", "抱歉, 您访问接口(daily)频率超限(400次/分钟)"]
    tushare.fault = lambda api: faults.pop() if api == "daily" and faults else None
    fetch("tushare", "data", start=DAYS[0])
    bars = read_folder("data").bars
    assert_true(bars)
    assert clock.slept.count(61) == 2 and bars.filter(pl.col("name") == "*ST某某")["date"].min() == date(2021, 3, 15)
    assert not any(b"s3cret" in file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())
    tushare.fault = lambda _: "the token s3cret has no points"
    result = resgat("fetch", "tushare", "--data", "other")
    assert "has no points" in result.stderr and "s3cret" not in result.output


def test_tushare_takes_the_latest_days_for_all_stocks_at_once(tushare, clock, monkeypatch):
    symbols = [f"6000{n:02}.SH" for n in range(40)]
    tushare.bars = pl.concat(true_bars(symbol, 12, n) for n, symbol in enumerate([*symbols, "000905.SH"]))
    for day in DAYS[10:12]:
        clock(day)
        tushare.calls.clear()
        fetch("tushare", "data", ",".join(symbols), DAYS[0])
    assert sum(api == "daily" for api, _ in tushare.calls) == 7
    assert_true(read_folder("data").bars, tushare.bars)


def test_yahoo_across_a_split_with_a_live_bar_a_rate_limit_and_a_delisting(clock, monkeypatch, tmp_path):
    yfinance = pytest.importorskip("yfinance")
    market = pl.concat(true_bars(symbol, seed=n, market="us") for n, symbol in enumerate(["AAPL", "KO", "^GSPC"]))
    days, statuses, server = market["date"].unique().sort(), [429] * 2, stand_ins.Yahoo(market)
    monkeypatch.setattr(
        "curl_cffi.requests.Session.request", lambda _, *args, **kwargs: server.request(*args, **kwargs)
    )
    yfinance.set_tz_cache_location(str(tmp_path / "cache"))
    server.bars = market.filter(pl.col("date") <= days[21])
    server.status = lambda ticker: statuses.pop() if ticker == "KO" and statuses else 200
    clock(days[21], hour=16)
    assert fetch("yfinance", "data", "AAPL,KO", days[0]) == days[20] == read_folder("data").bars["date"].max()
    server.bars = market
    clock(days[-1])
    fetch("yfinance", "data", "AAPL,KO,GONE")
    data = read_folder("data")
    assert_true(data.bars, market)
    assert 60 in clock.slept and "no bars for 1 stocks, such as GONE" in data.notes[0]
