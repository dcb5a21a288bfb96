"""Controls the servers of a replication check, and compares replicas with their primary."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any

from harness.info import has_reached_offset
from harness.polling import wait_until
from harness.processes import LOOPBACK
from harness.programs import ScriptError

from ..persistence.dataset import Dataset, diff_datasets, read_dataset
from ..persistence.server_instances import ServerKind, get_info, run_requests, wait_for_info
from ..resp import Connection, build_request


@dataclass(frozen=True)
class Node:
    name: str
    port: int
    client: Connection

    def run_command(self, *args: str | bytes | int) -> None:
        run_requests(self.client, build_request(*args))

    def get_info(self, section: str = "replication") -> dict[str, str]:
        return get_info(self.client, section)

    def start_replication(self, port: int) -> None:
        self.run_command("REPLICAOF", LOOPBACK, port)

    def wait_for_info(self, section: str = "replication", **fields: object) -> None:
        wait_for_info(self.client, section, **fields)

    def wait_for_catch_up(self, primary: "Node") -> None:
        target_offset = int(primary.get_info()["master_repl_offset"])

        def has_caught_up() -> bool:
            info = self.get_info()
            if info.get("replication_stopped") == "1":
                raise ScriptError(
                    f"{self.name} stopped replicating {primary.name}: {info['master_link_error']}"
                )
            return (
                has_reached_offset(info, target_offset)
                and info["master_replid"] == primary.get_info()["master_replid"]
            )

        wait_until(
            has_caught_up,
            lambda: f"timed out waiting for {self.name} to reach offset {target_offset}: {self.get_info()}",
        )

    def read_dataset(self) -> Dataset:
        """Includes the function libraries, as keys of database -1."""
        libraries = (
            dict(library_entry.get_pairs())
            for library_entry in self.client.call("FUNCTION", "LIST", "WITHCODE").items
        )
        fields = ({name.text: value.text for name, value in library.items()} for library in libraries)
        code: Dataset = {
            (-1, library_entry[b"library_name"]): (library_entry[b"library_code"],)
            for library_entry in fields
        }
        return code | read_dataset(self.client, with_consumer_times=False)

    def expect_syncs(self, full: int, partial: int) -> Iterator[str]:
        """Checks the number of syncs served. An extra full sync could hide an error in the stream."""
        stats = self.get_info("stats")
        served = int(stats["sync_full"]), int(stats["sync_partial_ok"])
        yield from expect_equal(f"the count of {self.name}'s full and partial syncs", served, (full, partial))


@contextmanager
def start_node(
    server_kind: ServerKind, *settings: str, connection_class: type[Connection] = Connection, **options: Any
) -> Iterator[Node]:
    with server_kind.start(*settings, **options) as port, closing(connection_class(port)) as client:
        node = Node(server_kind.name, port, client)
        node.wait_for_info("persistence", loading=0)
        yield node


def expect_equal(description: str, actual: object, expected: object) -> Iterator[str]:
    if actual != expected:
        yield f"{description}: expected {expected}, got {actual}"


def diff_replicas(primary: Node, *replicas: Node, control_replica: Node | None = None) -> Iterator[str]:
    """Waits for `replicas`, and yields their differences from `primary`.

    A key may match `control_replica` instead of `primary`.
    """
    primary_dataset, control_dataset = primary.read_dataset(), None
    for replica in replicas:
        replica.wait_for_catch_up(primary)
        actual, expected = replica.read_dataset(), primary_dataset
        if control_replica and actual != primary_dataset:
            control_replica.wait_for_catch_up(primary)
            control_dataset = control_dataset or control_replica.read_dataset()
            expected = primary_dataset | {
                key: value for key, value in control_dataset.items() if actual.get(key) == value
            }
            expected = {
                key: value for key, value in expected.items() if key in actual or key in control_dataset
            }
        yield from (f"on {replica.name}, {failure}" for failure in diff_datasets(expected, actual))
