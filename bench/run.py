#!/usr/bin/env python3
"""Make recordings, and time `trace` on them beside the tools that it replaces. Prints Markdown tables.

Needs rustc, perf, heaptrack, inferno, a JDK, jq and GNU time.
Set OSV_TRACE_PY to OSv's scripts/trace.py to time that too.
"""

from __future__ import annotations

import argparse
import gzip
import json
import os
import random
import shutil
import statistics
import struct
import subprocess
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SCRIPT = "perf script -i fp.data --no-inline"
REPORT = "perf report -i fp.data --no-inline --stdio"

# Each job is our command and the peer's.
JOBS = {
    "Flame graph from perf.data": ("trace flame --no-inline fp.data", f"{SCRIPT} | inferno-collapse-perf"),
    "Call tree": ("trace prof --no-inline -r --min-hits 0.5% fp.data", REPORT),
    "Table of functions": ("trace top --no-inline fp.data", f"{REPORT} --no-children -g none"),
    "Flame graph from text": ("trace flame fp.txt", "inferno-collapse-perf fp.txt"),
    "DWARF unwinding": ("trace flame --no-inline dwarf.data", "perf script -i dwarf.data --no-inline"),
    "DWARF with inlining": ("trace flame dwarf.data", "perf script -i dwarf.data --inline"),
    "Heap report": ("trace memory heap.zst", "heaptrack_print -f heap.zst"),
    "Heap report, deep recursion": ("trace memory heap-deep.zst", "heaptrack_print -f heap-deep.zst"),
    "OSv call tree": ("trace prof -S -r osv-small", "$OSV_TRACE_PY prof -S -r osv-small"),
    "OSv, 10 million events": ("trace prof -S -r osv-large", "cksum osv-large"),
    "Flame graph from JFR": ("trace flame --weight requested work.jfr", "jfr print work.jfr"),
    "Chrome trace of 1 GB": ("trace flame chrome.json", "jq length chrome.json"),
    "A million distinct stacks": ("trace flame million.folded", "sort million.folded"),
    "Lines and instructions": (
        "trace annotate --asm -n 1 fp.data",
        "perf annotate -i fp.data --stdio",
    ),
    "Heap timeline": ("trace memory --timeline heap.zst", "trace memory heap.zst"),
    "Heap page": ("trace report heap.zst -o heap.html", "trace memory heap.zst"),
    "1,000 recordings merged": ("trace flame many/*.data", "trace flame many/?.data"),
    "HTML report": ("trace report fp.data -o report.html", "trace flame fp.data"),
    "A small file": (f"trace flame {ROOT}/samples/perf.data", f"perf script -i {ROOT}/samples/perf.data"),
}

RECIPES = {
    "workload": f"rustc --edition 2024 -O -g -C force-frame-pointers=yes -o workload {ROOT}/bench/workload.rs",
    "fp.data": "perf record -N -e cpu-clock:u -F 20000 -g -m 4M -o fp.data ./workload 150000 8",
    "fp.txt": f"{SCRIPT} > fp.txt",
    "dwarf.data": "perf record -N -e cpu-clock:u -F 2000 --call-graph dwarf,16384 -m 8M -o dwarf.data"
    " ./workload 30000 8",
    "heap.zst": "heaptrack -o heap ./workload 30000 3",
    "heap-deep.zst": "heaptrack -o heap-deep ./workload 500 8",
    "Work.class": f"javac -Xlint:all -Werror -d . {ROOT}/bench/Work.java",
    "work.jfr": "java -XX:TLABSize=64k -XX:-ResizeTLAB -XX:StartFlightRecording=filename=work.jfr,settings=profile,"
    "jdk.ObjectAllocationInNewTLAB#enabled=true,jdk.ObjectAllocationOutsideTLAB#enabled=true Work 100",
    "many": "perf record -N -e cpu-clock:u -F 20000 -g -o one.data ./workload 1000 8"
    " && mkdir many && for n in {0..999}; do ln one.data many/$n.data; done",
}


def shell(command: str) -> None:
    subprocess.run(
        ["bash", "-o", "pipefail", "-c", command],
        check=True,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )


