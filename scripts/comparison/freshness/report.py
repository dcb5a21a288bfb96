"""Formats the client-side caching results as Markdown, and compares them with the targets."""

from collections.abc import Callable
from statistics import median
from typing import Any

from ..measure import LoadResults
from ..report import Report, format_table
from ..rows import CONNECTION_COUNT
from ..servers import PEERS, RINGSIDE
from .measure import VALUE_BYTES, FreshnessResult
from .rows import MAX_EXPIRY_P99_MS, MAX_PUSH_RATIO, MIX, WRITE_FRACTION, TrackingMemoryRow

RANDOM_METHOD = """\
`ringside-bench freshness` runs with its default options, and each server with its default tracking
settings. Four caching clients (default, `OPTIN`, `REDIRECT`, `BCAST`) read random keys while another
client writes, and every cache hit is compared with the server's value. An invalidation is needless if its
key was not cached or not written. The last two rows exclude `BCAST`, which sends an invalidation for
every write."""
CASES_METHOD = """\
The test cases are defined in `bench/src/freshness/cases.txt`. A cached reply is stale if the server now
returns a different reply, and no invalidation arrived before the reply to a `PING`."""
DELAYS_METHOD = """\
The write rows measure the time from sending a write to receiving its invalidation. The expiry rows
measure the time from a tracked key's expiry time to its invalidation, while no client accesses the key
and a million other keys (times `--scale`) have a TTL. An invalidation is missing if it has not arrived
five seconds after the last expiry time. A percentile that falls among the missing invalidations is
unknown."""
MIX_METHOD = """\
Each run uses a new process with `tracking-table-max-keys 0`, and every server gets the same number of
requests. A run starts with no tracked keys, so a longer run has more pushes per write."""
MEMORY_METHOD = f"""\
The increase in resident memory when tracking clients connect and each key is read by one of them, with
`tracking-table-max-keys 0` and {VALUE_BYTES}-byte values."""


class FreshnessReport(Report):
    def add_checks(self, results: dict[str, FreshnessResult]) -> None:
        def add_text_table(
            title: str, method: str, rows: dict[str, Callable[[FreshnessResult], str]]
        ) -> None:
            body = [[name, *map(format_cell, results.values())] for name, format_cell in rows.items()]
            self._sections += [f"## {title}", method, format_table(["", *map(str.capitalize, results)], body)]

        def make_total_formatter(field: str, excluded_mode: str = "") -> Callable[[FreshnessResult], str]:
            return lambda result: f"{_sum_field(result, field, excluded_mode):,}"

        def make_case_formatter(case_index: int) -> Callable[[FreshnessResult], str]:
            return lambda result: _format_verdict(result["cases"][case_index])

        def make_delay_formatter(part: str, field: str) -> Callable[[FreshnessResult], str]:
            return lambda result: _format_delay(result[part], field)

        totals = {
            "reads": make_total_formatter("reads"),
            "hits": make_total_formatter("hits"),
            "stale reads": make_total_formatter("stale_reads"),
        }
        totals["invalidations"] = make_total_formatter("invalidations", excluded_mode="bcast")
        totals["needless invalidations"] = make_total_formatter(
            "needless_invalidations", excluded_mode="bcast"
        )
        add_text_table("Random reads and writes", RANDOM_METHOD, totals)
        titles = [case_result["case"] for case_result in next(iter(results.values()))["cases"]]
        add_text_table(
            "Invalidation test cases",
            CASES_METHOD,
            {title: make_case_formatter(index) for index, title in enumerate(titles)},
        )
        fields = {"p50": "p50_ms", "p99": "p99_ms", "maximum": "max_ms", "missing": "missing"}
        delays = {
            f"{part}, {name}": make_delay_formatter(part, fields[name])
            for part in ("write", "expiry")
            for name in fields
        }
        add_text_table("Invalidation delay", DELAYS_METHOD, delays)

        if ringside_result := results.get(RINGSIDE):
            stale_count = _sum_field(ringside_result, "stale_reads")
            self._add_target("random reads and writes", "no stale read", str(stale_count), stale_count == 0)
            fresh_count = sum(case_result["verdict"] == "fresh" for case_result in ringside_result["cases"])
            self._add_target(
                "invalidation test cases",
                "all fresh",
                f"{fresh_count} of {len(titles)}",
                fresh_count == len(titles),
            )
            p99_ms = ringside_result["expiry"]["p99_ms"]
            is_met = p99_ms is not None and p99_ms <= MAX_EXPIRY_P99_MS
            self._add_target(
                "expiry",
                f"p99 at most {MAX_EXPIRY_P99_MS} ms",
                _format_delay(ringside_result["expiry"], "p99_ms"),
                is_met,
            )

    def add_mix(self, results: LoadResults, key_count: int) -> None:
        pushes = {
            name: sum(run.push_count for run in runs)
            / sum(run.request_count * WRITE_FRACTION for run in runs)
            for name, runs in results.items()
        }
        rates = {
            name: median(run.request_count / run.seconds for run in results[name]) / 1000 for name in results
        }
        self._add_table(
            MIX.name,
            f"{CONNECTION_COUNT} connections at pipeline {MIX.pipeline} on {key_count:,} keys.\n{MIX_METHOD}",
            {
                "thousand requests/s": rates,
                "pushes per 1,000 writes": {name: 1000 * push_ratio for name, push_ratio in pushes.items()},
            },
            decimals=0,
        )
        for target in MIX.targets:
            self._add_throughput_target(MIX, target, results)
        if RINGSIDE in pushes and pushes.get("redis"):
            ratio = pushes[RINGSIDE] / pushes["redis"]
            target_text = f"pushes per write at most {MAX_PUSH_RATIO} × Redis's"
            self._add_target(MIX.name, target_text, f"{ratio:.2f}", ratio <= MAX_PUSH_RATIO)

    def add_tracking_memory(
        self, row: TrackingMemoryRow, key_count: int, added_bytes: dict[str, int]
    ) -> None:
        workload = f"{row.reader_count:,} readers of {key_count:,} keys"
        per_key = {name: added / key_count for name, added in added_bytes.items()}
        self._add_table(
            f"Memory: {workload}",
            MEMORY_METHOD,
            {"MB": {name: added / 1e6 for name, added in added_bytes.items()}, "bytes per key": per_key},
            decimals=1,
        )
        if (ringside_bytes := per_key.get(RINGSIDE)) is None:
            return
        if row.max_ratio and (peer_bytes := [per_key[name] for name in PEERS if per_key.get(name, 0) > 0]):
            ratio = ringside_bytes / min(peer_bytes)
            target_text = f"memory at most {row.max_ratio} × the smaller peer"
            self._add_target(workload, target_text, f"{ratio:.2f}", ratio <= row.max_ratio)
        if limit := row.max_bytes_per_key:
            self._add_target(
                workload, f"at most {limit} bytes per key", f"{ringside_bytes:.1f}", ringside_bytes <= limit
            )


def _sum_field(result: FreshnessResult, field: str, excluded_mode: str = "") -> int:
    return sum(
        client_counts[field] for client_counts in result["random"] if client_counts["mode"] != excluded_mode
    )


def _format_verdict(case_result: dict[str, Any]) -> str:
    if case_result["verdict"] == "stale":
        return f"**stale** ({case_result['stale']} of {case_result['changed']})"
    return str(case_result["verdict"])


def _format_delay(delays: dict[str, Any], field: str) -> str:
    if field == "missing":
        return f"{delays[field]:,} of {delays['samples']:,}"
    return "unknown" if delays[field] is None else f"{delays[field]:,.3f} ms"
