"""Markets in which mining has something to find, or nothing."""

from dataclasses import replace

import polars as pl

from resgat.data import SimulationSettings, simulate
from resgat.factors import compute


def noise(seed, stocks, days):
    return simulate(SimulationSettings(seed=seed, stocks=stocks, days=days, own_signal=0, neighbour_signal=0)).data


def planted(data, formula, strength, lag=2):
    """Each day's return gains `strength` for each deviation of the formula's rank, `lag` closes before.

    With 2, that is the first return that a fill on the next day can earn: the one that a horizon of 1 measures.
    Whole bars are scaled, so a formula of volumes and of ratios within a day keeps its values.
    """
    signal = compute(data.bars, {"signal": f"(rank({formula}) - 0.5) * 12 ^ 0.5"})["signal"].fill_null(0)
    bars = data.bars.with_columns(growth=signal).with_columns(
        growth=(1 + strength * pl.col("growth").shift(lag, fill_value=0)).cum_prod().over("symbol")
    )
    bars = bars.with_columns(
        pl.col("open", "high", "low", "close", "amount", "float_cap", "total_cap") * pl.col("growth"),
        pl.col("pre_close") * pl.col("growth").shift(fill_value=1).over("symbol"),
    )
    return replace(data, bars=bars.drop("growth"))


def likeness(data, formula, found):
    """The highest rank correlation of a mined formula with the planted one."""
    values = compute(data.bars, {name: f"rank({text})" for name, text in ({"planted": formula} | found).items()})
    return max(
        (values.drop_nulls(["planted", name]).select(pl.corr("planted", name)).item() for name in found), default=0
    )
