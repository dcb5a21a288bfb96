"""Compares the two servers' replies to COMMAND."""

from collections.abc import Iterator
from typing import NamedTuple

from ..resp import Connection, Reply

DATA_CATEGORIES = {
    *(b"@string", b"@list", b"@set", b"@hash", b"@sortedset", b"@stream"),
    *(b"@bitmap", b"@hyperloglog", b"@geo", b"@keyspace", b"@transaction"),
}

# Commands of Redis 7.4 that Ringside does not implement, by reason. A name includes its subcommands.
UNSUPPORTED_COMMANDS = {
    "there is no Lua debugger": "script|debug",
    "there are no key specifications": "command|getkeysandflags",
    "it only draws a picture": "lolwut",
    "it describes Redis's allocations": "memory|doctor memory|malloc-stats memory|stats",
    "there is no cluster mode": "asking cluster migrate restore-asking",
    "there are no modules": "module|load module|loadex module|unload",
    "it shows or tests Redis's internals": "debug pfselftest",
}


class Declaration(NamedTuple):
    arity: int
    first_last_step: tuple[int, ...]
    categories: tuple[bytes, ...]


CommandTable = dict[bytes, Declaration]


def read_command_table(server: Connection) -> CommandTable:
    def parse_declarations(commands: Reply) -> Iterator[tuple[bytes, Declaration]]:
        for command in commands.items:
            name, arity, _flags, first, last, step, categories, _tips, _specs, subcommands = command.items
            keys = tuple(int(position.text) for position in (first, last, step))
            if (
                b"@pubsub" in categories.get_texts()
            ):  # Redis reports a shard channel as a key, for cluster clients.
                keys = (0, 0, 0)
            yield name.text, Declaration(int(arity.text), keys, tuple(sorted(categories.get_texts())))
            yield from parse_declarations(subcommands)

    return dict(parse_declarations(server.call("COMMAND")))


def find_data_commands(command_table: CommandTable) -> set[bytes]:
    return {
        name
        for name, declaration in command_table.items()
        if DATA_CATEGORIES.intersection(declaration.categories) or declaration.first_last_step[0]
        if not name.endswith(b"|help") and name + b"|help" not in command_table
    }


def diff_declarations(redis: CommandTable, ringside: CommandTable) -> Iterator[str]:
    for name in sorted(redis.keys() & ringside.keys()):
        for field, expected, actual in zip(Declaration._fields, redis[name], ringside[name], strict=True):
            if expected != actual:
                yield f"COMMAND INFO {name.decode()}: expected {field} {expected!r}, got {actual!r}"


def check_unsupported_commands(redis: CommandTable, ringside: CommandTable) -> Iterator[str]:
    documented = {name.encode() for names in UNSUPPORTED_COMMANDS.values() for name in names.split()}
    missing = redis.keys() - ringside.keys()
    if names := sorted(name for name in missing if not documented & {name, name.split(b"|")[0]}):
        yield f"missing, but not in UNSUPPORTED_COMMANDS: {b' '.join(names).decode()}"
    if names := sorted(documented - {part for name in missing for part in (name, name.split(b"|")[0])}):
        yield f"in UNSUPPORTED_COMMANDS, but implemented: {b' '.join(names).decode()}"
