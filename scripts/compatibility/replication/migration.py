"""Tests the steps in docs/migration.md, from Redis to Ringside and back."""

from collections.abc import Iterator
from pathlib import Path

from harness.certificates import get_certificate
from harness.polling import wait_until
from harness.processes import LOOPBACK, find_free_port
from harness.programs import get_peer_tool, run_program

from ..persistence.dataset import diff_datasets
from ..persistence.samples import generate_samples
from ..persistence.server_instances import ServerKind, run_requests
from ..resp import build_request
from .nodes import diff_replicas, expect_equal, start_node
from .workload import Workload, generate_filler_keys


def check_failover(workload: Workload, _: Path) -> Iterator[str]:
    with start_node(workload.server_kinds[0]) as old, start_node(workload.server_kinds[1]) as new:
        new.start_replication(old.port)
        for stage, (primary, replica) in enumerate([(old, new), (new, old)]):
            replica.wait_for_catch_up(primary)
            primary.run_command("SELECT", 0)
            primary.run_command("SET", "online", stage)
            yield from expect_equal("WAIT", str(primary.client.call("WAIT", 1, 20_000)), ":1")
            workload.run_case(primary, "hashes", f"before {stage}")
            # The filler keys make the replica lag when FAILOVER starts.
            failover_request = build_request("FAILOVER", "TO", LOOPBACK, replica.port)
            run_requests(
                primary.client,
                *generate_filler_keys(2_000_000, str(stage)),
                build_request("SET", "last", stage),
                failover_request,
            )
            primary.wait_for_info(role="slave", master_failover_state="no-failover", master_link_status="up")
            yield from expect_equal(f"the role of {replica.name}", replica.get_info()["role"], "master")
            replica.run_command("SELECT", 0)
            yield from expect_equal("the last write", replica.client.call("GET", "last").text, b"%d" % stage)
            workload.run_case(replica, "zsets", f"after {stage}")
            yield from diff_replicas(replica, primary)
        yield from old.expect_syncs(full=1, partial=1)
        yield from new.expect_syncs(full=0, partial=1)


def check_authentication(
    source: ServerKind, destination: ServerKind, over_tls: bool, _: Path
) -> Iterator[str]:
    """Authenticates as a replication-only user if `over_tls`, and otherwise as the default user."""
    tls_port = find_free_port()
    tls = (*get_certificate().server_settings, "--tls-replication", "yes") if over_tls else ()
    with (
        start_node(source, *tls, *("--tls-port", str(tls_port)) * over_tls) as primary,
        start_node(
            destination, *tls, *("--masteruser", "copier") * over_tls, "--masterauth", "wrong"
        ) as replica,
    ):
        run_requests(primary.client, *generate_filler_keys(2_000_000))
        primary.run_command("ACL", "SETUSER", "copier", "on", ">secret", "+psync", "+replconf", "+ping")
        primary.run_command("CONFIG", "SET", "requirepass", "other" if over_tls else "secret")
        replica.start_replication(tls_port if over_tls else primary.port)
        wait_until(
            lambda: primary.client.call("ACL", "LOG").items,
            lambda: "timed out waiting for the replica to attempt AUTH",
        )
        yield from expect_equal(
            "master_link_status with a wrong password", replica.get_info()["master_link_status"], "down"
        )
        replica.run_command("CONFIG", "SET", "masterauth", "secret")
        replica.wait_for_catch_up(primary)
        run_requests(primary.client, *generate_filler_keys(2_000_000, "streamed"))
        yield from diff_replicas(primary, replica)
        yield from primary.expect_syncs(full=1, partial=0)


def check_unknown_command(latest_redis: ServerKind, ringside: ServerKind, _: Path) -> Iterator[str]:
    with start_node(latest_redis) as primary, start_node(ringside) as replica:
        replica.start_replication(primary.port)
        primary.run_command("SET", "key", "before")
        replica.wait_for_catch_up(primary)
        run_requests(
            primary.client, build_request("ARSET", "array", 0, "item"), build_request("SET", "key", "after")
        )
        replica.wait_for_info(replication_stopped=1, master_link_status="down")
        if "arset" not in (cause := replica.get_info()["master_link_error"]).lower():
            yield f"master_link_error does not name ARSET: {cause}"
        primary.wait_for_info(connected_slaves=0)
        yield from expect_equal(
            "the key that was written after ARSET", replica.client.call("GET", "key").text, b"before"
        )


def check_rdb_download(
    ringside: ServerKind, redis: ServerKind, redis_path: Path, directory: Path
) -> Iterator[str]:
    with start_node(ringside) as source:
        run_requests(source.client, *generate_samples("", with_field_expiry=True))
        source.run_command(
            "FUNCTION", "LOAD", "#!lua name=one\nredis.register_function('one', function() end)"
        )
        run_program(get_peer_tool(redis_path, "cli"), "-p", str(source.port), "--rdb", directory / "dump.rdb")
        run_program(get_peer_tool(redis_path, "check-rdb"), directory / "dump.rdb")
        with start_node(redis, "--dir", str(directory)) as reader:
            yield from diff_datasets(source.read_dataset(), reader.read_dataset())
