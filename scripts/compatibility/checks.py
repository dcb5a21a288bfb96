"""Runs one check and prints its result."""

import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from harness.programs import ScriptError

MAX_DISPLAYED_FAILURES = 5

Check = Callable[[Path], Iterator[str]]
"""A check takes an empty directory, and yields a message for each failure."""


def run_check(title: str, check: Check) -> bool:
    failures: list[str] = []
    with tempfile.TemporaryDirectory() as directory:
        try:
            failures.extend(check(Path(directory)))
        except (ScriptError, OSError) as error:
            failures.append(str(error))
    print(
        "FAIL" if failures else "ok  ",
        title,
        *(f"\n  {failure}" for failure in failures[:MAX_DISPLAYED_FAILURES]),
        flush=True,
    )
    return not failures
