"""Writes format_1.zip. Run it in an empty folder with resgat 0.2.0 (commit 7f44851) installed."""

import shutil
from pathlib import Path

import polars as pl
import tomli_w

import resgat

CONFIG = {
    "models": ["ensemble", "resgat", "lightgbm", "ridge"],
    "allocators": ["optimizer", "rl"],
    "factors": {"sets": [], "formulas": {"reversal": "smooth(returns, 10)", "surge": "log(volume / adv20)"}},
    "split": {"test_start": "2016-08-15", "retrain_months": 12},
    "network": {"epochs": 1, "seeds": 1, "hidden": [4], "heads": 1, "head_size": 2},
    "lightgbm": {"rounds": 3, "min_leaf_rows": 20},
    "optimizer": {"max_active_weight": 0.1},
    "trading": {"capital": 1e6, "capacity_sizes": []},
    "nightly": {"max_missing": 0.3},
}
market = resgat.data.simulate(resgat.data.SimulationSettings(stocks=12, days=200, seed=3)).data
root, exports = Path("format_1"), Path("exports")
root.mkdir(), exports.mkdir()
market.bars.drop("industry", "subindustry", "total_cap").write_csv(exports / "bars.csv")
market.members.write_csv(exports / "members.csv")
market.benchmark.write_csv(exports / "benchmark.csv")
market.bars.select("symbol", "sector").unique("symbol").write_csv(exports / "sectors.csv")
resgat.data.import_files(exports, root / "data")
lists = market.bars.filter(pl.col("date").dt.day() == 4).select("date", "symbol", index_weight="float_cap")
lists.write_csv("weights.csv")
resgat.data.import_files([exports / "bars.csv", "weights.csv"], root / "weighted")
(root / "resgat.toml").write_text(tomli_w.dumps(CONFIG))
resgat.pipeline.run(CONFIG, root / "data", root / "run")
for day in range(19, 24):
    resgat.pipeline.run_nightly(CONFIG, root / "data", root / "nights", date=f"2016-09-{day}")
for pdf in root.rglob("*.pdf"):
    pdf.write_bytes(b"left out for its size")
for config in root.rglob("config.toml"):
    config.write_text(config.read_text().replace(str(Path.cwd()), "."))
shutil.make_archive("format_1", "zip", root)
