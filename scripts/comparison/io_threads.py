"""Measures the main thread's time per command with one I/O thread, which bounds multi-core throughput."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from .measure import WARM_UP_SECONDS, BenchmarkHarness, log_progress, run_interleaved
from .rows import ThroughputRow
from .servers import RINGSIDE, Server

BASELINE_SERVER = "valkey"
ROUNDS_FACTOR = 3
"""Multiplies the round count, because three busy threads on two CPUs give noisy results."""

METHOD = f"""\
Medians per command with `io-threads 2`, over {ROUNDS_FACTOR} times `--rounds` rounds. The main thread has
a dedicated CPU. The I/O thread uses a third CPU if there is one. Otherwise it shares the load generator's
CPU, and the throughput is not meaningful. CPU time is `used_cpu_sys_main_thread` plus
`used_cpu_user_main_thread`. Valkey's main thread busy-polls while it waits for its I/O thread, so its CPU
time overstates its work. Active time is `used_active_time_main_thread`, which excludes idle event-loop
iterations; for a server without that field, it is the CPU time."""


@dataclass(frozen=True)
class MainThreadCost:
    cpu_ns: float
    active_ns: float
    rate: float


def select_servers(harness: BenchmarkHarness) -> dict[str, Path]:
    return {name: path for name, path in harness.data_servers.items() if name in (RINGSIDE, BASELINE_SERVER)}


def measure_main_thread(
    harness: BenchmarkHarness, rows: Sequence[ThroughputRow]
) -> dict[ThroughputRow, dict[str, list[MainThreadCost]]]:
    """All `rows` use the dataset and the launch options of the first row."""
    results = {}
    with harness.start_filled_servers(
        select_servers(harness), rows[0].dataset, rows[0].launch_options
    ) as servers:
        for row in rows:
            log_progress(row.name)
            for server in servers:
                _measure_run(harness, row, WARM_UP_SECONDS, server)
            measure_run = partial(_measure_run, harness, row, harness.round_seconds)
            results[row] = run_interleaved(servers, ROUNDS_FACTOR * harness.round_count, measure_run)
    return results


def _measure_run(
    harness: BenchmarkHarness, row: ThroughputRow, seconds: float, server: Server
) -> MainThreadCost:
    shares_cpu = harness.cpus.io_thread == harness.cpus.generator
    before = _read_main_thread_seconds(server)
    load = harness.run_load(server, row, seconds, *(["--no-spin"] if shares_cpu else []))
    after = _read_main_thread_seconds(server)
    cpu_ns, active_ns = (
        1e9 * (end - start) / load.request_count for start, end in zip(before, after, strict=True)
    )
    return MainThreadCost(cpu_ns, active_ns, load.request_count / load.seconds)


def _read_main_thread_seconds(server: Server) -> tuple[float, float]:
    """Returns the main thread's CPU time and active time."""
    info = server.get_info("cpu")
    cpu = float(info["used_cpu_sys_main_thread"]) + float(info["used_cpu_user_main_thread"])
    return cpu, float(info.get("used_active_time_main_thread", cpu))
