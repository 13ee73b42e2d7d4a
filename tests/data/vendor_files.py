"""One small true market, written out as each vendor would."""

from datetime import date

import numpy as np
import polars as pl

from resgat.data.calendars import calendar_of

PRICES = ["open", "high", "low", "close"]
SPLIT_DAY, DIVIDEND_DAY, HALT = 25, 50, range(36, 39)


def true_bars(symbol="600000.SH", days=70, seed=0, first=date(2021, 3, 1), market="cn"):
    """Every session has a row. A halted one has a volume of 0. There is a 10-for-5 bonus issue and a dividend."""
    rng, rows, close, factor = np.random.default_rng(seed), [], 30.0, 2.0
    for n, day in enumerate(calendar_of(market).between(first, date(2026, 1, 1))[:days]):
        before = round(close / {SPLIT_DAY: 1.5, DIVIDEND_DAY: 1.04}.get(n, 1), 2)
        factor *= close / before
        open_, close = (before, before) if n in HALT else np.round(before * (1 + rng.normal(0, 0.015, 2)), 2)
        high, low = (
            (close, close) if n in HALT else (round(max(open_, close) + 0.1, 2), round(min(open_, close) - 0.1, 2))
        )
        volume = 0.0 if n in HALT else 100.0 * rng.integers(10_000, 90_000)
        amount = round(volume * (open_ + close) / 2, 2)
        rows.append((day, symbol, open_, high, low, close, volume, amount, before, factor, 2e9 * close))
    names = ["date", "symbol", *PRICES, "volume", "amount", "pre_close", "adj_factor", "float_cap"]
    return pl.DataFrame(rows, names, orient="row")


def traded(bars):
    return bars.filter(pl.col("volume") > 0)


def returns(bars):
    adjusted = pl.col("close") * (pl.col("adj_factor") if "adj_factor" in bars.columns else 1)
    return bars.sort("symbol", "date").select(adjusted.pct_change().over("symbol")).to_series().drop_nulls().to_numpy()


def by_ratio(bars, digits=6):
    """Forward-adjusted prices, and the ratio that made them."""
    bars = bars.with_columns(ratio=pl.col("adj_factor") / pl.col("adj_factor").last())
    return bars.with_columns((pl.col(*PRICES, "pre_close") * pl.col("ratio")).round(digits))


def by_cash(bars, cash=8.0):
    return traded(bars).with_columns(pl.col(*PRICES, "pre_close") - cash)


def day(pattern):
    return pl.col("date").dt.strftime(pattern)


def code(template):
    exchange = pl.col("symbol").str.slice(7)
    parts = {"{code}": pl.col("symbol").str.slice(0, 6), "{SH}": exchange, "{sh}": exchange.str.to_lowercase()}
    parts["{XSHG}"] = exchange.replace({"SH": "XSHG", "SZ": "XSHE"})
    return pl.concat_str([parts.get(part, pl.lit(part)) for part in template.split()])


def tushare(bars):
    table = traded(bars).select(*PRICES, "pre_close", ts_code="symbol", trade_date=day("%Y%m%d"))
    return table.with_columns(vol=traded(bars)["volume"] / 100, amount=traded(bars)["amount"] / 1e3).reverse()


def baostock(bars):
    turn = pl.when(pl.col("volume") > 0).then(100 * pl.col("volume") / 2e9)
    flags = {"tradestatus": (pl.col("volume") > 0).cast(int), "isST": 0}
    return bars.select(
        "date", *PRICES, "volume", "amount", code=code("{sh} . {code}"), preclose="pre_close", turn=turn, **flags
    )


def east_money(bars):
    names = {"日期": "date", "股票代码": code("{code}"), "开盘": "open", "收盘": "close", "最高": "high", "最低": "low"}
    change = (pl.col("close") - pl.col("pre_close")).round(2)
    return traded(bars).select(**names, 成交量=pl.col("volume") / 100, 成交额="amount", 振幅=1.0, 涨跌额=change)


def netease(bars):
    names = {"收盘价": "close", "最高价": "high", "最低价": "low", "开盘价": "open"}
    prices = {theirs: pl.col(ours) * (pl.col("volume") > 0) for theirs, ours in names.items()}
    rest = {
        "前收盘": "pre_close",
        "涨跌额": pl.lit("None"),
        "成交量": "volume",
        "成交金额": "amount",
        "流通市值": "float_cap",
    }
    return bars.select(日期="date", 股票代码=code("' {code}"), 名称=pl.lit("某某股份"), **prices, **rest).reverse()


