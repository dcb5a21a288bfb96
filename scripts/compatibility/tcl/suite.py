"""Runs the TCL tests of a Redis or Valkey source tree against Ringside."""

import argparse
import re
import shutil
import tempfile
import textwrap
from collections import Counter
from pathlib import Path

from harness.programs import ScriptError

from ..servers import ServerLauncher
from .skips import SkipRules, read_skip_rules
from .unit import Results, run_unit

UNITS = (
    *("unit/type/*", "unit/expire", "unit/keyspace", "unit/scan", "unit/multi", "unit/pubsub"),
    *("unit/pubsubshard", "unit/sort", "unit/bitops", "unit/bitfield", "unit/geo", "unit/hyperloglog"),
    *("unit/protocol", "unit/tracking", "unit/dump", "unit/auth", "unit/acl", "unit/acl-v2"),
    *("unit/scripting", "unit/functions", "unit/wait", "unit/pause", "integration/failover"),
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("tree", type=Path, help="the root of a Redis or Valkey source tree")
    add(
        "units",
        nargs="*",
        default=UNITS,
        help="files under tests/, such as unit/type/set (default: all supported units)",
    )
    add("--no-skips", action="store_true", help="also run the tests that are skipped by name")


def run_suite(launcher: ServerLauncher, args: argparse.Namespace) -> bool:
    if shutil.which("tclsh") is None:
        raise ScriptError("install Tcl 8.6, which provides tclsh")
    units = _find_units(args.tree / "tests", args.units)
    with tempfile.TemporaryDirectory() as copy_directory:
        shutil.copytree(args.tree / "tests", Path(copy_directory, "tests"))
        _drop_dry_runs_of_migrate(Path(copy_directory, "tests/unit/acl-v2.tcl"))
        # Tests of invalid command lines run src/redis-server directly.
        Path(copy_directory, "src").mkdir()
        Path(copy_directory, "src", "redis-server").symlink_to(launcher.get_ringside_path().resolve())
        results = [
            _run_and_report(launcher, Path(copy_directory), unit, read_skip_rules(unit, args.no_skips))
            for unit in units
        ]
    print(_format_summary("total", results))
    for category, count in Counter(
        category for unit in results for category in unit.skipped.values()
    ).most_common():
        print(f"{count:>6} skipped: {category}")
    return not any(unit.failed for unit in results)


def _drop_dry_runs_of_migrate(file: Path) -> None:
    """Removes the assertions on MIGRATE, which is not implemented. Later tests need this test's ACL user."""
    if file.exists():
        file.write_text(re.sub(r"(?m)^ *assert.* DRYRUN \S+ MIGRATE .*$", "", file.read_text()))


def _find_units(tests: Path, patterns: list[str]) -> list[str]:
    units = []
    for pattern in patterns:
        if not (files := sorted(tests.glob(pattern.removesuffix(".tcl") + ".tcl"))):
            raise ScriptError(f"{tests} has no {pattern}")
        units += [str(file.relative_to(tests).with_suffix("")) for file in files]
    return units


def _run_and_report(launcher: ServerLauncher, tree: Path, unit: str, skip_rules: SkipRules) -> Results:
    results = run_unit(launcher, tree, unit, skip_rules)
    for (name, _), message in results.failed.items():
        print(f"FAIL {unit}: {name}\n{textwrap.indent(message, '    ')}")
    for pattern in skip_rules.find_unused_patterns(name for name, _ in results.skipped):
        print(f"note: {unit} has no test {pattern!r} to skip")
    print(_format_summary(unit, [results]), flush=True)
    return results


def _format_summary(title: str, results: list[Results]) -> str:
    passed = sum(len(unit.passed) for unit in results)
    failed = sum(len(unit.failed) for unit in results)
    skipped = sum(len(unit.skipped) for unit in results)
    return f"{title:<28}{passed + failed:>5} ran{passed:>6} passed{failed:>5} failed{skipped:>5} skipped"
