"""Generates test cases. Each fills an empty server, and then runs commands mostly from one family."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from random import Random

from ..resp import Request, build_request, format_request
from .arguments import ArgumentGenerator
from .grammar import compile_template
from .reply_validators import needs_validator
from .sanitize import BLOCKING_COMMANDS, sanitize_request
from .templates import FAMILIES

STEP_COUNT = 150
# Sizes around Redis's thresholds (128 and 512 items) and Ringside's (1024 packed bytes), and sizes that need
# several chunks or segments.
SIZES = (0, 2, 5, 5, 10, 20, 30, 60, 100, 127, 128, 129, 200, 260, 511, 513, 3000)
DEFAULT_THRESHOLD_US = 150
TEMPLATES = {
    family: [compile_template(line) for line in lines.strip().splitlines()]
    for family, lines in FAMILIES.items()
}
# These families apply to keys of every type, so their test cases use more commands of other families.
GENERIC_FAMILIES = ("keys", "expiry", "transactions")
BLOCKING_FAMILIES = ("lists", "zsets", "streams")


@dataclass(frozen=True)
class Step:
    requests: tuple[Request, ...]
    transaction_end: bytes | None = None
    """EXEC or DISCARD, if the requests follow a MULTI. Otherwise they are one pipeline."""
    is_blocking: bool = False
    """The request is sent on a separate connection, which stays blocked while later steps run."""

    def get_wire_requests(self) -> tuple[Request, ...]:
        return (
            ((b"MULTI",), *self.requests, (self.transaction_end,)) if self.transaction_end else self.requests
        )

    def __str__(self) -> str:
        return " ; ".join(map(format_request, self.get_wire_requests())) + (
            " (from a blocked client)" * self.is_blocking
        )


@dataclass(frozen=True)
class TestCase:
    protocol: int
    worker_threshold_us: int
    """If 0, Ringside offloads every command that it can to a worker."""
    steps: tuple[Step, ...]


class CaseGenerator:
    """Generates one test case, using only `supported_commands`."""

    def __init__(
        self, seed: str, family: str, other_families: list[str], supported_commands: set[bytes]
    ) -> None:
        self._random = Random(seed)
        self._family = family
        self._other_families = other_families
        self._supported_commands = supported_commands
        self._has_blocked_clients = family in BLOCKING_FAMILIES and self._random.random() < 0.3
        # Clients block only on empty keys, so use small collections.
        self._arguments = ArgumentGenerator(
            self._random, self._random.choice(SIZES[:2] if self._has_blocked_clients else SIZES)
        )

    def generate_case(self) -> TestCase:
        fill_requests = (
            args for args in self._generate_fill_requests() if args[0].lower() in self._supported_commands
        )
        steps = [Step(tuple(requests)) for _, requests in groupby(fill_requests, key=lambda args: args[:2])]
        for _ in range(STEP_COUNT):
            steps.extend(self._generate_steps())
        # On a worker, a blocked client's command could finish after the next step, which another client
        # sends.
        uses_workers = not self._has_blocked_clients and self._random.random() < 0.5
        return TestCase(
            self._random.choice((2, 3)), 0 if uses_workers else DEFAULT_THRESHOLD_US, tuple(steps)
        )

    def _generate_steps(self) -> Iterator[Step]:
        random = self._random
        requests = [self._generate_request() for _ in range(random.choice((1, 1, 1, 1, 2, 5)))]
        requests = [args for args in requests if args[0].lower() in self._supported_commands]
        transaction_end = None
        if b"multi" in self._supported_commands and random.random() < 0.2:
            transaction_end = b"EXEC" if random.random() < 0.95 else b"DISCARD"
        isolated = [args for args in requests if needs_validator(args)]
        if self._has_blocked_clients:
            # A validator cannot undo a reply to a blocked client, so omit the requests that need one.
            blocking = [
                args for args in requests if args[0].lower() in BLOCKING_COMMANDS and not transaction_end
            ]
            yield from (Step((args,), is_blocking=True) for args in blocking if sum(map(len, args)) < 1000)
            isolated += blocking
        else:
            yield from (Step((args,), transaction_end) for args in isolated)
        if pipelined := tuple(args for args in requests if args not in isolated):
            ends_early = any(args[0].lower() in (b"exec", b"discard") for args in pipelined)
            yield Step(pipelined, None if ends_early else transaction_end)

    def _generate_request(self) -> Request:
        random = self._random
        uses_other_family = random.random() < (0.5 if self._family in GENERIC_FAMILIES else 0.1)
        family = random.choice(self._other_families) if uses_other_family else self._family
        name, *arguments = random.choice(TEMPLATES[family])(self._arguments)
        if (
            random.random() < 0.01
            and name.lower() in self._supported_commands
            and has_plain_keys(name, arguments)
        ):
            return (b"COMMAND", b"GETKEYS", name, *arguments)
        while random.random() < 0.15:
            self._mutate_arguments(arguments)
        return sanitize_request((name.lower() if random.random() < 0.1 else name, *arguments), random)

    def _mutate_arguments(self, args: list[bytes]) -> None:
        random = self._random
        if not args:
            args.append(self._arguments.generate_edge_value())
            return
        index, other_index = random.randrange(len(args)), random.randrange(len(args))
        match random.randrange(9):
            case 0:
                del args[index]
            case 1:
                del args[index:]
            case 2:
                args.append(self._arguments.generate_edge_value())
            case 3:
                args.insert(index, args[other_index])
            case 4:
                args[index], args[other_index] = args[other_index], args[index]
            case 5:
                args[index] = args[index].swapcase()
            case 6:
                args[0] = self._arguments.generate_key()
            case _:
                args[index] = self._arguments.generate_edge_value()

    def _generate_fill_requests(self) -> Iterator[Request]:
        """Creates two keys of every type. Only the types that the family uses get the test case's size."""
        generator, random = self._arguments, self._random

        def generate_members(*families: str) -> list[bytes]:
            is_large = self._family in families or (
                self._family in GENERIC_FAMILIES and random.random() < 0.2
            )
            size = generator.size if is_large else min(generator.size, 3)
            first_index = random.choice((0, 0, size // 2))
            return [generator.format_member(first_index + index) for index in range(size)] or [
                generator.generate_member()
            ]

        for key_index in range(2):
            yield build_request("SET", f"string:{key_index}", generator.generate_text())
            yield build_request("SET", f"counter:{key_index}", generator.generate_integer())
            yield build_request("SET", f"bitmap:{key_index}", generator.generate_bits())
            yield build_request("PFADD", f"hll:{key_index}", *generate_members("hyperloglog"))
            yield build_request(
                "RPUSH",
                f"list:{key_index}",
                *(
                    random.choice((member, generator.generate_member()))
                    for member in generate_members("lists", "sort")
                ),
            )
            yield build_request("SADD", f"set:{key_index}", *generate_members("sets", "sort", "zsets"))
            yield build_request(
                "HSET",
                f"hash:{key_index}",
                *(
                    arg
                    for member in generate_members("hashes")
                    for arg in (member, generator.generate_value())
                ),
            )
            scored = [
                (b"%g" % (random.randint(-8, 8 + generator.size) / 4), member)
                for member in generate_members("zsets", "sort")
            ]
            yield build_request("ZADD", f"zset:{key_index}", *(arg for pair in scored for arg in pair))
            yield build_request(
                "ZADD",
                f"lexset:{key_index}",
                *(arg for member in generate_members("zsets") for arg in (b"0", member)),
            )
            locations = (
                arg
                for member in generate_members("geo")
                for arg in (generator.generate_longitude(), generator.generate_latitude(), member)
            )
            yield build_request("GEOADD", f"geo:{key_index}", *locations)
            for index, member in enumerate(generate_members("streams")):
                yield build_request("XADD", f"stream:{key_index}", f"{index + 1}-0", "field", member)
            yield build_request("XGROUP", "CREATE", f"stream:{key_index}", "g0", 0)


def has_plain_keys(name: bytes, arguments: list[bytes]) -> bool:
    """Returns False if Redis misreports the keys: PFMERGE without sources, or several STORE options."""
    return name != b"PFMERGE" and sum(arg.startswith(b"STORE") for arg in arguments) <= 1
