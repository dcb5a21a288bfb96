"""Runs the differential test's generated cases, with some requests sent through scripts and functions."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from random import Random

from comparison.servers import RINGSIDE

from ..differential.sanitize import replace_timeout
from ..differential.suite import SETTINGS
from ..differential.templates import FAMILIES
from ..differential.test_cases import CaseGenerator, Step
from ..persistence.peers import has_same_semantics
from ..persistence.server_instances import ServerKind, run_requests, send_requests
from ..resp import Connection, Request, build_request
from .nodes import Node

FLUSH_COMMANDS = {b"flushall", b"flushdb"}
FIELD_EXPIRY_COMMANDS = {b"hexpire", b"hpexpire", b"hexpireat", b"hpexpireat"}
# Redis replicates every change that these families make.
PLAIN_FAMILIES = ("strings", "lists", "sets", "hashes", "zsets")
SCRIPTED_FRACTION = 0.2
BLOCK_TIMEOUT_MS = 100

# ARGV holds each request as its argument count followed by its arguments.
RUN_REQUESTS = """
local index = 1
while index <= #ARGV do
    local arg_count = tonumber(ARGV[index])
    redis.pcall(unpack(ARGV, index + 1, index + arg_count))
    index = index + arg_count + 1
end"""


@dataclass(frozen=True)
class Workload:
    seed: str
    commands: set[bytes]
    server_kinds: Sequence[ServerKind]
    """The servers that receive the writes, starting with the primary."""
    families: Sequence[str] = tuple(FAMILIES)
    """The other families whose commands a test case may use."""

    def exclude_commands(self, commands: set[bytes]) -> "Workload":
        return replace(self, commands=self.commands - commands)

    def run_case(self, primary: Node, family: str, stage: str) -> None:
        """Runs one test case. Each family starts in its own database, which keeps its data between cases."""
        seed = f"{self.seed} {family} {stage}"
        test_case = CaseGenerator(seed, family, list(self.families), self.commands).generate_case()
        random = Random(seed)
        select = build_request("SELECT", list(FAMILIES).index(family))
        with ExitStack() as stack:

            def open_connection() -> Connection:
                client = stack.enter_context(closing(Connection(primary.port)))
                run_requests(client, select)
                return client

            client, blocked_clients = open_connection(), []
            run_requests(
                client,
                _build_function_load(family, seed),
                build_request("CONFIG", "SET", SETTINGS[0][2:], SETTINGS[1]),
            )
            send_requests(
                client, [build_request("CONFIG", "SET", "worker-threshold-us", test_case.worker_threshold_us)]
            )
            for step in test_case.steps:
                requests = tuple(args for args in step.requests if self._can_be_replayed(args))
                if step.is_blocking:
                    blocked_clients.append(open_connection())
                    blocked_clients[-1].send(replace_timeout(step.requests[0], BLOCK_TIMEOUT_MS))
                    continue
                requests = tuple(replace_timeout(args, 1) for args in requests)
                if random.random() < SCRIPTED_FRACTION:
                    requests = (_wrap_in_script(requests, random.choice((None, family))),)
                send_requests(client, Step(requests, step.transaction_end).get_wire_requests())
            for blocked_client in blocked_clients:
                blocked_client.read()
        primary.run_command("CONFIG", "SET", SETTINGS[0][2:], "512mb")
        if random.random() < 0.3:
            primary.run_command("FUNCTION", "DELETE", family)

    def _can_be_replayed(self, args: Request) -> bool:
        """A peer replicates SORT verbatim, and the order of ties depends on each server's hash tables."""
        may_tie = args[0].lower() == b"sort" and {b"by", b"alpha"} <= {arg.lower() for arg in args}
        return has_same_semantics(args, *self.server_kinds) and not (
            may_tie and self.server_kinds[0].name != RINGSIDE
        )


def _build_function_load(name: str, comment: str) -> Request:
    code = f"redis.register_function('{name}', function(_, ARGV){RUN_REQUESTS} end)"
    return build_request("FUNCTION", "LOAD", "REPLACE", f"#!lua name={name}\n-- {comment}\n{code}")


def _wrap_in_script(requests: Sequence[Request], function: str | None) -> Request:
    call = ("FCALL", function) if function else ("EVAL", RUN_REQUESTS)
    return build_request(*call, 0, *(arg for args in requests for arg in (b"%d" % len(args), *args)))


def generate_filler_keys(size_bytes: int, prefix: str = "filler") -> list[Request]:
    """Returns SET requests for about `size_bytes` of incompressible strings, which are fast to compare."""
    random, value_bytes = Random(prefix), 20_000
    key_count = size_bytes // value_bytes
    return [build_request("SET", f"{prefix}:{n}", random.randbytes(value_bytes)) for n in range(key_count)]
