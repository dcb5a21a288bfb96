"""Benchmarks Ringside with two sets of settings, and reports whether the difference is significant.

Arguments after -- are passed to `ringside-bench run`. Without --command, the load is GET on existing keys.
"""

import argparse
import random
import shlex
import statistics
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from comparison.servers import (
    RINGSIDE,
    CpuAssignment,
    LaunchOptions,
    Server,
    assign_cpus,
    start_server,
)
from comparison.shared_cli import add_build_arguments
from harness import programs
from harness.bench import run_bench
from harness.processes import run_script
from harness.programs import ScriptError

from . import significance

RATE = "requests/s"
CPU_TIME = "CPU us/request"
PERCENTILES = ("p50", "p99", "p99.9", "max")
METRICS = (RATE, CPU_TIME, *(f"{percentile} us" for percentile in PERCENTILES))
SIGNIFICANCE_LEVEL = 0.05
"""The family-wise false positive rate. It is divided equally among the metrics (Bonferroni correction)."""
LEVEL_PER_METRIC = SIGNIFICANCE_LEVEL / len(METRICS)

RunMetrics = dict[str, float]


@dataclass(frozen=True)
class Load:
    """Arguments for `ringside-bench run`."""

    fill_arguments: list[list[str]]
    measured_arguments: list[str]


@dataclass(frozen=True)
class Experiment:
    ringside: Path
    bench: Path
    cpus: CpuAssignment
    load: Load

    def measure_run(self, settings: tuple[str, ...]) -> RunMetrics:
        """Starts a new process for each run, because memory layout is a source of noise."""
        launch_options = LaunchOptions(disable_persistence=False, settings=settings)
        with start_server(RINGSIDE, self.ringside, self.cpus, launch_options) as server:
            for fill in self.load.fill_arguments:
                self._run_load(server, fill)
            cpu_before = server.read_cpu_seconds()
            report = self._run_load(server, self.load.measured_arguments)
            cpu_seconds = server.read_cpu_seconds() - cpu_before
        if report["requests"] == 0:
            raise ScriptError("no reply was received: increase --duration or --requests")
        return {
            RATE: report["requests"] / report["seconds"],
            CPU_TIME: 1e6 * cpu_seconds / report["requests"],
            **{f"{percentile} us": report["latency_us"][percentile] for percentile in PERCENTILES},
        }

    def _run_load(self, server: Server, arguments: list[str]) -> Any:
        return run_bench(self.bench, "run", f"--port={server.port}", *arguments, cpu=self.cpus.generator)


def main() -> None:
    run_script("compare-settings", lambda: run_comparison(sys.argv[1:]))


def run_comparison(arguments: list[str]) -> None:
    separator_index = arguments.index("--") if "--" in arguments else len(arguments)
    args = _parse_arguments(arguments[:separator_index])
    cpus = assign_cpus()
    experiment = Experiment(
        programs.find_or_build_binary(args.ringside, RINGSIDE, args.profile),
        programs.find_or_build_binary(args.bench, "ringside-bench", args.profile),
        cpus,
        plan_load(args.fill, arguments[separator_index + 1 :]),
    )
    a_runs: list[RunMetrics] = []
    b_runs: list[RunMetrics] = []
    for round_index in range(args.rounds):
        print(f"round {round_index + 1} of {args.rounds}", file=sys.stderr)
        # Randomise the order, so that neither drift nor run order appears as a difference.
        for runs, settings in random.sample([(a_runs, args.a), (b_runs, args.b)], 2):
            runs.append(experiment.measure_run(tuple(settings)))
    print(f"A: {shlex.join(args.a) or 'the defaults'}\nB: {shlex.join(args.b) or 'the defaults'}")
    affinity_flags = f"--io-threads 1 --server-cpulist {cpus.server} --bio-cpulist {cpus.generator}"
    print(f"Both, unless overridden: {affinity_flags}")
    print(f"Load: {shlex.join(experiment.load.measured_arguments)}\n\n{format_comparison(a_runs, b_runs)}\n")
    print(
        f"Medians of {args.rounds} rounds. The intervals have a joint confidence of "
        f"{1 - SIGNIFICANCE_LEVEL:.0%}."
    )


def _parse_arguments(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, usage="%(prog)s [options] A B [-- bench arguments]")
    add = parser.add_argument
    add("a", metavar="A", type=shlex.split, help="ringside's arguments, in quotes. '' selects the defaults")
    add(
        "b", metavar="B", type=shlex.split, help="the arguments to compare with A, such as '--disable-thp no'"
    )
    add("--rounds", type=int, default=15, help="runs each of A and B (default: %(default)s)")
    add(
        "--fill",
        metavar="TEMPLATE",
        action="append",
        default=[],
        help="a command to run for each key before the load",
    )
    add_build_arguments(parser)
    args = parser.parse_args(arguments)
    if args.rounds < (min_rounds := significance.get_min_pair_count(LEVEL_PER_METRIC)):
        parser.error(f"--rounds must be at least {min_rounds} for a significant result")
    return args


def plan_load(fills: Sequence[str], bench_arguments: Sequence[str]) -> Load:
    """Adds defaults to `bench_arguments`, and gives `fills` the same key and value options."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--keys", default="100000")
    parser.add_argument("--duration", "-d", "--requests", "-n", dest="length")
    for name in ("--key-size", "--value-size", "--command"):
        parser.add_argument(name)
    parsed, _ = parser.parse_known_args(bench_arguments)
    measured_arguments = [*bench_arguments, *([] if parsed.length else ["--duration=1s"])]
    if not parsed.command:
        measured_arguments.append("--command=GET {key}")
        fills = fills or ["SET {key} {value}"]
    data_options = {"--keys": parsed.keys, "--key-size": parsed.key_size, "--value-size": parsed.value_size}
    options = ["--sequential", f"--requests={parsed.keys}", "--connections=4", "--pipeline=128"]
    options += [f"{name}={value}" for name, value in data_options.items() if value]
    return Load([[*options, f"--command={fill}"] for fill in fills], measured_arguments)


def format_comparison(a_runs: Sequence[RunMetrics], b_runs: Sequence[RunMetrics]) -> str:
    rows = [["", "A", "B", "B/A", "interval", ""]]
    for metric in METRICS:
        a_values, b_values = ([run_metrics[metric] for run_metrics in runs] for runs in (a_runs, b_runs))
        ratio = significance.estimate_ratio(a_values, b_values, LEVEL_PER_METRIC)
        better = "B" if (ratio.estimate > 1) == (metric == RATE) else "A"
        rows.append(
            [
                metric,
                *(_format_value(statistics.median(values)) for values in (a_values, b_values)),
                f"{ratio.estimate:.3f}",
                f"{ratio.low:.3f} to {ratio.high:.3f}",
                f"{better} is better" if ratio.exceeds_noise else "within the noise",
            ]
        )
    return "\n".join("{:<15}{:>12}{:>12}{:>8}{:>18}  {}".format(*row).rstrip() for row in rows)


def _format_value(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}"
