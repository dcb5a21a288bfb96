"""Tests Ringside against Redis, its clients and its test suite. See docs/compatibility.md."""

import argparse
import shlex
from pathlib import Path

from harness.processes import run_script
from harness.programs import ScriptError, add_binary_argument

from .applications import suite as applications
from .caching import suite as caching
from .differential import suite as differential
from .persistence import suite as persistence
from .replication import suite as replication
from .servers import ServerLauncher
from .tcl import suite as tcl
from .tools import suite as tools

# A suite is a module with `add_arguments(parser)` and `run_suite(launcher, args)`, which returns whether it
# passed.
SUITES = {
    "applications": applications,
    "caching": caching,
    "differential": differential,
    "persistence": persistence,
    "replication": replication,
    "tcl": tcl,
    "tools": tools,
}


def main() -> None:
    run_script("compat", lambda: _run_selected_suite(_parse_arguments()))


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    subparsers = parser.add_subparsers(dest="suite", required=True)
    for name, suite in SUITES.items():
        suite_parser = subparsers.add_parser(name, help=suite.__doc__, description=suite.__doc__)
        add = suite_parser.add_argument
        add_binary_argument(suite_parser, "--ringside", "ringside")
        add("--redis", metavar="PATH", type=Path, help="use this redis-server 7.4 instead of installing it")
        add("--settings", default="", help="additional flags for ringside, as in --settings='--io-threads 3'")
        suite.add_arguments(suite_parser)
    return parser.parse_args()


def _run_selected_suite(args: argparse.Namespace) -> None:
    if not SUITES[args.suite].run_suite(
        ServerLauncher(args.ringside, args.redis, shlex.split(args.settings)), args
    ):
        raise ScriptError(f"{args.suite} failed")
