"""Locates the Redis and Valkey servers, and selects the requests that they all treat the same."""

import argparse
from functools import partial
from pathlib import Path

from comparison.servers import PEER_VERSIONS
from harness import programs

from ..differential import command_table
from ..resp import Connection, Request
from ..servers import ServerLauncher, start_server
from .server_instances import ServerKind

REFERENCE = "redis 7.4"


def add_peer_arguments(parser: argparse.ArgumentParser) -> None:
    for name, version in PEER_VERSIONS.items():
        help_text = f"use this {name}-server {version}"
        parser.add_argument(f"--latest-{name}", metavar="PATH", type=Path, help=help_text)


def get_peer_paths(launcher: ServerLauncher, args: argparse.Namespace) -> dict[str, Path]:
    """Returns the paths of Redis 7.4 and of the latest Redis and Valkey, in that order."""
    return {REFERENCE: launcher.get_redis_path()} | {
        name: getattr(args, f"latest_{name}") or programs.install_peer(name, version)
        for name, version in PEER_VERSIONS.items()
    }


def create_peer_kind(name: str, path: Path, *settings: str) -> ServerKind:
    # Redis checks the timeouts of blocked clients only `hz` times per second.
    return ServerKind(name, partial(start_server, name, path, "--hz", "500", *settings))


def find_generated_commands(ringside: Connection) -> set[bytes]:
    names = command_table.find_data_commands(command_table.read_command_table(ringside))
    return {b"select", *(name.split(b"|")[0] for name in names)}


def has_same_semantics(args: Request, *server_kinds: ServerKind) -> bool:
    """Unlike Redis 7.4, later servers clamp a consumer group's entries-read to the stream's entries-added."""
    sets_entry_count = any(arg.lower() in (b"entriesread", b"entriesadded") for arg in args)
    return not (sets_entry_count and any(server_kind.name in PEER_VERSIONS for server_kind in server_kinds))
