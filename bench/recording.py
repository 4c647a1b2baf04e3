#!/usr/bin/env python3
"""Measure what `trace record` costs a program, beside perf and heaptrack. Prints Markdown tables.

The machine's speed drifts by more than the costs that matter. So each round runs a program alone and under each
recorder, in a shuffled order, and a cost is a difference within a round. A figure is the Hodges-Lehmann estimate over
the rounds, with its exact 95% confidence interval.

"Own" times are what the program reports of itself. "In all" takes in the recorder, with its start and its finish. For
`trace`, that includes the overview that it prints, where perf and heaptrack leave the analysis to another command.

Needs cc, sqlite3, redis-server, redis-benchmark, perf and heaptrack.
"""

from __future__ import annotations

import argparse
import os
import random
import re
import socket
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, combinations_with_replacement
from operator import attrgetter
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
# With fewer pairs than this, there is no 95% interval.
MIN_ROUNDS = 6
LOOPBACK = "127.0.0.1"

ALONE = "none"
STACKS = "trace record"
PERF_DWARF = "perf record --call-graph dwarf"
FRAME_POINTERS = "trace record --call-graph fp"
PERF_FRAME_POINTERS = "perf record -g"
HEAP = "trace record --heap"
SAMPLED_HEAP = "trace record --heap-sample 512KiB"
HEAPTRACK = "heaptrack"


def command_of(recorder: str) -> list[str]:
    """The words that come before the program's."""
    words = recorder.split()
    return {
        ALONE: [],
        "trace": [*words, "--no-cache", "-o", "out.data", "--"],
        "perf": [*words, "-N", "-e", "cpu-clock", "-F", "999", "-o", "out.data", "--"],
        HEAPTRACK: [*words, "-o", "out"],
    }[words[0]]


@dataclass
class Run:
    """Times are in seconds."""

    own_cpu: float
    own_elapsed: float
    cpu: float
    elapsed: float
    file_bytes: int


TIMES = {"own_cpu": "Own CPU time", "own_elapsed": "Own elapsed", "cpu": "CPU time in all", "elapsed": "Elapsed in all"}


class Recorded:
    """A program that has been started under a recorder."""

    def __init__(self, recorder: str, program: list[str]) -> None:
        self.start = time.perf_counter()
        with Path("output").open("w") as output:
            command = [*command_of(recorder), *program]
            self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output)

    def finish(self, own_times: Callable[[str], tuple[float, float]]) -> Run:
        """Waits for its end. `own_times` gets the output, and gives the program's CPU time and elapsed time."""
        _, status, usage = os.wait4(self.process.pid, 0)
        elapsed = time.perf_counter() - self.start
        self.process.returncode = os.waitstatus_to_exitcode(status)
        output = Path("output").read_text(errors="replace")
        if self.process.returncode != 0:
            raise SystemExit(f"{self.process.args!r} failed:\n{output}")
        size = 0
        for path in Path().glob("out.*"):
            size += path.stat().st_size
            path.unlink()
        return Run(*own_times(output), usage.ru_utime + usage.ru_stime, elapsed, size)


def reported_times(output: str) -> tuple[float, float]:
    """Adds up the lines of sqlite3's `.timer`, which bench/timer.h imitates."""
    lines = re.findall(r"Run Time: real (\S+) user (\S+) sys (\S+)", output)
    if not lines:
        raise SystemExit(f"the program reported no times:\n{output}")
    real, user, system = (sum(map(float, column)) for column in zip(*lines))
    return user + system, real


def run_timed(program: list[str], recorder: str) -> Run:
    return Recorded(recorder, program).finish(reported_times)


def connect(port: int, server: subprocess.Popen[bytes]) -> socket.socket:
    deadline = time.monotonic() + 30
    while server.poll() is None and time.monotonic() < deadline:
        try:
            return socket.create_connection((LOOPBACK, port))
        except ConnectionRefusedError:
            time.sleep(0.002)
    server.terminate()
    raise SystemExit(f"redis-server did not start:\n{Path('output').read_text(errors='replace')}")


def redis_cpu(connection: socket.socket) -> float:
    connection.sendall(b"INFO cpu\r\n")
    with connection.makefile("rb") as reply:
        text = reply.read(int(reply.readline()[1:]) + 2)
    return sum(map(float, re.findall(rb"used_cpu_(?:sys|user):(\S+)", text)))


