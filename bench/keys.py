#!/usr/bin/env python3
"""Times each key of the explorer in a pseudo-terminal. Usage: keys.py TRACE FILE [FLAG...]

Prints the slowest keys: milliseconds to the first answer and to the finished screen, and the CPU time of all threads.
Each figure is the median of three sessions. Linux only.
"""

import fcntl
import os
import pty
import re
import select
import signal
import statistics
import struct
import sys
import termios
import time
from pathlib import Path
from typing import NamedTuple

KEYS = "jj2jlhGg3jjjl\rr2r1o4j\rsanu1]]]{<=4s1f0jx0m2340R01/a\r2n3nwj\rtj\rc "
NAMES = {
    "1": "table",
    "2": "tree",
    "3": "flame graph",
    "4": "callers",
    "s": "source",
    "a": "instructions",
    "j": "down",
    "l": "right",
    "h": "left",
    "G": "last row",
    "g": "first row",
    "r": "reverse",
    "o": "order",
    "n": "next match",
    "u": "back",
    "]": "later start",
    "{": "earlier end",
    "<": "earlier range",
    "=": "all the time",
    "f": "focus",
    "x": "hide",
    "m": "own code",
    "R": "collapse recursion",
    "0": "no filters",
    "/": "search",
    "w": "weights",
    "t": "threads",
    "c": "command",
    "\r": "enter",
    " ": "close",
}
SESSIONS = 3
SLOWEST = 12
# The notice that a frame is slow, unless that frame has followed it.
WORKING = re.compile(rb"working\.\.\.(?: |\x1b\[[0-9;?]*[A-Za-z])*\Z")
QUIET_SECONDS = 0.1
PATIENCE_SECONDS = 60


class Timing(NamedTuple):
    """What one key took, in milliseconds."""

    done: float
    first: float
    cpu: float


def cpu_milliseconds(pid: int) -> float:
    """The time on a CPU of the threads that are alive."""
    total = 0
    for path in Path(f"/proc/{pid}/task").glob("*/schedstat"):
        try:
            total += int(path.read_text().split()[0])
        except OSError:
            continue
    return total / 1e6


def answer(terminal: int) -> tuple[float, float]:
    """Reads until the screen has been drawn, and returns when its first and last bytes came."""
    times: list[float] = []
    output = b""
    is_working = True
    while select.select([terminal], [], [], PATIENCE_SECONDS if is_working else QUIET_SECONDS)[0]:
        output += os.read(terminal, 1 << 20)
        times.append(time.monotonic())
        is_working = WORKING.search(output) is not None
    if is_working:
        sys.exit(f"the explorer did not answer within {PATIENCE_SECONDS} s")
    return times[0], times[-1]


def wait_until_idle(pid: int) -> None:
    """Waits while the explorer prepares its views, as someone who reads the first screen would."""
    before = -1.0
    while (now := cpu_milliseconds(pid)) - before > 10:
        before = now
        time.sleep(0.3)


def session() -> list[Timing]:
    """Opens the explorer, and times each of the keys."""
    pid, terminal = pty.fork()
    if pid == 0:
        fcntl.ioctl(0, termios.TIOCSWINSZ, struct.pack("HHHH", 40, 160, 0, 0))
        os.execve(sys.argv[1], ["trace", "explore", *sys.argv[2:]], {**os.environ, "TERM": "xterm-256color"})
    try:
        started = time.monotonic()
        while b"quit" not in os.read(terminal, 1 << 20):
            pass
        shown = time.monotonic() - started
        wait_until_idle(pid)
        print(f"first screen after {shown:.2f} s, idle after {time.monotonic() - started:.1f} s")
        timings = []
        for key in KEYS:
            before = cpu_milliseconds(pid)
            pressed = time.monotonic()
            os.write(terminal, key.encode())
            first, last = (1e3 * (moment - pressed) for moment in answer(terminal))
            timings.append(Timing(last, first, cpu_milliseconds(pid) - before))
        return timings
    finally:
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)
        os.close(terminal)


def name(index: int) -> str:
    """What the key at this place in KEYS does."""
    if KEYS[index - 1] == "/":
        return "type a search"
    if KEYS[index] == "\r" and KEYS[index - 2] in "wt":
        return f"pick from {NAMES[KEYS[index - 2]]}"
    return NAMES[KEYS[index]]


def main() -> None:
    sessions = [session() for _ in range(SESSIONS)]
    timings = [Timing(*map(statistics.median, zip(*runs, strict=True))) for runs in zip(*sessions, strict=True)]
    print(f"the median key takes {statistics.median(timing.done for timing in timings):.0f} ms")
    print(f"{'step':>4}  {'key':26}{'first':>7}{'done':>7}{'cpu':>7}")
    for index, timing in sorted(enumerate(timings), key=lambda item: item[1], reverse=True)[:SLOWEST]:
        key = f"{KEYS[index]!r:5}{name(index)}"
        print(f"{index + 1:4}  {key:26}{timing.first:7.0f}{timing.done:7.0f}{timing.cpu:7.0f}")


if __name__ == "__main__":
    main()
