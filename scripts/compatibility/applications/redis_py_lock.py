"""Tests redis-py's Lock, which uses Lua scripts to release and extend a lock."""

import sys
from concurrent.futures import ThreadPoolExecutor

from redis import Redis  # type: ignore[import-not-found, unused-ignore]

THREAD_COUNT = 4
INCREMENTS_PER_THREAD = 50


def main(url: str) -> None:
    server = Redis.from_url(url)

    def increment_counter(_: int) -> None:
        for _ in range(INCREMENTS_PER_THREAD):
            with server.lock("counting", timeout=30, sleep=0.001):
                server.set("count", int(server.get("count") or 0) + 1)

    with ThreadPoolExecutor(THREAD_COUNT) as pool:
        list(pool.map(increment_counter, range(THREAD_COUNT)))
    assert int(server.get("count")) == THREAD_COUNT * INCREMENTS_PER_THREAD

    first, second = server.lock("lease", timeout=30), server.lock("lease", timeout=30)
    assert first.acquire() and not second.acquire(blocking=False)
    # SCRIPT FLUSH forces the client to reload its script.
    server.script_flush()
    assert first.extend(0.2, replace_ttl=True)
    assert second.acquire(blocking_timeout=30) and not first.owned()
    second.release()
    print(
        f"{THREAD_COUNT} threads locked {INCREMENTS_PER_THREAD} times each, and an expired lock "
        "was acquired by a waiting client"
    )


if __name__ == "__main__":
    main(sys.argv[1])
