"""Measures full sync time, the primary's latency during a full sync, and the CPU cost of a replica."""

import os
import socket
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from statistics import median

from harness.info import has_reached_offset
from harness.polling import poll_until, wait_until
from harness.processes import LOOPBACK, TIMEOUT_SECONDS
from harness.programs import ScriptError

from ..measure import BenchmarkHarness, log_progress, run_interleaved
from ..persistence.measure import POLL_SECONDS, RUN_COUNT
from ..rows import AOF_LAUNCH_OPTIONS, SET, Dataset, ThroughputRow
from ..servers import (
    DEFAULT_LAUNCH_OPTIONS,
    OPERATION_TIMEOUT_SECONDS,
    RINGSIDE,
    CpuAssignment,
    LaunchOptions,
    Server,
)

# On loopback, compression takes more time than it saves.
PEER_SYNC_SETTINGS = (
    "--repl-diskless-sync",
    "yes",
    "--repl-diskless-sync-delay",
    "0",
    "--rdbcompression",
    "no",
)
PEER_LOAD_MODES = {"from the socket": "on-empty-db", "through a file": "disabled"}
PROBE_INTERVAL_SECONDS = 0.0002
PROBES_PER_POLL = 50
PIPELINES = (1, 64)
RUN_SECONDS = 0.4
STREAM_KEY_DIVISOR = 5


@dataclass(frozen=True)
class ProbeLatency:
    max_ms: float
    p999_ms: float


@dataclass(frozen=True)
class FullSyncResult:
    seconds: dict[str, float]
    """The duration of the sync, keyed by the replica's load mode."""
    latency: ProbeLatency
    control: ProbeLatency


@dataclass(frozen=True)
class StreamCost:
    """The CPU time per SET of the primary's core thread, in each round."""

    standalone_ns: list[float]
    replicated_ns: list[float]

    @property
    def added_percent(self) -> float:
        pairs = zip(self.replicated_ns, self.standalone_ns, strict=True)
        return 100 * (median(replicated / standalone for replicated, standalone in pairs) - 1)


