"""Benchmarks client-side caching on Ringside, Redis and Valkey, and writes perf/freshness.md.

If any part or server is omitted, or --scale is given, the results are only printed.
"""

import argparse
import resource

from harness import programs
from harness.processes import run_script

from ..servers import PEERS, RINGSIDE
from ..shared_cli import add_harness_arguments, create_harness, describe_run
from .measure import TrackingHarness
from .report import FreshnessReport
from .rows import MEMORY_ROWS

RESULTS_PATH = programs.REPOSITORY / "perf" / "freshness.md"
SERVERS = (RINGSIDE, *PEERS)
PARTS = ("checks", "mix", *(row.part for row in MEMORY_ROWS))


def main() -> None:
    run_script("compare-freshness", lambda: _run_comparison(_parse_arguments()))


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--only", metavar="A,B", default=",".join(PARTS), help="default: %(default)s")
    add("--servers", metavar="A,B", default=",".join(SERVERS), help="default: %(default)s")
    add("--rounds", type=int, default=3, help="runs per server in the mix part (default: %(default)s)")
    add("--requests", type=int, default=3_000_000, help="requests in each run (default: %(default)s)")
    add("--scale", type=float, default=1, help="multiply the key and request counts by this factor")
    add_harness_arguments(parser)
    # The length of a run is set by --requests, so `seconds` is unused.
    parser.set_defaults(seconds=0)
    args = parser.parse_args()

    args.only, args.servers = set(args.only.split(",")), set(args.servers.split(","))
    for option, selected, choices in (("--only", args.only, PARTS), ("--servers", args.servers, SERVERS)):
        if not selected <= set(choices):
            parser.error(f"{option} takes names from {','.join(choices)}")
    if args.rounds < 1 or args.requests < 100_000 or not 0.001 <= args.scale <= 10:
        parser.error("--rounds must be at least 1, --requests at least 100000, and --scale from 0.001 to 10")
    return args


def _run_comparison(args: argparse.Namespace) -> None:
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
    harness = TrackingHarness(**vars(create_harness(args)), scale=args.scale)
    command = (
        f"scripts/compare-freshness --rounds {args.rounds} --requests {args.requests} --scale {args.scale}"
    )
    report = FreshnessReport(describe_run(args, harness) | {"Command": f"`{command}`"}, "Freshness")

    if "checks" in args.only:
        report.add_checks(harness.run_checks())
    if "mix" in args.only:
        report.add_mix(harness.measure_mix(args.requests), harness.get_scaled_mix().dataset.key_count)
    for row in MEMORY_ROWS:
        if row.part in args.only and (added_bytes := harness.measure_tracking_memory(row)):
            report.add_tracking_memory(row, harness.scale_count(row.key_count), added_bytes)

    is_complete = (args.only, args.servers, args.scale) == (set(PARTS), set(SERVERS), 1)
    report.publish(RESULTS_PATH, should_write=is_complete and not args.print_only)
