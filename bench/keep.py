#!/usr/bin/env python3
"""Measure `trace record --keep 64MiB`: a billion allocations, and a minute each of other loads.

It checks the totals of the billion against their true values, and the size of every file while it is written.
Prints Markdown. Needs cc.
"""

from __future__ import annotations

import argparse
import json
import os
import statistics
import subprocess
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
SIZE = 64 << 20
MIB = 1 << 20
FILE = "kept.data"

# The sum of the sizes that bench/churn.c asks for, worked out without an allocator.
TRUE_BYTES = """
#include <stdio.h>
int main(void) {
    unsigned long state = 1, bytes = 0;
    for (long left = ALLOCATIONS; left; left--) {
        state = state * 6364136223846793005 + 1442695040888963407;
        bytes += 16 + (state >> 32) % 32 * 16;
    }
    printf("%lu", bytes);
}
"""

SLICES = [
    "flame --weight requested --since 40% --until 60%",
    "top --weight live --until 50%",
    "prof --weight peak --since +10s --until +20s",
    "flame --weight allocations --since -100ms",
    "memory --since 25% --until 75%",
]

LOADS = [
    ("CPU at 9,999 Hz, two threads on ever new stacks", "-F 9999 -- ./branching"),
    ("The same with `--off-cpu`", "-F 9999 --off-cpu -- ./branching"),
    ("The same with `--heap`", "--heap -- ./branching"),
    ("`--heap` of a shell that runs `ls` in a loop", "--heap -- sh loop.sh"),
]


@dataclass
class Watch:
    """What was seen of a recorder while it ran."""

    seconds: float = 0
    # Its anonymous memory and the time, twenty times a second.
    memory: list[tuple[float, int]] = field(default_factory=list)
    largest_file: int = 0
    most_on_disk: int = 0
    lags: list[float] = field(default_factory=list)

    def row(self, name: str) -> str:
        # The last moments are left out, since they are those of the overview.
        quarters = [
            max(size for at, size in self.memory if quarter / 4 <= at / self.seconds * 1.05 < (quarter + 1) / 4)
            for quarter in range(4)
        ]
        memory = ", ".join(f"{size / MIB:.0f}" for size in quarters)
        sizes = f"{self.largest_file / MIB:.1f} MiB | {self.most_on_disk / MIB:.1f} MiB"
        lags = f"{statistics.median(self.lags):.2f} s | {max(self.lags):.2f} s"
        return f"| {name} | {self.seconds:.0f} s | {sizes} | {memory} MiB | {lags} |"


def report(command: str) -> dict[str, Any]:
    arguments = ["trace", *command.split(), "--format", "json", FILE]
    return dict(json.loads(subprocess.run(arguments, capture_output=True, check=True).stdout))


def size_of(name: str) -> int:
    try:
        return os.stat(name).st_size
    except FileNotFoundError:
        return 0


def anonymous_bytes(pid: int) -> int:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return sum(int(line.split()[1]) << 10 for line in lines if line.startswith("RssAnon"))


def record(flags: str, seconds: float | None) -> Watch:
    """Record until the command ends, or else for `seconds`. Every few seconds, see how far behind the file is."""
    Path(FILE).unlink(missing_ok=True)
    duration = [f"--duration={seconds}"] if seconds else []
    command = ["trace", "record", "--no-cache", "--keep", str(SIZE), "-o", FILE, *duration, *flags.split()]
    watch, start, looks = Watch(), time.monotonic(), 0
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL) as recorder:
        while recorder.poll() is None:
            watch.memory.append((time.monotonic() - start, anonymous_bytes(recorder.pid)))
            sizes = [size_of(FILE), size_of(f"{FILE}.rewriting")]
            watch.largest_file = max(watch.largest_file, *sizes)
            watch.most_on_disk = max(watch.most_on_disk, sum(sizes))
            looks += 1
            if looks % 50 == 0:
                asked_at = time.monotonic()
                summary = report("summary -x")
                if summary["cut_short"]:
                    watch.lags.append(asked_at - summary["end_ns"] / 1e9)
            time.sleep(0.05)
    whole = report("summary -x")
    watch.seconds = (whole["end_ns"] - whole["start_ns"]) / 1e9
    if whole["cut_short"] or watch.largest_file > SIZE:
        raise SystemExit(f"the recording of {flags} is unfinished or too large")
    return watch


def billion(allocations: int) -> list[str]:
    macro = f"-DALLOCATIONS={allocations}L"
    subprocess.run(["cc", "-O2", "-g", macro, "-o", "churn", str(ROOT / "bench/churn.c")], check=True)
    subprocess.run(["cc", "-O2", macro, "-o", "truth", "-x", "c", "-"], input=TRUE_BYTES.encode(), check=True)
    print(record("--heap -- ./churn", None).row(f"`--heap` of {allocations:,} allocations"), flush=True)
    totals = report("memory")["totals"]
    found = (totals["allocations"], totals["requested_bytes"], totals["reachable_blocks"])
    truth = (allocations, int(subprocess.check_output(["./truth"])), 1024)
    if found != truth:
        raise SystemExit(f"the totals are {found}, and not {truth}")
    lines = [
        f"\nThe totals are exact: {found[0]:,} allocations of {found[1]:,} bytes.\n",
        "| Slice | Time |\n|---|---|",
    ]
    for command in SLICES:
        times = []
        for _ in range(5):
            start = time.perf_counter()
            subprocess.run(["trace", *command.split(), FILE], capture_output=True, check=True)
            times.append(time.perf_counter() - start)
        lines.append(f"| `{command}` | {statistics.median(times):.2f} s |")
    return lines


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--allocations", type=int, default=1_000_000_000)
    parser.add_argument("--seconds", type=float, default=60, help="of each other load")
    parser.add_argument("--binaries", type=Path, default=ROOT / "target/release", help="the folder that has trace")
    options = parser.parse_args()
    os.environ["PATH"] = f"{options.binaries.resolve()}:{os.environ['PATH']}"
    print("| Load | Length | Largest file | Most on disk | Recorder's memory, by quarter | Median lag | Worst lag |")
    print("|---|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        slices = billion(options.allocations)
        source = str(ROOT / "tests/programs/branching.c")
        subprocess.run(["cc", "-O0", "-g", "-pthread", "-o", "branching", source], check=True)
        Path("loop.sh").write_text("while :; do ls / >/dev/null; done\n")
        for name, flags in LOADS:
            print(record(flags, options.seconds).row(name), flush=True)
        print("\n".join(slices))


if __name__ == "__main__":
    main()
