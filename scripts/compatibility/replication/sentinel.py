"""Tests failover by three Redis Sentinels when the primary is killed under load."""

import subprocess
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from pathlib import Path

from harness.polling import WAIT_TIMEOUT_SECONDS, wait_until
from harness.processes import LOOPBACK, find_free_port, run_server_process
from harness.programs import get_peer_tool

from ..packages import REDIS_PY, install_python_packages
from ..persistence.server_instances import ServerKind
from ..resp import Connection, Reply
from .nodes import Node, diff_replicas, expect_equal, start_node

SERVICE = "main"
WRITER_KEYS = ("plain", "waited")
WRITES_PER_STAGE = 2000


class ReconnectingConnection(Connection):
    """Reconnects on an error, because Sentinel disconnects the clients of a server whose role it changes."""

    def __init__(self, port: int) -> None:
        super().__init__(port)
        self._port = port

    def call(self, *args: str | bytes | int) -> Reply:
        try:
            return super().call(*args)
        except ConnectionError:
            self.close()
            super().__init__(self._port)
            return super().call(*args)


def check_sentinel_failover(ringside: ServerKind, redis_path: Path, directory: Path) -> Iterator[str]:
    def start_member(name: str, port: int = 0) -> AbstractContextManager[Node]:
        data_directory = directory / name
        data_directory.mkdir(exist_ok=True)
        (config := data_directory / "ringside.conf").touch()
        return start_node(
            ringside,
            "--dir",
            str(data_directory),
            "--appendonly",
            "yes",
            connection_class=ReconnectingConnection,
            config=config,
            port=port,
        )

    client_command: list[str | Path] = [
        *install_python_packages(REDIS_PY),
        Path(__file__).with_name("sentinel_client.py"),
    ]
    with ExitStack() as stack, ExitStack() as old_primary_stack:
        old = old_primary_stack.enter_context(start_member("old"))
        replicas = [stack.enter_context(start_member(name)) for name in ("a", "b")]
        for replica in replicas:
            replica.start_replication(old.port)
            replica.wait_for_catch_up(old)
        sentinels = [stack.enter_context(_start_sentinel(redis_path, directory, old.port)) for _ in range(3)]
        for sentinel in sentinels:
            _wait_for_primary_state(sentinel, {"num-slaves": 2, "num-other-sentinels": 2})
        client_command += [SERVICE, *(str(sentinel.port) for sentinel in sentinels)]
        client = stack.enter_context(
            subprocess.Popen(client_command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        )
        stack.callback(client.kill)
        _wait_for_writes(old)

        old_primary_stack.close()
        wait_until(
            lambda: _get_primary_state(sentinels[0])["port"] != str(old.port),
            lambda: "no replica was promoted",
        )
        other, new = sorted(
            replicas, key=lambda node: str(node.port) == _get_primary_state(sentinels[0])["port"]
        )
        _wait_for_writes(new)
        old = stack.enter_context(start_member("old", old.port))
        for replica in (other, old):
            replica.wait_for_info(master_port=new.port, master_link_status="up")
        _wait_for_writes(new)

        print(client.communicate(timeout=WAIT_TIMEOUT_SECONDS)[0], end="")
        yield from expect_equal("the client's exit status", client.returncode, 0)
        yield from diff_replicas(new, other, old)
        if f"replicaof {LOOPBACK} {new.port}" not in (directory / "old" / "ringside.conf").read_text():
            yield "the old primary's config file has no replicaof line for the new primary"


@contextmanager
def _start_sentinel(redis_path: Path, directory: Path, primary_port: int) -> Iterator[Node]:
    port = find_free_port()
    config = directory / f"sentinel-{port}.conf"
    config.write_text(
        f"bind {LOOPBACK}\nport {port}\n"
        f"sentinel monitor {SERVICE} {LOOPBACK} {primary_port} 2\n"
        f"sentinel down-after-milliseconds {SERVICE} 2000\n"
        f"sentinel failover-timeout {SERVICE} 6000\n"
    )
    command = [str(get_peer_tool(redis_path.resolve(), "sentinel")), str(config)]
    with run_server_process("sentinel", command, port), closing(Connection(port)) as client:
        yield Node("sentinel", port, client)


def _get_primary_state(sentinel: Node) -> dict[str, str]:
    fields = sentinel.client.call("SENTINEL", "MASTER", SERVICE).get_pairs()
    return {name.text.decode(): value.text.decode() for name, value in fields}


def _wait_for_primary_state(sentinel: Node, expected: dict[str, int]) -> None:
    wait_until(
        lambda: all(_get_primary_state(sentinel)[name] == str(count) for name, count in expected.items()),
        lambda: f"timed out waiting for {expected} on a Sentinel: {_get_primary_state(sentinel)}",
    )


def _wait_for_writes(primary: Node) -> None:
    def read_counts() -> list[int]:
        return [int(primary.client.call("SCARD", key).text) for key in WRITER_KEYS]

    before = read_counts()
    wait_until(
        lambda: all(
            current >= previous + WRITES_PER_STAGE
            for current, previous in zip(read_counts(), before, strict=True)
        ),
        lambda: f"the client's writes do not reach the primary: from {before} to {read_counts()}",
    )
