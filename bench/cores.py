#!/usr/bin/env python3
"""Work out what more cores would gain, from CPU times. Prints a Markdown table.

Each job runs with as many workers as the imagined machine has cores. The main thread only waits while they work, so its
CPU time is the part that stays serial. The rest grows with the number of workers, since each fills tables of its own.
"""

from __future__ import annotations

import argparse
import os
import shlex
import statistics
import subprocess
import time
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
CORES = [2, 8, 32]
JOBS = {
    "Table of functions": "top --no-inline fp.data",
    "Flame graph": "flame --no-inline fp.data",
    "DWARF unwinding": "flame --no-inline dwarf.data",
    "Flame graph from text": "flame fp.txt",
    "OSv, 10 million events": "prof -S -r osv-large",
}


class Run(NamedTuple):
    """In seconds."""

    elapsed: float
    serial: float
    parallel: float


def run(command: list[str], workers: int) -> Run:
    start = time.perf_counter()
    environment = {**os.environ, "RAYON_NUM_THREADS": str(workers)}
    child = subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    # The main thread's own time can be read only until the process is reaped.
    os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)
    elapsed = time.perf_counter() - start
    serial = int(Path(f"/proc/{child.pid}/task/{child.pid}/schedstat").read_text().split()[0]) / 1e9
    _, status, usage = os.wait4(child.pid, 0)
    child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode != 0:
        raise subprocess.CalledProcessError(child.returncode, command)
    return Run(elapsed, serial, usage.ru_utime + usage.ru_stime - serial)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the folder that run.py filled")
    parser.add_argument("jobs", nargs="*", help="the arguments of trace for each job, in place of the usual jobs")
    parser.add_argument("--trace", type=Path, default=ROOT / "target/release/trace")
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    binary = str(options.trace.resolve())
    os.chdir(options.folder)
    here = len(os.sched_getaffinity(0))
    print(f"| Job | {' | '.join(f'{cores} workers' for cores in CORES)} | Elapsed on {here} cores |")
    print("|---" * (len(CORES) + 2) + "|")
    for job, arguments in ({job: job for job in options.jobs} or JOBS).items():
        command = [binary, *shlex.split(arguments)]
        medians = {}
        for workers in {*CORES, here}:
            runs = [run(command, workers) for _ in range(options.rounds)]
            medians[workers] = Run(*(statistics.median(times) * 1000 for times in zip(*runs)))
        cells = [
            f"{serial:.0f} + {parallel:.0f} / {cores} = {serial + parallel / cores:.0f} ms"
            for cores in CORES
            for _, serial, parallel in [medians[cores]]
        ]
        print(f"| {job} | {' | '.join(cells)} | {medians[here].elapsed:.0f} ms |", flush=True)


if __name__ == "__main__":
    main()
