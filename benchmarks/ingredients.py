"""What each ingredient of `default` earns, net of all costs, walking forward through 2017-2021 on CSI 500 bars.

Each variant changes one thing. The data is first cut at the end of 2021, so that not even a label sees a later year.
"""

import argparse
import tempfile
from datetime import date
from pathlib import Path

import polars as pl

from resgat.data import read_folder
from resgat.pipeline import run

LAST = date(2021, 12, 31)
COMMON = ["split.test_start=2017-01-01", 'allocators=["optimizer"]', "trading.capacity_sizes=[]"]
REFERENCE = ['models=["lightgbm"]', "split.retrain_months=12", "report.explain_days=0"]  # To be quick.
CLEAN = '{step="drop"}, {step="winsorise"}, {step="fill"}'
VARIANTS = {
    "Reference": [],
    "Another seed": ["seed=1"],
    "Labels over 5, 3 and 10 days": ["label.horizons=[5, 3, 10]"],
    "Labels as ranks alone": ["label.transform=rank"],
    "Labels not net of industry and size": ["label.neutralise=[]"],
    "Expanding window": ["split.scheme=expanding"],
    "Other models": ['models=["resgat", "resgat-none", "gat", "mlp", "xgboost", "ridge"]'],
    "Rules": ['allocators=["buffer", "dropout", "top"]'],
    "No bounds on industry and style": ["optimizer.max_industry=1", "optimizer.max_style=9"],
    "Costs counted once": ["optimizer.cost_multiple=1"],
    "Costs ignored": ["optimizer.cost_multiple=0"],
    "No slow set": ['factors.sets=["alpha101"]'],
    "No Alpha101": ['factors.sets=["slow"]'],
    "Factors neutralised": [f'preprocess=[{CLEAN}, {{step="neutralise"}}, {{step="normalise"}}]'],
}


def cut(source, folder):
    data = read_folder(source)
    data.bars.filter(pl.col("date") <= LAST).write_parquet(folder / "bars.parquet")
    data.members.filter(pl.col("start") <= LAST).write_csv(folder / "members.csv")


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.ingredients", description=__doc__)
    parser.add_argument("data")
    parser.add_argument("variants", nargs="*", default=list(VARIANTS))
    arguments = parser.parse_args()
    print("| Variant | Portfolio | Rank IC | Excess | Tracking error | IR |\n|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        cut(arguments.data, Path(scratch))
        for variant in arguments.variants:
            result = run("default", scratch, Path(scratch, "run"), overrides=[*COMMON, *REFERENCE, *VARIANTS[variant]])
            for model, signal in result.metrics["models"].items():
                for allocator in result.config.allocators:
                    figures = result.metrics["portfolios"][f"{model}/{allocator}"]
                    cells = "{annual_excess:.1%} | {tracking_error:.1%} | {information_ratio:.2f}".format(**figures)
                    print(f"| {variant} | {model}/{allocator} | {signal['rank_ic']:.3f} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
