"""Measures tail latency at a fixed request rate. Each request is timed from its scheduled send time."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median
from typing import Any

from harness.bench import render_chart

from .measure import BenchmarkHarness, build_load_options, run_interleaved
from .rows import AOF_RATE_FRACTION, OPEN_LOOP_RATE_FRACTION, Metric, OpenLoopRow
from .servers import FLOOR, PEERS, Server

RUN_SECONDS = 2

METHOD = f"""\
Microseconds from a request's scheduled send time to its reply, as medians over runs of {RUN_SECONDS} s.
Every server receives {OPEN_LOOP_RATE_FRACTION:.0%} of the throughput that the faster peer has just
reached in a closed loop. With the AOF it is {AOF_RATE_FRACTION:.0%}, because the disk threads and the rewrite
share the load generator's CPU. A rewrite starts just before each run of its row. Each plot merges all runs.
The floor server's latency is what the host and the load generator add."""


@dataclass(frozen=True)
class OpenLoopResult:
    rate: int
    latency_us: dict[str, list[dict[str, float]]]
    """The percentiles of each run, keyed by server name."""
    svg: str


def measure_open_loop(
    harness: BenchmarkHarness, rows: Sequence[OpenLoopRow]
) -> dict[OpenLoopRow, OpenLoopResult]:
    """At least one server must be a peer."""
    rows_by_load = {row.load: row for row in rows}
    results = harness.measure_rows(
        list(rows_by_load),
        lambda servers, load: _measure_row(harness, servers, rows_by_load[load]),
    )
    return {row: results[row.load] for row in rows}


def _measure_row(
    harness: BenchmarkHarness, servers: list[Server], open_loop_row: OpenLoopRow
) -> OpenLoopResult:
    row = open_loop_row.load
    closed_loop_results = harness.measure_row([server for server in servers if server.name in PEERS], row)
    peak_rate = max(
        median(result.get_metric(Metric.RATE) for result in results)
        for results in closed_loop_results.values()
    )
    rate = round(open_loop_row.rate_fraction * peak_rate)

    def measure_server(server: Server) -> Any:
        options = build_load_options(row, RUN_SECONDS)
        should_rewrite = open_loop_row.starts_rewrite and server.name != FLOOR
        if should_rewrite:
            server.expect_reply("BGREWRITEAOF", "+Background append only file rewriting started")
        report = harness.run_bench(server, row.dataset, *options, f"--rate={rate}", "--warmup=100ms")
        if should_rewrite:
            server.wait_for_snapshots()
        if report["warning"]:
            print(f"  against {server.name}, {report['warning']}", file=sys.stderr)
        return report

    reports = run_interleaved(servers, harness.round_count, measure_server)
    latency_us = {
        name: [report["latency_us"] for report in server_reports] for name, server_reports in reports.items()
    }
    named_reports = ((name, report) for name in reports for report in reports[name])
    svg = render_chart(harness.bench, named_reports, f"--title={row.name}, {rate:,} requests/s")
    return OpenLoopResult(rate, latency_us, svg)
