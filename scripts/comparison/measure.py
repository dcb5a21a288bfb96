"""Runs the measurements. Results are keyed by row, and then by server name."""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from harness.bench import run_bench
from harness.certificates import get_certificate
from harness.programs import ScriptError

from .rows import KEY_BYTES, Dataset, MemoryRow, Metric, ThroughputRow
from .servers import (
    CACHE_MODE,
    DEFAULT_LAUNCH_OPTIONS,
    FLOOR,
    RINGSIDE,
    CpuAssignment,
    LaunchOptions,
    Server,
    start_server,
    start_servers,
)

WARM_UP_SECONDS = 0.3
SETTLE_SECONDS = 1.0
IDLE_SECONDS = 5.0
FILL_BATCH_BYTES = 1 << 20

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(frozen=True)
class LoadResult:
    """The result of one run of `ringside-bench` against one server."""

    request_count: int
    seconds: float
    cpu_seconds: float
    push_count: int

    def get_metric(self, metric: Metric) -> float:
        return self.request_count / (self.seconds if metric is Metric.RATE else self.cpu_seconds)


@dataclass(frozen=True)
class IdleUsage:
    cpu_percent: float
    resident_mb: float


LoadResults = dict[str, list[LoadResult]]


@dataclass(frozen=True)
class BenchmarkHarness:
    bench: Path
    executables: dict[str, Path]
    cpus: CpuAssignment
    round_count: int
    round_seconds: float

    @property
    def data_servers(self) -> dict[str, Path]:
        """The executables of all servers except the floor server, which stores no data."""
        return {name: path for name, path in self.executables.items() if name != FLOOR}

    def start_server(
        self,
        name: str,
        launch_options: LaunchOptions = DEFAULT_LAUNCH_OPTIONS,
        cpus: CpuAssignment | None = None,
    ) -> AbstractContextManager[Server]:
        return start_server(name, self.executables[name], cpus or self.cpus, launch_options)

    def measure_throughput(self, rows: Sequence[ThroughputRow]) -> dict[ThroughputRow, LoadResults]:
        return self.measure_rows(rows, self.measure_row)

    def measure_beside_cache_mode(self, rows: Sequence[ThroughputRow]) -> dict[ThroughputRow, LoadResults]:
        """Adds a Ringside process without persistence to every round. All `rows` must have one dataset."""
        executables = {name: path for name, path in self.executables.items() if name == RINGSIDE}
        with self.start_filled_servers(executables, rows[0].dataset, DEFAULT_LAUNCH_OPTIONS) as started:
            added = [replace(server, name=CACHE_MODE) for server in started]
            return self.measure_rows(rows, lambda servers, row: self.measure_row(servers + added, row))

    def measure_rows(
        self, rows: Sequence[ThroughputRow], measure_row: Callable[[list[Server], ThroughputRow], Result]
    ) -> dict[ThroughputRow, Result]:
        """Rows with the same dataset and launch options share their servers."""
        results: dict[ThroughputRow, Result] = {}
        for server_config in dict.fromkeys((row.dataset, row.launch_options) for row in rows):
            with self.start_filled_servers(self.executables, *server_config) as servers:
                matching_rows = (row for row in rows if (row.dataset, row.launch_options) == server_config)
                results |= {row: measure_row(servers, row) for row in matching_rows}
        return {row: results[row] for row in rows}

    @contextmanager
    def start_filled_servers(
        self, executables: dict[str, Path], dataset: Dataset, launch_options: LaunchOptions
    ) -> Iterator[list[Server]]:
        with start_servers(executables, self.cpus, launch_options) as servers:
            for server in servers:
                if server.name in self.data_servers:
                    self.fill_server(server, dataset)
            yield servers

    def measure_memory_overhead(self, row: MemoryRow) -> dict[str, float]:
        """Returns each server's increase in resident memory per item, minus `row.data_bytes_per_item`."""
        log_progress(row.name)
        with start_servers(self.data_servers, self.cpus) as servers:
            empty_bytes = {server: server.read_resident_bytes() for server in servers}
            for server in servers:
                self.fill_server(server, row.dataset)
            # Wait for rehashing to finish and for client buffers to be freed.
            time.sleep(SETTLE_SECONDS)
            return {
                server.name: (server.read_resident_bytes() - empty) / row.dataset.item_count
                - row.data_bytes_per_item
                for server, empty in empty_bytes.items()
            }

    def measure_idle(self) -> dict[str, IdleUsage]:
        log_progress("idle")
        with start_servers(self.data_servers, self.cpus) as servers:
            time.sleep(SETTLE_SECONDS)
            cpu_before = {server: server.read_cpu_seconds() for server in servers}
            time.sleep(IDLE_SECONDS)
            return {
                server.name: IdleUsage(
                    cpu_percent=100 * (server.read_cpu_seconds() - before) / IDLE_SECONDS,
                    resident_mb=server.read_resident_bytes() / 1e6,
                )
                for server, before in cpu_before.items()
            }

    def measure_row(self, servers: list[Server], row: ThroughputRow) -> LoadResults:
        log_progress(row.name)
        servers = [server for server in servers if server.name != FLOOR or row.supports_floor]

        def measure_server(server: Server, seconds: float) -> LoadResult:
            result = self.run_load(server, row, seconds)
            if server.name != FLOOR:
                server.wait_for_snapshots()
            return result

        for server in servers:
            measure_server(server, WARM_UP_SECONDS)
        seconds = max(self.round_seconds, row.min_run_seconds)
        return run_interleaved(servers, self.round_count, lambda server: measure_server(server, seconds))

    def run_load(self, server: Server, row: ThroughputRow, seconds: float, *options: str) -> LoadResult:
        return self.measure_load(
            server,
            row.dataset,
            *build_load_options(row, seconds),
            *options,
            uses_unix_socket=row.uses_unix_socket,
        )

    def run_bench(
        self, server: Server, dataset: Dataset, *options: str, uses_unix_socket: bool = False
    ) -> Any:
        """Returns the JSON of `ringside-bench run`."""
        address = (
            f"--unix={server.unix_socket}" if uses_unix_socket else f"--port={server.tls_port or server.port}"
        )
        options += get_certificate().client_options if server.tls_port else ()
        dataset_options = (
            f"--keys={dataset.key_count}",
            f"--key-size={KEY_BYTES}",
            f"--value-size={dataset.value_sizes or dataset.value_bytes}",
        )
        return run_bench(self.bench, "run", address, *dataset_options, *options, cpu=self.cpus.generator)

    def fill_server(self, server: Server, dataset: Dataset) -> None:
        # Use few connections, so that their buffers do not count as memory overhead.
        pipeline = max(1, min(128, FILL_BATCH_BYTES // dataset.value_bytes))
        options = (
            "--sequential",
            f"--requests={dataset.item_count}",
            "--connections=4",
            f"--pipeline={pipeline}",
        )
        # A busy-polling load generator would starve an I/O thread that shares its CPU.
        for command in dataset.fill_commands:
            self.measure_load(server, dataset, *options, "--no-spin", f"--command={command}")
        if (dbsize_reply := server.send_command("DBSIZE")) != f":{dataset.key_count}":
            raise ScriptError(
                f"{server.name}: expected {dataset.key_count} keys, but DBSIZE returned {dbsize_reply}"
            )

    def measure_load(
        self, server: Server, dataset: Dataset, *options: str, uses_unix_socket: bool = False
    ) -> LoadResult:
        cpu_before = server.read_cpu_seconds()
        report = self.run_bench(server, dataset, *options, uses_unix_socket=uses_unix_socket)
        return LoadResult(
            report["requests"], report["seconds"], server.read_cpu_seconds() - cpu_before, report["pushes"]
        )


def run_interleaved(
    servers: list[Server], round_count: int, measure_server: Callable[[Server], Result]
) -> dict[str, list[Result]]:
    results: dict[str, list[Result]] = {server.name: [] for server in servers}
    for _, server in iterate_rounds(servers, round_count):
        results[server.name].append(measure_server(server))
    return results


def iterate_rounds(servers: list[Item], round_count: int) -> Iterator[tuple[int, Item]]:
    """Yields each round's index and servers. The order rotates, so that drift affects all servers equally."""
    for round_index in range(round_count):
        first_index = round_index % len(servers)
        for server in servers[first_index:] + servers[:first_index]:
            yield round_index, server


def build_load_options(row: ThroughputRow, seconds: float) -> list[str]:
    return [
        f"--connections={row.connection_count}",
        f"--pipeline={row.pipeline}",
        f"--duration={round(seconds * 1000)}ms",
        *(f"--setup={command}" for command in row.setup),
        *(f"--command={command}" for command in row.commands),
        *row.options,
    ]


def log_progress(row_name: str) -> None:
    print(f"measuring {row_name}", file=sys.stderr)
