#!/usr/bin/env python3
"""Hold the leaks that `trace record --heap` finds against valgrind's, and time the scan of a large heap.

Prints Markdown tables. Needs cc, valgrind, git, perl, sqlite3, /usr/bin/python3 and redis.
"""

from __future__ import annotations

import argparse
import json
import os
import re
import statistics
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

ROOT = Path(__file__).resolve().parent.parent
TRACE = ["trace", "record", "--heap", "--no-cache", "-o", "heap.data", "--"]
VALGRIND = [
    "valgrind",
    "--trace-children=yes",
    "--child-silent-after-fork=yes",
    "--leak-check=full",
    "--show-leak-kinds=definite,indirect",
    "--read-inline-info=no",
    "--xml=yes",
    "--xml-file=valgrind.%p.xml",
]
BLOCKS = 10_000_000
# A leak is known by this many frames. Each is the offset of a call in its page, which both tools agree on.
FRAMES = 3
Leaks = Counter[tuple[int, ...]]

PERL = "my %h; for my $i (1 .. 6e6) { $h{$i % 50021} = [$i, 'x' x ($i % 40)] } print scalar keys %h"
PYTHON = "import json; print(sum(len(json.loads(json.dumps([{'k': 'v' * 900}] * 99))) for _ in range(4000)))"
REDIS = ["-s", "redis.sock"]


def quietly(command: list[str]) -> subprocess.Popen[bytes]:
    return subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def load_redis() -> None:
    while quietly(["redis-cli", *REDIS, "ping"]).wait() != 0:
        time.sleep(0.01)
    quietly(["redis-benchmark", *REDIS, "-t", "set,hset,sadd,zadd", "-n", "300000", "-r", "200000", "-P", "32"]).wait()
    quietly(["redis-cli", *REDIS, "shutdown", "nosave"]).wait()


@dataclass
class Program:
    command: list[str]
    # What to do while it runs.
    client: Callable[[], None] = lambda: None

    def seconds(self, tool: list[str]) -> float:
        start = time.perf_counter()
        process = quietly([*tool, *self.command])
        self.client()
        if process.wait() != 0:
            raise SystemExit(f"{process.args!r} failed")
        return time.perf_counter() - start


PROGRAMS = {
    "git": Program(["git", "-C", str(ROOT), "log", "--patch", "--stat", "--max-count=150"]),
    "perl": Program(["perl", "-e", PERL]),
    "gcc": Program(["gcc", "-O2", "-w", "-c", "functions.c"]),
    "sqlite3": Program(["sqlite3", ":memory:", f".read {ROOT}/bench/queries.sql"]),
    "python3": Program(["/usr/bin/python3", "-c", PYTHON]),
    "redis": Program(["redis-server", "--port", "0", "--unixsocket", "redis.sock", "--save", ""], load_redis),
}


def write_functions() -> None:
    body = "int s = 0; for (int i = 0; i < n; i++) for (int j = i; j < n; j++) s += p[i] * p[j] % (k + {0}); return s;"
    functions = (f"int f{n}(int *p, int n, int k) {{ {body.format(n)} }}\n" for n in range(400))
    Path("functions.c").write_text("".join(functions))


def leaks_by_valgrind() -> Leaks:
    leaks: Leaks = Counter()
    for path in Path().glob("valgrind.*.xml"):
        # A process that calls exec leaves its file unfinished.
        for text in re.findall("<error>.*?</error>", path.read_text(), re.DOTALL):
            error = ElementTree.fromstring(text)
            if not error.findtext("kind", "").startswith("Leak_"):
                continue
            frames = [frame for frame in error.iter("frame") if "vgpreload" not in frame.findtext("obj", "")]
            key = tuple(int(frame.findtext("ip", ""), 16) % 4096 for frame in frames[:FRAMES])
            # The size of a structure's head is given with all that hangs off it, which is listed again.
            sizes = re.match(r"(?:[\d,]+ \()?([\d,]+)", error.findtext("xwhat/text", ""))
            leaks[key] += int(sizes[1].replace(",", "")) if sizes else 0
        path.unlink()
    return leaks


def report(*arguments: str) -> str:
    return subprocess.run(["trace", *arguments, "heap.data"], capture_output=True, text=True, check=True).stdout


def leaks_by_trace() -> Leaks:
    if json.loads(report("memory", "--format", "json"))["totals"]["unscanned_bytes"]:
        raise SystemExit("a process was not scanned")
    leaks: Leaks = Counter()
    for line in report("flame", "--weight", "leaked", "--no-inline", "-A").splitlines():
        addresses = re.findall("@ (0x[0-9a-f]+)", line)[::-1]
        leaks[tuple(int(address, 16) % 4096 for address in addresses[:FRAMES])] += int(line.split()[-1])
    return leaks


def compare(names: list[str], rounds: int) -> None:
    print("| Program | Alone | trace | valgrind | Ratio | valgrind's lost bytes | Found, median | Least | Ours alone |")
    print("|---" * 9 + "|")
    write_functions()
    for name in names:
        program = PROGRAMS[name]
        alone = statistics.median(program.seconds([]) for _ in range(rounds))
        theirs = program.seconds(VALGRIND)
        expected = leaks_by_valgrind()
        runs = [(program.seconds(TRACE), leaks_by_trace()) for _ in range(rounds)]
        ours = statistics.median(seconds for seconds, _ in runs)
        found = [(leaks & expected).total() for _, leaks in runs]
        extra = max((leaks - expected).total() for _, leaks in runs)
        times = f"{alone:.2f} s | {ours:.2f} s | {theirs:.1f} s | {theirs / ours:.1f}"
        sizes = f"{expected.total()} | {statistics.median(found):.0f} | {min(found)} | {extra}"
        print(f"| {name} | {times} | {sizes} |", flush=True)


def time_scan(arguments: list[str]) -> tuple[float, int]:
    """Return the seconds from the program's end to the recorder's, and the recorder's peak memory."""
    with subprocess.Popen(
        [*TRACE, "./graph", *arguments], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as process:
        # The kernel's figure for a child includes its own children, and the program is larger.
        peak = 0
        while process.poll() is None:
            found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
            peak = int(found[1]) * 1024 if found else peak
            time.sleep(0.01)
        return time.time() - float(process.communicate()[0]), peak


def time_scans() -> None:
    print("\n| Shape | In order | Shuffled | Memory for a block |\n|---|---|---|---|")
    subprocess.run(["cc", "-O2", "-o", "graph", str(ROOT / "bench/graph.c")], check=True)
    for shape in ["list", "tree", "cache", "random"]:
        (ordered, first), (shuffled, second) = time_scan([shape]), time_scan([shape, "shuffled"])
        print(f"| {shape} | {ordered:.1f} s | {shuffled:.1f} s | {max(first, second) / BLOCKS:.0f} bytes |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5, help="runs of each program under trace; valgrind gets one")
    parser.add_argument("--binaries", type=Path, default=ROOT / "target/release", help="the folder that has trace")
    parser.add_argument("--only", choices=[*PROGRAMS, "scan"], help="run only this program, or only time the scan")
    options = parser.parse_args()
    os.environ["PATH"] = f"{options.binaries.resolve()}:{os.environ['PATH']}"
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        if options.only != "scan":
            compare([options.only] if options.only else list(PROGRAMS), options.rounds)
        if options.only in (None, "scan"):
            time_scans()


if __name__ == "__main__":
    main()