def repeat_osv_trace(target: Path, events: int) -> None:
    """Repeats the sample's events, which have no payloads, with later and later times."""
    sample = ROOT / "samples/cpu.trace"
    data, at = sample.read_bytes(), 12
    for _ in range(struct.unpack_from("<Q", data, 4)[0]):
        at += 8
        for _ in range(3):
            at += 2 + struct.unpack_from("<H", data, at)[0]
    body, starts, end = bytearray(data[at:]), [], 0
    while end < len(body):
        starts.append(end)
        end += 52
        while body[end - 8 : end] != bytes(8):
            end += 8
    with target.open("wb") as out:
        out.write(data[:at])
        for _ in range(events // len(starts)):
            out.write(body)
            for start in starts:
                struct.pack_into("<Q", body, start + 32, struct.unpack_from("<Q", body, start + 32)[0] + 4 * 10**9)
    shutil.copy(f"{sample}.symbols", f"{target}.symbols")


def repeat_chrome_trace(target: Path, size: int) -> None:
    """Repeats the spans of one run of clang, on eight threads and with later and later times."""
    events = json.loads(gzip.decompress((ROOT / "tests/data/spans/clang.json.gz").read_bytes()))["traceEvents"]
    spans = [event for event in events if event["ph"] == "X" and not event["name"].startswith("Total ")]
    rests = [json.dumps({key: span[key] for key in span if key not in ("ts", "tid")})[1:] for span in spans]
    with target.open("w") as out:
        out.write('{"traceEvents":[{"ph":"M"}')
        written = run = 0
        while written < size:
            start = run // 8 * 100_000
            lines = (f',\n{{"tid": {run % 8}, "ts": {start + span["ts"]}, {rest}' for span, rest in zip(spans, rests))
            written += out.write("".join(lines))
            run += 1
        out.write("]}")


def write_distinct_stacks(target: Path, count: int) -> None:
    """Each keeps the outer part of an earlier one, and goes on through others of 5,000 functions."""
    chance = random.Random(1)
    recent = [["main"]] * 1000
    with target.open("w") as out:
        for number in range(count):
            earlier = chance.choice(recent)
            stack = earlier[: chance.randint(1, len(earlier))]
            stack += [f"function_{chance.randrange(5000)}" for _ in range(chance.randint(4, 20))]
            recent[number % len(recent)] = stack
            out.write(f"{';'.join(stack)} {chance.randint(1, 100)}\n")


def measure(command: str) -> tuple[float, float]:
    """Wall seconds and peak megabytes."""
    with tempfile.NamedTemporaryFile("r") as usage:
        start = time.perf_counter()
        shell(f"/usr/bin/time -f %M -o {usage.name} sh -c '{command}'")
        return time.perf_counter() - start, int(usage.read()) / 1024


def alternate(commands: list[str], runs: int) -> list[tuple[float, float]]:
    """The medians of each command, run in turns. One that has taken ten seconds in all is not run again."""
    results: list[list[tuple[float, float]]] = [[] for _ in commands]
    for _ in range(runs):
        for command, own in zip(commands, results):
            if sum(seconds for seconds, _ in own) < 10:
                own.append(measure(command))
    return [(statistics.median(run[0] for run in own), statistics.median(run[1] for run in own)) for own in results]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the recordings go, and stay for the next run; about 5 GB")
    parser.add_argument("--only", default="", help="run only the jobs whose names have this text")
    options = parser.parse_args()
    folder = options.folder
    os.environ["PATH"] = f"{ROOT}/target/release:{os.environ['PATH']}"
    folder.mkdir(parents=True, exist_ok=True)
    os.chdir(folder)
    for name, recipe in RECIPES.items():
        if not Path(name).exists():
            shell(recipe)
    for name in ("heap.zst", "heap-deep.zst"):
        # heaptrack can crash part of the way and still exit with 0.
        shell(f"trace --strict summary {name}")
    for name, events in (("osv-small", 200_000), ("osv-large", 10_000_000)):
        if not Path(name).exists():
            repeat_osv_trace(Path(name), events)
    if not Path("chrome.json").exists():
        repeat_chrome_trace(Path("chrome.json"), 10**9)
    if not Path("million.folded").exists():
        write_distinct_stacks(Path("million.folded"), 10**6)
    print("| Job | `trace` | Peer | Ratio |\n|---|---|---|---|")
    for job, (ours, peer) in JOBS.items():
        if options.only in job and shutil.which(os.path.expandvars(peer).split()[0]):
            (seconds, memory), (peer_seconds, peer_memory) = alternate([ours, peer], runs=5)
            figures = f"{seconds:.3f} s, {memory:.0f} MB | {peer_seconds:.2f} s, {peer_memory:.0f} MB"
            print(f"| {job} | {figures} | {peer_seconds / seconds:.1f}x |", flush=True)


if __name__ == "__main__":
    main()
