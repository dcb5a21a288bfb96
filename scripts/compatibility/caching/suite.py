"""Tests the redis-py and node-redis caches under concurrent writes, and runs `ringside-bench freshness`."""

import argparse
import random
import re
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

from harness import programs
from harness.bench import run_bench
from harness.programs import ScriptError, run_program

from ..packages import REDIS_PY, install_node_packages, install_python_packages
from ..resp import Connection
from ..servers import ServerLauncher

NODE_REDIS = "redis@6.4.0"
SUITE_DIRECTORY = Path(__file__).parent

WRITER_COUNT = 2
KEY_COUNT = 100
WRITTEN_KEY_COUNT = KEY_COUNT // 2
"""The other keys are written only by the reader, so that there are cache hits at any write rate."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--reads", type=int, default=5000, help="reads by each client (default: %(default)s)")
    programs.add_binary_argument(parser, "--bench", "ringside-bench")


def run_suite(launcher: ServerLauncher, args: argparse.Namespace) -> bool:
    if args.reads < 10 * KEY_COUNT:
        raise ScriptError(f"--reads must be at least {10 * KEY_COUNT}, to fill the caches")
    reader_commands = {
        f"redis-py ({REDIS_PY})": [*install_python_packages(REDIS_PY), SUITE_DIRECTORY / "redis_py.py"],
        f"node-redis ({NODE_REDIS})": [*install_node_packages(NODE_REDIS), SUITE_DIRECTORY / "node_redis.js"],
    }
    passed = [
        _check_library(launcher, name, command, args.reads) for name, command in reader_commands.items()
    ]
    bench = programs.find_or_build_binary(args.bench, "ringside-bench", "dev")
    return _check_with_bench(launcher, bench) and all(passed)


def _check_library(
    launcher: ServerLauncher, name: str, reader_command: list[str | Path], read_count: int
) -> bool:
    baseline_misses, baseline_stale_count = _run_reader(launcher, reader_command, read_count, writer_count=0)
    misses, stale_count = _run_reader(launcher, reader_command, read_count, WRITER_COUNT)
    # Without writers, a cache misses only while it fills and after its own writes. Writers must cause more
    # misses.
    passed = (
        stale_count == baseline_stale_count == 0
        and baseline_misses < read_count / 5
        and baseline_misses < misses < read_count
    )
    print(
        f"{'ok' if passed else 'FAIL'} {name}: {read_count} reads, {read_count - baseline_misses} "
        f"hits without writers, {read_count - misses} hits with writers, "
        f"{baseline_stale_count + stale_count} stale"
    )
    return passed


def _run_reader(
    launcher: ServerLauncher, reader_command: list[str | Path], read_count: int, writer_count: int
) -> tuple[int, int]:
    """Returns the number of cache misses and the number of stale reads."""
    with launcher.start_ringside() as port, closing(Connection(port)) as connection:
        # redis-py does not cache a nil.
        for index in range(KEY_COUNT):
            connection.call("SET", f"counter:{index}", 0)
        with _run_writers(port, writer_count):
            stale_count = int(run_program(*reader_command, str(port), str(KEY_COUNT), str(read_count)))
        calls = re.search(rb"cmdstat_get:calls=(\d+)", connection.call("INFO", "commandstats").text)
    return int(calls[1]) if calls else 0, stale_count


@contextmanager
def _run_writers(port: int, count: int) -> Iterator[None]:
    stop_event = threading.Event()

    def increment_keys(seed: int) -> None:
        generator = random.Random(seed)
        with closing(Connection(port)) as connection:
            while not stop_event.is_set():
                connection.call("INCR", f"counter:{generator.randrange(WRITTEN_KEY_COUNT)}")

    with ThreadPoolExecutor() as pool:
        writers = [pool.submit(increment_keys, seed) for seed in range(count)]
        try:
            yield
        finally:
            stop_event.set()
    for writer in writers:
        writer.result()


def _check_with_bench(launcher: ServerLauncher, bench: Path) -> bool:
    with launcher.start_ringside() as port:
        sizes = ("--reads=3000", "--samples=100", "--pending=10000")
        report = run_bench(bench, "freshness", f"--port={port}", *sizes, print_output=True)
    return (
        all(
            client_counts["hits"] > 0 and client_counts["stale_reads"] == 0
            for client_counts in report["random"]
        )
        and all(case_result["verdict"] == "fresh" for case_result in report["cases"])
        and report["write"]["missing"] == report["expiry"]["missing"] == 0
    )
