"""Benchmarks replication on Ringside, Redis and Valkey, and writes perf/replication.md.

If any server or part is omitted, or --keys is changed, the results are only printed.
"""

import argparse
from statistics import median

from harness import programs
from harness.processes import run_script

from .. import shared_cli
from ..persistence.measure import KEY_COUNT, RUN_COUNT
from ..report import Report
from ..servers import PEERS, RINGSIDE
from ..shared_cli import create_harness
from .measure import (
    PEER_LOAD_MODES,
    PEER_SYNC_SETTINGS,
    PIPELINES,
    STREAM_KEY_DIVISOR,
    FullSyncResult,
    ReplicationHarness,
    StreamCost,
)

RESULTS_PATH = programs.REPOSITORY / "perf" / "replication.md"
PARTS = ("sync", "stream")
MAX_SYNC_RATIO = 0.5
MAX_CORE_RATIO = 1.25

SYNC_METHOD = f"""\
Seconds from `REPLICAOF` until the replica serves {{key_count:,}} keys of 16 bytes with 32-byte values, as the
minimum of {RUN_COUNT} runs. The primary has one CPU for all of its threads and child processes, and the
replica has the other. The peers run with `{" ".join(PEER_SYNC_SETTINGS)}`."""

PROBE_METHOD = """\
Latency in milliseconds on the primary during a full sync. A probe client sends a `GET`, sleeps 200 µs and
repeats, at real-time priority. It shares a CPU with the replica and with the primary's background threads
and child processes. The control is one second without a sync. Ringside's results are from its best run.
Each peer is run once."""

STREAM_METHOD = """\
Median CPU nanoseconds per `SET` on the primary's command-executing thread, including kernel time. Two
primaries, one with a replica and one without, are measured alternately under random overwrites of
{key_count:,} keys from 50 connections. A run ends when the replica has caught up. The replica shares the load
generator's CPU. The AOF uses `appendfsync everysec`."""


class ReplicationReport(Report):
    def add_full_syncs(self, results: dict[str, FullSyncResult], key_count: int) -> None:
        table_rows = {
            f"Loaded {load_mode}": {
                name: result.seconds[load_mode]
                for name, result in results.items()
                if load_mode in result.seconds
            }
            for load_mode in PEER_LOAD_MODES
        }
        self._add_table("Full sync", SYNC_METHOD.format(key_count=key_count), table_rows, decimals=2)
        min_seconds = {name: min(result.seconds.values()) for name, result in results.items()}
        if peer_seconds := [min_seconds[name] for name in PEERS if name in min_seconds]:
            ratio = min_seconds[RINGSIDE] / min(peer_seconds)
            target = f"time at most {MAX_SYNC_RATIO} × the faster peer"
            self._add_target("Full sync", target, f"{ratio:.2f}", ratio <= MAX_SYNC_RATIO)
        table_rows = {
            "Maximum latency": {name: result.latency.max_ms for name, result in results.items()},
            "p99.9": {name: result.latency.p999_ms for name, result in results.items()},
            "Maximum latency of the control": {
                name: result.control.max_ms for name, result in results.items()
            },
        }
        self._add_table("Latency during a full sync", PROBE_METHOD, table_rows, decimals=2)

    def add_stream_costs(self, results: dict[str, dict[str, StreamCost]], key_count: int) -> None:
        table_rows = {}
        for workload, costs in results.items():
            table_rows[f"{workload}: no replica"] = {
                name: median(cost.standalone_ns) for name, cost in costs.items()
            }
            table_rows[f"{workload}: one replica"] = {
                name: median(cost.replicated_ns) for name, cost in costs.items()
            }
            table_rows[f"{workload}: increase, %"] = {
                name: cost.added_percent for name, cost in costs.items()
            }
            ringside_cost = costs[RINGSIDE]
            target = f"core thread time with a replica at most {MAX_CORE_RATIO} × without"
            self._add_max_ratio_target(
                workload, target, ringside_cost.replicated_ns, ringside_cost.standalone_ns, MAX_CORE_RATIO
            )
        self._add_table(
            "CPU cost of a replica", STREAM_METHOD.format(key_count=key_count), table_rows, decimals=0
        )


def main() -> None:
    parser = shared_cli.create_parser(__doc__, PARTS)
    parser.add_argument(
        "--keys", type=int, default=KEY_COUNT, help="number of keys in a full sync (default: %(default)s)"
    )
    args = shared_cli.parse_arguments(parser)
    if args.keys < 1000:
        parser.error("--keys must be at least 1000")
    args.print_only |= args.keys != KEY_COUNT
    run_script("compare-replication", lambda: _run_comparison(args))


def _run_comparison(args: argparse.Namespace) -> None:
    harness = ReplicationHarness(**vars(create_harness(args)), key_count=args.keys)
    report = ReplicationReport(
        shared_cli.describe_script_run(args, harness, "compare-replication"), "Replication"
    )
    if "sync" in args.parts:
        report.add_full_syncs(
            {name: harness.measure_full_sync(name) for name in harness.data_servers}, harness.key_count
        )
    if "stream" in args.parts:
        results = {}
        for with_aof in (False, True):
            costs = {name: harness.measure_stream_costs(name, with_aof) for name in harness.data_servers}
            for pipeline in PIPELINES:
                workload = f"SET, pipeline {pipeline}{', with AOF' * with_aof}"
                results[workload] = {name: server_costs[pipeline] for name, server_costs in costs.items()}
        report.add_stream_costs(results, harness.key_count // STREAM_KEY_DIVISOR)
    shared_cli.publish_report(report, RESULTS_PATH, args, PARTS)
