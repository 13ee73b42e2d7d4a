"""Check fills against the exchange's rules, from the bars alone and with none of the product's code."""

from datetime import date

import polars as pl


def assert_no_forbidden_fill(fills, bars):
    """For opening fills in seasoned Shanghai and Shenzhen stocks, before mid-2026."""
    rows = fills.join(bars.filter(pl.col("volume") > 0), on=["date", "symbol"], how="left")
    assert rows["open"].null_count() == 0, "filled while suspended"
    star = pl.col("symbol").str.starts_with("68")
    wide = star | (pl.col("symbol").str.starts_with("30") & (pl.col("date") >= date(2020, 8, 24)))
    percent = pl.when(wide).then(20).when("is_st").then(5).otherwise(10)
    opening, before = ((pl.col(name) * 100).round().cast(pl.Int64) for name in ("open", "pre_close"))
    shares = pl.col("shares")
    forbidden = {
        "bought at limit-up": (shares > 0) & (opening == (before * (100 + percent) + 50) // 100),
        "sold at limit-down": (shares < 0) & (opening == (before * (100 - percent) + 50) // 100),
        "bought a broken lot": (shares > 0) & pl.when(star).then(shares < 200).otherwise(shares % 100 != 0),
        "traded a fraction": shares % 1 != 0,
        "beat the open": (pl.col("price") - pl.col("open")) * shares.sign() < 0,
    }
    for name, wrong in forbidden.items():
        assert rows.filter(wrong).is_empty(), name
