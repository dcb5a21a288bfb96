"""Reads counters through redis-py's cache, and prints the number of stale reads.

Counters only increase. After a round trip on the caching connection, a cached value must be at least the
value that another connection read before that round trip.
"""

import sys

from redis import Redis  # type: ignore[import-not-found, unused-ignore]
from redis.cache import CacheConfig  # type: ignore[import-not-found, unused-ignore]

READS_PER_OWN_WRITE = 37


def count_stale_reads(port: int, key_count: int, read_count: int) -> int:
    uncached = Redis("127.0.0.1", port, socket_timeout=30)
    cached = Redis("127.0.0.1", port, socket_timeout=30, protocol=3, cache_config=CacheConfig())
    stale_count = 0
    for index in range(read_count):
        key = f"counter:{index % key_count}"
        if index % READS_PER_OWN_WRITE == 0:
            cached.incr(key)
        (current_value,) = uncached.mget([key])
        cached.ping()
        stale_count += int(cached.get(key)) < int(current_value)
    return stale_count


if __name__ == "__main__":
    print(count_stale_reads(*map(int, sys.argv[1:])))
