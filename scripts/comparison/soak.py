"""Runs Ringside at `maxmemory` under a changing workload, samples its memory, and writes perf/soak.md.

If --minutes is changed, the results are only printed.
"""

import argparse
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from harness import programs
from harness.processes import run_script
from harness.programs import ScriptError

from .measure import BenchmarkHarness, log_progress
from .report import Report
from .rows import SET, Dataset
from .servers import RINGSIDE, LaunchOptions, Server
from .shared_cli import add_harness_arguments, create_harness, describe_run

RESULTS_PATH = programs.REPOSITORY / "perf" / "soak.md"
DEFAULT_MINUTES = 20
LIMIT_MB = 1024
MAX_RESIDENT_RATIO = 1.3
MAX_LEAKED_MB = 16
SAMPLE_SECONDS = 0.1
SNAPSHOT_SECONDS = 25
SETTLE_SECONDS = 12
KEY_COUNT = 20_000_000
SETTINGS = ("--maxmemory", f"{LIMIT_MB}mb", "--maxmemory-policy", "allkeys-lru", "--appendonly", "yes")

METHOD = f"""\
Peak resident memory in MB, with `{" ".join(SETTINGS)}`. The sequence of workloads runs twice, and each
workload uses new connections. Throughout, tracking clients read keys, which keeps some keys of every size
from being evicted, and run a script. A `BGSAVE` runs every {SNAPSHOT_SECONDS} seconds, in addition to
automatic AOF rewrites. Memory is sampled every {SAMPLE_SECONDS} seconds."""

USAGE_METHOD = f"Measured before the workloads, and {SETTLE_SECONDS} seconds after a final `FLUSHALL`."


@dataclass(frozen=True)
class Phase:
    name: str
    rate: int
    value_sizes: str
    commands: tuple[str, ...]


PHASES = (
    Phase("Strings of 8 to 64 bytes", 200_000, "8..64", ("9 SET {key} {value}", "DEL {key}")),
    Phase("Strings of 1 to 4 KB", 6000, "1k..4k", ("SET {key} {value}",)),
    Phase(
        "Small hashes", 100_000, "16..200", ("9 HSET h{0..199999} f{0..39} {value}", "UNLINK h{0..999999}")
    ),
    Phase("Strings of 64 KB to 1 MB", 30, "64k..1m", ("SET {key} {value}",)),
    Phase(
        "Lists and streams",
        60_000,
        "100..300",
        ("4 RPUSH l{0..9999} {value}", "LPOP l{0..9999}", "4 XADD x{0..9999} MAXLEN ~ 500 * f {value}"),
    ),
    Phase("Strings of 200 to 600 bytes", 35_000, "200..600", ("SET {key} {value}",)),
    Phase(
        "Large sets and sorted sets",
        120_000,
        "8",
        ("SADD s{0..49} member:{0..99999999999}", "ZADD z{0..49} {0..9999} member:{0..99999999999}"),
    ),
    Phase("Growing strings", 20_000, "100..2k", ("APPEND a{0..49999} {value}",)),
    Phase(
        "TTLs and mixed sizes",
        20_000,
        "8..100:80,100..2k:19,2k..64k:1",
        ("SET {key} {value} PX {10000..90000}",),
    ),
    Phase("Hashes with values of 1 to 8 KB", 4000, "1k..8k", ("HSET w{0..999} f{0..999} {value}",)),
)

READER_OPTIONS = (
    *("--rate=10000", "--zipf=0.8", "--setup=HELLO 3", "--setup=CLIENT TRACKING on"),
    *("--command=20 GET {key}", "--command=HGET h{0..199999} f1", "--command=LLEN l{0..9999}"),
    """--command=EVAL "redis.call('incr', KEYS[1]) return redis.call('expire', KEYS[1], 1)" 1 n{0..9999}""",
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=DEFAULT_MINUTES, help="default: %(default)s")
    add_harness_arguments(parser)
    args = parser.parse_args()
    args.servers, args.rounds, args.seconds = {RINGSIDE}, 0, 0
    run_script("soak", lambda: _run_soak_test(args))


