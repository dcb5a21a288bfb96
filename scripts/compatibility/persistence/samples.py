"""Generates values of every type, with sizes around each server's encoding thresholds."""

import time
from collections.abc import Iterator
from random import Random

from ..resp import Connection, Request, build_request
from .server_instances import run_requests

SHORT_TTL_SECONDS = 0.5
FAR_FUTURE_MS = 32_503_680_000_000
SIZES = (1, 5, 129, 600, 12_000)
# The boundaries of each integer width in RDB files, listpacks and intsets.
INTEGERS = [sign * 2**bits + step for bits in (0, 7, 12, 15, 23, 31) for sign in (1, -1) for step in (-1, 0)]
INTEGERS += [2**63 - 1, -(2**63)]
NEAR_INTEGERS = (b"", b"-0", b"007", b"+1", b" 1", b"1.0", b"9223372036854775808")
LENGTHS = (1, 20, 21, 63, 64, 4095, 4096, 16_383, 16_384, 70_000)
SCORES = ("-inf", "inf", "0", "0.1", "-3", "1e308", "5e-324", "4503599627370497", "1e19")


def generate_samples(prefix: str, with_field_expiry: bool, sizes: tuple[int, ...] = SIZES) -> list[Request]:
    """Returns the requests that create the samples. Different values of `prefix` give disjoint keys."""
    random = Random(prefix)
    values = [*(b"%d" % number for number in INTEGERS), *NEAR_INTEGERS, b"\r\n\0\xff"]
    values += [value for length in LENGTHS for value in (random.randbytes(length), b"z" * length)]
    requests = [build_request("SET", f"{prefix}string:{n}", value) for n, value in enumerate(values)]
    requests.append(build_request("SET", f"{prefix}huge", random.randbytes(3_000_000)))
    for name, members in (
        *((f"text:{size}", [b"member:%d" % n for n in range(size)]) for size in sizes),
        *((f"integers:{size}", [b"%d" % (n * 3 - 200) for n in range(size)]) for size in sizes),
        ("widths", [b"%d" % number for number in INTEGERS]),
        ("short", [value for value in values if len(value) <= 64]),
        ("mixed", values),
    ):
        requests += _generate_collections(f"{prefix}{name}:", members, with_field_expiry)
    requests += _generate_edge_case_streams(prefix)
    requests += [build_request("SELECT", 15), *_generate_collections(prefix, [b"a", b"b"], with_field_expiry)]
    key_types = ("list", "set", "hash", "zset", "stream", "sketch")
    requests += [
        build_request("PEXPIREAT", prefix + key_type, FAR_FUTURE_MS + n)
        for n, key_type in enumerate(key_types)
    ]
    return [
        *requests,
        build_request("SET", prefix.encode() + b"\0\xff \r\n", "v", "EX", 99_999),
        build_request("SELECT", 0),
    ]


def _generate_collections(prefix: str, members: list[bytes], with_field_expiry: bool) -> Iterator[Request]:
    pairs = [value for pair in zip(members, reversed(members), strict=True) for value in pair]
    scores = (SCORES[n] if n < len(SCORES) else str(n // 3 / 7) for n in range(len(members)))
    yield build_request("RPUSH", f"{prefix}list", *members)
    yield build_request("SADD", f"{prefix}set", *members)
    yield build_request("PFADD", f"{prefix}sketch", *members)
    yield build_request("HSET", f"{prefix}hash", *pairs)
    yield build_request(
        "ZADD", f"{prefix}zset", *(arg for pair in zip(scores, members, strict=True) for arg in pair)
    )
    if with_field_expiry:
        key, expiring_fields = f"{prefix}timed", members[::2]
        yield build_request("HSET", key, *pairs, "count", 1)
        yield build_request(
            "HPEXPIREAT", key, FAR_FUTURE_MS, "FIELDS", len(expiring_fields), *expiring_fields
        )
        yield build_request("HEXPIRE", key, 99_999, "FIELDS", 1, "count")
        yield build_request("HINCRBY", key, "count", 1)
    yield from _generate_stream(f"{prefix}stream", members[:700])


def _generate_stream(key: str, members: list[bytes]) -> Iterator[Request]:
    for n, member in enumerate(members):
        other_fields = (member, "v") if n % 7 == 3 else ()
        yield build_request("XADD", key, f"{1 + n // 3 * 1000}-{n % 3}", "field", member, *other_fields)
    yield build_request("XGROUP", "CREATE", key, "readers", 0)
    yield build_request("XGROUP", "CREATE", key, "late", "$")
    yield build_request("XGROUP", "CREATECONSUMER", key, "readers", "idle")
    yield build_request("XREADGROUP", "GROUP", "readers", "first", "COUNT", 200, "STREAMS", key, ">")
    yield build_request("XCLAIM", key, "readers", "second", 0, "1-0", "1001-1", "RETRYCOUNT", 5)
    yield build_request("XACK", key, "readers", "1-1", "1-2")
    yield build_request("XDEL", key, "1-1")


def _generate_edge_case_streams(prefix: str) -> Iterator[Request]:
    yield build_request("XGROUP", "CREATE", f"{prefix}never-added", "group", "$", "MKSTREAM")
    yield build_request("XADD", f"{prefix}emptied", "MAXLEN", 0, "5-5", "f", "v")
    for entry_id in ("0-1", f"0-{2**64 - 1}", "1-0", f"{2**64 - 1}-{2**64 - 1}"):
        yield build_request("XADD", f"{prefix}extremes", entry_id, "f", "v")
    for _ in range(350):
        yield build_request("XADD", f"{prefix}capped", "MAXLEN", "~", 120, "LIMIT", 100, "*", "f", "v")


def modify_keys_before_expiry(server: Connection) -> None:
    """Modifies keys and hash fields just before they expire, and returns after their expiry time."""
    expire_at = time.time() + SHORT_TTL_SECONDS
    run_requests(server, *_generate_expiring_writes(int(expire_at * 1000)))
    time.sleep(max(0, expire_at - time.time()) + 0.01)


def _generate_expiring_writes(expire_at_ms: int) -> list[Request]:
    return [
        build_request("SET", "persisted", 1, "PXAT", expire_at_ms),
        build_request("INCR", "persisted"),
        build_request("PERSIST", "persisted"),
        build_request("RPUSH", "expiring", "a", "b"),
        build_request("PEXPIREAT", "expiring", expire_at_ms),
        build_request("LMOVE", "expiring", "destination", "LEFT", "LEFT"),
        build_request("HSET", "fields", "persisted", 1, "expiring", 1, "extended", 1, "kept", 1),
        build_request("HPEXPIREAT", "fields", expire_at_ms, "FIELDS", 3, "persisted", "expiring", "extended"),
        build_request("HPEXPIREAT", "fields", FAR_FUTURE_MS, "GT", "FIELDS", 1, "extended"),
        build_request("HINCRBYFLOAT", "fields", "persisted", "0.5"),
        build_request("HINCRBY", "fields", "expiring", 1),
        build_request("HPERSIST", "fields", "FIELDS", 1, "persisted"),
    ]