def csmar(bars):
    names = {"Opnprc": "open", "Hiprc": "high", "Loprc": "low", "Clsprc": "close", "Dnshrtrd": "volume"}
    rest = {"Dsmvosd": pl.col("float_cap") / 1e3, "Adjprcwd": pl.col("close") * pl.col("adj_factor"), "Trdsta": 1}
    return traded(bars).select(Stkcd=code("{code}").cast(int), Trddt="date", **names, Dnvaltrd="amount", **rest)


def joinquant(bars):
    volume, paused = pl.col("volume") / pl.col("ratio"), (pl.col("volume") == 0).cast(float)
    return by_ratio(bars).select(
        pl.col("date").alias(""), *PRICES, volume, money="amount", paused=paused, factor="ratio"
    )


def ricequant(bars):
    return by_ratio(bars).select(
        "date", *PRICES, "volume", order_book_id=code("{code} . {XSHG}"), total_turnover="amount"
    )


def wind(bars):
    names = {"开盘价(元)": "open", "最高价(元)": "high", "最低价(元)": "low", "收盘价(元)": "close"}
    return by_ratio(bars).select(
        代码="symbol", 日期="date", **names, **{"成交额(百万)": pl.col("amount") / 1e6}, 成交量="volume"
    )


def yahoo(bars):
    """Adjusted for splits. Only Adj Close covers dividends too."""
    splits = pl.when(pl.int_range(pl.len()) < SPLIT_DAY).then(1.5).otherwise(1.0)
    prices = {name.title(): pl.col(name) / splits for name in PRICES}
    table = bars.select(Date="date", **prices, Adj=by_ratio(bars)["close"], Volume=pl.col("volume") * splits)
    return table.with_columns(pl.when(pl.col("Volume") > 0).then(pl.exclude("Date"))).rename({"Adj": "Adj Close"})


def stooq(bars):
    prices = {f"<{name.upper()}>": name for name in PRICES}
    head = {
        "<TICKER>": pl.col("symbol") + ".US",
        "<PER>": pl.lit("D"),
        "<DATE>": day("%Y%m%d"),
        "<TIME>": pl.lit("000000"),
    }
    return by_ratio(traded(bars)).select(**head, **prices, **{"<VOL>": "volume", "<OPENINT>": 0})


def tongdaxin(bars, title="600000 某某股份 日线 不复权"):
    rows = traded(bars).select(day("%Y/%m/%d"), *PRICES, "volume", "amount").write_csv(include_header=False)
    header = "      日期\t    开盘\t    最高\t    最低\t    收盘\t    成交量\t    成交额"
    return f"{title}\n{header}\n{rows}数据来源:通达信\n".replace("\n", "\r\n").encode("gbk")


def yfinance(stocks):
    """Several tickers side by side, under three header rows."""
    fields = ["Close", "High", "Low", "Open", "Volume"]
    columns = [(field, ticker, by_ratio(bars)[field.lower()]) for field in fields for ticker, bars in stocks.items()]
    head = [["Price", *(c[0] for c in columns)], ["Ticker", *(c[1] for c in columns)], ["Date", *[""] * len(columns)]]
    rows = zip(next(iter(stocks.values()))["date"], *(c[2] for c in columns), strict=True)
    return "\n".join(",".join(map(str, row)) for row in [*head, *rows]).encode()


def write_qlib(root, stocks, official):
    calendar = stocks[0]["date"]
    for folder in ("calendars", "instruments"):
        (root / folder).mkdir(parents=True)
    (root / "calendars" / "day.txt").write_text("\n".join(map(str, calendar)))
    lines = []
    for bars in stocks:
        name = bars["symbol"][0][7:] + bars["symbol"][0][:6]
        (folder := root / "features" / name.lower()).mkdir(parents=True)
        factor = bars["adj_factor"] / (bars["close"][0] * bars["adj_factor"][0] if official else 1)
        fields = {price: bars[price] * factor for price in PRICES}
        fields |= {"factor": factor, "volume": bars["volume"] / (factor if official else 1)}
        for field, values in fields.items():
            values = np.where(bars["volume"] > 0, values, np.nan if official else 0)
            np.array([calendar.search_sorted(bars["date"][0]), *values], "<f4").tofile(folder / f"{field}.day.bin")
        lines.append(f"{name}\t{bars['date'][0]}\t{bars['date'][-1]}")
    (root / "instruments" / "all.txt").write_text("\n".join(lines))
    (root / "instruments" / "few.txt").write_text(f"{lines[0][:8]}\t{calendar[5]}\t{calendar[20]}\n")
    return root


def write(path, table, encoding="utf-8", separator=","):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(table, bytes):
        path.write_bytes(table)
    elif path.suffix == ".xlsx":
        table.write_excel(path, float_precision=9)
    elif path.suffix == ".parquet":
        table.write_parquet(path)
    else:
        path.write_bytes(table.write_csv(separator=separator).encode(encoding))
    return path
