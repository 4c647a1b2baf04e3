#!/usr/bin/env python3
"""Hold the account of time against the shell's `time`, in the same run.

The shell that runs each job is the recorded command, and its `time` covers the job alone. Prints a Markdown table.
Needs bash, make, cc, gzip and coreutils.
"""

from __future__ import annotations

import argparse
import json
import subprocess
import tempfile
from pathlib import Path

BENCH = Path(__file__).resolve().parent
JOBS = {
    "A pipeline": "head -c 60M /dev/urandom | base64 | gzip -1 | sha256sum",
    "A parallel build": "make -s -B -j4",
    "2,000 short processes": "for i in $(seq 2000); do /bin/true; done",
}
SOURCES = (sorted(BENCH.glob("*.c")) * 12)[:60]
MAKEFILE = "".join(
    f"all: {index}.o\n{index}.o:\n\tcc -O2 -w -c {source} -o $@\n" for index, source in enumerate(SOURCES)
)


def measure(trace: str, flags: list[str], job: str, folder: str) -> list[tuple[float, float]]:
    """The seconds of user time, of kernel time and of elapsed time, each by the shell and by the recording."""
    script = f"TIMEFORMAT='%U %S %R'; {{ time {{ {job}; }} >/dev/null; }} 2>times"
    command = [trace, "record", "--no-cache", *flags, "--", "bash", "-c", script]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    report = subprocess.run([trace, "overview", "--format", "json"], cwd=folder, check=True, capture_output=True)
    account = json.loads(report.stdout)["time"]
    ours = [account[key] / 1e9 for key in ("user_ns", "kernel_ns", "elapsed_ns")]
    return list(zip(map(float, Path(folder, "times").read_text().split()), ours, strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trace", type=Path, help="the binary to measure")
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    print("| Job | Sampler | User, s | Kernel, s | Elapsed, s | Worst error in user or kernel time |")
    print("|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "Makefile").write_text(MAKEFILE)
        for name, job in JOBS.items():
            for sampler in ("perf", "ptrace"):
                flags = ["--sampler", sampler]
                runs = [measure(str(arguments.trace.resolve()), flags, job, folder) for _ in range(arguments.runs)]
                worst = max(abs(ours / shell - 1) for run in runs for shell, ours in run[:2])
                cells = " | ".join(f"{shell:.3f} / {ours:.3f}" for shell, ours in runs[0])
                print(f"| {name} | {sampler} | {cells} | {worst:.1%} |", flush=True)


if __name__ == "__main__":
    main()
