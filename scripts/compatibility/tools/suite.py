"""Tests redis_exporter, redis-cli, redis-benchmark, and the settings of Redis and Valkey."""

import argparse
from functools import partial

from ..checks import Check, run_check
from ..persistence.peers import add_peer_arguments, get_peer_paths
from ..servers import ServerLauncher
from . import command_line, exporter, settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_peer_arguments(parser)


def run_suite(launcher: ServerLauncher, args: argparse.Namespace) -> bool:
    checks: dict[str, Check] = {"redis_exporter": partial(exporter.check_exporter, launcher)}
    for name, path in get_peer_paths(launcher, args).items():
        checks[f"the command-line tools of {name}"] = partial(
            command_line.check_command_line_tools, launcher, path
        )
        checks[f"the settings of {name}"] = partial(settings.check_settings, launcher, path)
    passed = [run_check(title, check) for title, check in checks.items()]
    return all(passed)
