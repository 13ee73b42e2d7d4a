"""A Qlib folder: a calendar, lists of instruments, and one float32 file for each stock and field."""

from pathlib import Path

import numpy as np
import polars as pl

from resgat.core.errors import InputError, suggest
from resgat.data.io.cells import Unreadable, to_dates
from resgat.data.io.sheets import Sheet, read_text
from resgat.data.io.tables import conform, named_cells
from resgat.data.schema import MEMBER_COLUMNS, PRICES
from resgat.data.symbols import INDEX, standard
from resgat.data.vendors.files import Table
from resgat.data.vendors.layouts import Layout
from resgat.data.vendors.prices import in_cents

QLIB = Layout("Qlib", "")
UNFACTORED = Layout("Qlib without factors", "", adjusts="volume too", basis="adjusted")
FIELDS = [*PRICES, "volume", "factor", "amount", "vwap"]
WHOLE_FLOAT32 = 2**22


def is_qlib(path: Path) -> bool:
    return (path / "calendars" / "day.txt").is_file() and (path / "features").is_dir()


def read_qlib(root: Path, universe: str | None) -> list[Table]:
    listing = root / "calendars" / "day.txt"
    try:
        calendar = to_dates(pl.Series(read_text(listing).split()))
    except Unreadable as error:
        raise InputError(f"{listing}, line {error.args[0] + 1} {error.args[1]}.") from None
    stocks = [_stock(folder, calendar) for folder in sorted((root / "features").iterdir()) if folder.is_dir()]
    if not stocks:
        raise InputError(f"{root / 'features'} holds no stock. Give the folder that Qlib's provider_uri names.")
    bars = (
        pl.concat(stocks, how="diagonal")
        .filter(pl.col("close") > 0)
        .with_columns(_source=pl.lit(str(root), pl.Enum([str(root)])))
    )
    factored = "factor" in bars.columns
    if factored:
        bars = _as_traded(bars)
    if "vwap" in bars.columns:
        amount = pl.col("amount") if "amount" in bars.columns else pl.col("vwap") * pl.col("volume")
        bars = bars.with_columns(amount=amount).drop("vwap")
    return [Table(QLIB if factored else UNFACTORED, bars), *_members(root, universe, calendar)]


def _stock(folder: Path, calendar: pl.Series) -> pl.DataFrame:
    fields = {name: np.fromfile(file, "<f4") for name in FIELDS if (file := folder / f"{name}.day.bin").is_file()}
    for name, values in fields.items():
        if not len(values) or not 0 <= values[0] <= len(calendar) - len(values) + 1:
            raise InputError(f"{folder / name}.day.bin does not fit calendars/day.txt. Dump the folder again.")
    first = min((int(values[0]) for values in fields.values()), default=0)
    stop = max((int(values[0]) + len(values) - 1 for values in fields.values()), default=0)
    columns = {name: np.full(stop - first, np.nan) for name in fields}
    for name, values in fields.items():
        columns[name][int(values[0]) - first :][: len(values) - 1] = values[1:]
    rows = pl.DataFrame({"date": calendar[first:stop]} | columns, nan_to_null=True)
    return rows.with_columns(symbol=pl.lit(standard(folder.name.upper())))


def _as_traded(bars: pl.DataFrame) -> pl.DataFrame:
    """Qlib's own collector divides volume by the factor. Other folders show by their whole shares."""
    factor = pl.when(pl.col("factor") > 0).then("factor").forward_fill().backward_fill().over("symbol").fill_null(1.0)
    bars = bars.with_columns(factor=factor)
    stocks = bars.filter(pl.col("volume") > 0, ~pl.col("symbol").str.contains(INDEX))
    small = stocks["volume"].filter(stocks["volume"] < WHOLE_FLOAT32)
    rescaled = stocks.group_by("symbol").agg(pl.col("close").first() == 1)["close"].mean() == 1
    divided = (small != small.round()).any() if len(small) else rescaled

    prices = [in_cents(pl.col(name) / pl.col("factor")).alias(name) for name in [*PRICES, "vwap"] if name in bars]
    volume = pl.col("volume") * (pl.col("factor") if divided else 1)
    return bars.with_columns(*prices, volume, _by_return=True).rename({"factor": "adj_factor"})


def _members(root: Path, universe: str | None, calendar: pl.Series) -> list[Table]:
    lists = {file.stem: file for file in (root / "instruments").glob("*.txt")}
    if universe and universe not in lists:
        raise InputError(f"{root} has no list of instruments named '{universe}'. {suggest(universe, lists)}")
    if not (file := lists.get(universe or "all")):
        return []
    sheet = Sheet(str(file), [], list(MEMBER_COLUMNS), read_text(file).encode(), "\t")
    memberships = conform(named_cells(sheet, MEMBER_COLUMNS), MEMBER_COLUMNS, MEMBER_COLUMNS, str(file))
    memberships = memberships.with_columns(
        pl.col("symbol").replace({symbol: standard(symbol.upper()) for symbol in memberships["symbol"].drop_nulls()}),
        end=pl.when(pl.col("end") < calendar.max()).then("end"),  # Qlib ends a current membership on its last day.
        _source=pl.lit(str(file)),
    )
    return [Table(QLIB, memberships.filter(~pl.col("symbol").str.contains(INDEX)), is_list=True)]
