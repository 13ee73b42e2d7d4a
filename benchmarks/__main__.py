"""Run the benchmarks and print a Markdown table. Run nothing else on the machine meanwhile."""

import argparse
from functools import partial

from benchmarks import budgets, learners, peers

JOBS = [
    peers.alphas,
    peers.attention,
    peers.decile_backtests,
    learners.learners,
    budgets.optimizer,
    budgets.demo,
    budgets.tests,
]

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("names", nargs="*", help=f"only these of: {', '.join(job.__name__ for job in JOBS)}, csi500")
parser.add_argument("--data", help="CSI 500 bars through 2021, for the budget of the preset csi500")
arguments = parser.parse_args()

jobs = {job.__name__: job for job in JOBS} | (
    {"csi500": partial(budgets.csi500, arguments.data)} if arguments.data else {}
)
if unknown := set(arguments.names) - set(jobs):
    parser.error(f"no such benchmark, or it needs --data: {', '.join(unknown)}")
print("| Job | Ours | Against | Target | Met |\n|---|---|---|---|---|")
for name in arguments.names or jobs:
    for *cells, met in jobs[name]():
        print("|", " | ".join(cells), "|", "yes" if met else "NO", "|", flush=True)
