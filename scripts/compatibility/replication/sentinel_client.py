"""Writes through redis-py's Sentinel client until standard input closes, and then counts the lost writes.

One writer treats each reply as an acknowledgement. The other also requires WAIT to confirm one replica.
"""

import sys
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from threading import Event

from redis import RedisError, Sentinel  # type: ignore[import-not-found, unused-ignore]

PIPELINE_DEPTH = 20
PAUSE_SECONDS = 0.002


def main(service: str, *ports: str) -> None:
    sentinels = Sentinel([("127.0.0.1", int(port)) for port in ports], socket_timeout=5)
    primary, stop_event = sentinels.master_for(service), Event()

    def write_members(key: str, uses_wait: bool) -> tuple[set[int], float]:
        """Returns the acknowledged members, and the longest interval between acknowledgements."""
        acknowledged: set[int] = set()
        last_ack_time, longest_gap = time.monotonic(), 0.0
        for first_member in count(step=PIPELINE_DEPTH):
            if stop_event.wait(PAUSE_SECONDS):
                break
            members = range(first_member, first_member + PIPELINE_DEPTH)
            pipeline = primary.pipeline(transaction=False)
            for member in members:
                pipeline.sadd(key, member)
            if uses_wait:
                pipeline.wait(1, 1000)
            try:
                replies = pipeline.execute()
            except RedisError:
                continue
            if not uses_wait or replies[-1] >= 1:
                acknowledged.update(members)
                last_ack_time, longest_gap = (
                    time.monotonic(),
                    max(longest_gap, time.monotonic() - last_ack_time),
                )
        return acknowledged, longest_gap

    with ThreadPoolExecutor() as pool:
        writers = {key: pool.submit(write_members, key, key == "waited") for key in ("plain", "waited")}
        sys.stdin.read()
        stop_event.set()
    for (key, writer), title in zip(writers.items(), ("without WAIT", "with WAIT 1"), strict=True):
        acknowledged, gap = writer.result()
        lost = acknowledged - set(map(int, primary.smembers(key)))
        print(
            f"     {title}: lost {len(lost)} of {len(acknowledged):,} acknowledged writes; paused {gap:.1f} s"
        )
        assert key == "plain" or not lost


if __name__ == "__main__":
    main(*sys.argv[1:])
