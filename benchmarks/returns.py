"""What portfolios earn net of all costs, by index, as means over seeds; and their differences, paired by day."""

import argparse
from collections import defaultdict
from dataclasses import replace

import numpy as np

from resgat.backtest import analysis, statistics
from resgat.backtest.benchmarks import universe_returns
from resgat.pipeline import load_config
from resgat.pipeline.backtest.stages import score
from resgat.pipeline.cache import Cache
from resgat.pipeline.inputs import data_key, load_panels

FIGURES = {"annual_excess": ".1%", "information_ratio": ".2f", "turnover": ".1%"}


def portfolios(config, names):
    """A name may end in @late, in @ and an account's size, or in @dear: twice the impact that was expected."""
    allocations = score(load_panels(config), config, data_key(config), Cache(config.cache), {})[0]
    for name in names:
        plain, _, what_if = name.partition("@")
        if what_if == "late":
            yield name, allocations.a_day_late(*plain.split("/"))
        elif what_if == "dear":
            dear = allocations.exchange.with_terms(impact=2 * allocations.exchange.terms.impact)
            yield name, replace(allocations.of(*plain.split("/")).portfolio, exchange=dear)
        elif what_if:
            yield name, allocations.at_size(*plain.split("/"), float(what_if))
        else:
            yield name, allocations.of(*plain.split("/")).portfolio


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.returns", description=__doc__)
    parser.add_argument("data")
    parser.add_argument("portfolios", nargs="*", default=["ensemble/optimizer"])
    parser.add_argument("--indices", nargs="+", default=["members"])
    parser.add_argument("--seeds", nargs="+", default=["0", "1", "2"])
    parser.add_argument("--set", action="append", default=[], dest="overrides")
    arguments = parser.parse_args()
    figures, excess = defaultdict(list), defaultdict(list)
    for seed in arguments.seeds:
        for index in arguments.indices:
            config = load_config(
                "default", arguments.data, [*arguments.overrides, f"seed={seed}", f"universe.benchmark={index}"]
            )
            for name, portfolio in portfolios(config, arguments.portfolios):
                figures[name, index].append(brief := analysis.brief(portfolio))
                excess[name, index].append(portfolio.returns - universe_returns(portfolio.exchange))
                print(seed, index, name, *(format(brief[key], form) for key, form in FIGURES.items()), flush=True)

    dates = portfolio.exchange.dates
    years, periods = dates[1:].astype("datetime64[Y]"), statistics.periods_a_year(dates)
    print("| Portfolio | Index | Excess | IR | Turnover |", *(f"{year} |" for year in np.unique(years)))
    for key, rows in figures.items():
        cells = [format(np.mean([row[name] for row in rows]), form) for name, form in FIGURES.items()]
        cells += [f"{np.mean(excess[key], axis=0)[years == year].sum():.1%}" for year in np.unique(years)]
        print("|", " | ".join([*key, *cells]), "|")
    means = {
        name: np.mean([excess[name, index] for index in arguments.indices], (0, 1)) for name in arguments.portfolios
    }
    for place, name in enumerate(arguments.portfolios):
        for other in arguments.portfolios[place + 1 :]:
            gap = statistics.growth_gap(means[name], means[other], periods)
            print(
                "{} less {}: {:.1%} a year (95%: {:.1%} to {:.1%})".format(name, other, gap["annual"], *gap["interval"])
            )


if __name__ == "__main__":
    main()
