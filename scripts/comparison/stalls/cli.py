"""Measures how long heavy commands delay other clients on Ringside, Redis and Valkey.

It writes perf/stalls.md. If any server is omitted, the results are only printed.
"""

import argparse

from harness import programs
from harness.bench import render_chart
from harness.processes import run_script

from .. import shared_cli
from ..report import Report
from ..servers import PEERS, RINGSIDE
from ..shared_cli import create_harness
from .measure import FLUSH_WAIT_SECONDS, FREED_MEMBER_COUNT, ScenarioResult, StallHarness

RESULTS_PATH = programs.REPOSITORY / "perf" / "stalls.md"

MAX_OVER_CONTROL_MS = 2
MAX_CPU_RATIO = 1.1
MAX_MB_AFTER_FLUSH = 100
MAX_LOOP_GROWTH = 1.5

METHOD = """\
Latency in milliseconds while another client runs a heavy command on 5M items or a 256 MB string. Each
result is the minimum over the runs. The probe client sends a `GET`, sleeps 200 µs and repeats, at
real-time priority. The control is its maximum latency against the floor server over the same duration.
After each scenario, writes continue at a low rate: for 1.5 s on Ringside, and 0.2 s on the peers.

![The probe client's maximum latency in each scenario](stalls.svg)"""


class StallReport(Report):
    def add_scenarios(self, results: dict[str, list[ScenarioResult]]) -> None:
        def tabulate_field(field: str) -> dict[str, dict[str, float]]:
            return {
                scenarios[0]["title"]: {
                    name: scenario[field] for name, scenario in zip(results, scenarios, strict=True)
                }
                for scenarios in zip(*results.values(), strict=True)
            }

        self._add_table("Maximum latency of the probe client", METHOD, tabulate_field("worst_ms"), decimals=1)
        self._add_table(
            "p99.9 latency of the probe client", "In milliseconds.", tabulate_field("p99.9_ms"), decimals=2
        )
        note = "In milliseconds, to the end of the reply. For expiry, until the last key is deleted."
        self._add_table("Duration of the heavy command", note, tabulate_field("command_ms"), decimals=1)
        self.add_latency_targets(results[RINGSIDE], "")
        for title, times in tabulate_field("command_ms").items():
            if peer_times := [times[name] for name in PEERS if name in times]:
                measured = f"{times[RINGSIDE]:,.2f} ms, against {min(peer_times):,.2f}"
                self._add_target(
                    title, "no slower than the faster peer", measured, times[RINGSIDE] <= min(peer_times)
                )

    def add_latency_targets(self, scenarios: list[ScenarioResult], variant: str) -> None:
        for scenario in scenarios:
            max_latency_ms, control_ms = scenario["worst_ms"], scenario["control_worst_ms"]
            target = f"maximum latency at most the control plus {MAX_OVER_CONTROL_MS} ms"
            measured = f"{max_latency_ms:.2f} ms, control {control_ms:.2f}"
            self._add_target(
                scenario["title"] + variant,
                target,
                measured,
                max_latency_ms <= control_ms + MAX_OVER_CONTROL_MS,
            )

    def add_freeing(self, harness: StallHarness) -> None:
        cpu_ratio = harness.measure_cpu_ratio_while_freeing()
        workload = f"The 30 ms after UNLINK of {FREED_MEMBER_COUNT:,} members"
        self._add_target(
            workload,
            f"core thread time per GET at most {MAX_CPU_RATIO} × normal",
            f"{cpu_ratio:.2f}",
            cpu_ratio <= MAX_CPU_RATIO,
        )
        sizes_mb = harness.measure_unlink_loop_memory()
        early_mb, late_mb = max(sizes_mb[:3]), max(sizes_mb[3:])
        measured = f"{early_mb:.0f} MB in the first 3 rounds, {late_mb:.0f} in the next {len(sizes_mb) - 3}"
        self._add_target(
            "A loop of SADD and UNLINK",
            "stable resident memory",
            measured,
            late_mb <= early_mb * MAX_LOOP_GROWTH,
        )
        before, after = harness.measure_flush_memory()
        workload = f"{FLUSH_WAIT_SECONDS} s after FLUSHALL of {before:,.0f} MB"
        self._add_target(
            workload, f"under {MAX_MB_AFTER_FLUSH} MB resident", f"{after:.0f} MB", after < MAX_MB_AFTER_FLUSH
        )


def main() -> None:
    args = shared_cli.parse_arguments(shared_cli.create_parser(__doc__))
    run_script("compare-stalls", lambda: _run_comparison(args))


def _run_comparison(args: argparse.Namespace) -> None:
    harness = StallHarness(**vars(create_harness(args)))
    report = StallReport(shared_cli.describe_script_run(args, harness, "compare-stalls"), "Stalls")
    results = {name: harness.run_scenarios(name) for name in harness.data_servers}
    report.add_scenarios(results)
    report.add_latency_targets(
        harness.run_scenarios(RINGSIDE, "--scene=del,unlink", "--churn"), ", on a churned heap"
    )
    report.add_latency_targets(
        harness.run_scenarios(RINGSIDE, "--scene=del,unlink", "--items=50000000", "--churn"), ", 50M, churned"
    )
    report.add_freeing(harness)
    if shared_cli.publish_report(report, RESULTS_PATH, args):
        RESULTS_PATH.with_suffix(".svg").write_text(render_chart(harness.bench, results.items()))
