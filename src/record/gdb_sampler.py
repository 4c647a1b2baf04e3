"""Runs inside gdb: stops a program at intervals, and notes which source positions its frames are working on."""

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
# Ignored by default, so one that is still pending when gdb lets go does no harm.
TICK = signal.SIGWINCH

# A frame as gprof2dot has it: a function's name and no module, or LINE:COLUMN and a file.
Entry = tuple[str, str]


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


def position(frame: gdb.Frame) -> Entry | None:
    """The position in the first argument that has a locator's members, or that a locator starts by naming."""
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


def stack() -> list[Entry]:
    """Innermost first: the positions, with equal neighbours merged, and then the functions outside them."""
    positions: list[Entry] = []
    outer: list[Entry] = []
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
    """Leaves the program stopped under gdb."""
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
    """Whether the program ran and was stopped by the tick, rather than ending or being interrupted."""

    def tick() -> None:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, TICK)

    timer = threading.Timer(SETTINGS["period_ns"] / 1e9, tick)
    timer.start()
    gdb.execute("continue", to_string=True)
    timer.cancel()
    return gdb.selected_inferior().pid != 0 and int(gdb.parse_and_eval("$_siginfo.si_signo")) != signal.SIGINT


def exit_status() -> int:
    """As a shell would give it; 0 if the program is still running."""
    for name, base in (("_exitcode", 0), ("_exitsignal", 128)):
        value = gdb.convenience_variable(name)
        if value is not None:
            return base + int(value)
    return 0


def main() -> None:
    """Samples until the program or the time ends, or the user interrupts."""
    start()
    deadline = time.monotonic() + (SETTINGS["duration_s"] or float("inf"))
    entries: dict[Entry, int] = {}
    events = []
    with contextlib.suppress(KeyboardInterrupt):
        while time.monotonic() < deadline and not RESULT.with_suffix(".stop").exists():
            if not run_for_a_period(gdb.selected_inferior().pid):
                break
            chain = [entries.setdefault(entry, len(entries)) for entry in stack()]
            events.append({"callchain": chain, "cost": [SETTINGS["period_ns"]]})
    profile = {
        "version": 0,
        "unit": "nanoseconds",
        "functions": [{"name": name, "module": file} if file else {"name": name} for name, file in entries],
        "events": events,
        "status": exit_status(),
        "has_positions": any(file for _, file in entries),
    }
    RESULT.write_text(json.dumps(profile), encoding="utf-8")


main()
