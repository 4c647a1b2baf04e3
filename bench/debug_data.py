#!/usr/bin/env python3
"""Times a report on a short recording of a JVM whose debug data is large, and prints its peak memory.

On Debian, install openjdk-17-dbg. Or unpack it and the openjdk-17-jre-headless of the same version with `dpkg -x`, and
give that java, with `--symbols FOLDER/usr/lib/debug`. Needs a javac no newer than that java.
"""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def measure(command: list[str]) -> tuple[float, float, float]:
    """The seconds, the CPU seconds and the peak megabytes of one run."""
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        raise SystemExit(f"{' '.join(command)} failed")
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trace", nargs="+", help="the binaries to time in turns; the first one records")
    parser.add_argument("--java", default="java")
    parser.add_argument("--symbols", default="/usr/lib/debug", help="the folder that has .build-id")
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        recording = f"{folder}/java.data"
        subprocess.run(["javac", "-d", folder, ROOT / "bench/Work.java"], check=True)
        record = [args.trace[0], "record", "--no-cache", "-o", recording, "--", args.java, "-cp", folder, "Work", "1"]
        subprocess.run(record, capture_output=True, check=True)
        top = ["top", "--weight", "samples", "--symbols", args.symbols, recording]
        report = subprocess.run([args.trace[0], *top, "--format", "json"], capture_output=True, check=True)
        table = json.loads(report.stdout)
        if not any(row.get("module") == "libjvm.so" and row.get("file") for row in table["rows"]):
            raise SystemExit(f"{args.symbols} has no debug data for the libjvm.so of {args.java}")
        print(f"{table['total']} samples")
        rounds = [[measure([trace, *top]) for trace in args.trace] for _ in range(args.rounds)]
    for trace, runs in zip(args.trace, zip(*rounds, strict=True), strict=True):
        seconds, cpu, megabytes = map(statistics.median, zip(*runs, strict=True))
        print(f"{trace}: {seconds:.2f} s, {cpu:.2f} s of CPU, {megabytes:.0f} MB")


if __name__ == "__main__":
    main()
