"""Runs the Windows build under wine. `.ci/windows` builds what this needs, and then calls it."""

import json
import os
import shutil
import signal
import subprocess
import tempfile
import time
import unittest
from collections import Counter
from pathlib import Path
from typing import IO

ROOT = Path(__file__).resolve().parents[2]
WINDOWS = ["wine", str(ROOT / "target/windows/trace.exe")]
LINUX = [str(Path(os.environ.get("TRACE_DIR", ROOT / "target/debug")) / "trace")]
PROGRAMS = ROOT / "target/windows-tests"
# Seconds to wait before taking something for a hang.
PATIENCE = 120
# With this many samples, a share of 0.75 has a standard deviation of 0.0125.
SAMPLES_FOR_A_RATIO = 1200


def on_drive(path: Path) -> str:
    return "Z:" + str(path).replace("/", "\\")


def next_line(stream: IO[str] | None) -> str:
    assert stream is not None
    return stream.readline().strip()


class Wine(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory(prefix="trace test é ")))
        self.bin = self.folder / "my game"
        shutil.copytree(PROGRAMS, self.bin)
        self.game = on_drive(self.bin / "game.exe")

    def trace(
        self, *words: str, status: int = 0, build: list[str] = WINDOWS, **variables: str
    ) -> "subprocess.CompletedProcess[str]":
        run = subprocess.run(
            [*build, *words],
            cwd=self.folder,
            env=os.environ | variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=PATIENCE,
            check=False,
        )
        self.assertEqual(run.returncode, status, run.stderr)
        return run

    def start(self, *words: str) -> "subprocess.Popen[str]":
        pipe = subprocess.PIPE
        process = subprocess.Popen(
            words, cwd=self.folder, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe, text=True
        )
        self.enterContext(process)
        self.addCleanup(process.kill)
        return process

    def stacks(self, *flags: str, build: list[str] = WINDOWS, **variables: str) -> Counter[str]:
        folded = self.trace(
            "flame", "--no-inline", "--weight", "samples", *flags, "perf.data", status=0, build=build, **variables
        )
        lines = (line.rpartition(" ") for line in folded.stdout.splitlines())
        return Counter({stack: int(count) for stack, _, count in lines})

    @staticmethod
    def through(stacks: Counter[str], text: str) -> int:
        return sum(count for stack, count in stacks.items() if text in stack)

    def unfinished_samples(self) -> int:
        """How many samples of the split the recorder that is still running has written."""
        drafts = [str(path) for path in self.folder.iterdir() if path.is_file()]
        if not drafts:
            return 0
        words = [*LINUX, "flame", "--weight", "samples", "--symbols", str(self.bin), *drafts]
        folded = subprocess.run(words, capture_output=True, text=True, timeout=PATIENCE, check=False).stdout
        lines = (line.rpartition(" ") for line in folded.splitlines())
        return sum(int(count) for stack, _, count in lines if ";physics" in stack or ";shadows" in stack)

    def test_a_split_of_three_to_one_is_found_with_whole_stacks(self) -> None:
        game = self.start("wine", self.game, "play", "600")
        recorder = self.start(*WINDOWS, "record", "--pid", next_line(game.stdout))
        deadline = time.monotonic() + 3 * PATIENCE
        while self.unfinished_samples() < SAMPLES_FOR_A_RATIO:
            self.assertIsNone(recorder.poll())
            self.assertLess(time.monotonic(), deadline)
            time.sleep(0.5)
        recorder.send_signal(signal.SIGINT)
        self.assertEqual(recorder.wait(PATIENCE), 0)

        stacks = self.stacks("-g", "thread-name")
        start = "render;RtlUserThreadStart;BaseThreadInitThunk;render;frame;"
        physics = stacks[start + "physics"]
        both = physics + stacks[start + "shadows"]
        self.assertGreaterEqual(both, SAMPLES_FOR_A_RATIO)
        self.assertEqual(both, self.through(stacks, ";physics") + self.through(stacks, ";shadows"))
        # Two to one, a share of 0.67, fails.
        self.assertAlmostEqual(physics / both, 0.75, delta=0.05)
        self.assertEqual(self.through(stacks, "sleeper"), 0)

        tables = self.trace("top", "-g", "thread", "--under", "frame", "perf.data").stdout
        self.assertRegex(tables, r"(?s)Under frame, .*render.*physics.*shadows")

    def test_names_are_the_same_on_linux_and_wherever_the_pdb_is(self) -> None:
        self.trace("record", "--", self.game, "play", "1")
        own = ["--function", "render", "-L"]
        expected = self.stacks(*own)
        self.assertGreater(self.through(expected, "physics"), 0)
        system = ["--symbols", os.environ["WINEPREFIX"] + "/drive_c/windows/system32"]
        self.assertEqual(self.stacks(*own, *system, "--symbols", str(self.bin), build=LINUX), expected)

        symbols = self.folder / "symbols"
        symbols.mkdir()
        (self.bin / "game.pdb").rename(symbols / "game.pdb")
        self.assertEqual(self.stacks(*own, *system, "--symbols", str(symbols), build=LINUX), expected)
        search_path = f"srv*{on_drive(symbols)}*https://symbols.invalid"
        self.assertEqual(self.stacks(*own, _NT_SYMBOL_PATH=search_path), expected)

        shutil.copy(self.bin / "other.pdb", self.bin / "game.pdb")
        report = self.trace("top", "perf.data")
        self.assertIn("game.pdb belongs to another build", report.stderr)
        self.assertNotIn("physics", report.stdout)

    def test_busiest_keeps_the_busy_thread_and_wall_sees_the_sleepers(self) -> None:
        game = self.start("wine", self.game, "play", "100")
        pid = next_line(game.stdout)
        for flags in [[], ["--wall", "--frequency", "50"]]:
            self.trace("record", "--pid", pid, "--duration", "1s", "--busiest", "1", *flags)
            self.assertEqual({stack.split(";")[0] for stack in self.stacks("-g", "thread-name")}, {"render"})

        self.trace("record", "--pid", "GAME", "--duration", "1s", "--wall", "--frequency", "50")
        stacks = self.stacks("-g", "thread-name")
        self.assertEqual({stack.split(";")[0] for stack in stacks}, {"render", "audio", "network", "game.exe"})
        self.assertGreater(self.through(stacks, "audio;RtlUserThreadStart;BaseThreadInitThunk;sleeper;"), 0)

    def test_the_time_is_divided_and_waits_get_advice_that_windows_can_follow(self) -> None:
        game = self.start("wine", self.game, "play", "100")
        self.trace("record", "--pid", next_line(game.stdout), "--duration", "1s")
        account = json.loads(self.trace("overview", "--format", "json").stdout)["time"]
        self.assertGreaterEqual(account["elapsed_ns"], 0.5e9)
        self.assertGreater(account["user_ns"], account["kernel_ns"])
        self.assertIsNone(account["runnable_ns"])

        idle = self.trace("record", "--duration", "1s", "--", "ping", "-n", "30", "127.0.0.1")
        self.assertIn("trace record --wall -- ping", idle.stderr)

    def test_the_target_runs_on_after_ctrl_c(self) -> None:
        game = self.start("wine", self.game, "play", "100")
        recorder = self.start(*WINDOWS, "record", "--pid", next_line(game.stdout), "--wall")
        deadline = time.monotonic() + PATIENCE
        while sum(draft.stat().st_size for draft in self.folder.iterdir() if draft.is_file()) < 20_000:
            self.assertLess(time.monotonic(), deadline)
            time.sleep(0.05)
        recorder.send_signal(signal.SIGINT)
        self.assertEqual(recorder.wait(PATIENCE), 0)
        self.assertGreater(self.through(self.stacks(), "physics"), 0)

        self.trace("record", "--pid", "game.exe", "--duration", "1s")
        self.assertGreater(self.through(self.stacks(), "physics"), 0)

    def test_threads_that_come_and_go_are_unwound_through_prologs_and_tail_calls(self) -> None:
        self.trace("record", "--", self.game, "churn", "2")
        stacks = Counter({stack: count for stack, count in self.stacks().items() if stack.endswith(("even", "odd"))})
        self.assertGreater(stacks.total(), 20)
        for stack in stacks:
            self.assertRegex(stack, "^RtlUserThreadStart;BaseThreadInitThunk;brief(;even|;odd)+$")

    def test_a_dll_that_takes_the_place_of_another_is_named_by_its_own_exports(self) -> None:
        self.trace("record", "--", self.game, "plugins", "2")
        stacks = self.stacks("--function", "swap_plugins", "--caller-oriented")
        in_plugins = {stack for stack in stacks if "_run" in stack}
        expected = {
            f"swap_plugins;{name}_run{inner}" for name in ["first", "second"] for inner in ["", f";[{name}.dll]"]
        }
        self.assertEqual(in_plugins, expected)

    def test_a_command_s_children_are_followed_and_ended_with_it(self) -> None:
        self.trace("record", "--duration", "3s", "--", "cmd", "/c", self.game, "play", "100")
        self.assertGreater(self.through(self.stacks(), "physics"), 0)
        self.assertIn("not running", self.trace("record", "--pid", "game.exe", status=1).stderr)

    def test_a_child_may_leave_the_job_and_outlive_the_command(self) -> None:
        followed = self.trace("record", "--duration", "60s", "--", self.game, "launch", "2")
        self.assertIn("the recording goes on while game.exe", followed.stderr)
        self.assertGreater(self.through(self.stacks(), "physics"), 0)

        self.trace("record", "--", self.game, "launch", "3")
        self.assertIn("the recording ended while game.exe", self.trace("top", "perf.data").stderr)

    def test_a_program_in_the_current_folder_is_found_by_its_bare_name(self) -> None:
        shutil.copy(self.bin / "game.exe", self.folder)
        for name in ["game.exe", "game"]:
            self.trace("record", "--", name, status=7)

    def test_pid_repeats_and_takes_the_children_that_exist(self) -> None:
        first, second = (self.start("wine", self.game, "play", "100") for _ in range(2))
        pids = [next_line(game.stdout) for game in (first, second)]
        for chosen in [["--pid", pids[0], "--pid", pids[1]], ["--pid", "game"]]:
            self.trace("record", *chosen, "--duration", "1s", "--wall", "--frequency", "50")
            for pid in pids:
                self.assertGreater(self.through(self.stacks("--pid", pid), "physics"), 0)

        shell = self.start("wine", "cmd", "/c", self.game, "play", "4")
        child = next_line(shell.stdout)
        self.trace("record", "--pid", "cmd", "--duration", "1s", "--wall", "--frequency", "50")
        self.assertGreater(self.through(self.stacks("--pid", child), "physics"), 0)
        shell.wait(PATIENCE)

    def test_what_cannot_be_recorded_is_explained(self) -> None:
        guarded = self.start("wine", self.game, "guarded", "100")
        for words, status, message in [
            (["--pid", next_line(guarded.stdout)], 1, "access is denied"),
            (["--pid", "999996"], 1, "not running"),
            (["--", on_drive(self.bin / "narrow.exe")], 1, "32-bit"),
            (["--", "no-such-program"], 1, "cannot run no-such-program"),
            (["--off-cpu", "--", self.game], 2, "--wall shows"),
        ]:
            self.assertIn(message, self.trace("record", *words, status=status).stderr)
        self.assertEqual(list(self.folder.iterdir()), [self.bin])
        self.trace("record", "--", self.game, status=7)

    def test_reports_go_to_files_and_pipes_as_on_linux(self) -> None:
        sample = ROOT / "samples/perf.data"
        output = self.folder / "the report.json"
        output.write_text("old")
        self.trace("top", on_drive(sample), "-o", on_drive(output))
        expected = self.trace("top", "--format", "json", str(sample), build=LINUX).stdout
        self.assertEqual(json.loads(output.read_text())["rows"], json.loads(expected)["rows"])
        self.trace("top", "missing", "-o", on_drive(output), status=1)
        self.assertIn("rows", output.read_text())
        self.trace("top", on_drive(output), "-o", on_drive(output).upper(), status=2)

        self.trace("flame", on_drive(sample), "-o", "cpu.svg")
        self.trace("report", on_drive(sample), "-o", "report.html")
        self.assertIn("parse_record", (self.folder / "cpu.svg").read_text())
        self.assertIn("\x1b[", self.trace("top", "--color", "always", on_drive(sample)).stdout)
        self.assertNotIn("\x1b[", self.trace("top", on_drive(sample)).stdout)

        shutil.copy(WINDOWS[1], self.folder)
        for library in Path(WINDOWS[1]).parent.glob("*.dll"):
            shutil.copy(library, self.folder)
        pipeline = f"trace flame {on_drive(sample)} | trace top -n 1"
        self.assertIn("self", self.trace("/c", pipeline, build=["wine", "cmd"]).stdout)

        reader = self.start(*WINDOWS, "list", on_drive(sample))
        assert reader.stdout is not None and reader.stderr is not None
        reader.stdout.close()
        self.assertNotIn("error", reader.stderr.read())
        self.assertEqual(reader.wait(PATIENCE), 0)


if __name__ == "__main__":
    unittest.main()
