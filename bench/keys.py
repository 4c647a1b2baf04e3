#!/usr/bin/env python3
"""Times each key of the explorer in a pseudo-terminal. Usage: keys.py TRACE FILE [FLAG...]

For each key: milliseconds to the first answer and to the finished screen, and the CPU time of all threads. Linux only.
"""

import fcntl
import os
import pty
import select
import struct
import sys
import termios
import time
from pathlib import Path

KEYS = "jj2jlhGg3jjjl\rr2r1o4j\rsanu1]]]{<=4s1f0jx0m2340R01/a\r2n3nwj\rtj\rc "
WORKING = b"working..."
QUIET_SECONDS = 0.15


def cpu_milliseconds(pid: int) -> float:
    """The time on a CPU of the threads that are alive."""
    return sum(int(path.read_text().split()[0]) for path in Path(f"/proc/{pid}/task").glob("*/schedstat")) / 1e6


def answer(terminal: int) -> tuple[float, float]:
    """Reads until the screen has been drawn, and returns when its first and last bytes came."""
    times: list[float] = []
    is_working = True
    while select.select([terminal], [], [], None if is_working else QUIET_SECONDS)[0]:
        is_working = WORKING in os.read(terminal, 1 << 20)
        times.append(time.monotonic())
    return times[0], times[-1]


def main() -> None:
    pid, terminal = pty.fork()
    if pid == 0:
        fcntl.ioctl(0, termios.TIOCSWINSZ, struct.pack("HHHH", 40, 160, 0, 0))
        os.execve(sys.argv[1], ["trace", "explore", *sys.argv[2:]], {**os.environ, "TERM": "xterm-256color"})
    started = time.monotonic()
    while b"quit" not in os.read(terminal, 1 << 20):
        pass
    print(f"first screen after {time.monotonic() - started:.2f} s\nkey    first   done    cpu")
    # As long as it takes to read the first screen.
    time.sleep(2)
    for key in KEYS:
        before = cpu_milliseconds(pid)
        pressed = time.monotonic()
        os.write(terminal, key.encode())
        first, last = (1e3 * (moment - pressed) for moment in answer(terminal))
        print(f"{key!r:5}{first:7.0f}{last:7.0f}{cpu_milliseconds(pid) - before:7.0f}")
    os.write(terminal, b"q")
    os.waitpid(pid, 0)


if __name__ == "__main__":
    main()
