"""Validates replies to commands that have more than one correct reply.

Such a request is sent alone, so that its validator can inspect the data before and after it. The validator
checks that Redis could have returned Ringside's reply, and leaves both servers with the same data.
"""

import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from ..resp import Connection, Reply, Request
from .canonical import CLOCK_TOLERANCE_SECONDS
from .connection_pair import ConnectionPair, compare_replies, create_mismatch_error
from .sanitize import parse_integer


@dataclass
class ValidationContext:
    pair: ConnectionPair
    request: Request
    expected: Reply
    actual: Reply
    events_are_defined: bool = True

    def require(self, condition: bool, error_message: str) -> None:
        if not condition:
            raise create_mismatch_error(self.request, self.expected, self.actual, error_message)

    def require_equal(self) -> None:
        compare_replies(self.request, self.expected, self.actual)

    def require_same_shape(self) -> None:
        self.require(_get_shape(self.expected) == _get_shape(self.actual), "the replies differ in shape")

    def get_option(self, *names: bytes) -> bytes | None:
        """Returns the argument after the last occurrence of any option in `names`."""
        pairs = zip(self.request[2:], self.request[3:], strict=False)
        return next((arg for name, arg in reversed(list(pairs)) if name.lower() in names), None)

    def has_option(self, name: bytes) -> bool:
        return name in map(bytes.lower, self.request[2:])


def _get_shape(reply: Reply) -> tuple[object, ...]:
    return reply.kind, *map(_get_shape, reply.items)


def _get_members(reply: Reply) -> list[bytes]:
    return [reply.text] if reply.kind == "$" else reply.get_texts()


def _validate_random_key(context: ValidationContext) -> None:
    context.require_same_shape()
    for key in _get_members(context.actual):
        context.require(
            context.pair.redis.call("EXISTS", key).text == b"1", "the returned key does not exist"
        )


def _validate_random_members(context: ValidationContext) -> None:
    context.require_same_shape()
    name, key, *options = context.request
    # With a count above the collection's size, Redis returns all members in the same reply format.
    all_members = context.pair.redis.call(name, key, 1_000_000, *options[1:])
    members, allowed = (
        (context.actual.get_pairs(), set(all_members.get_pairs()))
        if options[1:]
        else (_get_members(context.actual), all_members.get_texts())
    )
    context.require(set(members) <= set(allowed), "a returned member is not in the collection")
    if options and int(options[0]) > 0:
        context.require(len(set(members)) == len(members), "a returned member is duplicated")


def _validate_spop(context: ValidationContext) -> None:
    """Adds the popped members back on each server. An incorrect member then makes the sets differ."""
    context.require_same_shape()
    if sorted(_get_members(context.expected)) != sorted(_get_members(context.actual)):
        key = context.request[1]
        expected = context.pair.redis.call("SADD", key, *_get_members(context.expected))
        actual = context.pair.ringside.call("SADD", key, *_get_members(context.actual))
        context.require(expected == actual, "a popped member is duplicated or was not removed")
        context.pair.call_and_compare("SMEMBERS", key)


def _validate_dump(context: ValidationContext) -> None:
    """Restores each server's payload on the other server. Any lost data then makes the datasets differ."""
    context.require_same_shape()
    key = context.request[1]
    if context.expected.kind == "$":
        for server, payload in (
            (context.pair.redis, context.actual),
            (context.pair.ringside, context.expected),
        ):
            expire_at_ms = max(int(server.call("PEXPIRETIME", key).text), 0)
            reply = server.call("RESTORE", key, expire_at_ms, payload.text, "REPLACE", "ABSTTL")
            context.require(not reply.is_error, "RESTORE rejected the other server's payload")


def _validate_scan(context: ValidationContext) -> None:
    """Cursors differ between the servers, so compare the results of a complete scan."""
    name = context.request[0].lower()
    cursor_index = 1 if name == b"scan" else 2
    has_values = name == b"zscan" or (name == b"hscan" and not context.has_option(b"novalues"))

    def scan_all(server: Connection) -> Reply:
        found: set[Reply] = set()
        cursor = b"0"
        while True:
            next_cursor, page = server.call(
                *context.request[:cursor_index], cursor, *context.request[cursor_index + 1 :]
            ).items
            if name == b"zscan":  # Redis's formatting of these scores depends on the encoding.
                found.update(
                    member.with_items([Reply(score.kind, b"%r" % (float(score.text) + 0))])
                    for member, score in page.get_pairs()
                )
            else:
                found.update(
                    (field.with_items([value]) for field, value in page.get_pairs())
                    if has_values
                    else page.items
                )
            if (cursor := next_cursor.text) == b"0":
                return page.with_items(sorted(found))

    context.require(
        [item.kind for item in context.actual.items] == ["$", "*"], "the reply is not a cursor and an array"
    )
    compare_replies(context.request, scan_all(context.pair.redis), scan_all(context.pair.ringside))


def _validate_set(context: ValidationContext) -> None:
    """A key whose expiry time has passed is deleted lazily, so EXISTS forces that on both servers."""
    context.require_equal()
    context.pair.call_and_compare("EXISTS", context.request[1])


def _validate_stream_write(context: ValidationContext) -> None:
    key = context.request[1]
    if context.has_option(b"~"):
        # The result of an approximate trim is undefined. An exact trim then makes the streams equal.
        context.require_same_shape()
        index = context.request.index(b"~", 2)
        if context.request[index - 1].lower() in (b"maxlen", b"minid"):
            context.pair.call("XTRIM", key, context.request[index - 1], context.request[index + 1])
            context.events_are_defined = False
            if context.request[0].lower() == b"xtrim":
                return
    if context.expected.kind == "$" and _is_current_time(context.expected.text):
        context.require(
            context.actual.kind == "$" and _is_current_time(context.actual.text),
            "the generated ID is not the current time",
        )
        context.pair.call_and_compare("DEL", key)
    else:
        context.require_equal()


