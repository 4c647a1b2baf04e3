#!/usr/bin/env python3
"""Count how often `trace compare --runs 5 --fail-above 5%` is wrong about xz. Prints a Markdown table.

Needs cc and xz. The slower xz has a preloaded library that spins in one function, for a quarter of xz's own CPU time.
"""

from __future__ import annotations

import argparse
import json
import subprocess
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
XZ = f"xz -6 -c {ROOT}/Cargo.lock {ROOT}/samples/perf.data {ROOT}/samples/waits.data {ROOT}/samples/cpu.trace"
OVER_BUDGET = 3


def compare(trace: Path, before: str, after: str) -> tuple[bool, str]:
    """Whether the budget was exceeded, and the function that changed most."""
    flags = ["--runs", "5", "--fail-above", "5%", "--format", "json"]
    run = subprocess.run([trace, "compare", *flags, before, after], capture_output=True, check=False)
    if run.returncode not in (0, OVER_BUDGET):
        raise RuntimeError(run.stderr.decode())
    return run.returncode == OVER_BUDGET, json.loads(run.stdout)["rows"][0]["name"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trace", type=Path, default=ROOT / "target/release/trace")
    trace = parser.parse_args().trace
    with tempfile.TemporaryDirectory() as folder:
        library = f"{folder}/slower.so"
        subprocess.run(["cc", "-O1", "-shared", "-fPIC", "-o", library, f"{ROOT}/bench/slower.c"], check=True)
        slower = f"env LD_PRELOAD={library} {XZ}"
        plain = f"env {XZ}"
        alarms = sum(compare(trace, plain, plain)[0] for _ in range(50))
        caught = sum(compare(trace, plain, slower) == (True, "added_work") for _ in range(10))
        refused = sum(compare(trace, slower, plain)[0] for _ in range(10))
    print("| Comparison | Failed the budget |\n|---|---|")
    print(f"| With itself | {alarms} of 50 |")
    print(f"| 25% slower, and named | {caught} of 10 |")
    print(f"| 20% faster | {refused} of 10 |")


if __name__ == "__main__":
    main()
