"""Rewrites arguments that would depend on timing, exhaust Redis's memory or trigger a Redis bug.

It runs on complete requests, because a mutation can move any argument to any index.
"""

import re
from random import Random

from ..resp import Request

LONG_MAX = 2**63 - 1
MAX_RANDOM_COUNT = 5000

DURATION_INDEX = {
    **dict.fromkeys((b"setex", b"psetex", b"expire", b"pexpire", b"hexpire", b"hpexpire"), 2),
    **dict.fromkeys((b"xclaim", b"xautoclaim"), 4),
}
DURATION_OPTIONS = {
    **dict.fromkeys((b"set", b"getex"), (b"ex", b"px")),
    **dict.fromkeys((b"xclaim", b"xpending"), (b"idle",)),
}
TIMEOUT_INDEX = {
    **dict.fromkeys((b"blpop", b"brpop", b"blmove", b"brpoplpush", b"bzpopmin", b"bzpopmax"), -1),
    **dict.fromkeys((b"blmpop", b"bzmpop"), 1),
}
BLOCKING_COMMANDS = {*TIMEOUT_INDEX, b"xread", b"xreadgroup"}
RANDOM_MEMBER_COMMANDS = (b"srandmember", b"hrandfield", b"zrandmember")


def sanitize_request(request: Request, random: Random) -> Request:
    name, args = request[0].lower(), list(request)
    if name == b"client":  # Redis stops validating a client name at its first NUL.
        return tuple(arg.replace(b"\0", b"\1") for arg in args)
    for index in range(1, len(args)):
        if (number := parse_integer(args[index])) is None:
            continue
        if index == DURATION_INDEX.get(name) or args[index - 1].lower() in DURATION_OPTIONS.get(name, ()):
            args[index] = b"%d" % _extend_duration(number, random)
        elif index == 2 and name == b"lset":  # Redis truncates the index to 32 bits in a small list.
            args[index] = b"%d" % max(-(2**30), min(number, 2**30))
        elif name == b"bitfield":  # Near the minimum integer, Redis saturates to the maximum.
            args[index] = b"%d" % max(-(2**62), number)
        elif name == b"xautoclaim" and args[index - 1].lower() == b"count" and number <= LONG_MAX // 16:
            args[index] = b"%d" % min(number, 1_000_000)  # Redis allocates memory for the whole count.
        elif index == 2 and name in RANDOM_MEMBER_COMMANDS and -LONG_MAX <= number < -MAX_RANDOM_COUNT:
            args[index] = b"%d" % -MAX_RANDOM_COUNT
    return tuple(args)


def replace_timeout(request: Request, timeout_ms: int) -> Request:
    """Returns `request` with any valid timeout replaced by `timeout_ms`."""
    name, args = request[0].lower(), list(request)
    if name in TIMEOUT_INDEX and len(args) > 1:
        if _may_be_timeout(args[TIMEOUT_INDEX[name]]):
            args[TIMEOUT_INDEX[name]] = b"%g" % (timeout_ms / 1000)
    elif name in BLOCKING_COMMANDS:
        for index in range(2, len(args)):
            number = parse_integer(args[index])
            if args[index - 1].lower() == b"block" and number is not None and 0 <= number < LONG_MAX - 1:
                args[index] = b"%d" % timeout_ms
    return tuple(args)


def parse_integer(arg: bytes) -> int | None:
    """Returns `arg` as an integer if Redis would accept it, and otherwise None."""
    if re.fullmatch(rb"0|-?[1-9]\d{0,18}", arg) and -LONG_MAX - 1 <= int(arg) <= LONG_MAX:
        return int(arg)
    return None


def _extend_duration(duration: int, random: Random) -> int:
    """Returns a duration that outlasts the test, randomised so that GT and LT do not depend on timing."""
    if duration <= 0 or duration >= LONG_MAX - 1:
        return duration
    offset = random.randrange(1, 20_000) * 100_000
    return duration - offset if duration > 2**52 else 1_000_000 + offset


def _may_be_timeout(arg: bytes) -> bool:
    try:
        return -0.001 < float(arg) < 1e16
    except ValueError:
        return arg.startswith(b"0x")
