"""Runs a test case on both servers, and compares replies, keyspace notifications and the resulting data."""

from collections import Counter
from contextlib import ExitStack, closing
from dataclasses import dataclass, field

from ..persistence.dataset import READ_COMMANDS, find_used_databases
from ..resp import Connection, Reply, Request
from .connection_pair import ConnectionPair, MismatchError, Ports, compare_replies
from .reply_validators import ValidationContext, has_defined_result, needs_validator, validate_reply
from .sanitize import replace_timeout
from .test_cases import Step, TestCase

STEPS_BETWEEN_DATASET_CHECKS = 60
# Every class except `m`. Key-miss events depend on the number of lookups, which is internal to Redis.
EVENT_CLASSES = "KEAn"
# In Redis, these commands modify a key without triggering WATCH. See docs/differences.md.
COMMANDS_IGNORED_BY_WATCH = (
    b"xreadgroup",
    b"xack",
    b"xclaim",
    b"xautoclaim",
    b"xgroup",
    b"xsetid",
    b"pfdebug",
)


@dataclass
class Statistics:
    sent: Counter[bytes] = field(default_factory=Counter)
    succeeded: Counter[bytes] = field(default_factory=Counter)
    served_blocked_count: int = 0
    event_count: int = 0
    key_count: int = 0


class _BlockedClient:
    def __init__(self, client: ConnectionPair, request: Request, inspector: ConnectionPair) -> None:
        self._client, self._request, self._inspector = client, replace_timeout(request, 0), inspector
        self._ids = [reply.text for reply in client.call("CLIENT", "ID")]
        # Both requests arrive in one packet, so the second has run by the time that the reply to PING
        # arrives.
        client.send((b"PING",), self._request)
        client.read()

    def unblock_and_compare(self) -> bool:
        for server, client_id in zip(
            (self._inspector.redis, self._inspector.ringside), self._ids, strict=True
        ):
            server.call("CLIENT", "UNBLOCK", client_id)
        expected, actual = self._client.read()
        compare_replies(self._request, expected, actual)
        return bool(expected.items) or expected.kind == "$"


class CaseRunner:
    def __init__(self, ports: Ports, supported_commands: set[bytes], statistics: Statistics) -> None:
        self._ports, self._supported_commands, self._statistics = ports, supported_commands, statistics
        self.started_step_count = 0

    def run_case(self, test_case: TestCase) -> None:
        """Raises `MismatchError` at the first difference."""
        with ExitStack() as stack:

            def open_pair(protocol: int = test_case.protocol) -> ConnectionPair:
                pair = stack.enter_context(closing(ConnectionPair(self._ports)))
                pair.call("HELLO", protocol)
                return pair

            client, subscriber, inspector = open_pair(), open_pair(), open_pair(2)
            blocked_clients = []
            inspector.call_and_compare("FLUSHALL")
            inspector.ringside.call("CONFIG", "SET", "worker-threshold-us", test_case.worker_threshold_us)
            inspector.call_and_compare("CONFIG", "SET", "notify-keyspace-events", EVENT_CLASSES)
            subscriber.call_and_compare("PSUBSCRIBE", "*")
            for self.started_step_count, step in enumerate(test_case.steps, start=1):
                if step.is_blocking:
                    blocked_clients.append(_BlockedClient(open_pair(), step.requests[0], inspector))
                events_are_defined = step.is_blocking or self._run_step(client, step)
                if any(request[0].lower() in COMMANDS_IGNORED_BY_WATCH for request in step.requests):
                    client.call_and_compare("UNWATCH")
                self._compare_events(subscriber, step, events_are_defined)
                if self.started_step_count % STEPS_BETWEEN_DATASET_CHECKS == 0:
                    self._compare_datasets(inspector)
            for blocked_client in blocked_clients:
                self._statistics.served_blocked_count += blocked_client.unblock_and_compare()
            self._compare_datasets(inspector)

    def _run_step(self, client: ConnectionPair, step: Step) -> bool:
        """Runs `step`, and returns whether its keyspace notifications are defined."""
        if not has_defined_result(client.redis, step.requests[0]):
            return True
        events_are_defined = True
        for request, expected, actual in self._exchange_requests(client, step):
            full_name = b"|".join(request[:2]).lower()
            name = full_name if full_name in self._supported_commands else request[0].lower()
            self._statistics.sent[name] += 1
            self._statistics.succeeded[name] += not expected.is_error
            if needs_validator(request) and expected.text != b"QUEUED":
                validate_reply(context := ValidationContext(client, request, expected, actual))
                events_are_defined = context.events_are_defined
            else:
                compare_replies(request, expected, actual)
        return events_are_defined

    def _exchange_requests(self, client: ConnectionPair, step: Step) -> list[tuple[Request, Reply, Reply]]:
        """Returns each request with its two replies. Replies in a transaction are extracted from EXEC's."""
        requests = (
            step.get_wire_requests()
            if step.transaction_end
            else [replace_timeout(args, 1) for args in step.requests]
        )
        client.send(*requests)
        exchanges = [(request, *client.read()) for request in requests]
        if step.transaction_end != b"EXEC":
            return exchanges
        *queueing, (_, expected, actual) = exchanges
        queued = [request for request, reply, _ in queueing if reply.text == b"QUEUED"]
        if not (expected.kind == actual.kind == "*" and len(actual.items) == len(queued)):
            return exchanges
        for request, *replies in queueing:
            compare_replies(request, *replies)
        transaction_markers = [(request, Reply("*"), Reply("*")) for request in (requests[0], requests[-1])]
        return [*transaction_markers, *zip(queued, expected.items, actual.items, strict=True)]

    def _compare_events(self, subscriber: ConnectionPair, step: Step, are_defined: bool) -> None:
        subscriber.send((b"PING",))
        expected, actual = _read_messages(subscriber.redis), _read_messages(subscriber.ringside)
        self._statistics.event_count += len(expected.items)
        if are_defined and expected != actual:
            category = (
                step.requests[0][0].decode().upper() if len(step.requests) == 1 else "several commands'"
            )
            raise MismatchError(f"{category} events", f"the notifications differ: {step}", expected, actual)

    def _compare_datasets(self, inspector: ConnectionPair) -> None:
        try:
            for database in sorted(
                {*find_used_databases(inspector.redis), *find_used_databases(inspector.ringside)}
            ):
                inspector.call_and_compare("SELECT", database)
                for key in inspector.call_and_compare("KEYS", "*").get_texts():
                    self._compare_key(inspector, key)
        except MismatchError as error:
            error.category = f"data read by {error.category}"
            raise

    def _compare_key(self, inspector: ConnectionPair, key: bytes) -> None:
        self._statistics.key_count += 1
        inspector.call_and_compare("PEXPIRETIME", key)
        key_type = inspector.call_and_compare("TYPE", key).text
        if key_type == b"stream":
            inspector.call_and_compare("XINFO", "STREAM", key, "FULL", "COUNT", 0)
            return
        name, *arguments = READ_COMMANDS[key_type]
        value = inspector.call_and_compare(name, key, *arguments)
        if key_type == b"hash":
            fields = value.get_texts()[::2]
            inspector.call_and_compare("HPEXPIRETIME", key, "FIELDS", len(fields), *fields)


def _read_messages(subscriber: Connection) -> Reply:
    """Returns the channel and payload of each message received before the reply to PING."""
    messages = []
    while len((push := subscriber.read()).items) == 4:
        messages.append(Reply(push.kind, items=push.items[2:]))
    return Reply("*", items=tuple(messages))
