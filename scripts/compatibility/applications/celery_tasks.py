"""Runs a Celery worker with the server as its broker and result backend."""

import sys
from typing import Any

from celery import Celery, chord  # type: ignore[import-not-found, unused-ignore]
from celery.contrib.testing.worker import start_worker  # type: ignore[import-not-found, unused-ignore]

TIMEOUT_SECONDS = 30


def sum_terms(terms: list[int]) -> int:
    return sum(terms)


def fail_twice(task: Any) -> int:
    if task.request.retries < 2:
        raise task.retry(countdown=0.1)
    return int(task.request.retries)


def main(url: str) -> None:
    app = Celery(broker=url, backend=url)
    sum_task, retry_task = app.task(sum_terms), app.task(fail_twice, bind=True)
    with start_worker(app, perform_ping_check=False):
        assert sum_task.delay([1, 2]).get(TIMEOUT_SECONDS) == 3
        assert retry_task.delay().get(TIMEOUT_SECONDS) == 2
        assert chord(sum_task.s([n, n]) for n in range(4))(sum_task.s()).get(TIMEOUT_SECONDS) == 12
        expired_result = sum_task.apply_async([[1]], countdown=0.5, expires=0.1)
        expired_result.get(TIMEOUT_SECONDS, propagate=False)
        assert expired_result.state == "REVOKED"
    print("a task ran, one was retried twice, a chord joined four, and one expired")


if __name__ == "__main__":
    main(sys.argv[1])
