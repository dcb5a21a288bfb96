"""Fills the servers with each group's dataset, and times its cases."""

import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import cache

from compatibility.applications.suite import NODE_PACKAGES
from compatibility.packages import install_node_packages
from compatibility.resp import Connection
from harness.programs import ScriptError, run_program

from ..measure import BenchmarkHarness, LoadResult, LoadResults, log_progress, run_interleaved
from ..rows import Dataset
from ..servers import FLOOR, Server, start_servers
from .cases import Case, Group, Size

PIPELINE = 64
MIN_CONNECTION_COUNT = 2
MAX_CONNECTION_COUNT = 16
MIN_BATCHES_PER_CONNECTION = 4
BULLMQ_PREFIX = "bullmq:"


def measure_cases(
    harness: BenchmarkHarness, groups: Sequence[Group], cases: Sequence[Case]
) -> dict[Case, LoadResults]:
    results: dict[Case, LoadResults] = {}
    with start_servers(harness.executables, harness.cpus) as servers:
        for group in groups:
            for size in group.sizes:
                if selected := [case for case in cases if case in group.cases and case.size == size]:
                    results.update(_GroupRun(harness, servers, group, size).measure_cases(selected))
    return results


class _GroupRun:
    """The measurements on one group's dataset of one size."""

    def __init__(self, harness: BenchmarkHarness, servers: list[Server], group: Group, size: Size) -> None:
        self._harness, self._servers, self._group, self._size = harness, servers, group, size
        self._data_servers = [server for server in servers if server.name != FLOOR]
        self._variables: dict[str, dict[str, str]] = {server.name: {} for server in servers}

    def measure_cases(self, cases: Sequence[Case]) -> Iterator[tuple[Case, LoadResults]]:
        for server in self._data_servers:
            self._fill_server(server)
        self._variables[FLOOR] = self._variables[self._data_servers[0].name]
        for case in cases:
            log_progress(case.name)
            yield case, self._measure_case(case)
        for server in self._data_servers:
            for command in self._group.verify_commands:
                self._run_commands(server, [command], "--sequential", "--requests=1", "--connections=1")

    def _fill_server(self, server: Server) -> None:
        server.expect_reply("FLUSHALL SYNC", "+OK")
        options = ("--sequential", f"--requests={self._size.key_count}", "--connections=1", "--pipeline=16")
        for command in self._group.fill_commands:
            self._run_commands(server, [command], *options, "--allow-misses")
        with closing(Connection(server.port)) as connection:
            for name, command in self._group.variable_commands.items():
                reply = connection.call(*map(_resolve_argument, shlex.split(command.replace("\\n", "\n"))))
                if reply.kind != "$":
                    raise ScriptError(f"{server.name} replied {reply} to {command}, expected a string")
                self._variables[server.name][name] = _escape_bytes(reply.text)

    def _measure_case(self, case: Case) -> LoadResults:
        # A batch holds whole cycles, so that a command and its inverse use the same connection.
        pipeline = PIPELINE - PIPELINE % len(case.steps)
        options = [f"--pipeline={pipeline}", "--cycle"]
        # Random placeholders are independent, so they would select different keys.
        options += ["--sequential"] if "".join(case.steps).count("$key") > 1 else []
        options += ["--allow-misses"] if case.allows_nulls else []

        def run_case(server: Server, seconds: float, connection_count: int) -> LoadResult:
            limits = (f"--duration={max(1, round(seconds * 1000))}ms", f"--connections={connection_count}")
            return self._run_commands(server, case.steps, *options, *limits)

        # A run waits for every batch in flight, so a slow case gets fewer connections.
        seconds = self._harness.round_seconds
        warm_ups = [run_case(server, seconds / 3, 1) for server in self._data_servers]
        batch_count = min(run.request_count / run.seconds for run in warm_ups) * seconds / pipeline
        connection_count = int(batch_count / MIN_BATCHES_PER_CONNECTION)
        connection_count = max(MIN_CONNECTION_COUNT, min(MAX_CONNECTION_COUNT, connection_count))
        # The floor server takes every `*` for the start of a request.
        has_asterisk = any(
            "*" in self._size.expand_template(step, self._variables[FLOOR]) for step in case.steps
        )
        return run_interleaved(
            self._data_servers if has_asterisk else self._servers,
            self._harness.round_count,
            lambda server: run_case(server, seconds, connection_count),
        )

    def _run_commands(self, server: Server, templates: Sequence[str], *options: str) -> LoadResult:
        commands = (self._size.expand_template(text, self._variables[server.name]) for text in templates)
        dataset = Dataset((), key_count=self._size.key_count, value_bytes=self._size.item_count)
        return self._harness.measure_load(
            server, dataset, *options, *(f"--command={text}" for text in commands)
        )


def _resolve_argument(argument: str) -> str:
    return (
        _read_bullmq_script(argument.removeprefix(BULLMQ_PREFIX))
        if argument.startswith(BULLMQ_PREFIX)
        else argument
    )


@cache
def _read_bullmq_script(name: str) -> str:
    expression = f"require('bullmq/dist/cjs/scripts').{name}.content"
    return run_program(*install_node_packages(*NODE_PACKAGES), "--print", expression)


def _escape_bytes(value: bytes) -> str:
    """Returns `value` as one argument of a command template."""
    return re.sub(rb"[^\w*]+", lambda match: b"{0x%b}" % match[0].hex().encode(), value).decode()
