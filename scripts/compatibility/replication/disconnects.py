"""Tests a primary and its replica when the connection between them is lost."""

from collections.abc import Iterator
from pathlib import Path

from ..persistence.dataset import diff_datasets
from ..persistence.server_instances import ServerKind, run_requests
from .link_proxy import LinkProxy
from .nodes import diff_replicas, expect_equal, start_node
from .workload import FLUSH_COMMANDS, Workload, generate_filler_keys

BACKLOG_BYTES = 4_000_000


def check_resyncs(workload: Workload, _: Path) -> Iterator[str]:
    workload, (source, destination) = workload.exclude_commands(FLUSH_COMMANDS), workload.server_kinds
    with (
        start_node(source, "--repl-backlog-size", str(BACKLOG_BYTES)) as primary,
        start_node(destination) as replica,
        LinkProxy(primary.port) as proxy,
    ):
        replica.start_replication(proxy.port)
        replica.wait_for_info(master_link_status="up")
        workload.run_case(primary, "lists", "linked")
        replica.wait_for_catch_up(primary)

        # Disconnect in the middle of a command.
        proxy.allow_bytes(0)
        run_requests(primary.client, *generate_filler_keys(BACKLOG_BYTES // 8, "short"))
        proxy.forward_bytes(1)
        proxy.disconnect()
        workload.run_case(primary, "sets", "cut")
        proxy.allow_bytes()
        yield from (f"after a short disconnection: {failure}" for failure in diff_replicas(primary, replica))
        yield from primary.expect_syncs(full=1, partial=1)

        dataset_before = replica.read_dataset()
        proxy.disconnect()
        primary.wait_for_info(connected_slaves=0)
        workload.run_case(primary, "lists", "cut")
        run_requests(primary.client, *generate_filler_keys(2 * BACKLOG_BYTES, "long"))
        proxy.forward_bytes(BACKLOG_BYTES)
        proxy.disconnect()
        replica.wait_for_info(master_sync_in_progress=0)
        yield from (
            f"after half a full sync: {failure}"
            for failure in diff_datasets(dataset_before, replica.read_dataset())
        )
        proxy.allow_bytes()
        yield from (f"after a long disconnection: {failure}" for failure in diff_replicas(primary, replica))
        yield from primary.expect_syncs(full=3, partial=1)


def check_write_guards(ringside: ServerKind, _: Path) -> Iterator[str]:
    with start_node(ringside) as primary, start_node(ringside) as replica, LinkProxy(primary.port) as proxy:
        replica.start_replication(proxy.port)
        primary.run_command("SET", "key", "linked")
        yield from expect_equal("WAIT", str(primary.client.call("WAIT", 1, 20_000)), ":1")
        error_code = replica.client.call("SET", "key", "mine").text.split()[0]
        yield from expect_equal("the reply to a write on the replica", error_code, b"READONLY")

        # Simulate a network partition: no data arrives, and the connection stays open.
        proxy.allow_bytes(0)
        primary.run_command("SET", "key", "delayed")
        yield from expect_equal("WAIT during a partition", str(primary.client.call("WAIT", 1, 100)), ":0")
        primary.run_command("CONFIG", "SET", "min-replicas-to-write", 1)
        proxy.disconnect()
        primary.wait_for_info(min_slaves_good_slaves=0)
        error_code = primary.client.call("SET", "key", "alone").text.split()[0]
        yield from expect_equal("the reply to a write with no replica", error_code, b"NOREPLICAS")

        proxy.allow_bytes()
        primary.wait_for_info(min_slaves_good_slaves=1)
        primary.run_command("SET", "key", "linked again")
        yield from diff_replicas(primary, replica)
