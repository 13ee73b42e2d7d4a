"""Small markets written by hand, and ways to change a market's future."""

from dataclasses import replace
from datetime import date

import numpy as np
import polars as pl

from resgat.backtest.allocator import Allocator
from resgat.backtest.exchange import open_exchange
from resgat.backtest.loop import trade
from resgat.backtest.settings import CostSettings, TradingSettings
from resgat.data import MarketData, build_panel
from resgat.data.validation import check_bars

FREE = {"commission_bp": 0, "min_commission": 0, "slippage_bp": 0, "duties": False, "borrow_bp": 0}
FREE |= {"impact": 0, "dividend_tax": 0}


def bars_of(stocks, start="2021-03-01"):
    """`stocks` maps a symbol to its days: a price, (open, close), a dict of columns, or None for no bar."""
    rows = []
    for symbol, days in stocks.items():
        for n, bar in enumerate(days):
            if bar is None:
                continue
            if not isinstance(bar, dict):
                bar = dict(zip(["open", "close"], bar, strict=True)) if isinstance(bar, tuple) else {"close": bar}
            bar = {"open": bar["close"], "volume": 1e12, "adj_factor": 1.0} | bar
            prices = bar["open"], bar["close"]
            day = np.busday_offset(start, n).item()
            rows.append({"date": day, "symbol": symbol, "high": max(prices), "low": min(prices)} | bar)
    return pl.DataFrame(rows, infer_schema_length=None)


def panel_of(stocks, start="2021-03-01", members=None):
    return build_panel(MarketData(check_bars(bars_of(stocks, start)), members))


def exchange_of(panel, costs=FREE, days=None, **trading):
    days = days or range(len(panel.dates))
    return open_exchange(
        panel, days, TradingSettings(**{"capital": 100_000, "fill": "open"} | trading), CostSettings(**costs)
    )


class Scripted(Allocator):
    """Targets by day, as {symbol: weight}. On other days it keeps what it holds."""

    def __init__(self, panel, script):
        super().__init__(None, len(panel.symbols))
        self.symbols, self.script = panel.symbols, script

    def step(self, close, positions):
        if close.day not in self.script:
            return positions.weights
        return np.array([self.script[close.day].get(symbol, 0.0) for symbol in self.symbols])


def traded(stocks, script, start="2021-03-01", members=None, **settings):
    panel = panel_of(stocks, start, members)
    return trade(exchange_of(panel, **settings), np.zeros(panel.close.shape), Scripted(panel, script))


def random_scores(panel, seed=0, memory=0.8):
    scores = np.random.default_rng(seed).standard_normal(panel.close.shape)
    for day in range(1, len(scores)):
        scores[day] += memory * scores[day - 1]
    return np.where(panel.in_universe, scores, np.nan)


def cut(data, last):
    """The market as it was known on `last`."""
    members = data.members.filter(pl.col("start") <= last).with_columns(end=pl.when(pl.col("end") <= last).then("end"))
    bars, benchmark = (table.filter(pl.col("date") <= last) for table in (data.bars, data.benchmark))
    return MarketData(bars, members, benchmark)


def scramble(data, last):
    """The same past, with other prices, volumes, caps, splits, industries, halts, stocks and members after `last`."""
    rng, past = np.random.default_rng(7), cut(data, last)
    future = data.bars.filter(pl.col("date") > last).sample(fraction=0.9, seed=0)
    newcomer = future.filter(pl.col("symbol") == future["symbol"][0]).with_columns(symbol=pl.lit("000000.SZ"))
    future = pl.concat([future, newcomer])
    price, volume = (pl.Series(rng.uniform(0.5, 2, future.height)) for _ in range(2))
    future = future.with_columns(
        pl.col("open", "high", "low", "close", "pre_close", "float_cap", "total_cap") * price,
        pl.col("volume") * volume,
        pl.col("amount") * price * volume,
        pl.col("adj_factor") * 3,
        pl.col("sector", "industry", "subindustry").shuffle(seed=1).str.replace("^", "a new "),
        ~pl.col("is_st"),
    )
    day = future["date"].min()
    leavers = pl.when(pl.int_range(pl.len()) % 3 == 0).then(day)
    joiner = pl.DataFrame({"symbol": ["000000.SZ"], "start": [day], "end": [None]}, past.members.schema)
    members = pl.concat([past.members.with_columns(pl.col("end").fill_null(leavers)), joiner])
    return replace(data, bars=pl.concat([past.bars, future]).sort("date", "symbol"), members=members)


def statements_of(market):
    """Random quarterly statements of every stock, from three years before its bars."""
    rng, symbols = np.random.default_rng(0), market.bars["symbol"].unique().sort()
    ends = pl.date_range(date(2013, 3, 1), market.bars["date"].max(), "3mo", eager=True).dt.month_end()
    rows = pl.DataFrame({"symbol": symbols}).join(pl.DataFrame({"period": ends}), how="cross").sort("symbol", "period")
    profit, revenue, equity = (pl.Series(rng.lognormal(size, 0.5, rows.height)) for size in (17, 19, 21))
    to_date = {"net_profit_ytd": profit, "revenue_ytd": revenue}
    rows = rows.with_columns(
        announced=pl.col("period") + pl.duration(days=pl.Series(rng.integers(15, 60, rows.height))),
        **to_date,
        equity=equity,
    )
    return rows.with_columns(pl.col(*to_date).cum_sum().over("symbol", pl.col("period").dt.year()))


def save(data, folder):
    (folder / "universes" if data.universes else folder).mkdir(parents=True)
    for name, table in data.tables().items():
        if name in ("bars", "fundamentals"):
            table.write_parquet(folder / f"{name}.parquet")
        else:
            table.write_csv(folder / f"{name}.csv")
    return folder
