#!/usr/bin/env python3
"""Check the query of docs/fleets.md in DuckDB, ClickHouse and Spark against trace itself.

Records several programs as several hosts, exports each recording, and runs the manual's SQL as it is written.
Fails unless trace reads every engine's result back as the stacks and the table of the recordings.
Needs cc, Java 17, a trace with the parquet feature, and the packages duckdb, chdb and pyspark.
"""

from __future__ import annotations

import argparse
import csv
import io
import json
import os
import platform
import shutil
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
MANUAL = (ROOT / "docs/fleets.md").read_text()
HOSTS = 10
SPIN = """
#include <time.h>
static volatile unsigned long sum;
__attribute__((noinline)) static void add(int n) { while (n--) sum += n; }
__attribute__((noinline)) static void descend(int depth) { if (depth) descend(depth - 1); add(STEP); }
int main(void) { while (clock() < CLOCKS_PER_SEC / 20) descend(3); }
"""
SCRIPT = "import json, time\nwhile time.process_time() < 0.06: json.loads(json.dumps(list(range(999))))"
AWKWARD_NAMES = ['say "hi", twice', "it's", "C:\\new\\t\\N", "[u8; 4]", "größe 日本 🦀", "tab\there", "a\nb", "NULL"]

Rows = list[tuple[object, ...]]


@dataclass
class Engine:
    """An engine under its heading in the manual. `run` runs one statement and returns its rows."""

    name: str
    version: str
    run: Callable[[str], Rows]


def snappy_options(folder: Path) -> str:
    """Spark's snappy-java takes a machine that merely has musl installed for Alpine, so name its build for glibc."""
    [jar] = Path(import_module("pyspark").__path__[0], "jars").glob("snappy-java-*.jar")
    with zipfile.ZipFile(jar) as archive:
        library = archive.extract(f"org/xerial/snappy/native/Linux/{platform.machine()}/libsnappyjava.so", folder)
    return f"-Dorg.xerial.snappy.lib.path={Path(library).parent}"


@contextmanager
def engines(folder: Path) -> Iterator[list[Engine]]:
    """Starts the three engines in this process, with no server but Spark's own on loopback."""
    duckdb, chdb, spark_sql = (import_module(name) for name in ["duckdb", "chdb.session", "pyspark.sql"])
    duck = duckdb.connect(config={"autoinstall_known_extensions": False, "autoload_known_extensions": False})
    house = chdb.Session(str(folder / "clickhouse"))
    os.environ.update(SPARK_LOCAL_IP="127.0.0.1", SPARK_LOCAL_HOSTNAME="localhost", PYSPARK_PYTHON=sys.executable)
    settings = {
        "spark.master": "local[2]",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.extraJavaOptions": snappy_options(folder),
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.log.level": "OFF",
        "spark.local.dir": str(folder / "spark"),
        # These two only save time on a small machine.
        "spark.sql.shuffle.partitions": "2",
        "spark.sql.sources.parallelPartitionDiscovery.threshold": "100000",
    }
    spark = spark_sql.SparkSession.builder.config(map=settings).getOrCreate()

    def in_clickhouse(sql: str) -> Rows:
        return [tuple(json.loads(line)) for line in house.query(sql, "JSONCompactEachRow").bytes().splitlines()]

    try:
        yield [
            Engine("DuckDB", duckdb.__version__, lambda sql: list(duck.execute(sql).fetchall())),
            Engine("ClickHouse", str(in_clickhouse("SELECT version()")[0][0]), in_clickhouse),
            Engine("Spark", spark.version, lambda sql: [tuple(row) for row in spark.sql(sql).collect()]),
        ]
    finally:
        spark.stop()
        house.close()


def sql_under(heading: str) -> str:
    """The first block of SQL after a heading of the manual."""
    return MANUAL.split(f"# {heading}\n")[1].split("```sql\n")[1].split("```")[0].strip()


def require(holds: bool, what: str) -> None:
    if not holds:
        sys.exit(f"FAILED: {what}")


