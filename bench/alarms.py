#!/usr/bin/env python3
"""Count how often `trace compare --fail-above 5%` is wrong about xz. Prints a Markdown table.

Needs cc and xz. The slower xz has a preloaded library that spins in one function, for a quarter of xz's own CPU time.
"""

from __future__ import annotations

import argparse
import json
import statistics
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
XZ = f"xz -6 -c {ROOT}/Cargo.lock {ROOT}/samples/perf.data {ROOT}/samples/waits.data {ROOT}/samples/cpu.trace"
STATUSES = (0, 3, 4)


class Result(NamedTuple):
    status: int
    runs: int
    first_row: str


def compare(trace: Path, before: str, after: str) -> Result:
    flags = ["--fail-above", "5%", "--format", "json"]
    run = subprocess.run([trace, "compare", *flags, before, after], capture_output=True, check=False)
    if run.returncode not in STATUSES:
        raise RuntimeError(run.stderr.decode())
    report = json.loads(run.stdout)
    return Result(run.returncode, report["runs"]["after"], report["rows"][0]["name"])


def print_row(what: str, results: list[Result]) -> None:
    counts = " | ".join(str(sum(result.status == status for result in results)) for status in STATUSES)
    runs = [result.runs for result in results]
    print(f"| {what} | {counts} | {statistics.median_low(runs)} | {max(runs)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trace", type=Path, default=ROOT / "target/release/trace")
    parser.add_argument("--trials", type=int, default=50, help="of the same command; the others get a fifth as many")
    options = parser.parse_args()
    trace, fewer = options.trace, range(max(options.trials // 5, 1))
    with tempfile.TemporaryDirectory() as folder:
        library = f"{folder}/slower.so"
        subprocess.run(["cc", "-O1", "-shared", "-fPIC", "-o", library, f"{ROOT}/bench/slower.c"], check=True)
        slower = f"env LD_PRELOAD={library} {XZ}"
        plain = f"env {XZ}"
        print("| The second command | Status 0 | 3 | 4 | Median runs a side | Most |\n|---|---|---|---|---|---|")
        print_row("The same", [compare(trace, plain, plain) for _ in range(options.trials)])
        slowdowns = [compare(trace, plain, slower) for _ in fewer]
        print_row("25% slower in one function", slowdowns)
        print_row("20% faster", [compare(trace, slower, plain) for _ in fewer])
    named = sum(result.first_row == "added_work" for result in slowdowns)
    print(f"\nThe slower function came first {named} times in {len(slowdowns)}.")


if __name__ == "__main__":
    main()