def run_redis(requests: int, pipeline: int, recorder: str) -> Run:
    """Its own times are those in which it serves `requests` of each of five commands."""
    with socket.create_server((LOOPBACK, 0)) as probe:
        port = probe.getsockname()[1]
    server = Recorded(recorder, ["redis-server", "--bind", LOOPBACK, "--port", str(port), "--save", ""])
    load = f"redis-benchmark -h {LOOPBACK} -p {port} -n {requests} -P {pipeline} -r 100000 -t set,get,lpush,sadd,hset"
    with connect(port, server.process) as connection:
        try:
            cpu_before, start = redis_cpu(connection), time.perf_counter()
            subprocess.run(load.split(), check=True, capture_output=True)
            own_times = redis_cpu(connection) - cpu_before, time.perf_counter() - start
        finally:
            connection.sendall(b"SHUTDOWN NOSAVE\r\n")
            connection.recv(1)
    return server.finish(lambda _: own_times)


@dataclass
class Estimate:
    value: float
    low: float
    high: float

    @staticmethod
    def of(values: list[float]) -> Estimate:
        """The median of the means of all pairs, and the interval of Wilcoxon's signed-rank test."""
        means = sorted((one + other) / 2 for one, other in combinations_with_replacement(values, 2))
        ways = [1] + [0] * len(means)
        for rank in range(1, len(values) + 1):
            ways = [count + (ways[total - rank] if total >= rank else 0) for total, count in enumerate(ways)]
        outside = sum(count <= 0.025 * 2 ** len(values) for count in accumulate(ways)) - 1
        return Estimate(statistics.median(means), means[outside], means[-1 - outside])

    def text(self, style: str) -> str:
        return f"{self.value:{style}} ({self.low:{style}} to {self.high:{style}})"


# Each recorder's runs, by round.
Runs = dict[str, list[Run]]


def measure(run: Callable[[str], Run], rounds: int, closely: list[str], roughly: list[str]) -> Runs:
    """The recorders in `roughly` take part only in the first rounds."""
    runs: Runs = {recorder: [] for recorder in [ALONE, *closely, *roughly]}
    run(ALONE)
    for number in range(rounds):
        recorders = [recorder for recorder in runs if number < MIN_ROUNDS or recorder not in roughly]
        for recorder in random.sample(recorders, len(recorders)):
            runs[recorder].append(run(recorder))
    return runs


def rounds_of(runs: Runs, field: str, *recorders: str) -> Iterator[tuple[float, ...]]:
    """For each round that all of `recorders` took part in, their figures."""
    return zip(*(map(attrgetter(field), runs[recorder]) for recorder in recorders))


def growth(runs: Runs, field: str, recorder: str, base: str = ALONE) -> Estimate:
    return Estimate.of([own / other - 1 for own, other in rounds_of(runs, field, recorder, base)])


def print_table(title: str, runs: Runs) -> None:
    print(f"\n| {title} | Rounds | {' | '.join(TIMES.values())} | File |\n{'|---' * (len(TIMES) + 3)}|")
    for recorder, own in runs.items():
        cells = [f"{statistics.median(map(attrgetter(field), own)):.2f} s" for field in TIMES]
        if recorder != ALONE:
            cells = [f"{cell}, {growth(runs, field, recorder).text('+.1%')}" for cell, field in zip(cells, TIMES)]
        megabytes = statistics.median(run.file_bytes for run in own) / 1e6
        print(f"| {recorder} | {len(own)} | {' | '.join(cells)} | {megabytes:.2f} MB |", flush=True)


def aim(what: str, figure: Estimate, limit: float, style: str) -> str:
    verdict = "met" if figure.high <= limit else "missed" if figure.low > limit else "within the interval"
    return f"| {what} | {limit:{style}} | {figure.text(style)} | {verdict} |"


def size_aim(name: str, runs: Runs) -> str:
    ratios = [ours / theirs for ours, theirs in rounds_of(runs, "file_bytes", HEAP, HEAPTRACK)]
    return aim(f"`--heap` of {name}: the file, in heaptrack's", Estimate.of(ratios), 1, ".2f")


