"""Formats results as Markdown, and compares them with the targets."""

import os
import platform
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import geometric_mean, median

from .eviction import METHOD as HIT_RATIO_METHOD
from .eviction import CacheResult
from .io_threads import BASELINE_SERVER as MAIN_THREAD_BASELINE
from .io_threads import METHOD as MAIN_THREAD_METHOD
from .io_threads import MainThreadCost
from .measure import IdleUsage, LoadResults
from .open_loop import METHOD as OPEN_LOOP_METHOD
from .open_loop import OpenLoopResult
from .rows import (
    CONNECTION_COUNT,
    KEY_BYTES,
    MAX_IDLE_CPU_PERCENT,
    MAX_IDLE_RESIDENT_MB,
    MAX_MAIN_THREAD_RATIO,
    MAX_MEMORY_RATIO,
    MIN_MEAN_RATIO,
    STRING_KIND,
    Baseline,
    MemoryRow,
    Metric,
    MinRatioTarget,
    OpenLoopRow,
    ThroughputRow,
)
from .servers import CACHE_MODE, FLOOR, PEERS, RINGSIDE

PEER_NOTE = """\
A *peer* is Redis or Valkey. [Benchmarking](../docs/benchmarking.md) describes the method, and the *floor
server*, a baseline that does no work."""
RATIO_NOTE = """\
Each ratio is computed within a round, and the median is shown. Means are geometric. The range is in
parentheses."""
BASELINE_SERVERS = {Baseline.PEER: PEERS, Baseline.FLOOR: (FLOOR,), Baseline.CACHE_MODE: (CACHE_MODE,)}


