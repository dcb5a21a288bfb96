"""Benchmarks every command on Ringside, Redis and Valkey, and writes perf/commands.md.

If any case or peer is omitted, the results are only printed.
"""

import argparse
import re

from harness.processes import run_script
from harness.programs import REPOSITORY, ScriptError

from ..servers import FLOOR
from ..shared_cli import create_harness, create_parser, describe_run, parse_arguments, publish_report
from .cases import load_case_file
from .measure import measure_cases
from .report import CommandReport

RESULTS_PATH = REPOSITORY / "perf" / "commands.md"


def main() -> None:
    run_script("compare-commands", lambda: _run_comparison(_parse_arguments()))


def _parse_arguments() -> argparse.Namespace:
    parser = create_parser(__doc__)
    add = parser.add_argument
    add("--only", metavar="PATTERN", default="", help="run the cases whose 'group: name' matches this regex")
    add(
        "--seconds",
        dest="run_seconds",
        metavar="SECONDS",
        type=float,
        default=0.03,
        help="duration of each run (default: %(default)s)",
    )
    args = parse_arguments(parser)
    args.servers, args.seconds = {*args.servers, FLOOR}, args.run_seconds
    try:
        args.pattern = re.compile(args.only, re.IGNORECASE)
    except re.error as error:
        parser.error(f"--only: {error}")
    if not args.peers or not 0.001 <= args.seconds <= 3600:
        parser.error("--peers needs at least one name, and --seconds must be from 0.001 to 3600")
    return args


def _run_comparison(args: argparse.Namespace) -> None:
    case_file = load_case_file()
    all_cases = [case for group in case_file.groups for case in group.cases]
    cases = [case for case in all_cases if args.pattern.search(f"{case.group_name}: {case.name}")]
    if not cases:
        raise ScriptError(f"--only {args.only} matches no case")
    is_complete = cases == all_cases
    args.print_only |= not is_complete
    harness = create_harness(args)
    command = f"`scripts/compare-commands --rounds {args.rounds} --seconds {args.seconds}`"
    report = CommandReport(describe_run(args, harness) | {"Command": command}, "Every command")
    results = measure_cases(harness, case_file.groups, cases)
    report.add_results(results, case_file.skip_reasons if is_complete else {})
    publish_report(report, RESULTS_PATH, args)
