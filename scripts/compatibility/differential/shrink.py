"""Reduces a failing test case to a minimal sequence of requests."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

from .test_cases import Step, TestCase

TIMEOUT_SECONDS = 5

T = TypeVar("T")


def shrink_case(test_case: TestCase, still_fails: Callable[[TestCase], bool]) -> TestCase:
    deadline = time.monotonic() + TIMEOUT_SECONDS

    def reproduces_failure(steps: Sequence[Step]) -> bool:
        return time.monotonic() < deadline and still_fails(replace(test_case, steps=tuple(steps)))

    steps = _minimize_items(test_case.steps, reproduces_failure)
    split_steps = [
        Step((request,), is_blocking=step.is_blocking) for step in steps for request in step.requests
    ]
    if split_steps != steps and reproduces_failure(split_steps):
        steps = _minimize_items(split_steps, reproduces_failure)
    return replace(test_case, steps=tuple(steps))


def _minimize_items(items: Sequence[T], reproduces_failure: Callable[[list[T]], bool]) -> list[T]:
    """Removes chunks of decreasing size from `items`, as long as the remainder reproduces the failure."""
    kept, chunk_size = list(items), len(items)
    while chunk_size > 1:
        chunk_size = (chunk_size + 1) // 2
        for start in reversed(range(0, len(kept), chunk_size)):
            if reproduces_failure(candidate := kept[:start] + kept[start + chunk_size :]):
                kept = candidate
    return kept