@dataclass
class Report:
    """A target is evaluated only if Ringside and at least one of its baselines were measured."""

    metadata: dict[str, str]
    title: str = "Throughput, latency and memory"
    _target_rows: list[list[str]] = field(default_factory=list)
    _sections: list[str] = field(default_factory=list)
    _plots: dict[str, str] = field(default_factory=dict)

    def add_throughput(self, results: dict[ThroughputRow, LoadResults], mode: str, method: str) -> None:
        """`mode` completes the titles, and `method` describes it."""

        def compute_medians(metric: Metric, scale: Callable[[float], float]) -> dict[str, dict[str, float]]:
            return {
                row.name: {name: scale(_compute_median(row_results, name, metric)) for name in row_results}
                for row, row_results in results.items()
            }

        self._add_table(
            f"Throughput {mode}",
            (
                "Median throughput in thousands of requests per second. Unless a row says otherwise, "
                f"there are {CONNECTION_COUNT} TCP connections, random keys and 32-byte values.\n\n{method}"
            ),
            compute_medians(Metric.RATE, lambda rate: rate / 1000),
            decimals=1,
        )
        self._add_table(
            f"CPU time {mode}",
            "Median CPU nanoseconds per request, over all server threads and including kernel time.",
            compute_medians(Metric.PER_CPU_SECOND, lambda rate: 1e9 / rate),
            decimals=0,
        )
        kind_ratios = [
            (row.kind, self._add_throughput_target(row, target, row_results))
            for row, row_results in results.items()
            for target in row.targets
        ]
        if kind_means := _average_by_kind((kind, ratio) for kind, ratio in kind_ratios if kind and ratio):
            mean = geometric_mean(kind_means)
            target_text = f"throughput at least {MIN_MEAN_RATIO} × the faster peer"
            self._add_target(
                f"mean over {len(kind_means)} kinds",
                target_text,
                _format_with_range(mean, kind_means),
                mean >= MIN_MEAN_RATIO,
            )

    def add_open_loop(self, results: dict[OpenLoopRow, OpenLoopResult]) -> None:
        table_rows = {}
        for row, result in results.items():
            for percentile in ("p50", "p99", "p99.9"):
                table_rows[f"{row.load.name}, {result.rate:,} requests/s: {percentile}"] = {
                    name: median(run[percentile] for run in runs) for name, runs in result.latency_us.items()
                }
            tails = {name: [run[row.percentile] for run in runs] for name, runs in result.latency_us.items()}
            if RINGSIDE in tails:
                peer_tail = min((tails[name] for name in PEERS if name in tails), key=median)
                target_text = f"{row.percentile} at most {row.max_ratio} × the better peer"
                self._add_max_ratio_target(
                    row.load.name, target_text, tails[RINGSIDE], peer_tail, row.max_ratio
                )
        self._add_table("Open-loop latency", OPEN_LOOP_METHOD, table_rows, decimals=0)
        for row, result in results.items():
            if row.plot_name:
                self._plots[row.plot_name] = result.svg
                self._sections.append(f"![{row.load.name}]({row.plot_name})")

    def add_main_thread(self, results: dict[ThroughputRow, dict[str, list[MainThreadCost]]]) -> None:
        table_rows = {}
        for row, runs in results.items():
            cpu = {name: [run.cpu_ns for run in samples] for name, samples in runs.items()}
            active = {name: [run.active_ns for run in samples] for name, samples in runs.items()}
            rates = {name: [run.rate / 1000 for run in samples] for name, samples in runs.items()}
            for unit, values in (("CPU ns", cpu), ("active ns", active), ("thousand requests/s", rates)):
                table_rows[f"{row.name}: {unit}"] = {
                    name: median(samples) for name, samples in values.items()
                }
            if RINGSIDE in runs and MAIN_THREAD_BASELINE in runs:
                for time_kind, values in (("CPU", cpu), ("active", active)):
                    target_text = (
                        f"main thread CPU time at most {MAX_MAIN_THREAD_RATIO} × Valkey's {time_kind} time"
                    )
                    baseline_values = values[MAIN_THREAD_BASELINE]
                    self._add_max_ratio_target(
                        row.name, target_text, cpu[RINGSIDE], baseline_values, MAX_MAIN_THREAD_RATIO
                    )
        self._add_table("Main thread time with an I/O thread", MAIN_THREAD_METHOD, table_rows, decimals=0)

    def add_memory(self, results: dict[MemoryRow, dict[str, float]]) -> None:
        self._add_table(
            "Memory",
            (
                "Resident bytes per item, minus the size of its data, in a new process. Keys have "
                f"{KEY_BYTES} bytes."
            ),
            {row.name: overhead for row, overhead in results.items()},
            decimals=1,
        )
        ratios = {
            row: overhead[RINGSIDE] / min(peer_overheads)
            for row, overhead in results.items()
            if RINGSIDE in overhead
            and (peer_overheads := [overhead[name] for name in PEERS if name in overhead])
        }
        target = f"overhead at most {MAX_MEMORY_RATIO} × the smaller peer"
        string_ratios = [ratio for row, ratio in ratios.items() if row.kind == STRING_KIND]
        kind_means = _average_by_kind((row.kind, ratio) for row, ratio in ratios.items() if row.kind)
        for name, samples in (
            ("string sizes", string_ratios),
            (f"{len(kind_means)} kinds", kind_means),
        ):
            if samples:
                mean = geometric_mean(samples)
                self._add_target(
                    f"memory, mean over {name}",
                    target,
                    _format_with_range(mean, samples),
                    mean <= MAX_MEMORY_RATIO,
                )
        if ratios:
            max_ratio = max(ratios.values())
            self._add_target(
                "memory, highest ratio", "no more than the smaller peer", f"{max_ratio:.2f}", max_ratio <= 1
            )

    def add_hit_ratios(self, results: dict[str, dict[str, CacheResult]]) -> None:
        table_rows = {}
        for policy, caches in results.items():
            table_rows[f"{policy}, hit ratio, %"] = {
                name: cache.hit_percent for name, cache in caches.items()
            }
            table_rows[f"{policy}, MB resident"] = {name: cache.resident_mb for name, cache in caches.items()}
            if (ringside := caches.get(RINGSIDE)) and (redis := caches.get("redis")):
                is_met = (
                    ringside.hit_percent >= redis.hit_percent and ringside.resident_mb <= redis.resident_mb
                )
                measured = f"{ringside.hit_percent:.1f}%, against {redis.hit_percent:.1f}%"
                self._add_target(
                    f"hit ratio, {policy}", "at least Redis's, in no more memory", measured, is_met
                )
        self._add_table("Eviction", HIT_RATIO_METHOD, table_rows, decimals=1)

    def add_idle(self, results: dict[str, IdleUsage]) -> None:
        cpu = {name: idle.cpu_percent for name, idle in results.items()}
        memory = {name: idle.resident_mb for name, idle in results.items()}
        table_rows = {"percent of a CPU": cpu, "MB resident": memory}
        self._add_table("Idle", "A new process with no keys and no clients.", table_rows, decimals=2)
        if RINGSIDE in results:
            limits = (MAX_IDLE_CPU_PERCENT, MAX_IDLE_RESIDENT_MB)
            for (unit, values), limit in zip(table_rows.items(), limits, strict=True):
                value = values[RINGSIDE]
                self._add_target("idle", f"under {limit} {unit}", f"{value:.2f}", value < limit)

    def publish(self, results_path: Path, should_write: bool) -> bool:
        """Prints the report, and writes it to `results_path` if `should_write`. Returns `should_write`."""
        markdown = self.render_markdown()
        print(markdown, end="")
        if should_write:
            results_path.write_text(markdown)
            print(f"wrote {results_path}", file=sys.stderr)
        return should_write

    def write_plots(self, directory: Path) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        for name, svg in self._plots.items():
            (directory / name).write_text(svg)

    def render_markdown(self) -> str:
        parts = [f"# {self.title}", "\n".join(f"- {name}: {value}" for name, value in self.metadata.items())]
        if self._target_rows:
            has_ranges = any("(" in row[2] for row in self._target_rows)
            notes = [RATIO_NOTE] if has_ranges else []
            if any("peer" in row[1] for row in self._target_rows):
                parts.append(PEER_NOTE)
            parts += [
                "## Targets",
                *notes,
                format_table(["Workload", "Target", "Measured", "Result"], self._target_rows),
            ]
        return "\n\n".join(parts + self._sections) + "\n"

    def _add_throughput_target(
        self, row: ThroughputRow, target: MinRatioTarget, results: LoadResults
    ) -> float | None:
        baseline_names = [name for name in BASELINE_SERVERS[target.baseline] if name in results]
        if RINGSIDE not in results or not baseline_names:
            return None
        baseline_name = max(baseline_names, key=lambda name: _compute_median(results, name, target.metric))
        pairs = zip(results[RINGSIDE], results[baseline_name], strict=True)
        ratios = [
            ringside.get_metric(target.metric) / baseline.get_metric(target.metric)
            for ringside, baseline in pairs
        ]
        target_text = f"{target.metric.value} at least {target.ratio} × {target.baseline.value}"
        self._add_target(
            row.name, target_text, _format_with_range(median(ratios), ratios), median(ratios) >= target.ratio
        )
        return median(ratios)

    def _add_max_ratio_target(
        self,
        workload: str,
        target: str,
        ringside_values: list[float],
        baseline_values: list[float],
        limit: float,
    ) -> None:
        ratios = [
            ringside_value / baseline_value
            for ringside_value, baseline_value in zip(ringside_values, baseline_values, strict=True)
        ]
        self._add_target(
            workload, target, _format_with_range(median(ratios), ratios), median(ratios) <= limit
        )

    def _add_target(self, workload: str, target: str, measured: str, is_met: bool) -> None:
        self._target_rows.append([workload, target, measured, "met" if is_met else "**missed**"])

    def _add_table(self, title: str, note: str, rows: dict[str, dict[str, float]], decimals: int) -> None:
        servers = list(dict.fromkeys(server for row in rows.values() for server in row))
        header = ["", *(server.capitalize() for server in servers)]
        body = [
            [name, *(f"{row[server]:,.{decimals}f}" if server in row else "-" for server in servers)]
            for name, row in rows.items()
        ]
        self._sections += [f"## {title}", note, format_table(header, body)]


