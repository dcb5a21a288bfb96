"""Waits for a condition, with a timeout."""

import time
from collections.abc import Callable, Iterator

from .programs import ScriptError

WAIT_TIMEOUT_SECONDS = 60
"""Longer than the 30 seconds of TILT mode, which a Sentinel can enter on a busy host."""
POLL_SECONDS = 0.01


def poll_until(
    condition: Callable[[], object], describe_timeout: Callable[[], str], timeout_seconds: float
) -> Iterator[None]:
    """Yields each time that `condition` is false. Raises `ScriptError` after `timeout_seconds`."""
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        if time.monotonic() > deadline:
            raise ScriptError(describe_timeout())
        yield


def wait_until(
    condition: Callable[[], object],
    describe_timeout: Callable[[], str],
    timeout_seconds: float = WAIT_TIMEOUT_SECONDS,
    poll_seconds: float = POLL_SECONDS,
) -> None:
    for _ in poll_until(condition, describe_timeout, timeout_seconds):
        time.sleep(poll_seconds)
