#!/usr/bin/env python3
"""Hold the account of resident memory against the kernel's figures, and try the advice that comes with it.

Each program fills its heap, frees most of it, and waits. Prints Markdown tables.
Needs cc, c++, /usr/bin/python3, redis, and Debian's builds of jemalloc and mimalloc.
"""

from __future__ import annotations

import argparse
import json
import os
import re
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

BENCH = Path(__file__).resolve().parent
MIB = 1 << 20
# Debian's redis is linked with jemalloc, so glibc's allocator has to be preloaded too.
ALLOCATORS = {"glibc": "libc.so.6", "jemalloc": "libjemalloc.so.2", "mimalloc": "libmimalloc.so.2"}
PYTHON = """
import random, sys
random.seed(1)
rows = [{"id": i, "body": "x" * random.randrange(600, 3000)} for i in range(120000)]
rows = [row for row in rows if random.random() < 0.08]
print("ready", flush=True)
sys.stdin.read()
"""
FILL_REDIS = """
for i = 1, 400000 do redis.call('set', 'k' .. i, string.rep('x', 100 + i * 7919 % 900)) end
for i = 1, 400000 do if i % 20 ~= 0 then redis.call('del', 'k' .. i) end end
"""
PROGRAMS = {
    "redis": ["redis-server", "--port", "0", "--unixsocket", "redis.sock", "--save", "", "--logfile", "redis.log"],
    "python3": ["/usr/bin/python3", "-c", PYTHON],
    "C++, 6 threads": ["./sessions"],
}


def redis(*words: str) -> bool:
    return subprocess.run(["redis-cli", "-s", "redis.sock", *words], capture_output=True, check=False).returncode == 0


def proportional_size(pid: int) -> int:
    found = re.search(r"^Pss:\s+(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text(), re.MULTILINE)
    assert found
    return int(found[1]) << 10


@contextmanager
def idle(program: str, allocator: str, *, records: bool, settings: tuple[str, ...] = ()) -> Iterator[int]:
    """Yields the pid of a program that has freed most of its heap."""
    variables = [f"LD_PRELOAD={ALLOCATORS[allocator]}:./trim.so", "TRIM_PIPE=trim.pipe", f"TRIM_ALLOCATOR={allocator}"]
    recorder = ["trace", "record", "--heap", "-o", "heap.data", "--"] if records else []
    command = [*recorder, "env", *variables, *settings, *PROGRAMS[program]]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as child:
        assert child.stdout
        if program == "redis":
            while not redis("ping"):
                time.sleep(0.05)
            redis("eval", FILL_REDIS, "0")
        else:
            child.stdout.readline()
        time.sleep(1)
        yield int(Path(f"/proc/{child.pid}/task/{child.pid}/children").read_text()) if records else child.pid
        if program == "redis":
            redis("shutdown", "nosave")


def measure(program: str, allocator: str) -> tuple[dict[str, Any], int, int]:
    """The `resident` of a recording, the kernel's size then, and what the allocator gave back when asked."""
    with idle(program, allocator, records=True) as pid:
        since = time.monotonic()
        size = proportional_size(pid)
        until = time.monotonic()
        Path("trim.pipe").write_text("")
        time.sleep(1)
        given_back = size - proportional_size(pid)
    report = ["trace", "memory", "--format", "json", f"--since={since:.6f}", f"--until={until:.6f}", "heap.data"]
    return json.loads(subprocess.run(report, capture_output=True, check=True).stdout)["resident"], size, given_back


def size_alone(program: str, allocator: str, *settings: str) -> int:
    with idle(program, allocator, records=False, settings=settings) as pid:
        return proportional_size(pid)


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.mkfifo("trim.pipe")
        subprocess.run(["cc", "-O2", "-shared", "-fPIC", "-o", "trim.so", BENCH / "trim.c"], check=True)
        subprocess.run(["c++", "-O2", "-g", "-pthread", "-o", "sessions", BENCH / "sessions.cc"], check=True)
        print(
            "| Program | Allocator | PSS | Sum of the parts | Unexplained | Live | Pinned | Returnable | Given back |"
        )
        print("|---" * 9 + "|")
        tried = []
        for program in PROGRAMS:
            for allocator in ALLOCATORS:
                resident, size, given_back = measure(program, allocator)
                parts = resident["at_widest_gap"]
                unexplained = (parts["unexplained_bytes"] + parts["undivided_bytes"]) / size
                sizes = [parts[f"{part}_bytes"] for part in ("live", "pinned", "returnable")]
                cells = [f"{size / MIB:.1f}", f"{parts['bytes'] / size - 1:+.1%}", f"{unexplained:.2%}"]
                cells += [f"{one / MIB:.1f}" for one in sizes]
                # mimalloc has no call that trims the heaps of other threads.
                cells.append("" if allocator == "mimalloc" else f"{given_back / MIB:.1f}")
                print("|", " | ".join([program, allocator, *cells]), "|")
                for advice in resident["advice"]:
                    if setting := re.search(r"[A-Z_]+=[\w:]+", advice["text"]):
                        saved = size_alone(program, allocator) - size_alone(program, allocator, setting[0])
                        tried.append(
                            f"| {program} | `{setting[0]}` | {advice['bytes'] / MIB:.1f} | {saved / MIB:.1f} |"
                        )
        print("\n| Program | Setting | Predicted | Saved |\n|---|---|---|---|", *tried, sep="\n")


if __name__ == "__main__":
    main()