def describe_host() -> str:
    cpu_info = Path("/proc/cpuinfo").read_text()
    model = re.search(r"model name\s*: (.*)", cpu_info)
    kind = "virtual CPUs" if " hypervisor" in cpu_info else "CPUs"
    memory_gib = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    return (
        f"{model[1] if model else platform.machine()}, {os.cpu_count()} {kind}, {memory_gib:.0f} GiB, "
        f"Linux {platform.release()}, loopback TCP"
    )


def _average_by_kind(ratios: Iterable[tuple[str, float]]) -> list[float]:
    kinds: dict[str, list[float]] = {}
    for kind, ratio in ratios:
        kinds.setdefault(kind, []).append(ratio)
    return [geometric_mean(samples) for samples in kinds.values()]


def _compute_median(results: LoadResults, name: str, metric: Metric) -> float:
    return median(run.get_metric(metric) for run in results[name])


def _format_with_range(value: float, ratios: Sequence[float]) -> str:
    return f"{value:.2f} ({min(ratios):.2f} to {max(ratios):.2f})"


def format_table(header: list[str], body: list[list[str]]) -> str:
    """Pads the columns, so that the table is also readable in a terminal."""
    widths = [max(map(len, column)) for column in zip(header, *body, strict=True)]

    def format_row(cells: Iterable[str]) -> str:
        return "| " + " | ".join(cell.ljust(width) for cell, width in zip(cells, widths, strict=True)) + " |"

    return "\n".join(map(format_row, [header, ["-" * width for width in widths], *body]))
