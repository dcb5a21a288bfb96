"""Benchmarks Ringside, Redis, Valkey and the floor server, and writes perf/comparison.md.

If any row or server is omitted, the results are only printed.
"""

import argparse
import re
from pathlib import Path

from harness import programs
from harness.processes import run_script

from . import eviction, io_threads, open_loop
from .report import Report
from .rows import (
    AOF_ROWS,
    HIT_RATIO_ROW,
    IDLE_ROW,
    IO_THREAD_ROWS,
    MEMORY_ROWS,
    OPEN_LOOP_ROWS,
    THROUGHPUT_ROWS,
)
from .servers import ALL_SERVERS, PEERS
from .shared_cli import add_harness_arguments, create_harness, describe_run

RESULTS_PATH = programs.REPOSITORY / "perf" / "comparison.md"
ROW_NAMES = [
    *(row.name for row in (*AOF_ROWS, *THROUGHPUT_ROWS)),
    *(row.load.name for row in OPEN_LOOP_ROWS),
    *(row.name for row in IO_THREAD_ROWS),
    *(row.name for row in MEMORY_ROWS),
    HIT_RATIO_ROW,
    IDLE_ROW,
]

AOF_METHOD = """\
Every server has the append-only file (AOF) on with `appendfsync everysec`, which is Ringside's default.
Automatic rewrites and snapshots are on only in the row "with rewrites", because a short run would include
them by chance. *Cache mode* is Ringside without persistence, in the same rounds."""
CACHE_MODE_METHOD = (
    "Persistence is off on every server, as it is in all rows whose names do not start with AOF."
)


def main() -> None:
    run_script("compare", lambda: _run_comparison(_parse_arguments()))


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add(
        "--only",
        metavar="PATTERN",
        default="",
        help="run only the rows whose names match this regular expression",
    )
    add("--servers", metavar="A,B", default=",".join(ALL_SERVERS), help="default: %(default)s")
    add("--rounds", type=int, default=5, help="runs per server in each row (default: %(default)s)")
    add("--seconds", type=float, default=0.3, help="duration of each run (default: %(default)s)")
    add(
        "--plots",
        metavar="DIRECTORY",
        type=Path,
        help="also write the plots of the open-loop rows to this directory",
    )
    add_harness_arguments(parser)
    args = parser.parse_args()

    try:
        args.rows = [name for name in ROW_NAMES if re.search(args.only, name, re.IGNORECASE)]
    except re.error as error:
        parser.error(f"--only: {error}")
    if not args.rows:
        parser.error("--only matches none of these rows:\n  " + "\n  ".join(ROW_NAMES))
    args.servers = set(args.servers.split(","))
    if not args.servers <= set(ALL_SERVERS):
        parser.error(f"--servers takes names from {','.join(ALL_SERVERS)}")
    if args.rounds < 1 or not 0.001 <= args.seconds <= 3600:
        parser.error("--rounds must be at least 1, and --seconds from 0.001 to 3600")
    return args


def _run_comparison(args: argparse.Namespace) -> None:
    harness = create_harness(args)
    report = Report(describe_run(args, harness))
    if aof_rows := [row for row in AOF_ROWS if row.name in args.rows]:
        report.add_throughput(
            harness.measure_beside_cache_mode(aof_rows), "with default settings", AOF_METHOD
        )
    if throughput_rows := [row for row in THROUGHPUT_ROWS if row.name in args.rows]:
        report.add_throughput(harness.measure_throughput(throughput_rows), "in cache mode", CACHE_MODE_METHOD)
    if args.servers & set(PEERS) and (
        open_loop_rows := [row for row in OPEN_LOOP_ROWS if row.load.name in args.rows]
    ):
        report.add_open_loop(open_loop.measure_open_loop(harness, open_loop_rows))
    if io_threads.select_servers(harness) and (
        thread_rows := [row for row in IO_THREAD_ROWS if row.name in args.rows]
    ):
        report.add_main_thread(io_threads.measure_main_thread(harness, thread_rows))
    if harness.data_servers and (memory_rows := [row for row in MEMORY_ROWS if row.name in args.rows]):
        report.add_memory({row: harness.measure_memory_overhead(row) for row in memory_rows})
    if harness.data_servers and HIT_RATIO_ROW in args.rows:
        report.add_hit_ratios(
            {policy: eviction.measure_hit_ratios(harness, policy) for policy in eviction.POLICIES}
        )
    if harness.data_servers and IDLE_ROW in args.rows:
        report.add_idle(harness.measure_idle())

    is_complete = args.rows == ROW_NAMES and args.servers == set(ALL_SERVERS)
    if report.publish(RESULTS_PATH, should_write=is_complete and not args.print_only):
        report.write_plots(RESULTS_PATH.parent)
    if args.plots:
        report.write_plots(args.plots)
