"""Whatever the layout, the cuts, their order and the damage: a stored return is true, or set aside and named."""

from datetime import date
from itertools import pairwise

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from resgat.data import import_files, read_bars
from resgat.data.calendars import calendar_of
from tests.data import vendor_files as vendors
from tests.data.vendor_files import PRICES, by_ratio, traded, write

pytestmark = pytest.mark.slow

DAYS = calendar_of("cn").between(date(2022, 3, 1), date(2022, 6, 1))
SYMBOLS, OLD_CODE, NEW_CODE = ["600000.SH", "000651.SZ", "300750.SZ", "600016.SH"], "835123.BJ", "920123.BJ"


def market_of(rng):
    """Each stock has two dividends, a split and two halts, and one stock changes its code."""
    rows = []
    for symbol in [*SYMBOLS, OLD_CODE]:
        events = dict(
            zip(
                rng.choice([*range(1, 30), *range(31, len(DAYS))], 3, replace=False),
                [1.02, 1.04, rng.choice([1.3, 2])],
                strict=True,
            )
        )
        halts = {day + n for day in rng.integers(1, len(DAYS), 2) for n in range(rng.integers(1, 7))} - {*range(28, 33)}
        close, factor = 60.0, rng.uniform(1, 5)
        for n, day in enumerate(DAYS):
            before = round(close / events.get(n, 1), 2)
            factor *= close / before
            is_halted = n in halts and symbol != SYMBOLS[-1]
            open_, close = (before, before) if is_halted else np.round(before * (1 + rng.normal(0, [0.005, 0.02])), 2)
            spread, volume = (0, 0.0) if is_halted else (0.2, 100.0 * rng.integers(10_000, 90_000))
            high, low = round(max(open_, close) + spread, 2), round(min(open_, close) - spread, 2)
            code = NEW_CODE if symbol == OLD_CODE and n >= 30 else symbol
            rows.append(
                (day, code, open_, high, low, close, volume, volume * (open_ + close) / 2, before, factor, 2e9 * close)
            )
    names = ["date", "symbol", *PRICES, "volume", "amount", "pre_close", "adj_factor", "float_cap"]
    return pl.DataFrame(rows, names, orient="row")


def each_stock(layout):
    return lambda bars: {f"{rows['symbol'][0]}.csv": layout(rows) for rows in bars.partition_by("symbol")}


def factors_apart(bars):
    factors = bars.select("adj_factor", ts_code="symbol", trade_date=vendors.day("%Y%m%d"))
    return {"daily.csv": vendors.tushare(bars), "factors.csv": factors}


TRADED = {
    "previous closes": lambda bars: {"daily.csv": vendors.tushare(bars)},
    "factors in a file apart": factors_apart,
    "factors alone": lambda bars: {"daily.csv": traded(bars).drop("pre_close", "float_cap")},
    "rows for halts": each_stock(vendors.baostock),
    "zeros for halts": lambda bars: {"daily.csv": vendors.netease(bars)},
    "adjusted closes": lambda bars: {"daily.csv": vendors.csmar(bars)},
    "a file a day": lambda bars: {
        f"{rows['date'][0]}.csv": vendors.tushare(rows) for rows in bars.partition_by("date")
    },
}
ADJUSTED = {
    "adjusted, with previous closes": each_stock(lambda bars: vendors.baostock(by_ratio(bars))),
    "adjusted, with factors": each_stock(vendors.joinquant),
}
DAMAGE = [
    {name: pl.col(name) * 10 for name in PRICES},
    {name: pl.col(name) * 0.7 for name in PRICES},
    {"low": -pl.col("low")},
    {"high": pl.col("low") * 0.9},
    {"volume": pl.lit(-100.0)},
    {"pre_close": pl.col("pre_close") * 3},
]


def damaged(bars, rng):
    """Each stock's first bar has none before it to be checked by, and the code changes between whole bars."""
    row, safe = pl.int_range(pl.len()), pl.col("date").is_in([*DAYS[:6], *DAYS[29:31]]) | (pl.col("volume") == 0)
    rows = rng.choice(bars.select(pl.arg_where(~safe)).to_series().to_numpy(), 9, replace=False)
    for place in rows[:4]:
        changes = DAMAGE[rng.integers(len(DAMAGE))]
        bars = bars.with_columns(
            pl.when(row == place).then(value).otherwise(name).alias(name) for name, value in changes.items()
        )
    return bars.filter(~row.is_in(rows[4:].tolist()))


