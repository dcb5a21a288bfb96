"""Reads a server's whole dataset into a representation that is the same for every server."""

from collections.abc import Iterator

from harness.info import parse_info

from ..resp import Connection, Reply, Request, build_request, quote_argument

Dataset = dict[tuple[int, bytes], tuple[object, ...]]

READ_COMMANDS: dict[bytes, tuple[str, ...]] = {
    b"string": ("GET",),
    b"list": ("LRANGE", "0", "-1"),
    b"set": ("SMEMBERS",),
    b"hash": ("HGETALL",),
    b"zset": ("ZRANGE", "0", "-1", "WITHSCORES"),
}
# Valkey allows later expiry times, which Redis cannot load. Ringside clamps them to this value.
MAX_FIELD_EXPIRE_AT_MS = 2**46 - 1
STREAM_FIELDS = (b"length", b"last-generated-id", b"max-deleted-entry-id", b"entries-added", b"entries")
GROUP_FIELDS = (b"name", b"last-delivered-id", b"entries-read", b"pending")
CONSUMER_FIELDS = (b"name", b"pending")
CONSUMER_TIME_FIELDS = (b"seen-time", b"active-time")


def find_used_databases(server: Connection) -> list[int]:
    return [int(name.removeprefix("db")) for name in parse_info(server.call("INFO", "keyspace").text)]


def iterate_keys(server: Connection) -> Iterator[tuple[int, bytes]]:
    """Yields each database index and key, with that database selected on `server`."""
    for database in find_used_databases(server):
        server.call("SELECT", database)
        yield from ((database, key) for key in server.call("KEYS", "*").get_texts())


def read_dataset(server: Connection, with_consumer_times: bool) -> Dataset:
    """`with_consumer_times` includes the times of stream consumers, which RDB stores and the AOF does not."""
    dataset: Dataset = {}
    for database, key in iterate_keys(server):
        server.send(build_request("TYPE", key), build_request("PEXPIRETIME", key))
        key_type, expire_at_ms = server.read().text, server.read().text
        dataset[database, key] = (
            key_type,
            expire_at_ms,
            *_read_items(server, key_type, key, with_consumer_times),
        )
    return dataset


def diff_datasets(expected: Dataset, actual: Dataset) -> Iterator[str]:
    for database, key in sorted(expected.keys() | actual.keys()):
        expected_items, actual_items = (
            (*dataset.get((database, key), ()), "nothing") for dataset in (expected, actual)
        )
        if expected_items != actual_items:
            expected_item, actual_item = next(
                (a, b) for a, b in zip(expected_items, actual_items, strict=False) if a != b
            )
            yield (
                f"{quote_argument(key)} in database {database}: expected {expected_item!s:.300}, got "
                f"{actual_item!s:.300}"
            )


def _read_items(
    server: Connection, key_type: bytes, key: bytes, with_consumer_times: bool
) -> Iterator[object]:
    if key_type == b"stream":
        yield from _flatten_stream(
            server.call("XINFO", "STREAM", key, "FULL", "COUNT", 0), with_consumer_times
        )
        return
    name, *options = READ_COMMANDS[key_type]
    reply = server.call(name, key, *options)
    match key_type:
        case b"string":
            yield reply.text
        case b"list":
            yield from reply.get_texts()
        case b"set":
            yield from sorted(reply.get_texts())
        case b"zset":
            yield from ((member.text, float(score.text)) for member, score in reply.get_pairs())
        case b"hash":
            pairs = sorted((field.text, value.text) for field, value in reply.get_pairs())
            fields: Request = tuple(field for field, _ in pairs)
            expiry_times = server.call("HPEXPIRETIME", key, "FIELDS", len(fields), *fields)
            yield from zip(
                pairs, (min(int(ms), MAX_FIELD_EXPIRE_AT_MS) for ms in expiry_times.get_texts()), strict=True
            )


def _flatten_stream(info: Reply, with_consumer_times: bool) -> Iterator[object]:
    def format_fields(reply: Reply, names: tuple[bytes, ...]) -> Iterator[object]:
        for name in names:
            value = _get_field(reply, name)
            yield from (f"{name.decode()} {_format_reply(item)}" for item in value.items or (value,))

    yield from format_fields(info, STREAM_FIELDS)
    for group in _get_field(info, b"groups").items:
        yield from format_fields(group, GROUP_FIELDS)
        for consumer in _get_field(group, b"consumers").items:
            yield from format_fields(consumer, CONSUMER_FIELDS + CONSUMER_TIME_FIELDS * with_consumer_times)


def _get_field(pairs: Reply, field_name: bytes) -> Reply:
    return next(value for name, value in pairs.get_pairs() if name.text == field_name)


def _format_reply(reply: Reply) -> str:
    return f"[{' '.join(map(_format_reply, reply.items))}]" if reply.items else repr(reply.text)