def _run_soak_test(args: argparse.Namespace) -> None:
    harness = create_harness(args)
    peaks: dict[str, dict[str, float]] = {phase.name: {} for phase in PHASES}
    with harness.start_server(RINGSIDE, LaunchOptions(settings=SETTINGS)) as server:
        before = _read_resource_usage(server)
        for pass_name in ("First pass", "Second pass"):
            for phase in PHASES:
                peaks[phase.name][pass_name] = _measure_peak_mb(
                    harness, server, phase, args.minutes * 30 / len(PHASES)
                )
        counters = server.get_info("stats") | server.get_info("persistence")
        server.expect_reply("FLUSHALL", "+OK")
        time.sleep(SETTLE_SECONDS)
        after = _read_resource_usage(server)
    metadata = describe_run(args, harness) | {"Command": f"`scripts/soak --minutes {args.minutes:g}`"}
    counter_names = (
        "total_commands_processed",
        "evicted_keys",
        "tracking_pushes_sent",
        "rdb_saves",
        "aof_rewrites",
    )
    metadata["Totals"] = ", ".join(f"{int(counters[name]):,} `{name}`" for name in counter_names)
    report = SoakReport(metadata, "Soak test")
    passed = report.add_results(peaks, before, after)
    report.publish(RESULTS_PATH, should_write=args.minutes == DEFAULT_MINUTES and not args.print_only)
    if not passed:
        raise ScriptError("a target was missed")


def _measure_peak_mb(harness: BenchmarkHarness, server: Server, phase: Phase, seconds: float) -> float:
    log_progress(phase.name)
    common_options = (
        f"--duration={round(seconds * 1000)}ms",
        "--no-spin",
        "--allow-misses",
        "--connections=20",
        "--timeout=10m",
    )
    writer_options = [f"--rate={phase.rate}", f"--pipeline={max(1, phase.rate // 1000)}"]
    writer_options += [f"--command={command}" for command in phase.commands]
    dataset = Dataset(SET, key_count=KEY_COUNT, value_sizes=phase.value_sizes)
    peak_bytes, last_save_time = 0, time.monotonic()
    with ThreadPoolExecutor() as pool:
        loads = [
            pool.submit(harness.run_bench, server, dataset, *common_options, *options)
            for options in (writer_options, READER_OPTIONS)
        ]
        while not all(load.done() for load in loads):
            peak_bytes = max(peak_bytes, int(server.get_info("memory")["used_memory_rss"]))
            if time.monotonic() > last_save_time + SNAPSHOT_SECONDS:
                last_save_time = time.monotonic()
                server.send_command("BGSAVE")
            time.sleep(SAMPLE_SECONDS)
    for load in loads:
        load.result()
    return peak_bytes / 2**20


def _read_resource_usage(server: Server) -> dict[str, float]:
    return {
        "Allocated, MB": int(server.get_info("memory")["used_memory"]) / 2**20,
        "Resident, MB": server.read_resident_bytes() / 2**20,
        "Open files": len(list(Path(f"/proc/{server.pid}/fd").iterdir())),
        "Threads": len(list(Path(f"/proc/{server.pid}/task").iterdir())),
    }


class SoakReport(Report):
    def add_results(
        self, peaks: dict[str, dict[str, float]], before: dict[str, float], after: dict[str, float]
    ) -> bool:
        ratio = max(peak for phase_peaks in peaks.values() for peak in phase_peaks.values()) / LIMIT_MB
        leaked_mb = after["Allocated, MB"] - before["Allocated, MB"]
        is_resident_met, is_leak_met = ratio <= MAX_RESIDENT_RATIO, leaked_mb <= MAX_LEAKED_MB
        self._add_target(
            "Resident memory", f"at most {MAX_RESIDENT_RATIO} × `maxmemory`", f"{ratio:.2f}", is_resident_met
        )
        self._add_target(
            "Still allocated at the end", f"at most {MAX_LEAKED_MB} MB", f"{leaked_mb:.1f} MB", is_leak_met
        )
        self._add_table("Peak resident memory", METHOD, peaks, decimals=0)
        usage_rows = {name: {"Before": before[name], "After": after[name]} for name in before}
        self._add_table("Resource usage", USAGE_METHOD, usage_rows, decimals=1)
        return is_resident_met and is_leak_met
