"""Measuring, shared by the benchmarks."""

import os
import subprocess
import sys
import time
import timeit
from pathlib import Path
from typing import NamedTuple

BIN = Path(sys.executable).parent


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
    started = time.perf_counter()
    process = subprocess.Popen(arguments, cwd=folder, env=os.environ | environment, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{arguments} failed")
    return time.perf_counter() - started, usage.ru_maxrss * 1024 / 1e9