def imported(folder, imports):
    for n, files in enumerate(imports):
        paths = [write(folder / str(n) / name, table) for name, table in files.items() if table.height]
        if paths:
            import_files(paths, folder / "data", partial=True)
    file = folder / "data" / "set_aside.csv"
    doubts = pl.read_csv(file, try_parse_dates=True, infer_schema_length=None) if file.exists() else None
    return read_bars(folder / "data"), [] if doubts is None else doubts.select("symbol", "date", "reason").rows()


def cut_up(bars, layout, rng, least_overlap):
    """By date and by stock, each file by itself or all of a part together, in any order."""
    edges, parts = (
        [0, *sorted(rng.choice(np.arange(3, len(DAYS) - 3), rng.integers(0, 3), replace=False)), len(DAYS)],
        [],
    )
    for first, stop in pairwise(edges):
        rows = bars.filter(
            pl.col("date").is_in(DAYS[max(first - rng.integers(least_overlap, least_overlap + 3), 0) : stop])
        )
        some = pl.col("symbol").is_in(rng.choice(SYMBOLS, rng.integers(0, 3)).tolist())
        parts += [layout(part) for part in (rows.filter(some), rows.filter(~some)) if traded(part).height]
    parts = [{name: table} for files in parts for name, table in files.items()] if layout is factors_apart else parts
    return [parts[n] for n in rng.permutation(len(parts))]


@settings(max_examples=20)
@given(seed=st.integers(0, 10**6), layout=st.sampled_from([*TRADED, *ADJUSTED]))
def test_every_stored_return_is_true_or_named(tmp_path_factory, seed, layout):
    rng = np.random.default_rng(seed)
    true = market_of(rng)
    sent = damaged(true, rng)
    imports = cut_up(sent, (TRADED | ADJUSTED)[layout], rng, least_overlap=8 if layout in ADJUSTED else 0)
    bars, doubts = imported(tmp_path_factory.mktemp("any"), imports)
    named = {(symbol.replace(OLD_CODE, NEW_CODE), day) for symbol, day, _ in doubts}
    company = pl.col("symbol").replace(OLD_CODE, NEW_CODE)

    assert OLD_CODE not in bars["symbol"] or any(symbol == NEW_CODE for symbol, _ in named)
    lost = traded(sent).with_columns(company).join(bars.with_columns(company), on=["symbol", "date"], how="anti")
    assert set(lost.select("symbol", "date").rows()) <= named

    level = pl.col("close") * pl.col("adj_factor")
    both = bars.select("date", "symbol", company=company, ours=level).join(
        true.select("date", company=company, true=level), on=["date", "company"]
    )
    both = both.sort("symbol", "date").with_columns(since=pl.col("date").shift().over("symbol"))
    wrong = both.filter(
        (pl.col("ours") / pl.col("true")).pct_change().over("symbol").abs() > (1e-9 if layout in TRADED else 1e-3)
    )
    for symbol, since, day in wrong.select("company", "since", "date").rows():
        assert any(each == symbol and since < when <= day for each, when in named), (symbol, day)
    assert wrong.height < 0.05 * both.height and both.height > 0.5 * traded(true).height


@pytest.mark.parametrize("seed", range(len(TRADED)))
def test_neither_the_cuts_nor_their_order_change_the_result(tmp_path, seed):
    rng, layout = np.random.default_rng(seed), list(TRADED.values())[seed]
    market = market_of(rng)
    whole, cut = imported(tmp_path / "a", [layout(market)]), imported(tmp_path / "b", cut_up(market, layout, rng, 0))
    rebased = pl.col("adj_factor") / pl.col("adj_factor").first().over("symbol")
    assert_frame_equal(
        cut[0].with_columns(rebased), whole[0].with_columns(rebased), rel_tol=1e-12, check_column_order=False
    )
    assert cut[1] == whole[1]


@pytest.mark.parametrize("layout", TRADED)
def test_a_stock_does_not_depend_on_later_days_or_on_other_stocks(tmp_path, layout):
    market = damaged(market_of(rng := np.random.default_rng(1)), rng)
    whole, _ = imported(tmp_path / "a", [TRADED[layout](market)])
    alone = (pl.col("date") <= DAYS[40]) & (pl.col("symbol") == SYMBOLS[0])
    assert_frame_equal(
        imported(tmp_path / "b", [TRADED[layout](market.filter(alone))])[0], whole.filter(alone), check_exact=True
    )
