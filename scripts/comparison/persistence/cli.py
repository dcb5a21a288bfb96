"""Benchmarks RDB snapshots and the AOF on Ringside, Redis and Valkey, and writes perf/persistence.md.

If any server or part is omitted, the results are only printed.
"""

import argparse
from dataclasses import replace

from harness import programs
from harness.processes import run_script

from .. import shared_cli
from ..servers import PEERS, RINGSIDE
from ..shared_cli import create_harness
from ..stalls.cli import StallReport
from ..stalls.measure import ScenarioResult
from .measure import KEY_COUNT, MIN_RATIO, RUN_COUNT, PersistenceHarness, SnapshotResult

RESULTS_PATH = programs.REPOSITORY / "perf" / "persistence.md"
PARTS = ("snapshots", "bystander", "log")
MAX_ADDED_PERCENT = 10

SNAPSHOT_METHOD = f"""\
The dataset has {KEY_COUNT:,} keys of 16 bytes with 32-byte values. Save time is from `BGSAVE` until
`INFO` reports completion. Load time is from process start until the server has loaded the data, with the
file in the page cache. Each is the minimum of {RUN_COUNT} runs. Memory is resident memory, including the
private pages of a forked child, under random overwrites from 50 connections at pipeline depth 64."""

ALWAYS_METHOD = "Every server has `appendfsync always`."

PROBE_METHOD = f"""\
Latency in milliseconds of the [probe client](stalls.md) during `BGSAVE` of {KEY_COUNT:,} keys, while
another client overwrites random keys. Ringside's results are the minimum over its runs. Each peer is run
once."""


class PersistenceReport(StallReport):
    def add_snapshots(self, results: dict[str, SnapshotResult]) -> None:
        save_seconds = {name: result.save_seconds for name, result in results.items()}
        load_seconds = {name: result.load_seconds for name, result in results.items()}
        added_percent = {
            name: 100 * (result.peak_mb / result.baseline_mb - 1) for name, result in results.items()
        }
        table_rows = {
            "Save time, s": save_seconds,
            "Load time, s": load_seconds,
            "File size, MB": {name: result.file_mb for name, result in results.items()},
            "Memory before the snapshot, MB": {name: result.baseline_mb for name, result in results.items()},
            "Peak memory increase, %": added_percent,
        }
        self._add_table("Snapshots", SNAPSHOT_METHOD, table_rows, decimals=2)
        for workload, seconds in (("Saving", save_seconds), ("Loading", load_seconds)):
            if peer_seconds := [seconds[name] for name in PEERS if name in seconds]:
                ratio = min(peer_seconds) / seconds[RINGSIDE]
                target = f"speed at least {MIN_RATIO} × the faster peer"
                self._add_target(workload, target, f"{ratio:.2f}", ratio >= MIN_RATIO)
        target, percent = f"at most {MAX_ADDED_PERCENT}% more memory", added_percent[RINGSIDE]
        self._add_target(
            "A snapshot under overwrites", target, f"{percent:.1f}%", percent <= MAX_ADDED_PERCENT
        )

    def add_probe_latency(self, results: dict[str, ScenarioResult]) -> None:
        titles = {"worst_ms": "Maximum latency", "p99.9_ms": "p99.9", "command_ms": "Snapshot duration"}
        table_rows = {
            title: {name: results[name][field] for name in results} for field, title in titles.items()
        }
        self._add_table("Latency during a snapshot", PROBE_METHOD, table_rows, decimals=2)
        self.add_latency_targets([results[RINGSIDE]], "")


def main() -> None:
    args = shared_cli.parse_arguments(shared_cli.create_parser(__doc__, PARTS))
    run_script("compare-persistence", lambda: _run_comparison(args))


def _run_comparison(args: argparse.Namespace) -> None:
    harness = PersistenceHarness(**vars(create_harness(args)))
    metadata = shared_cli.describe_script_run(args, harness, "compare-persistence")
    metadata["CPUs"] += ", shared with the servers' background threads and child processes"
    report = PersistenceReport(metadata, "Persistence")
    if "snapshots" in args.parts:
        report.add_snapshots({name: harness.measure_snapshots(name) for name in harness.data_servers})
    if "bystander" in args.parts:
        # A peer forks in every run, so one run shows the resulting stall.
        harnesses = {
            name: harness if name == RINGSIDE else replace(harness, round_count=1)
            for name in harness.data_servers
        }
        report.add_probe_latency(
            {
                name: server_harness.run_scenarios(name, "--scene=bgsave")[0]
                for name, server_harness in harnesses.items()
            }
        )
    if "log" in args.parts:
        report.add_throughput(
            harness.measure_aof_throughput(), "with an fsync before each reply", ALWAYS_METHOD
        )
    shared_cli.publish_report(report, RESULTS_PATH, args, PARTS)
