"""Tests replication between Ringside, Redis and Valkey, Sentinel failover, and sharding with twemproxy."""

import argparse
import re
from collections.abc import Iterator
from functools import partial

from comparison.servers import RINGSIDE
from harness.programs import ScriptError

from ..checks import Check, run_check
from ..persistence.peers import (
    REFERENCE,
    add_peer_arguments,
    create_peer_kind,
    find_generated_commands,
    get_peer_paths,
)
from ..persistence.server_instances import ServerKind
from ..servers import ServerLauncher
from . import chains, disconnects, migration, sentinel, sharding
from .nodes import start_node
from .workload import PLAIN_FAMILIES, Workload


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_peer_arguments(parser)
    parser.add_argument("--seed", type=int, default=1, help="default: %(default)s")
    parser.add_argument(
        "--only",
        metavar="PATTERN",
        type=re.compile,
        default="",
        help="run only the checks whose titles match this regular expression",
    )


def run_suite(launcher: ServerLauncher, args: argparse.Namespace) -> bool:
    passed = [
        run_check(title, check)
        for title, check in _generate_checks(launcher, args)
        if args.only.search(title)
    ]
    if not passed:
        raise ScriptError("--only matches no check")
    return all(passed)


def _generate_checks(launcher: ServerLauncher, args: argparse.Namespace) -> Iterator[tuple[str, Check]]:
    ringside, paths = ServerKind(RINGSIDE, launcher.start_ringside), get_peer_paths(launcher, args)
    diskless = [
        create_peer_kind(name, path, "--repl-diskless-sync-delay", "0") for name, path in paths.items()
    ]
    redis, latest_redis, _ = diskless
    with start_node(ringside) as node:
        commands = find_generated_commands(node.client)

    def format_route(*server_kinds: ServerKind) -> str:
        return " to ".join(server_kind.name for server_kind in server_kinds)

    def create_plain_workload(*server_kinds: ServerKind) -> Workload:
        return Workload(str(args.seed), commands, server_kinds, PLAIN_FAMILIES)

    def create_chain_check(title_suffix: str, *server_kinds: ServerKind) -> tuple[str, Check]:
        title = f"random writes, {format_route(*server_kinds)}{title_suffix}"
        return title, partial(chains.check_chain, Workload(f"{args.seed} {title}", commands, server_kinds))

    for peer in diskless:
        from_disk = create_peer_kind(peer.name, paths[peer.name], "--repl-diskless-sync", "no")
        yield create_chain_check(", diskless", peer, ringside)
        yield create_chain_check(", from disk", from_disk, ringside)
        yield create_chain_check("", ringside, peer)
    yield create_chain_check("", ringside, ringside)
    yield create_chain_check("", redis, ringside, redis)

    both_directions = [(redis, ringside), (ringside, redis)]
    for pair in (*both_directions, (ringside, ringside)):
        yield (
            f"cut links, {format_route(*pair)}",
            partial(disconnects.check_resyncs, create_plain_workload(*pair)),
        )
    yield "WAIT and min-replicas-to-write on a cut link", partial(disconnects.check_write_guards, ringside)
    for pair in both_directions:
        yield f"masterauth, {format_route(*pair)}", partial(migration.check_authentication, *pair, False)
        yield (
            f"masteruser and TLS, {format_route(*pair)}",
            partial(migration.check_authentication, *pair, True),
        )
    failover_workload = create_plain_workload(redis, ringside)
    yield (
        f"FAILOVER, {format_route(redis, ringside)} and back",
        partial(migration.check_failover, failover_workload),
    )
    yield (
        "an unknown command stops the replica",
        partial(migration.check_unknown_command, latest_redis, ringside),
    )
    yield "redis-cli --rdb", partial(migration.check_rdb_download, ringside, redis, paths[REFERENCE])
    yield (
        "Sentinel replaces a killed primary",
        partial(sentinel.check_sentinel_failover, ringside, paths[REFERENCE]),
    )
    yield "three shards behind twemproxy", partial(sharding.check_sharding, ringside, redis)
