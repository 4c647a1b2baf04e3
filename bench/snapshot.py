#!/usr/bin/env python3
"""Time `trace snapshot` on heaps of 1 GB in several shapes, and check that it finds every block.

Prints a Markdown table. Needs cc, and the right to attach to a process.
"""

from __future__ import annotations

import argparse
import json
import os
import statistics
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


@dataclass
class Heap:
    shape: str
    blocks: int
    size: int
    is_shuffled: bool = False


HEAPS = [
    Heap("list", 1_000_000, 1000),
    Heap("list", 1_000_000, 1000, is_shuffled=True),
    Heap("random", 1_000_000, 1000),
    Heap("list", 10_000_000, 100),
    Heap("list", 10_000_000, 100, is_shuffled=True),
    Heap("tree", 10_000_000, 100),
    Heap("tree", 10_000_000, 100, is_shuffled=True),
    Heap("cache", 10_000_000, 100, is_shuffled=True),
    Heap("random", 10_000_000, 100),
    Heap("list", 32_000_000, 24),
]


def report(command: str) -> str:
    arguments = ["trace", command, "--format", "json", "heap.data"]
    return subprocess.run(arguments, capture_output=True, text=True, check=True).stdout


def snapshot(pid: int, heap: Heap) -> tuple[float, float, int]:
    """Return the seconds that the command took and that the process stood still, and the command's peak memory."""
    start = time.perf_counter()
    command = ["trace", "snapshot", "--no-cache", "--pid", str(pid), "-o", "heap.data"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    totals = json.loads(report("memory"))["totals"]
    # The program also has the buffers of its standard streams, and perhaps a table.
    if status != 0 or not 0 <= totals["reachable_blocks"] + totals["leaked_blocks"] - heap.blocks <= 3:
        raise SystemExit(f"the snapshot of {heap} is wrong: {totals}")
    return seconds, json.loads(report("overview"))["pause_ns"] / 1e9, usage.ru_maxrss * 1024


def measure(heap: Heap, rounds: int) -> None:
    macros = ["-DWAITS", f"-DBLOCKS={heap.blocks}", f"-DBYTES={heap.size}"]
    subprocess.run(["cc", "-O2", *macros, "-o", "graph", str(ROOT / "bench/graph.c")], check=True)
    command = ["./graph", heap.shape, *["shuffled"] * heap.is_shuffled]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as program:
        assert program.stdout
        program.stdout.readline()
        runs = [snapshot(program.pid, heap) for _ in range(rounds)]
    seconds, pause, peak = (statistics.median(figures) for figures in zip(*runs))
    shape = heap.shape + ", shuffled" * heap.is_shuffled
    print(f"| {heap.blocks:,} of {heap.size} bytes | {shape} | {seconds:.1f} s | {pause:.1f} s | {peak / 1e6:.0f} MB |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="snapshots of each heap")
    parser.add_argument("--binaries", type=Path, default=ROOT / "target/release", help="the folder that has trace")
    options = parser.parse_args()
    os.environ["PATH"] = f"{options.binaries.resolve()}:{os.environ['PATH']}"
    print("| Blocks | Shape | Command | Pause | Its memory |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for heap in HEAPS:
            measure(heap, options.rounds)


if __name__ == "__main__":
    main()
