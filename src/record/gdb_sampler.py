"""The sampler behind `trace record --gdb`, which runs inside gdb.

It stops a program at intervals, and notes the source positions that its frames are working on.
gdb.rs passes the settings in the environment, and reads the result as gprof2dot JSON.
"""

from __future__ import annotations

import contextlib
import json
import os
import shlex
import shutil
import signal
import threading
import time
from pathlib import Path
from typing import Any

import gdb

SETTINGS: dict[str, Any] = json.loads(os.environ["TRACE_GDB_SETTINGS"])
RESULT = Path(SETTINGS["result"])
# The signal that stops the program for a sample. It is ignored by default, so one that is still
# pending when gdb detaches does no harm.
TICK = signal.SIGWINCH

# A frame as gprof2dot has it: a function's name and no module, or LINE:COLUMN and a file.
ProfileFrame = tuple[str, str]


def member(value: gdb.Value, path: list[str]) -> gdb.Value:
    """Follows member names, through pointers and references."""
    for name in path:
        value = value[name]
    return value


def text_of(value: gdb.Value) -> str:
    """A C string, or the text of a slice or a std::string."""
    with contextlib.suppress(gdb.error):
        return value.string(errors="replace")
    with contextlib.suppress(gdb.error):
        return value["ptr"].string(errors="replace", length=int(value["length"]))
    return value["_M_dataplus"]["_M_p"].string(errors="replace")


def arguments(frame: gdb.Frame) -> list[gdb.Symbol]:
    """The parameters of a frame's function, if it has debug information."""
    try:
        block = frame.block()
    except RuntimeError:
        return []
    while block.function is None and block.superblock is not None:
        block = block.superblock
    return [symbol for symbol in block if symbol.is_argument]


def position(frame: gdb.Frame) -> ProfileFrame | None:
    """The source position in the first of a frame's arguments that a locator fits.

    A locator's paths may start with the argument's own name, or directly with its members.
    """
    for symbol in arguments(frame):
        for locator in SETTINGS["locators"]:
            paths = [part.replace("->", ".").split(".") for part in locator]
            is_named = all(path[0] == symbol.name for path in paths)
            for skipped in (0, 1) if is_named else (0,):
                with contextlib.suppress(gdb.error, ValueError, OverflowError):
                    file, *numbers = (member(symbol.value(frame), path[skipped:]) for path in paths)
                    line, column = [*map(int, numbers), 0][:2]
                    if name := text_of(file):
                        return f"{line}:{column}", name
    return None


def stack() -> list[ProfileFrame]:
    """The current stack, innermost first.

    It has the source positions, with equal neighbours merged, and then the functions outside them.
    """
    positions: list[ProfileFrame] = []
    outer: list[ProfileFrame] = []
    frame: gdb.Frame | None = gdb.newest_frame()
    with contextlib.suppress(gdb.error):
        while frame is not None:
            found = position(frame)
            if found is None:
                outer.append((frame.name() or "[unknown]", ""))
            else:
                outer.clear()
                if positions[-1:] != [found]:
                    positions.append(found)
            frame = frame.older()
    return (positions + outer)[: SETTINGS["depth"]]


def start() -> None:
    """Starts the program or attaches to it, and leaves it stopped."""
    for command in ("set confirm off", "set pagination off", "handle all nostop noprint pass"):
        gdb.execute(command)
    gdb.execute(f"handle {TICK.name} stop nopass")
    if SETTINGS["pid"]:
        gdb.execute(f"attach {SETTINGS['pid']}")
        return
    program, *rest = SETTINGS["command"]
    for name in ("TRACE_GDB_SETTINGS", "LINES", "COLUMNS"):
        gdb.execute(f"unset environment {name}")
    # gdb starts the program through this shell, which must understand the redirections.
    os.environ["SHELL"] = "/bin/sh"
    gdb.execute("set disable-randomization off")
    gdb.execute(f"file {shlex.quote(shutil.which(program) or program)}")
    gdb.execute(f"starti {shlex.join(rest)} <&7 >&8 2>&9 7<&- 8>&- 9>&-")


def run_for_a_period(pid: int) -> bool:
    """Runs the program until the next tick. Returns false if it ended or was interrupted."""

    def tick() -> None:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, TICK)

    timer = threading.Timer(SETTINGS["period_ns"] / 1e9, tick)
    timer.start()
    gdb.execute("continue", to_string=True)
    timer.cancel()
    return gdb.selected_inferior().pid != 0 and int(gdb.parse_and_eval("$_siginfo.si_signo")) != signal.SIGINT


def exit_status() -> int:
    """The program's exit status as a shell would give it, or 0 if it is still running."""
    for name, base in (("_exitcode", 0), ("_exitsignal", 128)):
        value = gdb.convenience_variable(name)
        if value is not None:
            return base + int(value)
    return 0


def main() -> None:
    """Samples until the program or the time ends, or the user interrupts."""
    start()
    deadline = time.monotonic() + (SETTINGS["duration_s"] or float("inf"))
    frame_ids: dict[ProfileFrame, int] = {}
    events = []
    with contextlib.suppress(KeyboardInterrupt):
        while time.monotonic() < deadline and not RESULT.with_suffix(".stop").exists():
            if not run_for_a_period(gdb.selected_inferior().pid):
                break
            chain = [frame_ids.setdefault(frame, len(frame_ids)) for frame in stack()]
            events.append({"callchain": chain, "cost": [SETTINGS["period_ns"]]})
    profile = {
        "version": 0,
        "unit": "nanoseconds",
        "functions": [{"name": name, "module": file} if file else {"name": name} for name, file in frame_ids],
        "events": events,
        "status": exit_status(),
        "has_positions": any(file for _, file in frame_ids),
    }
    RESULT.write_text(json.dumps(profile), encoding="utf-8")


main()
