"""Checks that three Ringside shards behind twemproxy return the same replies as one Redis server."""

import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path

from harness.processes import LOOPBACK, find_free_port, run_server_process
from harness.programs import ScriptError

from ..persistence.dataset import Dataset, diff_datasets
from ..persistence.server_instances import ServerKind, send_requests
from ..resp import Connection, Request, build_request, format_request
from .nodes import expect_equal, start_node

USER_COUNT = 300


def check_sharding(ringside: ServerKind, redis: ServerKind, directory: Path) -> Iterator[str]:
    with ExitStack() as stack:
        reference, *shards = (
            stack.enter_context(start_node(server_kind)) for server_kind in (redis, *[ringside] * 3)
        )
        port = find_free_port()
        stack.enter_context(
            run_server_process(
                "twemproxy", _configure_proxy(directory, port, [shard.port for shard in shards]), port
            )
        )
        proxy, requests = stack.enter_context(closing(Connection(port))), list(_generate_requests())
        replies = zip(
            requests, send_requests(proxy, requests), send_requests(reference.client, requests), strict=True
        )
        for args, actual, expected in replies:
            yield from expect_equal(f"the reply to {format_request(args)}", actual, expected)

        combined: Dataset = {}
        for shard_dataset in (shard.read_dataset() for shard in shards):
            if len(shard_dataset) < USER_COUNT // 2 or combined.keys() & shard_dataset.keys():
                yield (
                    f"a shard has {len(shard_dataset)} keys, of which "
                    f"{len(combined.keys() & shard_dataset.keys())} are also on another shard"
                )
            combined |= shard_dataset
        yield from diff_datasets(reference.read_dataset(), combined)


def _configure_proxy(directory: Path, port: int, shard_ports: list[int]) -> list[str]:
    program = shutil.which("nutcracker", path=f"{os.environ['PATH']}:/usr/sbin")
    if program is None:
        raise ScriptError("install twemproxy (the Debian package nutcracker)")
    config = directory / "nutcracker.yml"
    config.write_text(
        f"main:\n  listen: {LOOPBACK}:{port}\n  redis: true\n"
        '  hash: murmur\n  hash_tag: "{}"\n  distribution: ketama\n  servers:\n'
        + "".join(f"    - {LOOPBACK}:{shard}:1 shard{n}\n" for n, shard in enumerate(shard_ports))
    )
    stats_flags = ["--stats-addr", LOOPBACK, "--stats-port", str(find_free_port())]
    return [program, "--conf-file", str(config), "--output", str(directory / "log"), *stats_flags]


def _generate_requests() -> Iterator[Request]:
    """The proxy splits MSET, MGET and DEL among the shards. Other commands need all keys on one shard."""
    names = [f"name:{n}" for n in range(USER_COUNT)]
    yield build_request("MSET", *(arg for name in names for arg in (name, name.upper())))
    for n in range(USER_COUNT):
        user = f"{{user:{n}}}"
        yield build_request("HSET", user, "visits", n)
        yield build_request("RPUSH", f"{user}:inbox", "a", "b", "c")
        yield build_request("RPOPLPUSH", f"{user}:inbox", f"{user}:read")
        yield build_request("SADD", f"{user}:tags", n, n + 1)
        yield build_request("ZADD", f"{user}:scores", str(n / 4), "best")
        yield build_request("ZUNIONSTORE", f"{user}:all", 2, f"{user}:tags", f"{user}:scores")
        yield build_request("PEXPIREAT", f"{user}:tags", 2**44)
        yield build_request("EVAL", "return redis.call('HINCRBY', KEYS[1], 'visits', 1)", 1, user)
        yield build_request("ZRANGE", f"{user}:all", 0, -1, "WITHSCORES")
        yield build_request("GET", user)
    yield build_request("DEL", *names[::3])
    yield build_request("MGET", *names)
