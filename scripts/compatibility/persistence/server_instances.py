"""Starts Ringside, Redis or Valkey on a given data directory, and sends pipelined requests."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from harness.info import parse_info
from harness.polling import wait_until
from harness.programs import ScriptError

from ..resp import Connection, Reply, Request, format_request

PIPELINE_DEPTH = 200


@dataclass(frozen=True)
class ServerKind:
    name: str
    start: Callable[..., AbstractContextManager[int]]

    @contextmanager
    def start_in_directory(self, directory: Path, *settings: str) -> Iterator[Connection]:
        """Yields a connection once the data is loaded. The server is then killed without saving."""
        with self.start("--dir", str(directory), *settings) as port, closing(Connection(port)) as server:
            wait_for_info(server, "persistence", loading=0)
            yield server
            # Only Ringside reads its journal, so the writes must reach the AOF first.
            if get_info(server, "persistence").get("aof_journal_enabled") == "1":
                server.call("WAITAOF", 1, 0, 0)


def get_info(server: Connection, section: str) -> dict[str, str]:
    return parse_info(server.call("INFO", section).text)


def wait_for_info(server: Connection, section: str, **fields: object) -> None:
    expected = {name: str(value) for name, value in fields.items()}
    wait_until(
        lambda: expected.items() <= get_info(server, section).items(),
        lambda: f"timed out waiting for {expected} in INFO: {get_info(server, section)}",
    )


def send_requests(server: Connection, requests: Sequence[Request]) -> list[Reply]:
    replies = []
    for start in range(0, len(requests), PIPELINE_DEPTH):
        server.send(*requests[start : start + PIPELINE_DEPTH])
        replies += [server.read() for _ in requests[start : start + PIPELINE_DEPTH]]
    return replies


def run_requests(server: Connection, *requests: Request) -> None:
    for args, reply in zip(requests, send_requests(server, requests), strict=True):
        if reply.is_error:
            raise ScriptError(f"{format_request(args)} returned {reply}")
