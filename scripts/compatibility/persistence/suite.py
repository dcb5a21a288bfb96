"""Transfers every data type between Ringside, Redis 7.4, Redis 8.8 and Valkey 9.1 by RDB, AOF and DUMP."""

import argparse
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from harness.programs import get_peer_tool, run_program

from ..checks import run_check
from ..differential.sanitize import replace_timeout
from ..differential.suite import SETTINGS
from ..differential.templates import FAMILIES
from ..differential.test_cases import CaseGenerator
from ..resp import Request, build_request
from ..servers import ServerLauncher
from .dataset import diff_datasets, iterate_keys, read_dataset
from .peers import (
    add_peer_arguments,
    create_peer_kind,
    find_generated_commands,
    get_peer_paths,
    has_same_semantics,
)
from .samples import generate_samples, modify_keys_before_expiry
from .server_instances import ServerKind, run_requests, send_requests, wait_for_info

AOF_SETTINGS = ("--appendonly", "yes", "--appendfsync", "no")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_peer_arguments(parser)
    add("--seed", type=int, default=1, help="default: %(default)s")
    add(
        "--episodes",
        dest="case_count",
        metavar="COUNT",
        type=int,
        default=2,
        help="random test cases per family (default: %(default)s)",
    )


@dataclass(frozen=True)
class Transfer:
    """Each `check_` method transfers data in one way. It takes an empty directory, and yields failures."""

    source: ServerKind
    destination: ServerKind
    checkers: tuple[Path, ...] = ()
    """The servers whose `-check-rdb` and `-check-aof` programs must accept the source's files."""

    def _generate_samples(self, prefix: str) -> list[Request]:
        # Valkey has its own format for hash field expiry, and does not read Redis's.
        return generate_samples(prefix, with_field_expiry=self.destination.name != "valkey")

    def _check_file(self, file_type: str, file: Path) -> None:
        for server in self.checkers:
            run_program(get_peer_tool(server, f"check-{file_type}"), file)

    def check_rdb(self, directory: Path) -> Iterator[str]:
        with self.source.start_in_directory(directory) as source:
            run_requests(source, *self._generate_samples(""), build_request("SAVE"))
            expected = read_dataset(source, with_consumer_times=True)
        self._check_file("rdb", directory / "dump.rdb")
        with self.destination.start_in_directory(directory) as destination:
            yield from diff_datasets(expected, read_dataset(destination, with_consumer_times=True))

    def check_aof(self, directory: Path, *settings: str) -> Iterator[str]:
        with self.source.start_in_directory(directory, *AOF_SETTINGS, *settings) as source:
            run_requests(source, *self._generate_samples("base:"), build_request("BGREWRITEAOF"))
            wait_for_info(source, "persistence", aof_rewrite_in_progress=0, aof_rewrite_scheduled=0)
            run_requests(source, *self._generate_samples("increment:"))
            modify_keys_before_expiry(source)
            expected = read_dataset(source, with_consumer_times=False)
        self._check_file("aof", directory / "appendonlydir" / "appendonly.aof.manifest")
        with self.destination.start_in_directory(directory, *AOF_SETTINGS) as destination:
            yield from diff_datasets(expected, read_dataset(destination, with_consumer_times=False))

    def check_aof_without_preamble(self, directory: Path) -> Iterator[str]:
        return self.check_aof(directory, "--aof-use-rdb-preamble", "no")

    def check_restore(self, directory: Path) -> Iterator[str]:
        (directory / "other").mkdir()
        with (
            self.source.start_in_directory(directory) as source,
            self.destination.start_in_directory(directory / "other") as destination,
        ):
            run_requests(source, *self._generate_samples(""))
            for database, key in iterate_keys(source):
                expire_at_ms = max(0, int(source.call("PEXPIRETIME", key).text))
                restore = build_request("RESTORE", key, expire_at_ms, source.call("DUMP", key).text, "ABSTTL")
                run_requests(destination, build_request("SELECT", database), restore)
            yield from diff_datasets(
                *(read_dataset(server, with_consumer_times=True) for server in (source, destination))
            )


def run_suite(launcher: ServerLauncher, args: argparse.Namespace) -> bool:
    ringside, paths = ServerKind("ringside", launcher.start_ringside), get_peer_paths(launcher, args)
    peers = [create_peer_kind(name, path) for name, path in paths.items()]
    passed = []
    for peer in peers:
        to_peer, from_peer = Transfer(ringside, peer, (paths[peer.name],)), Transfer(peer, ringside)
        checks = [
            check
            for transfer in (to_peer, from_peer)
            for check in (transfer.check_rdb, transfer.check_aof, transfer.check_restore)
        ]
        for check, transfer in zip(
            [*checks, from_peer.check_aof_without_preamble], [to_peer] * 3 + [from_peer] * 4, strict=True
        ):
            method = check.__name__.removeprefix("check_").replace("_", " ")
            title = f"{transfer.source.name} to {transfer.destination.name}, {method}"
            passed.append(run_check(title, check))
    for source, readers in [(ringside, (ringside, peers[0])), *((peer, (ringside,)) for peer in peers)]:
        title = f"{source.name} to {' and '.join(reader.name for reader in readers)}, AOFs of random requests"
        passed.append(run_check(title, partial(_check_random_aofs, source, readers, args)))
    return all(passed)


def _check_random_aofs(
    source: ServerKind, readers: tuple[ServerKind, ...], args: argparse.Namespace, root: Path
) -> Iterator[str]:
    """Each reader must load the dataset that Ringside had, or that a peer loads from its own AOF."""
    with readers[0].start_in_directory(root) as ringside:
        supported_commands = find_generated_commands(ringside)
    for family in FAMILIES:
        for case_number in range(1, args.case_count + 1):
            test_case = CaseGenerator(
                f"{args.seed} {family} {case_number}", family, list(FAMILIES), supported_commands
            ).generate_case()
            threshold = build_request("CONFIG", "SET", "worker-threshold-us", test_case.worker_threshold_us)
            source_directory = Path(tempfile.mkdtemp(dir=root))
            with source.start_in_directory(source_directory, *AOF_SETTINGS, *SETTINGS) as server:
                send_requests(server, [threshold])
                for step in test_case.steps:
                    requests = (replace_timeout(request_args, 1) for request_args in step.get_wire_requests())
                    send_requests(
                        server,
                        [
                            request_args
                            for request_args in requests
                            if has_same_semantics(request_args, source)
                        ],
                    )
                expected = read_dataset(server, with_consumer_times=False)
            if source is not readers[0]:
                with source.start_in_directory(source_directory, *AOF_SETTINGS) as server:
                    expected = read_dataset(server, with_consumer_times=False)
            for reader in readers:
                copy_directory = shutil.copytree(source_directory, f"{source_directory} for {reader.name}")
                origin = f"--seed {args.seed}, test case {case_number} of {family}, on {reader.name}"
                with reader.start_in_directory(Path(copy_directory), *AOF_SETTINGS) as server:
                    actual = read_dataset(server, with_consumer_times=False)
                yield from (f"{origin}: {difference}" for difference in diff_datasets(expected, actual))
