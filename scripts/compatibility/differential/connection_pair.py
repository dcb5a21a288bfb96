"""A pair of connections that send the same requests to Redis and Ringside."""

from typing import NamedTuple

from ..resp import Connection, Reply, Request, build_request, format_request
from .canonical import are_equivalent


class Ports(NamedTuple):
    redis: int
    ringside: int


class MismatchError(Exception):
    def __init__(self, category: str, description: str, expected: Reply, actual: Reply) -> None:
        lines = [description, f"redis:    {expected}", f"ringside: {actual}"]
        if str(expected) == str(actual) or len(expected.items) > 8:
            lines.append(_describe_first_difference(expected, actual))
        super().__init__("\n    ".join(lines))
        self.category = category
        """Only the first mismatch in each category is reported."""


def create_mismatch_error(
    args: Request, expected: Reply, actual: Reply, reason: str = "the replies differ"
) -> MismatchError:
    category = args[0].decode().upper() + (" errors" if expected.is_error or actual.is_error else "")
    return MismatchError(category, f"{reason}: {format_request(args)}", expected, actual)


def compare_replies(args: Request, expected: Reply, actual: Reply) -> None:
    if not are_equivalent(args, expected, actual):
        raise create_mismatch_error(args, expected, actual)


def _describe_first_difference(expected: Reply, actual: Reply) -> str:
    for index, (expected_item, actual_item) in enumerate(zip(expected.items, actual.items, strict=False)):
        if expected_item != actual_item:
            return f"item {index}, {_describe_first_difference(expected_item, actual_item)}"
    for index, (expected_byte, actual_byte) in enumerate(zip(expected.text, actual.text, strict=False)):
        if expected_byte != actual_byte:
            return (
                f"from byte {index}: expected {expected.text[index : index + 24]!r}, got "
                f"{actual.text[index : index + 24]!r}"
            )
    return f"expected {expected}, got {actual}"


class ConnectionPair:
    def __init__(self, ports: Ports) -> None:
        self.redis, self.ringside = Connection(ports.redis), Connection(ports.ringside)

    def close(self) -> None:
        self.redis.close()
        self.ringside.close()

    def send(self, *requests: Request) -> None:
        self.redis.send(*requests)
        self.ringside.send(*requests)

    def read(self) -> tuple[Reply, Reply]:
        return self.redis.read(), self.ringside.read()

    def call(self, *args: str | bytes | int) -> tuple[Reply, Reply]:
        self.send(build_request(*args))
        return self.read()

    def call_and_compare(self, *args: str | bytes | int) -> Reply:
        expected, actual = self.call(*args)
        compare_replies(build_request(*args), expected, actual)
        return expected
