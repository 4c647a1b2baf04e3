#!/usr/bin/env python3
"""Attach to busy servers again and again, and hold linked-in allocators against a counting one.

Prints Markdown tables, and fails if a server dies, hangs or gives a wrong reply, or if a count differs.
Needs cargo, redis with redis-benchmark, and /usr/bin/python3.
"""

from __future__ import annotations

import argparse
import json
import os
import random
import re
import shutil
import socket
import statistics
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

BENCH = Path(__file__).resolve().parent
SOCKET = "server.sock"
MANIFEST = f"""
[package]
name = "server"
edition = "2024"

[[bin]]
name = "server"
path = "{BENCH / "server.rs"}"

[features]
jemalloc = ["dep:tikv-jemallocator"]

[dependencies]
mimalloc = {{ version = "0.1", optional = true }}
tikv-jemallocator = {{ version = "0.6", optional = true }}

[profile.release]
debug = true
"""
PYTHON = f"""
import socketserver
table = {{}}
class Handler(socketserver.StreamRequestHandler):
    def handle(self):
        for line in self.rfile:
            key, value = line.split()
            old, table[key] = table.get(key, b""), value
            self.wfile.write(old + b"\\n")
socketserver.ThreadingUnixStreamServer("{SOCKET}", Handler).serve_forever()
"""
SERVERS = {
    "redis": ["redis-server", "--port", "0", "--unixsocket", SOCKET, "--save", ""],
    "Rust": ["./server-glibc", SOCKET],
    "Rust, mimalloc": ["./server-mimalloc", SOCKET],
    "python3": ["/usr/bin/python3", "-c", PYTHON],
}
REDIS_LOAD = ["redis-benchmark", "-s", SOCKET, "-l", "-q", "-c", "8", "-r", "10000", "-t", "set,get,lpush,lpop"]
MODES = [["--heap"], ["--heap", "--no-scan"], ["--heap-sample", "64KiB"]]


@contextmanager
def running(command: list[str]) -> Iterator[subprocess.Popen[bytes]]:
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.kill()


class Client(threading.Thread):
    """Swaps values with the server, and checks that each comes back. It connects anew now and then."""

    def __init__(self, key: str, is_redis: bool) -> None:
        super().__init__(daemon=True)
        self.key, self.is_redis = key.encode(), is_redis
        self.replies, self.slowest, self.is_done = 0, 0.0, False

    def run(self) -> None:
        expected = b""
        while not self.is_done:
            with socket.socket(socket.AF_UNIX) as connection, connection.makefile("rb") as lines:
                connection.settimeout(10)
                connection.connect(SOCKET)
                for _ in range(200):
                    value = b"%d." % self.replies * random.randrange(1, 200)
                    started = time.perf_counter()
                    connection.sendall(b"GETSET " * self.is_redis + self.key + b" " + value + b"\n")
                    reply = lines.readline().strip()
                    if self.is_redis:
                        reply = b"" if reply == b"$-1" else lines.readline().strip()
                    self.slowest = max(self.slowest, time.perf_counter() - started)
                    assert reply == expected, (reply, expected)
                    self.replies, expected = self.replies + 1, value
                    time.sleep(0.0002)


def stress(trace: str, name: str, rounds: int) -> str:
    Path(SOCKET).unlink(missing_ok=True)
    with ExitStack() as stack:
        server = stack.enter_context(running(SERVERS[name]))
        while not Path(SOCKET).exists():
            time.sleep(0.01)
        if name == "redis":
            stack.enter_context(running(REDIS_LOAD))
        clients = [Client(f"client{number}", name == "redis") for number in range(4)]
        for client in clients:
            client.start()
        pauses: list[float] = []
        killed, length = 0, 0.1
        for number in range(rounds):
            command = [trace, "record", *MODES[number % 3], "--no-cache", "-d", "20ms", "-p", str(server.pid)]
            started = time.perf_counter()
            with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as recorder:
                assert recorder.stderr
                if number % 5 == 4:
                    time.sleep(random.uniform(0, length))
                    recorder.kill()
                    killed += 1
                    continue
                said = recorder.stderr.readline()
                while "took the hooks out" not in said and (line := recorder.stderr.readline()):
                    said += line
                length = time.perf_counter() - started
                said += recorder.stderr.read()
            assert recorder.returncode == 0 and "took the hooks out" in said, said
            pauses.append(max(float(pause) for pause in re.findall(r"pause of ([\d.]+) ms", said)))
            assert server.poll() is None and all(client.is_alive() for client in clients), f"{name} failed"
            for left in Path().glob("perf.data*"):
                left.unlink()
        for client in clients:
            client.is_done = True
            client.join()
        replies, slowest = sum(one.replies for one in clients), max(one.slowest for one in clients)
    figures = [f"{figure:.1f}" for figure in (statistics.median(pauses), max(pauses), slowest * 1000)]
    return " | ".join(["", name, str(rounds), str(killed), f"{replies:,}", *figures, ""]).strip()


def counts(trace: str, allocator: str) -> str:
    command = [trace, "record", "--heap", "--no-scan", "--no-cache", "--", f"./server-{allocator}"]
    counted = [int(word) for word in subprocess.run(command, capture_output=True, check=True).stdout.split()]
    report = [trace, "memory", "--format", "json", "--focus", "counted_job", "perf.data"]
    totals = json.loads(subprocess.run(report, capture_output=True, check=True).stdout)["totals"]
    recorded = [totals["allocations"], totals["requested_bytes"], totals["allocations"] - totals["leaked_blocks"]]
    assert recorded == counted, (allocator, recorded, counted)
    return " | ".join(["", allocator, *(f"{figure:,}" for figure in recorded), ""]).strip()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trace", type=Path, help="the binary to try")
    parser.add_argument("--rounds", type=int, default=1000)
    parser.add_argument("--server", action="append", choices=list(SERVERS), help="only this one (repeatable)")
    arguments = parser.parse_args()
    trace = str(arguments.trace.resolve())
    target = BENCH.parent / "target/bench-server"
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        Path("Cargo.toml").write_text(MANIFEST)
        print("| Allocator | Allocations | Bytes | Frees |\n|---|--:|--:|--:|")
        for allocator in ["glibc", "mimalloc", "jemalloc"]:
            features = [] if allocator == "glibc" else ["--features", allocator]
            subprocess.run(["cargo", "build", "-q", "--release", "--target-dir", target, *features], check=True)
            shutil.copy(target / "release/server", f"server-{allocator}")
            print(counts(trace, allocator), flush=True)
        print("\n| Server | Rounds | Killed | Replies checked | Median pause, ms | Longest | Slowest reply |")
        print("|---|--:|--:|--:|--:|--:|--:|")
        for name in arguments.server or SERVERS:
            print(stress(trace, name, arguments.rounds), flush=True)


if __name__ == "__main__":
    main()
