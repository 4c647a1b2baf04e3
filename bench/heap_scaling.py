#!/usr/bin/env python3
"""Show that the memory for a heap follows its stacks, and what the overview costs beside `memory`.

Records bench/sizes.c and bench/churn.c, and the first with heaptrack too if that is installed. Prints a Markdown table.
Needs cc and GNU time.
"""

from __future__ import annotations

import argparse
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

BENCH = Path(__file__).resolve().parent
# The commands that `trace record --heap` records.
PROGRAMS = {
    "A million sizes, each freed at once": ["./sizes"],
    "A million sizes, 10,000 kept": ["./sizes", "100"],
    "Ten million allocations of 32 sizes": ["./churn"],
}
REPORTS = {
    "top": ["top", "--weight", "requested"],
    "flame": ["flame", "--weight", "requested", "-o", "flame.svg"],
    "report": ["report", "-o", "report.html"],
}


class Cost(NamedTuple):
    seconds: float
    megabytes: float

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s, {self.megabytes:.0f} MB"


def measure(command: list[str]) -> Cost:
    """The wall time of one run, and the peak resident memory of its largest process."""
    started = time.perf_counter()
    subprocess.run(["time", "-o", "peak", "-f", "%M", *command], check=True, capture_output=True)
    return Cost(time.perf_counter() - started, int(Path("peak").read_text()) * 1024 / 1e6)


def median(costs: tuple[Cost, ...]) -> Cost:
    return Cost(statistics.median(cost.seconds for cost in costs), statistics.median(cost.megabytes for cost in costs))


def print_row(trace: str, name: str, path: Path, recording: Cost | None, runs: int) -> None:
    """`memory` and the overview run in turns, so that a change in the machine's speed affects both."""
    pairs = [(measure([trace, "memory", str(path)]), measure([trace, str(path)])) for _ in range(runs)]
    memory, overview = map(median, zip(*pairs, strict=True))
    ratio = statistics.median(second.seconds / first.seconds for first, second in pairs)
    reports = [measure([trace, *words, str(path)]) for words in REPORTS.values()]
    cells = [name, f"{path.stat().st_size / 1e6:.1f} MB", recording or "", memory, overview, f"{ratio:.1f}", *reports]
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trace", type=Path, help="the binary to measure")
    parser.add_argument("heaps", type=Path, nargs="*", help="further recordings to measure")
    parser.add_argument("--runs", type=int, default=5, help="of `memory` and the overview; the others run once")
    arguments = parser.parse_args()
    trace = str(arguments.trace.resolve())
    heaps = [path.resolve() for path in arguments.heaps]
    headings = ["Heap", "File", "`record`", "`memory`", "Overview", "Times as long", *(f"`{one}`" for one in REPORTS)]
    print("|", " | ".join(headings), "|")
    print("|---" * len(headings) + "|")
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for program in ("sizes", "churn"):
            subprocess.run(["cc", "-O2", "-g", BENCH / f"{program}.c", "-o", program], check=True)
        for index, (name, command) in enumerate(PROGRAMS.items()):
            path = Path(f"{index}.data")
            recording = measure([trace, "record", "--heap", "--no-cache", "-o", str(path), "--", *command])
            print_row(trace, name, path, recording, arguments.runs)
        if shutil.which("heaptrack"):
            subprocess.run(["heaptrack", "-o", "log", "./sizes", "100"], check=True, capture_output=True)
            print_row(trace, "A million sizes, from heaptrack", next(Path().glob("log.*")), None, arguments.runs)
        for path in heaps:
            print_row(trace, f"`{path.name}`", path, None, arguments.runs)


if __name__ == "__main__":
    main()