class Check:
    """Works in the current folder, where the manual's SQL looks for `fleet`."""

    def __init__(self, binary: Path, all_engines: list[Engine]) -> None:
        self.binary = binary
        self.engines = all_engines

    def trace(self, *arguments: str | Path) -> str:
        done = subprocess.run([self.binary, *arguments], capture_output=True, stdin=subprocess.DEVNULL)
        require(done.returncode == 0, f"trace {arguments[0]}: {done.stderr.decode()}")
        return done.stdout.decode()

    def top(self, *arguments: str | Path) -> str:
        return self.trace("top", "-n", "0", "--format", "csv", *arguments)

    def query(self, engine: Engine, where: str = "") -> list[Path]:
        """Runs the manual's statements for `engine`, and returns the files of the result."""
        result = Path("fleet.folded")
        shutil.rmtree(result, ignore_errors=True)
        result.unlink(missing_ok=True)
        for view in ["events", "folded"]:
            engine.run(f"DROP VIEW IF EXISTS {view}")
        query = sql_under("The query").replace("FROM events", f"FROM events {where}")
        for statement in sql_under(engine.name).rstrip(";").split(";\n"):
            engine.run(statement.replace("QUERY", query))
        return sorted(result.glob("part-*")) if result.is_dir() else [result]

    def compare(self, what: str, inputs: list[Path], where: str = "") -> None:
        """Holds each engine's result against trace's own reports on `inputs`."""
        stacks, table = self.trace("flame", *inputs), self.top("--merge-names", *inputs)
        require(bool(stacks), f"{what}: there are no stacks to compare")
        for engine in self.engines:
            start = time.monotonic()
            result = self.query(engine, where)
            seconds = time.monotonic() - start
            require(self.trace("flame", "--strict", *result) == stacks, f"{what}: {engine.name} has other stacks")
            require(self.top(*result) == table, f"{what}: {engine.name} has another table")
            counts = f"{len(stacks.splitlines())} stacks and {len(table.splitlines()) - 1} functions"
            print(f"{what}: {engine.name} {engine.version} has the same {counts}, in {seconds:.1f} s", flush=True)

    def record(self, count: int) -> list[Path]:
        """Records four programs, one of them in two builds. Each host has its own copy of those two."""
        Path("spin.c").write_text(SPIN)
        for build in range(2):
            subprocess.run(["cc", "-O1", "-g", f"-DSTEP={5000 << build}", "spin.c", "-o", f"spin{build}"], check=True)
        for host in range(HOSTS):
            Path(f"host-{host}").mkdir()
            shutil.copy(f"spin{host % 2}", f"host-{host}/spin")
        Path("numbers").write_text("".join(f"{number * 7919 % 100003}\n" for number in range(60000)))

        def record_one(index: int) -> Path:
            host = f"host-{index % HOSTS}"
            commands = [
                [f"{host}/spin"],
                [sys.executable, "-S", "-c", SCRIPT],
                ["sort", "-n", "numbers"],
                ["gzip", "-9", "-c", "-n", "numbers"],
            ]
            path = Path(f"{index}.data")
            command = [str(self.binary), "record", "-o", str(path), "--", *commands[index // HOSTS % len(commands)]]
            done = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
            require(done.returncode == 0, f"trace record: {done.stderr.decode()}")
            # Half of the folders are plain exports, and half have a part.
            self.trace("convert", path, "--host", host, "-o", f"fleet/{index}.parquet", *["--append"] * (index % 2))
            return path

        with ThreadPoolExecutor(2) as pool:
            return list(pool.map(record_one, range(count)))

    def columns(self, count: int, began: float) -> None:
        """Each engine reads the hosts, the builds, the times and the ids alike."""
        seconds = {
            "DuckDB": "epoch(time)",
            "ClickHouse": "toUnixTimestamp(time)",
            "Spark": "unix_seconds(time)",
        }
        answers = []
        for engine in self.engines:
            [counts] = engine.run(
                "SELECT count(DISTINCT host), count(DISTINCT recording_id), min(stack_id), max(stack_id), "
                "count(DISTINCT CASE WHEN program = 'spin' THEN build_id END) FROM events"
            )
            answers.append([int(str(cell)) for cell in counts])
            [times] = engine.run(f"SELECT min({seconds[engine.name]}), max({seconds[engine.name]}) FROM events")
            require(all(began - 1 <= float(str(one)) <= time.time() for one in times), f"{engine.name}: {times}")
        require(all(answer == answers[0] for answer in answers), f"the engines differ: {answers}")
        hosts, recordings, _, _, builds = answers[0]
        require((hosts, recordings, builds) == (HOSTS, count, 2), f"hosts, recordings or builds: {answers[0]}")

    def one_folder(self, recording: Path) -> None:
        """The query on the stacks and the frames of one folder."""
        self.trace("convert", recording, "-o", "cpu.parquet")
        rows = self.engines[0].run(sql_under("The layout"))
        table = csv.DictReader(io.StringIO(self.top("--merge-names", recording)))
        expected = sorted((row["name"], int(row["self"]), int(row["total"])) for row in table)
        require(bool(rows) and sorted(rows, key=lambda row: str(row[0])) == expected, "one folder has another table")

    def thousand_folders(self, recordings: list[Path]) -> None:
        copies = 1000 // len(recordings)
        for folder in list(Path("fleet").iterdir()):
            for copy in range(1, copies):
                shutil.copytree(folder, f"fleet/{copy}-{folder.name}", copy_function=os.link)
        # Reading each recording ten times would take longer than all the rest.
        once = Path("once.folded")
        once.write_text(self.trace("flame", *recordings))
        self.compare(f"{len(list(Path('fleet').iterdir()))} folders", [once] * copies)

    def awkward_names_and_mixed_weights(self, recording: Path) -> None:
        shutil.rmtree("fleet")
        profile = {
            "$schema": "https://www.speedscope.app/file-format-schema.json",
            "shared": {"frames": [{"name": name} for name in ["main", *AWKWARD_NAMES]]},
            "profiles": [
                {
                    "type": "sampled",
                    "name": "names",
                    "unit": "none",
                    "startValue": 0,
                    "endValue": 0,
                    "samples": [[0, index + 1] for index in range(len(AWKWARD_NAMES))],
                    "weights": [index + 1 for index in range(len(AWKWARD_NAMES))],
                }
            ],
        }
        inputs = [Path("names.json"), Path("quarters.folded"), Path("whole.folded")]
        for path, text in zip(inputs, [json.dumps(profile), "main;it's 0.25\n", "main;it's 3\n"]):
            path.write_text(text)
            self.trace("convert", "--weight", "period", path, "-o", f"fleet/{path.stem}.parquet")
        # trace's own table shows `;` and line breaks in names, which folded stacks cannot.
        Path("all.folded").write_text(self.trace("flame", *inputs))
        self.trace("convert", "--weight", "period", recording, "-o", "fleet/nanoseconds.parquet")
        self.must_fail("different units", "more than one row")
        self.compare("awkward names and fractions", [Path("all.folded")], "WHERE unit = 'samples'")
        shutil.rmtree("fleet/nanoseconds.parquet")
        self.trace("convert", "--weight", "samples", recording, "-o", "fleet/samples.parquet")
        self.must_fail("different weights", "more than one row")
        shutil.rmtree("fleet/samples.parquet")
        shutil.copytree(ROOT / "tests/data/parquet/1", "fleet/old.parquet")
        self.must_fail("different versions", "")

    def must_fail(self, what: str, message: str) -> None:
        for engine in self.engines:
            try:
                self.query(engine)
            except Exception as error:  # Each engine has exceptions of its own.
                require(message in str(error).lower(), f"{what}: {engine.name}: {error}")
                print(f"{what}: {engine.name} refuses them", flush=True)
            else:
                require(False, f"{engine.name} added up {what}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path, help="the trace to check")
    binary = parser.parse_args().binary.resolve()
    began = time.time()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        with engines(Path(folder)) as all_engines:
            check = Check(binary, all_engines)
            recordings = check.record(100)
            print(f"recorded and exported after {time.time() - began:.0f} s", flush=True)
            check.compare(f"{len(recordings)} recordings", recordings)
            check.columns(len(recordings), began)
            check.one_folder(recordings[HOSTS])
            check.thousand_folders(recordings)
            check.awkward_names_and_mixed_weights(recordings[0])
        os.chdir(ROOT)


if __name__ == "__main__":
    main()
