"""Runs each measurement on a new server process. Results are keyed by server name."""

import socket
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from itertools import cycle
from typing import Any

from harness.bench import run_bench
from harness.processes import LOOPBACK, TIMEOUT_SECONDS
from harness.programs import ScriptError

from ..measure import SETTLE_SECONDS, BenchmarkHarness, LoadResult, LoadResults, iterate_rounds, log_progress
from ..rows import CONNECTION_COUNT, SET, Dataset, ThroughputRow
from ..servers import RINGSIDE, Server
from .rows import MIX, PENDING_EXPIRY_COUNT, TRACKING_SETUP, TrackingMemoryRow

# These match the keys and values that `ringside-bench` writes.
VALUE_BYTES = 8
GET_REQUEST = b"*2\r\n$3\r\nGET\r\n$16\r\nkey:%012d\r\n"
GET_REPLY = b"$%d\r\n%b\r\n" % (VALUE_BYTES, b"x" * VALUE_BYTES)
READS_PER_BATCH = 1000

FreshnessResult = dict[str, Any]
"""The JSON of `ringside-bench freshness`."""


@dataclass(frozen=True)
class TrackingHarness(BenchmarkHarness):
    scale: float

    def scale_count(self, count: int) -> int:
        return round(count * self.scale)

    def get_scaled_mix(self) -> ThroughputRow:
        key_count = self.scale_count(MIX.dataset.key_count)
        return replace(MIX, dataset=replace(MIX.dataset, item_count=key_count, key_count=key_count))

    def run_checks(self) -> dict[str, FreshnessResult]:
        log_progress("stale reads and invalidation delays")
        return {name: self._run_check(name) for name in self.data_servers}

    def measure_mix(self, request_count: int) -> LoadResults:
        """Measures `MIX`.

        The push rate grows with the number of tracked keys, so every run starts a new server and sends the
        same number of requests.
        """
        log_progress(MIX.name)
        names = list(self.data_servers)
        results: LoadResults = {name: [] for name in names}
        for round_index, name in iterate_rounds(names, self.round_count):
            results[name].append(self._measure_mix_run(name, self.scale_count(request_count), round_index))
        return results

    def measure_tracking_memory(self, row: TrackingMemoryRow) -> dict[str, int]:
        log_progress(f"memory for {row.reader_count} readers of {self.scale_count(row.key_count):,} keys")
        names = [name for name in self.data_servers if name == RINGSIDE or row.max_ratio]
        return {
            name: self._measure_added_bytes(name, row.reader_count, self.scale_count(row.key_count))
            for name in names
        }

    def _run_check(self, name: str) -> FreshnessResult:
        with self.start_server(name) as server:
            options = (f"--port={server.port}", f"--pending={self.scale_count(PENDING_EXPIRY_COUNT)}")
            return dict(run_bench(self.bench, "freshness", *options, cpu=self.cpus.generator))

    def _measure_mix_run(self, name: str, request_count: int, seed: int) -> LoadResult:
        row = self.get_scaled_mix()
        with self.start_server(name) as server:
            self.fill_server(server, row.dataset)
            return self.measure_load(
                server,
                row.dataset,
                *(f"--connections={CONNECTION_COUNT}", f"--pipeline={row.pipeline}"),
                *(f"--requests={request_count}", f"--seed={seed}"),
                *(f"--setup={command}" for command in row.setup),
                *(f"--command={command}" for command in row.commands),
            )

    def _measure_added_bytes(self, name: str, reader_count: int, key_count: int) -> int:
        """Reads the keys on this script's own connections, which must stay open while memory is measured."""
        with self.start_server(name) as server, ExitStack() as stack:
            self.fill_server(server, Dataset(SET, key_count, key_count, VALUE_BYTES))
            time.sleep(SETTLE_SECONDS)
            before_bytes = server.read_resident_bytes()
            connections = [
                stack.enter_context(_open_tracking_connection(server)) for _ in range(reader_count)
            ]
            for first_index, connection in zip(range(0, key_count, READS_PER_BATCH), cycle(connections)):
                key_indexes = tuple(range(first_index, min(first_index + READS_PER_BATCH, key_count)))
                connection.sendall(GET_REQUEST * len(key_indexes) % key_indexes)
                expected = GET_REPLY * len(key_indexes)
                if _receive_exactly(connection, len(expected)) != expected:
                    raise ScriptError(f"{name} returned values that differ from those written")
            time.sleep(SETTLE_SECONDS)
            return server.read_resident_bytes() - before_bytes


@contextmanager
def _open_tracking_connection(server: Server) -> Iterator[socket.socket]:
    with socket.create_connection((LOOPBACK, server.port), TIMEOUT_SECONDS) as connection:
        connection.sendall("".join(f"{command}\r\n" for command in (*TRACKING_SETUP, "PING")).encode())
        with connection.makefile("rb") as replies:
            while (line := replies.readline()) != b"+PONG\r\n":
                if line[:1] in (b"-", b""):
                    raise ScriptError(f"{server.name} failed to enable tracking: {line!r}")
        yield connection


def _receive_exactly(connection: socket.socket, size_bytes: int) -> bytes:
    received = b""
    while len(received) < size_bytes and (chunk := connection.recv(size_bytes - len(received))):
        received += chunk
    return received