def sampling_aims(name: str, runs: Runs) -> Iterator[str]:
    for field in ("own_cpu", "own_elapsed"):
        yield aim(f"`--heap-sample` of {name}: {TIMES[field]}", growth(runs, field, SAMPLED_HEAP), 0.02, "+.1%")
    for field in ("own_cpu", "own_elapsed", "cpu"):
        what = f"`trace record` of {name}: {TIMES[field]}, beyond that with `{PERF_DWARF}`"
        yield aim(what, growth(runs, field, STACKS, PERF_DWARF), 0, "+.1%")


def compiled(name: str) -> Callable[[str], Run]:
    subprocess.run(["cc", "-O2", "-include", ROOT / "bench/timer.h", "-o", name, ROOT / f"bench/{name}.c"], check=True)
    return partial(run_timed, [f"./{name}"])


def sqlite(rounds: int) -> Iterator[str]:
    run = partial(run_timed, ["sqlite3", ":memory:", ".timer on", f".read {ROOT}/bench/queries.sql"])
    others = [FRAME_POINTERS, PERF_FRAME_POINTERS, HEAP, HEAPTRACK]
    runs = measure(run, rounds, [SAMPLED_HEAP, STACKS, PERF_DWARF], others)
    print_table("sqlite3", runs)
    yield from sampling_aims("sqlite3", runs)


def redis(rounds: int) -> Iterator[str]:
    runs = measure(partial(run_redis, 100_000, 16), rounds, [SAMPLED_HEAP, STACKS, PERF_DWARF], [HEAP, HEAPTRACK])
    print_table("redis, 500,000 requests, 16 at a time", runs)
    yield from sampling_aims("redis", runs)
    yield size_aim("redis", runs)


def unpipelined_redis(_: int) -> Iterator[str]:
    runs = measure(partial(run_redis, 20_000, 1), MIN_ROUNDS, [], [HEAP, HEAPTRACK])
    print_table("redis, 100,000 requests, one at a time", runs)
    yield size_aim("redis without pipelining", runs)


def churn(_: int) -> Iterator[str]:
    runs = measure(compiled("churn"), MIN_ROUNDS, [], [SAMPLED_HEAP, HEAP, HEAPTRACK])
    print_table("Ten million allocations", runs)
    for field in ("own_elapsed", "elapsed", "cpu"):
        each = rounds_of(runs, field, ALONE, HEAP, HEAPTRACK)
        shares = Estimate.of([(ours - alone) / (theirs - alone) for alone, ours, theirs in each])
        yield aim(f"`--heap` of ten million allocations: {TIMES[field]}, of what heaptrack adds", shares, 1 / 3, ".2f")
    yield size_aim("ten million allocations", runs)


def calls(rounds: int) -> Iterator[str]:
    count = 20e6
    runs = measure(compiled("calls"), rounds, [SAMPLED_HEAP], [])
    print_table("Twenty million calls for small blocks", runs)
    added = [(ours - alone) * 1e9 / count for alone, ours in rounds_of(runs, "own_cpu", ALONE, SAMPLED_HEAP)]
    yield aim("`--heap-sample`: nanoseconds for a call that is not sampled", Estimate.of(added), 5, ".1f")


def forks(_: int) -> Iterator[str]:
    print_table("A thousand forks", measure(compiled("forks"), MIN_ROUNDS, [], [SAMPLED_HEAP, HEAP]))
    yield from ()


# Each prints its table, and yields its rows of the table of aims.
JOBS = {job.__name__.replace("_", "-"): job for job in (sqlite, redis, unpipelined_redis, churn, calls, forks)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=16, help=f"for the small costs; the others get {MIN_ROUNDS}")
    parser.add_argument("--binaries", type=Path, default=ROOT / "target/release", help="the folder that has trace")
    parser.add_argument("--only", choices=JOBS, action="append", help="make only this table (repeatable)")
    options = parser.parse_args()
    if options.rounds < MIN_ROUNDS:
        parser.error(f"an interval takes at least {MIN_ROUNDS} rounds")
    os.environ["PATH"] = f"{options.binaries.resolve()}:{os.environ['PATH']}"
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        aims = [row for name in options.only or JOBS for row in JOBS[name](options.rounds)]
    if aims:
        print("\n| Aim | At most | Measured | Outcome |\n|---|---|---|---|", *aims, sep="\n")


if __name__ == "__main__":
    main()
