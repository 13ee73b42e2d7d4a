"""Run the benchmarks and print a Markdown table. Run nothing else on the machine meanwhile."""

import argparse
from functools import partial

from benchmarks import budgets, importing, intraday, learners, mining, nightly, peers, reports, scale, solver

JOBS = [
    *(peers.alphas, peers.attention, peers.decile_backtests, importing.importing, learners.learners),
    *(reports.factor_study, reports.pdf, intraday.intraday_speed, intraday.intraday_budget),
    *(intraday.intraday_drift, intraday.intraday_random_walk, nightly.nights, nightly.kills, nightly.account_night),
    *(solver.solver, learners.through_optimizer),
    *(mining.mining_speed, mining.mining_memory, mining.mining_truth, mining.sweep_luck),
    *(budgets.optimizer, budgets.start_up, budgets.demo, scale.every_command, scale.whole_market),
]
ON_DATA = [peers.alphas, nightly.real_nights, peers.qlib]

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("names", nargs="*", help=f"only these of: {', '.join(job.__name__ for job in JOBS + ON_DATA)}")
parser.add_argument("--data", help=f"CSI 500 bars through 2021, for {', '.join(job.__name__ for job in ON_DATA)}")
parser.add_argument(
    "--market", help="the whole A-share market with the universes csi500 and csi300, for mandate and default"
)
parser.add_argument("--qlib", help="a command that runs Qlib's workflow, given a data folder and a work folder")
arguments = parser.parse_args()

jobs = {job.__name__: job for job in JOBS}
if arguments.data:
    jobs |= {job.__name__: partial(job, arguments.data) for job in ON_DATA if job is not peers.qlib}
    jobs |= {"qlib": partial(peers.qlib, arguments.data, arguments.qlib)} if arguments.qlib else {}
if arguments.market:
    jobs["mandate"] = partial(budgets.mandate, arguments.market)
    jobs |= {"default": partial(budgets.default, arguments.market, arguments.data)} if arguments.data else {}
if unknown := set(arguments.names) - set(jobs):
    parser.error(f"no such benchmark, or it needs --data or --qlib: {', '.join(unknown)}")
print("| Job | Ours | Against | Target | Met |\n|---|---|---|---|---|")
for name in arguments.names or jobs:
    for *cells, met in jobs[name]():
        print("|", " | ".join(cells), "|", {True: "yes", False: "NO", None: ""}[met], "|", flush=True)
