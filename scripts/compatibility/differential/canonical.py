"""Compares two replies to one request, ignoring only undefined order, clock differences and internals."""

from ..resp import Reply, Request
from .arguments import ABSOLUTE_EXPIRY_SECONDS

# The maximum time between the two servers' executions of one command.
CLOCK_TOLERANCE_SECONDS = 30

UNORDERED_COMMANDS = {b"smembers", b"sinter", b"sunion", b"sdiff", b"keys", b"hkeys", b"hvals"}
INTERNAL_COMMANDS = {b"object", b"memory"}
TICKS_PER_SECOND = {
    **dict.fromkeys((b"ttl", b"expiretime", b"httl", b"hexpiretime"), 1),
    **dict.fromkeys((b"pttl", b"pexpiretime", b"hpttl", b"hpexpiretime"), 1000),
}
XINFO_TIME_FIELDS = {b"seen-time", b"active-time", b"idle", b"inactive"}
XINFO_INTERNAL_FIELDS = {b"radix-tree-keys", b"radix-tree-nodes"}
TIME_KIND = "clock"


def are_equivalent(request: Request, expected: Reply, actual: Reply) -> bool:
    return expected == actual or _are_within_tolerance(
        _canonicalize_reply(request, expected), _canonicalize_reply(request, actual)
    )


def _are_within_tolerance(expected: Reply, actual: Reply) -> bool:
    if expected.kind == actual.kind == TIME_KIND:
        return abs(int(expected.text) - int(actual.text)) <= CLOCK_TOLERANCE_SECONDS * 1000
    if expected[:2] != actual[:2] or len(expected.items) != len(actual.items):
        return False
    return expected.items == actual.items or all(map(_are_within_tolerance, expected.items, actual.items))


def _canonicalize_reply(request: Request, reply: Reply) -> Reply:
    name = request[0].lower()
    if reply.is_error:
        return reply
    if name in UNORDERED_COMMANDS:
        return reply.with_items(sorted(reply.items))
    if name == b"hgetall":
        return reply.with_items(item for pair in sorted(reply.get_pairs()) for item in pair)
    if name in INTERNAL_COMMANDS:
        return Reply(reply.kind)
    if name in TICKS_PER_SECOND:
        return _canonicalize_expiry(reply, TICKS_PER_SECOND[name], is_absolute=name.endswith(b"time"))
    if name == b"xpending" and len(request) > 3:
        return _canonicalize_pending(reply)
    if name == b"xinfo":
        return _canonicalize_xinfo(reply)
    if name == b"pubsub" and request[1].lower().endswith(b"channels"):
        return reply.with_items(sorted(reply.items))
    return reply


def _canonicalize_time(reply: Reply, ticks_per_second: int = 1000) -> Reply:
    """Converts a time to milliseconds. Negative values are status codes, and are not changed."""
    if reply.kind != ":" or int(reply.text) < 0:
        return reply
    return Reply(TIME_KIND, b"%d" % (int(reply.text) * 1000 // ticks_per_second))


def _canonicalize_expiry(reply: Reply, ticks_per_second: int, is_absolute: bool) -> Reply:
    if reply.kind != ":":
        return reply.with_items(
            _canonicalize_expiry(item, ticks_per_second, is_absolute) for item in reply.items
        )
    if is_absolute and int(reply.text) // ticks_per_second in ABSOLUTE_EXPIRY_SECONDS:
        return reply
    return _canonicalize_time(reply, ticks_per_second)


def _canonicalize_pending(entries: Reply) -> Reply:
    """Each entry ends with a time and a delivery count."""
    return entries.with_items(
        entry.with_items((*entry.items[:-2], *map(_canonicalize_time, entry.items[-2:-1]), *entry.items[-1:]))
        for entry in entries.items
    )


def _canonicalize_xinfo(reply: Reply) -> Reply:
    items = list(reply.items)
    for index, item in enumerate(items):
        field = items[index - 1].text if index % 2 else None
        if field in XINFO_TIME_FIELDS:
            items[index] = _canonicalize_time(item)
        elif field in XINFO_INTERNAL_FIELDS:
            items[index] = Reply(item.kind)
        elif field == b"pending":
            items[index] = _canonicalize_pending(item)
        elif field != b"entries":
            items[index] = _canonicalize_xinfo(item)
    return reply.with_items(items)
