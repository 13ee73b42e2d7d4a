"""Tables that the report works out from a run's other tables. A run stores them, so that each figure can be had."""

from collections.abc import Callable

import polars as pl

from resgat.backtest.deciles import DECILES
from resgat.backtest.statistics import periods_a_year
from resgat.reports.backtest.pairs import model_gap
from resgat.reports.stored import StoredRun

SPREAD = "spread"
MIN_YEAR_DAYS = 20
YEAR = pl.col("date").dt.year().cast(str).alias("year")


def pairs(run: StoredRun) -> pl.DataFrame:
    """The headline's model against each other one, and each against ridge."""
    names = [(run.model, other) for other in run.models if other != run.model]
    if "ridge" in run.models and run.model != "ridge":
        names += [(model, "ridge") for model in run.models if model not in (run.model, "ridge")]
    rows = [{"model": model, "other": other} | model_gap(run, model, other)._asdict() for model, other in names]
    return pl.DataFrame(rows)


def decile_years(run: StoredRun) -> pl.DataFrame:
    """Each year's return of each decile less the universe's, and of the spread."""

    def yearly(curves: pl.DataFrame, keys: list[str], columns: list[str]) -> pl.DataFrame:
        growth = (pl.col(columns) / pl.col(columns).shift().over(keys)).fill_nan(1)
        days = curves.select(*keys, YEAR, growth).drop_nulls()
        return days.group_by(*keys, "year", maintain_order=True).agg(pl.col(columns).product() - 1)

    universe = yearly(run.nav(), ["portfolio"], ["universe"]).drop("portfolio")
    years = yearly(run.table("deciles"), ["model", "decile"], ["gross", "net"])
    years = years.join(universe, on="year", maintain_order="left")
    benchmark = pl.when(pl.col("decile").is_in(DECILES)).then("universe").otherwise(0.0)
    return years.with_columns(pl.col("gross", "net") - benchmark).drop("universe")


def ic_years(run: StoredRun) -> pl.DataFrame:
    return yearly_ic(run.table("ic"), "model")


def yearly_ic(daily: pl.DataFrame, key: str) -> pl.DataFrame:
    """A few days at either end are not counted as a year."""
    years = daily.drop_nulls("rank_ic").group_by(key, YEAR, maintain_order=True)
    return years.agg(pl.col("rank_ic").mean(), days=pl.len()).filter(pl.col("days") >= MIN_YEAR_DAYS)


def exposure_means(run: StoredRun) -> pl.DataFrame:
    """Each style's and industry's mean and last active exposure, and its return a year."""
    if not run.has("exposures"):
        return pl.DataFrame()
    rows, dates = run.table("exposures", portfolio=run.headline), run.nav()["date"]
    days = len(dates) - 1
    bets = rows.filter(pl.col("kind").is_in(["style", "industry"]))
    return bets.group_by("kind", "name", maintain_order=True).agg(
        mean=pl.col("exposure").sum() / days,
        last=pl.col("exposure").filter(pl.col("date") == dates[-1]).sum(),
        annual=pl.col("contribution").sum() / days * periods_a_year(dates.to_numpy()),
    )


def branch_means(run: StoredRun) -> pl.DataFrame:
    if not run.has("branches"):
        return pl.DataFrame()
    return run.table("branches").drop_nulls().drop("date").group_by("model", maintain_order=True).mean()


def capacity(run: StoredRun) -> pl.DataFrame:
    portfolios = run.metrics["portfolios"].items()
    return pl.DataFrame([{"portfolio": name} | row for name, own in portfolios for row in own.get("capacity", [])])


DERIVED: list[Callable[[StoredRun], pl.DataFrame]] = [
    pairs,
    decile_years,
    ic_years,
    exposure_means,
    branch_means,
    capacity,
]


def derived_tables(run: StoredRun) -> dict[str, pl.DataFrame]:
    """Those that have any rows, by name."""
    tables = {make.__name__: make(run) for make in DERIVED}
    return {name: table for name, table in tables.items() if table.height}
