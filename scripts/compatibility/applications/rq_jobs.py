"""Runs an RQ worker, which forks for each job."""

import sys
import time

from redis import Redis  # type: ignore[import-not-found, unused-ignore]
from rq import Queue, Retry, Worker, get_current_job  # type: ignore[import-not-found, unused-ignore]


def fail_twice() -> int:
    attempt = int(get_current_job().connection.incr("attempts"))
    if attempt < 3:
        raise RuntimeError("intentional failure")
    return attempt


def main(url: str) -> None:
    queue = Queue(connection=Redis.from_url(url))
    plain = queue.enqueue("math.hypot", 3, 4)
    retried = queue.enqueue("rq_jobs.fail_twice", retry=Retry(max=2))
    dependent = queue.enqueue("math.sqrt", 9, depends_on=plain)
    expired = queue.enqueue("math.sqrt", 4, ttl=1)
    time.sleep(1.1)
    Worker([queue], connection=queue.connection).work(burst=True)
    assert [job.return_value(refresh=True) for job in (plain, retried, dependent)] == [5, 3, 3]
    assert queue.fetch_job(expired.id) is None
    assert (queue.finished_job_registry.count, queue.count) == (3, 0)
    print("a job ran, one was retried twice, one waited for another, and one expired in the queue")


if __name__ == "__main__":
    main(sys.argv[1])
