"""Sends the same random requests to Ringside and Redis 7.4, and compares the results."""

import argparse
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace

from harness.programs import ScriptError

from ..servers import ServerLauncher
from . import command_table, permissions
from .connection_pair import ConnectionPair, MismatchError, Ports
from .runner import CaseRunner, Statistics
from .shrink import shrink_case
from .templates import FAMILIES
from .test_cases import GENERIC_FAMILIES, CaseGenerator, TestCase

# The minimum that Redis allows, so that a large offset cannot create a 512 MB string.
SETTINGS = ("--proto-max-bulk-len", "1mb")
# Redis checks the timeouts of blocked clients only `hz` times per second.
REDIS_SETTINGS = (*SETTINGS, "--hz", "500")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--family", action="append", choices=FAMILIES, help="test only this family; may be repeated")
    add("--seed", type=int, default=1, help="default: %(default)s")
    add(
        "--episodes",
        dest="case_count",
        metavar="COUNT",
        type=int,
        default=25,
        help="test cases per family (default: %(default)s)",
    )


def run_suite(launcher: ServerLauncher, args: argparse.Namespace) -> bool:
    with (
        launcher.start_redis(*REDIS_SETTINGS) as redis_port,
        launcher.start_ringside(*SETTINGS) as ringside_port,
    ):
        ports = Ports(redis_port, ringside_port)
        with closing(ConnectionPair(ports)) as pair:
            redis, ringside = map(command_table.read_command_table, (pair.redis, pair.ringside))
        statistics = Statistics()
        failure_count = 0
        for failure in _find_failures(ports, redis, ringside, statistics, args):
            print(f"FAIL {failure}\n", flush=True)
            failure_count += 1
    print(
        f"seed {args.seed}: compared {statistics.sent.total():,} replies to {len(statistics.sent)}"
        f" commands ({statistics.sent.total() - statistics.succeeded.total():,} of them errors), "
        f"{statistics.served_blocked_count:,} replies to blocked clients, "
        f"{statistics.event_count:,} notifications and {statistics.key_count:,} whole keys; "
        f"{failure_count} failures"
    )
    return failure_count == 0


def _find_failures(
    ports: Ports,
    redis: command_table.CommandTable,
    ringside: command_table.CommandTable,
    statistics: Statistics,
    args: argparse.Namespace,
) -> Iterator[str]:
    yield from _run_cases(ports, set(ringside), statistics, args)
    with closing(ConnectionPair(ports)) as pair:
        yield from permissions.diff_permissions(pair, set(ringside), args.family or list(FAMILIES), args.seed)
    if args.family:
        redis = {name: declaration for name, declaration in redis.items() if name in statistics.sent}
    else:
        yield from command_table.check_unsupported_commands(redis, ringside)
        if untested := sorted(
            name
            for name in command_table.find_data_commands(ringside) & redis.keys()
            if not statistics.succeeded[name]
        ):
            yield f"never generated, or only with errors: {b' '.join(untested).decode()}"
    yield from command_table.diff_declarations(redis, ringside)


def _run_cases(
    ports: Ports, supported_commands: set[bytes], statistics: Statistics, args: argparse.Namespace
) -> Iterator[str]:
    families = args.family or list(FAMILIES)
    other_families = sorted({*families, *GENERIC_FAMILIES})
    categories = set()
    for family in families:
        for case_number in range(1, args.case_count + 1):
            test_case = CaseGenerator(
                f"{args.seed} {family} {case_number}", family, other_families, supported_commands
            ).generate_case()
            origin = f"--seed {args.seed}, test case {case_number} of {family}, RESP{test_case.protocol}"
            origin += f", worker-threshold-us {test_case.worker_threshold_us}"
            runner = CaseRunner(ports, supported_commands, statistics)
            try:
                runner.run_case(test_case)
            except MismatchError as error:
                if error.category not in categories:
                    categories.add(error.category)
                    executed_case = replace(test_case, steps=test_case.steps[: runner.started_step_count])
                    description = _describe_mismatch(ports, supported_commands, executed_case, error)
                    yield f"{error.category} ({origin})\n{description}"
            except OSError as error:
                history = _format_steps(
                    replace(test_case, steps=test_case.steps[: runner.started_step_count][-10:])
                )
                raise ScriptError(f"{error} ({origin}). The last requests:\n{history}") from error


def _describe_mismatch(
    ports: Ports, supported_commands: set[bytes], test_case: TestCase, error: MismatchError
) -> str:
    def still_fails(candidate: TestCase) -> bool:
        nonlocal error
        try:
            CaseRunner(ports, supported_commands, Statistics()).run_case(candidate)
        except MismatchError as new_error:
            if new_error.category == error.category:
                error = new_error
                return True
        return False

    shortest = shrink_case(test_case, still_fails)
    return f"{_format_steps(shortest)}\n  {error}"


def _format_steps(test_case: TestCase) -> str:
    return "\n".join(f"  > {step}" for step in test_case.steps)
