#!/usr/bin/env python3
"""Measure what `trace record` costs a program, beside perf and heaptrack. Prints Markdown tables.

Needs cc, sqlite3, perf and heaptrack.
"""

from __future__ import annotations

import argparse
import os
import resource
import statistics
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SQLITE = ["sqlite3", ":memory:", f".read {ROOT}/bench/queries.sql"]

# bash is the recorded command and times the program, so that a recorder's own start and finish do
# not count.
TIMER = ["bash", "-c", 'TIMEFORMAT="%R %U %S"; { time "$@" >/dev/null 2>&1; } 2>times', "timer"]

ALONE: list[str] = []
PERF = ["perf", "record", "-N", "-e", "cpu-clock", "-F", "999", "-o", "out.data"]
TRACE = ["trace", "record", "--no-cache", "-o", "out.data"]
SAMPLERS = {
    "trace record": [*TRACE, "--"],
    "perf record --call-graph dwarf": [*PERF, "--call-graph", "dwarf", "--"],
    "trace record --call-graph fp": [*TRACE, "--call-graph", "fp", "--"],
    "perf record -g": [*PERF, "-g", "--"],
}
OUR_HEAP_RECORDERS = {
    "trace record --heap": [*TRACE, "--heap", "--"],
    "trace record --heap-sample 512KiB": [*TRACE, "--heap-sample", "512KiB", "--"],
}
HEAP_RECORDERS = {**OUR_HEAP_RECORDERS, "heaptrack": ["heaptrack", "-o", "out"]}


@dataclass
class Run:
    elapsed: float
    cpu: float
    file_bytes: int


def run_quietly(command: list[str]) -> None:
    subprocess.run(command, check=True, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def take_recording() -> int:
    """Removes what the recorder wrote, and returns its size."""
    size = 0
    for path in Path().glob("out.*"):
        size += path.stat().st_size
        path.unlink()
    return size


def time_program(recorder: list[str], program: list[str]) -> Run:
    """The program's own times."""
    run_quietly([*recorder, *TIMER, *program])
    elapsed, user, system = map(float, Path("times").read_text().split())
    return Run(elapsed, user + system, take_recording())


def children_cpu() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def time_everything(recorder: list[str], program: list[str]) -> Run:
    """The times of the program and the recorder together. heaptrack would not follow a timer's child."""
    cpu_before = children_cpu()
    start = time.perf_counter()
    run_quietly([*recorder, *program])
    return Run(time.perf_counter() - start, children_cpu() - cpu_before, take_recording())


def growth(times: list[float], alone: list[float]) -> str:
    """Each run is held against the plain one of its own round, since the machine's speed drifts."""
    ratio = statistics.median(own / plain for own, plain in zip(times, alone))
    return f"{statistics.median(times):.2f} s, {ratio - 1:+.1%}"


def compare(title: str, program: list[str], recorders: dict[str, list[str]], rounds: int, whole: bool) -> None:
    measure = time_everything if whole else time_program
    contenders = list({"none": ALONE, **recorders}.items())
    runs: dict[str, list[Run]] = {name: [] for name, _ in contenders}
    for _ in range(rounds):
        for name, recorder in contenders:
            runs[name].append(measure(recorder, program))
        contenders.reverse()
    print(f"\n| {title} | Elapsed | CPU time | File |\n|---|---|---|---|")
    for name, own in runs.items():
        elapsed = growth([run.elapsed for run in own], [run.elapsed for run in runs["none"]])
        cpu = growth([run.cpu for run in own], [run.cpu for run in runs["none"]])
        megabytes = statistics.median(run.file_bytes for run in own) / 1e6
        print(f"| {name} | {elapsed} | {cpu} | {megabytes:.2f} MB |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=21, help="runs of each recorder; heaptrack gets a third of them")
    parser.add_argument("--binaries", type=Path, default=ROOT / "target/release", help="the folder that has trace")
    parser.add_argument("--only", choices=["stacks", "heap", "heap-sample", "forks"], help="make only this table")
    options = parser.parse_args()
    os.environ["PATH"] = f"{options.binaries.resolve()}:{os.environ['PATH']}"
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        if options.only in (None, "stacks"):
            compare("sqlite3's own time", SQLITE, SAMPLERS, options.rounds, whole=False)
        if options.only in (None, "heap"):
            run_quietly(["cc", "-O2", "-o", "churn", f"{ROOT}/bench/churn.c"])
            compare("Ten million allocations", ["./churn"], HEAP_RECORDERS, max(options.rounds // 3, 1), whole=True)
        if options.only in (None, "heap-sample"):
            compare("sqlite3's own time", SQLITE, OUR_HEAP_RECORDERS, options.rounds, whole=False)
        if options.only in (None, "forks"):
            run_quietly(["cc", "-O2", "-o", "forks", f"{ROOT}/bench/forks.c"])
            compare("A thousand forks", ["./forks"], OUR_HEAP_RECORDERS, options.rounds, whole=False)


if __name__ == "__main__":
    main()
