"""Replicates random writes along a chain of servers, during and after each full sync.

Redis and Valkey do not replicate a few changes, such as the creation of a consumer that claimed nothing. Such
a primary therefore also gets a control replica of its own kind, which shows what its stream contains.
"""

import re
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import pairwise
from pathlib import Path

from comparison.servers import RINGSIDE
from harness.polling import wait_until

from ..differential.templates import FAMILIES
from ..persistence.samples import generate_samples, modify_keys_before_expiry
from ..persistence.server_instances import run_requests
from .link_proxy import LinkProxy
from .nodes import Node, diff_replicas, expect_equal, start_node
from .workload import FIELD_EXPIRY_COMMANDS, FLUSH_COMMANDS, Workload, generate_filler_keys

# Larger than the socket buffers, so that the primary is still sending its snapshot while the proxy is paused.
FILLER_BYTES = 12_000_000
# The generated test cases add larger collections.
SIZES = (1, 5, 129, 600)


def check_chain(workload: Workload, _: Path) -> Iterator[str]:
    # Valkey has its own format for hash field expiry, and does not read Redis's.
    with_field_expiry = all(server_kind.name != "valkey" for server_kind in workload.server_kinds[1:])
    if not with_field_expiry:
        workload = workload.exclude_commands(FIELD_EXPIRY_COMMANDS)
    with ExitStack() as stack:
        nodes = [stack.enter_context(start_node(server_kind)) for server_kind in workload.server_kinds]
        head, head_kind = nodes[0], workload.server_kinds[0]
        control_replica = None if head_kind.name == RINGSIDE else stack.enter_context(start_node(head_kind))
        run_requests(
            head.client,
            *generate_samples("before:", with_field_expiry, SIZES),
            *generate_filler_keys(FILLER_BYTES),
        )
        # A flush would hide an error in the full sync.
        workload_without_flushes = workload.exclude_commands(FLUSH_COMMANDS)
        for family in FAMILIES:
            workload_without_flushes.run_case(head, family, "before")
        if control_replica:
            control_replica.start_replication(head.port)
            control_replica.wait_for_catch_up(head)
        for link_index, (primary, replica) in enumerate(pairwise(nodes)):
            proxy = stack.enter_context(LinkProxy(primary.port))
            proxy.allow_bytes(0)
            replica.run_command("SET", "stale key", "must be deleted")
            replica.start_replication(proxy.port)
            for family in FAMILIES:
                proxy.forward_bytes(FILLER_BYTES // len(FAMILIES))
                workload_without_flushes.run_case(head, family, f"during {link_index}")
            yield from expect_equal(
                "master_link_status while the proxy is paused",
                replica.get_info()["master_link_status"],
                "down",
            )
            proxy.allow_bytes()
            replica.wait_for_catch_up(head)
        yield from (
            f"after the full sync: {failure}"
            for failure in diff_replicas(*nodes, control_replica=control_replica)
        )
        yield from _check_stream(workload, nodes, control_replica, with_field_expiry)
        for primary, replica in pairwise(nodes):
            yield from primary.expect_syncs(full=2 if control_replica and primary is head else 1, partial=0)
            if replica.get_info("stats").get("unexpected_error_replies", "0") != "0":
                stats = replica.get_info("commandstats").items()
                failed = [
                    name for name, counts in stats if re.search(r"(failed|rejected)_calls=[^0]", counts)
                ]
                yield f"commands from the primary failed on {replica.name}: {' '.join(failed)}"


def _check_stream(
    workload: Workload, nodes: list[Node], control_replica: Node | None, with_field_expiry: bool
) -> Iterator[str]:
    head, tail = nodes[0], nodes[-1]
    for family in FAMILIES:
        head.run_command("FLUSHALL")
        workload.run_case(head, family, "after")
        yield from (
            f"after a test case of {family}: {failure}"
            for failure in diff_replicas(*nodes, control_replica=control_replica)
        )
    head.run_command("FLUSHALL")
    run_requests(head.client, *generate_samples("after:", with_field_expiry, SIZES))
    if with_field_expiry:
        modify_keys_before_expiry(head.client)
    yield from (
        f"after the samples: {failure}" for failure in diff_replicas(*nodes, control_replica=control_replica)
    )
    # A replica hides an expired key, but deletes it only when its primary propagates the deletion.
    head.run_command("SELECT", 0)
    tail.run_command("SELECT", 0)
    wait_until(
        lambda: head.client.call("DBSIZE") == tail.client.call("DBSIZE"),
        lambda: f"{tail.name} still counts keys that have expired",
    )
