"""Runs `ringside-bench stalls`, and measures Ringside's CPU time and memory while it frees large values."""

import time
from dataclasses import dataclass
from statistics import median
from typing import Any

from harness.bench import run_bench

from ..measure import BenchmarkHarness, log_progress
from ..rows import GET, KEY_COUNT, SET, STRINGS, Dataset
from ..servers import FLOOR, RINGSIDE, Server, start_servers

ScenarioResult = dict[str, Any]

FREED_SET_COUNT = 5
FREED_MEMBER_COUNT = 10_000_000
FLUSH_WAIT_SECONDS = 10


@dataclass(frozen=True)
class StallHarness(BenchmarkHarness):
    def run_scenarios(self, name: str, *options: str) -> list[ScenarioResult]:
        """Runs the scenarios on server `name`.

        Only Ringside is compared with the control. The peers get a shorter `--aftermath`, which is the period
        that detects stalls from deferred freeing.
        """
        log_progress(f"{name} {' '.join(options)}")
        executables = {name: self.executables[name], FLOOR: self.bench}
        with start_servers(executables, self.cpus) as (server, floor):
            server_option = f"--floor-port={floor.port}" if name == RINGSIDE else "--aftermath=200ms"
            options = (f"--port={server.port}", f"--runs={self.round_count}", server_option, *options)
            return list(run_bench(self.bench, "stalls", *options, cpu=self.cpus.generator))

    def measure_cpu_ratio_while_freeing(self) -> float:
        """Returns the core thread's time per GET just after UNLINK of a large set, relative to normal."""
        log_progress("CPU while freeing")
        with self.start_server(RINGSIDE) as server:
            self.fill_server(server, STRINGS)
            for set_index in range(FREED_SET_COUNT):
                self._add_members(server, f"big{set_index}", FREED_MEMBER_COUNT)
            ratios = []
            for set_index in range(FREED_SET_COUNT):
                time.sleep(1.5)
                baseline_seconds = median(
                    self._measure_core_seconds_per_get(server, "PING") for _ in range(3)
                )
                ratios.append(
                    self._measure_core_seconds_per_get(server, f"UNLINK big{set_index}") / baseline_seconds
                )
        return median(ratios)

    def measure_unlink_loop_memory(self) -> list[float]:
        """Returns resident MB in each of 20 rounds that create and unlink a set of a million members."""
        log_progress("a loop of SADD and UNLINK")
        with self.start_server(RINGSIDE) as server:
            sizes_mb = []
            for _ in range(20):
                self._add_members(server, "big", 1_000_000)
                sizes_mb.append(server.read_resident_bytes() / 1e6)
                self.measure_load(server, STRINGS, "--requests=1", "--connections=1", "--command=UNLINK big")
        return sizes_mb

    def measure_flush_memory(self) -> tuple[float, float]:
        log_progress("memory after FLUSHALL")
        with self.start_server(RINGSIDE) as server:
            self.fill_server(
                server, Dataset(SET, item_count=2 * KEY_COUNT, key_count=2 * KEY_COUNT, value_bytes=140)
            )
            before = server.read_resident_bytes()
            server.send_command("FLUSHALL")
            time.sleep(FLUSH_WAIT_SECONDS)
            return before / 1e6, server.read_resident_bytes() / 1e6

    def _add_members(self, server: Server, key: str, count: int) -> None:
        members = " ".join(f"{letter}{{000000000000..999999999999}}" for letter in "abcdefghij")
        options = ("--sequential", f"--requests={count // 10}", "--connections=1", "--pipeline=64")
        self.measure_load(server, STRINGS, *options, f"--command=SADD {key} {members}")

    def _measure_core_seconds_per_get(self, server: Server, setup_command: str) -> float:
        before = server.read_core_cpu_seconds()
        options = (
            "--duration=30ms",
            "--connections=8",
            "--pipeline=64",
            "--no-spin",
            f"--setup={setup_command}",
        )
        request_count = self.measure_load(server, STRINGS, *options, f"--command={GET[0]}").request_count
        return (server.read_core_cpu_seconds() - before) / request_count