def _is_current_time(stream_id: bytes) -> bool:
    return abs((parse_integer(stream_id.split(b"-")[0]) or 0) / 1000 - time.time()) < CLOCK_TOLERANCE_SECONDS


def _validate_sort(context: ValidationContext) -> None:
    """The order is undefined for a set that is not sorted, and for ties under BY with ALPHA."""
    by_patterns = [
        arg for name, arg in zip(context.request, context.request[1:], strict=False) if name.lower() == b"by"
    ]
    if any(b"*" not in pattern for pattern in by_patterns):
        is_order_defined = (
            context.has_option(b"store") or context.pair.redis.call("SCARD", context.request[1]).is_error
        )
    else:
        is_order_defined = not context.has_option(b"alpha")
    if is_order_defined:
        context.require_equal()
    elif (destination := context.get_option(b"store")) is not None:
        context.require_equal()
        context.pair.call_and_compare("DEL", destination)
    elif context.has_option(b"limit"):
        context.require(len(context.expected.items) == len(context.actual.items), "the lengths differ")
    else:
        context.require(Counter(context.expected.items) == Counter(context.actual.items), "the items differ")


def _validate_geo_search(context: ValidationContext) -> None:
    """The default order, the order of ties and the members that ANY selects are undefined."""
    name = context.request[0].lower()
    destination = (
        context.request[1] if name == b"geosearchstore" else context.get_option(b"store", b"storedist")
    )
    if context.expected.kind == ":" and destination is not None:
        context.require_equal()
        if context.has_option(b"any"):
            context.pair.call_and_compare("DEL", destination)
        elif context.has_option(b"count"):
            _validate_stored_with_ties(context, destination)
    elif context.has_option(b"any"):
        context.require_same_shape()
    elif context.has_option(b"asc") or context.has_option(b"desc") or context.has_option(b"count"):
        if context.expected != context.actual:
            _validate_order_with_ties(context)
    else:
        context.require(sorted(context.expected.items) == sorted(context.actual.items), "the members differ")


def _validate_order_with_ties(context: ValidationContext) -> None:
    all_members, with_distances = (
        context.pair.redis.call(*context.request, "COUNT", 1_000_000, *options).items
        for options in ((), ("WITHDIST",))
    )
    distances = {member: entry.items[1] for member, entry in zip(all_members, with_distances, strict=True)}
    expected, actual = (
        [distances.get(member) for member in reply.items] for reply in (context.expected, context.actual)
    )
    context.require(
        expected == actual and len(set(context.actual.items)) == len(actual), "the members differ"
    )


def _validate_stored_with_ties(context: ValidationContext, destination: bytes) -> None:
    """Tied members have the same coordinates, and therefore the same score."""
    expected, actual = context.pair.call("ZRANGE", destination, 0, -1, "WITHSCORES")
    if expected != actual:
        scores = [[score for _, score in stored.get_pairs()] for stored in (expected, actual)]
        context.require(scores[0] == scores[1], "the stored scores differ")
        context.pair.call_and_compare("DEL", destination)


VALIDATORS: dict[bytes, Callable[[ValidationContext], None]] = {
    b"randomkey": _validate_random_key,
    b"spop": _validate_spop,
    b"dump": _validate_dump,
    b"set": _validate_set,
    **dict.fromkeys((b"srandmember", b"hrandfield", b"zrandmember"), _validate_random_members),
    **dict.fromkeys((b"scan", b"sscan", b"hscan", b"zscan"), _validate_scan),
    **dict.fromkeys((b"xadd", b"xtrim"), _validate_stream_write),
    **dict.fromkeys((b"sort", b"sort_ro"), _validate_sort),
    **dict.fromkeys((b"geosearch", b"geosearchstore", b"georadius", b"georadius_ro"), _validate_geo_search),
    **dict.fromkeys((b"georadiusbymember", b"georadiusbymember_ro"), _validate_geo_search),
}


def needs_validator(request: Request) -> bool:
    name = request[0].lower()
    if name in (b"xadd", b"xtrim"):
        return b"*" in request or b"~" in request
    if name == b"set":
        return any(arg.lower() in (b"exat", b"pxat") for arg in request)
    return name in VALIDATORS or _find_lex_range_key(request) is not None


def has_defined_result(redis: Connection, request: Request) -> bool:
    """Returns False for a lexicographic range on a sorted set whose scores differ, which is undefined."""
    if request[0].lower() in (b"sort", b"sort_ro"):
        redis.call("SCAN", "00")  # This resets errno in Redis, where SORT would otherwise read the previous
        # command's ERANGE.
    if (key := _find_lex_range_key(request)) is None:
        return True
    ends = (redis.call("ZRANGE", key, rank, rank, "WITHSCORES") for rank in (0, -1))
    return len({score for end in ends for _, score in end.get_pairs()}) <= 1


def validate_reply(context: ValidationContext) -> None:
    validator = VALIDATORS.get(context.request[0].lower())
    if validator is None or context.expected.is_error or context.actual.is_error:
        context.require_equal()
    else:
        validator(context)


def _find_lex_range_key(request: Request) -> bytes | None:
    name = request[0].lower()
    if len(request) > 3 and (b"lex" in name or b"bylex" in map(bytes.lower, request)):
        return request[2 if name == b"zrangestore" else 1]
    return None
