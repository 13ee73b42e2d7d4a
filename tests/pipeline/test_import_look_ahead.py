"""From vendors' files to the account: whatever happens after a day, everything up to it stays as it was."""

from datetime import date

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from resgat.data import import_files
from tests.build import cut, scramble
from tests.data import vendor_files as vendors
from tests.data.vendor_files import write
from tests.pipeline.small import small_run


@pytest.mark.usefixtures("_no_pdf")
def test_through_an_import_the_future_changes_nothing(market, tmp_path):
    last, runs = date(2017, 2, 1), []
    for name, data in {"whole": market, "cut": cut(market, last), "other": scramble(market, last)}.items():
        labels = data.bars.select("date", "symbol", "sector", "industry", "subindustry")
        factors = data.bars.select("adj_factor", ts_code="symbol", trade_date=vendors.day("%Y%m%d"))
        caps = data.bars.select("date", "symbol", "float_cap", "total_cap", "is_st")
        tables = [vendors.tushare(data.bars), factors, caps, labels, data.members]
        import_files(
            [write(tmp_path / f"{name}-{n}.csv", rows) for n, rows in enumerate(tables)], tmp_path / name, partial=True
        )
        runs.append(small_run(tmp_path / name, models=["ridge"], report={"explain_days": 0}))
    for table in ("scores", "weights", "fills", "nav"):
        whole, shorter, other = (run.tables[table].filter(pl.col("date") <= last) for run in runs)
        assert whole.height
        assert_frame_equal(shorter, whole, check_exact=True)
        assert_frame_equal(other, whole, check_exact=True)
    assert not runs[2].scores.equals(runs[0].scores)