@dataclass(frozen=True)
class ReplicationHarness(BenchmarkHarness):
    key_count: int

    def measure_full_sync(self, name: str) -> FullSyncResult:
        log_progress(f"{name}'s full sync")
        # Give the primary one CPU for all of its threads and child processes, like the replica.
        primary_cpus = CpuAssignment(self.cpus.server, self.cpus.server)
        load_modes = {"from the socket": ""} if name == RINGSIDE else PEER_LOAD_MODES
        with self._start_primary(name, self.key_count, primary_cpus) as primary:
            seconds = {
                load_mode: min(self._time_sync(primary, setting) for _ in range(RUN_COUNT))
                for load_mode, setting in load_modes.items()
            }
        with self._start_primary(name, self.key_count, self.cpus) as primary:
            # A peer forks in every run, so one run shows the resulting stall.
            runs = [
                self._probe_during_sync(primary) for _ in range(self.round_count if name == RINGSIDE else 1)
            ]
        latency, control = (
            min(latencies, key=lambda run: run.max_ms) for latencies in zip(*runs, strict=True)
        )
        return FullSyncResult(seconds, latency, control)

    def measure_stream_costs(self, name: str, with_aof: bool) -> dict[int, StreamCost]:
        """Returns the costs, keyed by pipeline depth."""
        log_progress(f"{name} with and without a replica{', with AOF' * with_aof}")
        key_count = self.key_count // STREAM_KEY_DIVISOR
        launch_options = AOF_LAUNCH_OPTIONS if with_aof else DEFAULT_LAUNCH_OPTIONS
        costs = {}
        with ExitStack() as stack:
            standalone, replicated = (
                replace(
                    stack.enter_context(self._start_primary(name, key_count, self.cpus, launch_options)),
                    name=role,
                )
                for role in ("standalone", "replicated")
            )
            replica = stack.enter_context(self._start_replica(name))
            _start_replication(replica, replicated)
            _wait_for_catch_up(replica, replicated)
            for pipeline in PIPELINES:
                row = ThroughputRow(
                    "", Dataset(SET, key_count, key_count), SET, pipeline, (), options=("--no-spin",)
                )
                measure_server = partial(
                    self._measure_core_ns_per_set, row, partial(_wait_for_catch_up, replica, replicated)
                )
                # The first round is a warm-up.
                samples = run_interleaved([standalone, replicated], 1 + self.round_count, measure_server)
                costs[pipeline] = StreamCost(samples["standalone"][1:], samples["replicated"][1:])
            if replicated.get_info("stats")["sync_full"] != "1":
                raise ScriptError(f"{name}'s replica was disconnected, so some runs had no replica")
        return costs

    @contextmanager
    def _start_primary(
        self,
        name: str,
        key_count: int,
        cpus: CpuAssignment,
        launch_options: LaunchOptions = DEFAULT_LAUNCH_OPTIONS,
    ) -> Iterator[Server]:
        launch_options = LaunchOptions(
            settings=(*launch_options.settings, *(PEER_SYNC_SETTINGS if name != RINGSIDE else ()))
        )
        with self.start_server(name, launch_options, cpus) as server:
            self.fill_server(server, Dataset(SET, key_count, key_count))
            yield server

    def _start_replica(self, name: str, diskless_load: str = "on-empty-db") -> AbstractContextManager[Server]:
        launch_options = LaunchOptions(
            settings=("--repl-diskless-load", diskless_load) if name != RINGSIDE else ()
        )
        return self.start_server(
            name, launch_options, CpuAssignment(self.cpus.generator, self.cpus.generator)
        )

    def _time_sync(self, primary: Server, diskless_load: str) -> float:
        with self._start_replica(primary.name, diskless_load) as replica:
            start_time = time.monotonic()
            _start_replication(replica, primary)
            _wait_for_catch_up(replica, primary)
            seconds = time.monotonic() - start_time
            replica.expect_reply("DBSIZE", f":{self.key_count}")
        return seconds

    def _probe_during_sync(self, primary: Server) -> tuple[ProbeLatency, ProbeLatency]:
        """Returns the latency of `primary` during a full sync, and during one second without a sync."""

        def is_online() -> bool:
            lines = primary.get_info("replication").values()
            return any(f"port={replica.port},state=online" in line for line in lines)

        wait_until(
            lambda: primary.get_info("replication")["connected_slaves"] == "0",
            lambda: "timed out waiting for the previous replica to disconnect",
            OPERATION_TIMEOUT_SECONDS,
        )
        with self._start_replica(primary.name) as replica:
            latency = self._probe_latency(primary, partial(_start_replication, replica, primary), is_online)
            _wait_for_catch_up(replica, primary)
            end_time = time.monotonic() + 1
            return latency, self._probe_latency(primary, lambda: None, lambda: time.monotonic() > end_time)

    def _probe_latency(
        self, server: Server, start_action: Callable[[], None], is_done: Callable[[], bool]
    ) -> ProbeLatency:
        latencies_ms: list[float] = []

        def time_call(action: Callable[[], object]) -> object:
            start_time = time.perf_counter()
            result = action()
            latencies_ms.append(1000 * (time.perf_counter() - start_time))
            return result

        def send_get() -> bytes:
            connection.sendall(b"GET probe\r\n")
            return connection.recv(64)

        connection = socket.create_connection((LOOPBACK, server.port), TIMEOUT_SECONDS)
        with connection, _use_realtime_priority(self.cpus.generator):
            send_get()
            start_action()
            # Time the `is_done` poll too, so that a stall during it is not missed.
            for _ in poll_until(
                lambda: time_call(is_done),
                lambda: f"timed out waiting for {server.name}'s replica to come online",
                OPERATION_TIMEOUT_SECONDS,
            ):
                for _ in range(PROBES_PER_POLL):
                    time_call(send_get)
                    time.sleep(PROBE_INTERVAL_SECONDS)
        latencies_ms.sort()
        return ProbeLatency(latencies_ms[-1], latencies_ms[len(latencies_ms) * 999 // 1000])

    def _measure_core_ns_per_set(
        self, row: ThroughputRow, wait_for_replica: Callable[[], None], server: Server
    ) -> float:
        before = server.read_core_cpu_seconds()
        request_count = self.run_load(server, row, RUN_SECONDS).request_count
        wait_for_replica()
        return 1e9 * (server.read_core_cpu_seconds() - before) / request_count


@contextmanager
def _use_realtime_priority(cpu: int) -> Iterator[None]:
    """Runs on `cpu` under SCHED_FIFO, so that scheduling delay is not counted as server latency."""
    allowed_cpus = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {cpu})
    try:
        os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(1))
    except PermissionError:
        print(
            "real-time priority was denied: latencies include this host's scheduling delay", file=sys.stderr
        )
    try:
        yield
    finally:
        os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))
        os.sched_setaffinity(0, allowed_cpus)


def _start_replication(replica: Server, primary: Server) -> None:
    replica.expect_reply(f"REPLICAOF {LOOPBACK} {primary.port}", "+OK")


def _wait_for_catch_up(replica: Server, primary: Server) -> None:
    target_offset = int(primary.get_info("replication")["master_repl_offset"])
    wait_until(
        lambda: has_reached_offset(replica.get_info("replication"), target_offset),
        lambda: f"timed out waiting for {replica.name}'s replica to catch up",
        OPERATION_TIMEOUT_SECONDS,
        POLL_SECONDS,
    )
