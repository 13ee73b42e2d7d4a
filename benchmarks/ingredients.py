"""What each ingredient of `default` earns, walking forward through 2017-2019 on CSI 500 bars.

Each variant changes one thing. The data is first cut at the end of 2019, so that not even a label sees a later year.
"""

import argparse
import tempfile
from datetime import date
from pathlib import Path

import polars as pl

from resgat.data import read_folder
from resgat.pipeline import run

LAST = date(2019, 12, 31)
COMMON = ["split.test_start=2017-01-01", 'allocators=["optimizer"]', "trading.capacity_sizes=[]"]
# One ResGAT, retrained yearly to be quick, with every ingredient that was a candidate for `default`.
REFERENCE = [
    *('models=["resgat"]', "network.seeds=1", "split.retrain_months=12"),
    *("label.horizons=[5, 10, 20]", "network.factor_dropout=0.3", "network.average_epochs=0.5"),
]
CLEAN = '{step="drop"}, {step="winsorise"}, {step="fill"}'
VARIANTS = {
    "Reference": [],
    "Another seed": ["seed=1"],
    "Two seeds averaged": ["network.seeds=2"],
    "Labels over 5 days only": ["label.horizons=[5]"],
    "Labels over 5, 3 and 10 days": ["label.horizons=[5, 3, 10]"],
    "Retrained quarterly": ["split.retrain_months=3"],
    "Labels not net of industry and size": ["label.neutralise=[]"],
    "No factor dropout": ["network.factor_dropout=0"],
    "No weight averaging": ["network.average_epochs=0"],
    "IC loss": ["network.loss=ic"],
    "Early stopping on the last 120 days": ["split.valid_days=120"],
    "Expanding window": ["split.scheme=expanding"],
    "Never retrained": ["split.scheme=fixed"],
    "Warm starts": ["network.warm_start=true"],
    "Other graphs": ['models=["resgat-none", "resgat-industry", "resgat-correlation"]'],
    "GAT": ['models=["gat", "gat-none", "gat-industry", "gat-correlation"]'],
    "Other models": ['models=["mlp", "gru", "lstm", "lightgbm", "ridge", "ic_blend", "equal_blend"]'],
    "No extra trees": ['models=["lightgbm"]', "lightgbm.extra_trees=false"],
    "Rules": ['allocators=["buffer", "dropout", "top"]'],
    "No bounds on industry and style": ["optimizer.max_industry=1", "optimizer.max_style=9"],
    "Trading cost ignored": ["optimizer.cost_multiple=0", "optimizer.max_turnover=1"],
    "Smoothed alphas added": ["factors.alpha_windows=[1, 10]"],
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
