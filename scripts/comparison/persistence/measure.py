"""Measures RDB save and load times, the memory overhead of a snapshot, and AOF throughput."""

import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from harness.programs import ScriptError

from ..measure import LoadResults, log_progress
from ..rows import AOF_LAUNCH_OPTIONS, SET, Baseline, Dataset, MinRatioTarget, ThroughputRow, define_aof_row
from ..servers import LaunchOptions, Server, read_rollup_bytes
from ..stalls.measure import StallHarness

KEY_COUNT = 5_000_000
STRINGS = Dataset(SET, KEY_COUNT, KEY_COUNT)
MIN_RATIO = 2
POLL_SECONDS = 0.002
MEMORY_SAMPLE_SECONDS = 0.1
RUN_COUNT = 2

OVERWRITES = ThroughputRow("overwrites", STRINGS, SET, 64, ())
ALWAYS_ROWS = (
    define_aof_row("SET, 1 connection", SET, 1, 1, MinRatioTarget(1, Baseline.PEER)),
    define_aof_row("SET, 50 connections", SET, 50, 1, MinRatioTarget(MIN_RATIO, Baseline.PEER)),
    define_aof_row("SET, pipeline 64", SET, 50, 64, MinRatioTarget(MIN_RATIO, Baseline.PEER)),
)
ALWAYS_LAUNCH_OPTIONS = LaunchOptions(settings=(*AOF_LAUNCH_OPTIONS.settings, "--appendfsync", "always"))


@dataclass(frozen=True)
class SnapshotResult:
    save_seconds: float
    load_seconds: float
    file_mb: float
    baseline_mb: float
    peak_mb: float


@dataclass(frozen=True)
class PersistenceHarness(StallHarness):
    def measure_snapshots(self, name: str) -> SnapshotResult:
        log_progress(f"{name}'s snapshots")
        with tempfile.TemporaryDirectory() as directory:
            launch_options = LaunchOptions(settings=("--dir", directory))
            with self.start_server(name, launch_options) as server:
                self.fill_server(server, STRINGS)
                save_seconds = min(_time_save(server) for _ in range(RUN_COUNT))
                file_mb = Path(directory, "dump.rdb").stat().st_size / 1e6
                baseline_mb, peak_mb = self._measure_save_memory(server)
            load_seconds = min(self._time_load(name, launch_options) for _ in range(RUN_COUNT))
        return SnapshotResult(save_seconds, load_seconds, file_mb, baseline_mb, peak_mb)

    def measure_aof_throughput(self) -> dict[ThroughputRow, LoadResults]:
        dataset = ALWAYS_ROWS[0].dataset
        with self.start_filled_servers(self.data_servers, dataset, ALWAYS_LAUNCH_OPTIONS) as servers:
            return {row: self.measure_row(servers, row) for row in ALWAYS_ROWS}

    def _time_load(self, name: str, launch_options: LaunchOptions) -> float:
        start_time = time.monotonic()
        with self.start_server(name, launch_options) as server:
            for _ in server.poll_while_set("loading"):
                time.sleep(POLL_SECONDS)
            seconds = time.monotonic() - start_time
            server.expect_reply("DBSIZE", f":{KEY_COUNT}")
        return seconds

    def _measure_save_memory(self, server: Server) -> tuple[float, float]:
        """Returns resident MB under overwrites: before a snapshot, and at its peak during one."""
        self.run_load(server, OVERWRITES, 0.5)
        baseline_mb, should_stop = _read_process_tree_mb(server.pid), False

        def overwrite_keys() -> None:
            while not should_stop:
                self.run_load(server, OVERWRITES, 2, "--no-spin")

        with ThreadPoolExecutor() as pool:
            writer, sizes_mb = pool.submit(overwrite_keys), [baseline_mb]
            try:
                time.sleep(MEMORY_SAMPLE_SECONDS)
                for _ in _poll_bgsave(server):
                    sizes_mb.append(_read_process_tree_mb(server.pid))
                    time.sleep(MEMORY_SAMPLE_SECONDS)
            finally:
                should_stop = True
            writer.result()
        return baseline_mb, max(sizes_mb)


def _poll_bgsave(server: Server) -> Iterator[None]:
    """Sends BGSAVE, and yields repeatedly until the snapshot is complete."""
    server.expect_reply("BGSAVE", "+Background saving started")
    yield from server.poll_while_set("rdb_bgsave_in_progress")
    if server.get_info("persistence")["rdb_last_bgsave_status"] != "ok":
        raise ScriptError(f"{server.name} failed to save")


def _time_save(server: Server) -> float:
    start_time = time.monotonic()
    for _ in _poll_bgsave(server):
        time.sleep(POLL_SECONDS)
    return time.monotonic() - start_time


def _read_process_tree_mb(pid: int) -> float:
    """Returns the resident MB of process `pid` and its children. A shared page is counted once."""
    size_bytes = 0
    with suppress(OSError, IndexError):  # A child process may exit at any time.
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        # Add only the children's private pages, because the parent's Rss includes the shared ones.
        size_bytes += read_rollup_bytes(pid, "Rss")
        size_bytes += sum(read_rollup_bytes(int(child), "Private_Dirty") for child in children)
    return size_bytes / 1e6
