"""Runs one test file through driver.tcl, starts its servers, and detects hangs.

A test that hangs or crashes the server is recorded as failed. The file is then restarted without that test,
because later tests depend on the state that earlier ones create.
"""

import queue
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path

from harness.processes import send_command
from harness.programs import ScriptError

from ..servers import ServerLauncher
from .skips import SkipRules

DRIVER = Path(__file__).with_name("driver.tcl")
# A test has hung if tclsh uses no CPU for IDLE_TIMEOUT_SECONDS, or reports no event for
# EVENT_TIMEOUT_SECONDS.
IDLE_TIMEOUT_SECONDS = 15
EVENT_TIMEOUT_SECONDS = 300

# A test's name, and the number of earlier tests with that name.
TestId = tuple[str, int]


@dataclass
class Results:
    passed: set[TestId] = field(default_factory=set)
    failed: dict[TestId, str] = field(default_factory=dict)
    skipped: dict[TestId, str] = field(default_factory=dict)


@dataclass
class _ServerBlock:
    server: ExitStack
    port: int
    config: Path


def run_unit(launcher: ServerLauncher, tree: Path, unit: str, skip_rules: SkipRules) -> Results:
    fatal_errors: dict[TestId, str] = {}
    while True:
        attempt = _Attempt(launcher, skip_rules, fatal_errors)
        try:
            attempt.run_tests(tree, unit)
        except (ScriptError, OSError) as error:
            if attempt.current_test not in fatal_errors:
                fatal_errors[attempt.current_test] = str(error)
                if attempt.running_tests:
                    continue
        attempt.results.failed |= fatal_errors
        return attempt.results


class _Attempt:
    def __init__(
        self, launcher: ServerLauncher, skip_rules: SkipRules, fatal_errors: dict[TestId, str]
    ) -> None:
        self._launcher, self._skip_rules, self._fatal_errors = launcher, skip_rules, fatal_errors
        self._names: list[str] = []
        self._blocks: list[_ServerBlock] = []
        self.running_tests: list[TestId] = []
        self.results = Results()

    @property
    def current_test(self) -> TestId:
        if self.running_tests:
            return self.running_tests[-1]
        return (f"the set-up after {self._names[-1]!r}" if self._names else "the first set-up", 0)

    def run_tests(self, tree: Path, unit: str) -> None:
        pipe = subprocess.PIPE
        with ExitStack() as stack:
            tclsh = stack.enter_context(
                subprocess.Popen(
                    ["tclsh", DRIVER, unit, *self._skip_rules.by_tag],
                    cwd=tree,
                    stdin=pipe,
                    stdout=pipe,
                    bufsize=0,
                )
            )
            stack.callback(tclsh.kill)
            assert tclsh.stdin
            for event, text in _read_events(tclsh):
                if (response := self._handle_event(event, text, stack)) is not None:
                    tclsh.stdin.write(f"{response}\n".encode())

    def _handle_event(self, event: str, text: str, stack: ExitStack) -> str | int | None:
        match event:
            case "start":
                config = Path(stack.enter_context(tempfile.TemporaryDirectory()), "ringside.conf")
                config.write_text(f"dir {config.parent}\n{text}")
                return self._start_server(config, stack)
            case "restart":
                return self._start_server(self._stop_server(), stack)
            case "stop":
                self._stop_server()
            case "test":
                return self._begin_test(*text.split(" ", 1))
            case "ok":
                self.results.passed.add(self.current_test)
            case "err":
                self.results.failed[self.current_test] = _extract_error(text) if self.running_tests else text
                for block in self._blocks:
                    send_command(block.port, "PING")  # Raises an exception if the server has exited.
            case "end":
                self.running_tests.pop()
        return None

    def _start_server(self, config: Path, stack: ExitStack) -> int:
        server = stack.enter_context(ExitStack())
        self._blocks.append(
            _ServerBlock(server, server.enter_context(self._launcher.start_ringside(config=config)), config)
        )
        return self._blocks[-1].port

    def _stop_server(self) -> Path:
        block = self._blocks.pop()
        block.server.close()
        return block.config

    def _begin_test(self, tag: str, name: str) -> str:
        test = (name, self._names.count(name))
        self._names.append(name)
        if reason := self._skip_rules.find_category(tag, name):
            self.results.skipped[test] = reason
        if reason or test in self._fatal_errors:
            return "skip"
        self.running_tests.append(test)
        return "run"


def _extract_error(report: str) -> str:
    """Removes the first line of `report`, which is the test's name, and a truncated copy of the message."""
    lines = report.splitlines()[1:]
    return "\n".join(lines[1:] if len(lines) > 1 and lines[1].endswith(lines[0]) else lines)


def _read_events(tclsh: subprocess.Popen[bytes]) -> Iterator[tuple[str, str]]:
    lines: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def forward_lines() -> None:
        assert tclsh.stdout
        with suppress(ValueError):  # The main thread closes the pipe when the attempt ends.
            for line in tclsh.stdout:
                if line.startswith(b"@compat "):
                    lines.put(line)
        lines.put(b"")

    threading.Thread(target=forward_lines, daemon=True).start()
    while line := _read_next_line(lines, Path(f"/proc/{tclsh.pid}/schedstat")):
        _, event, text = line.decode().split(" ")
        if event == "done":
            return
        yield event, bytes.fromhex(text).decode(errors="replace")
    raise ScriptError("tclsh exited")


def _read_next_line(lines: queue.SimpleQueue[bytes], schedstat: Path) -> bytes:
    deadline = time.monotonic() + EVENT_TIMEOUT_SECONDS
    while time.monotonic() < deadline:
        cpu_before = schedstat.read_text()
        try:
            return lines.get(timeout=IDLE_TIMEOUT_SECONDS)
        except queue.Empty:
            if schedstat.read_text() == cpu_before:
                break
    raise ScriptError("the test timed out")
