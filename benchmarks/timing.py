"""Measuring, shared by the benchmarks."""

import io
import os
import shutil
import subprocess
import sys
import tarfile
import timeit
from pathlib import Path
from typing import NamedTuple

BIN = Path(sys.executable).parent
ROOT, RELEASED = Path(__file__).parent.parent, "7f44851"
# A child's peak memory starts from its parent's, so the parent must be small.
LAUNCHER = """
import resource, subprocess, sys, time
started = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


class Result(NamedTuple):
    job: str
    ours: str
    against: str
    target: str
    met: bool | None


def best_times(*jobs, repeats=3, calls=1):
    """Each job's best time in seconds, after one turn to warm up. Jobs take turns, so that drift hits all alike."""
    times = [[] for _ in jobs]
    for _ in range(repeats + 1):
        for job, taken in zip(jobs, times, strict=True):
            taken.append(min(timeit.repeat(job, number=1, repeat=calls)))
    return [min(taken[1:]) for taken in times]


def ratio(job, ours, peer, theirs, target):
    against = f"{peer}: {duration(theirs)}, {theirs / ours:.1f}x"
    return Result(job, duration(ours), against, f"{target:g}x", theirs / ours >= target)


def duration(seconds):
    return f"{seconds * 1e3:.3g} ms" if seconds < 1 else f"{seconds:.3g} s" if seconds < 100 else f"{seconds:.0f} s"


def command(arguments, folder=None, **environment):
    """A command's seconds and peak gigabytes."""
    launch = [sys.executable, "-S", "-c", LAUNCHER, *arguments]
    report = subprocess.run(launch, cwd=folder, env=os.environ | environment, stdout=subprocess.PIPE, check=True).stdout
    seconds, kilobytes = map(float, report.split())
    return seconds, kilobytes * 1024 / 1e9


def released(folder):
    """Unpack 0.2.0 from the repository's history. Returns the environment in which a command runs it."""
    source = subprocess.run(["git", "archive", RELEASED], cwd=ROOT, capture_output=True, check=True).stdout
    with tarfile.open(fileobj=io.BytesIO(source)) as archive:
        archive.extractall(package := Path(folder, "resgat"), filter="data")
    shutil.copy(package / "namespace/__init__.py", package)
    (known := Path(folder, "xgboost-0.dist-info")).mkdir()  # It asks for XGBoost's version under this name.
    (known / "METADATA").write_text("Name: xgboost\nVersion: 0\n")
    return {"PYTHONPATH": str(folder)}
