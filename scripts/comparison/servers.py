"""Starts and stops servers, and reads their CPU time and memory usage from /proc."""

import os
import socket
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from harness.certificates import get_certificate
from harness.info import parse_info
from harness.polling import poll_until
from harness.processes import LOOPBACK, TIMEOUT_SECONDS, find_free_port, run_server_process, send_command
from harness.programs import ScriptError

PEER_VERSIONS = {"redis": "8.8.0", "valkey": "9.1.0"}
RINGSIDE = "ringside"
FLOOR = "floor"
CACHE_MODE = "cache mode"
"""A second Ringside process without persistence, beside servers that have the AOF on."""
PEERS = tuple(PEER_VERSIONS)
ALL_SERVERS = (RINGSIDE, *PEERS, FLOOR)

PORTS = range(7100, 7200)
UNIX_SOCKET = "server.sock"
OPERATION_TIMEOUT_SECONDS = 120
SNAPSHOT_POLL_SECONDS = 0.02


@dataclass(frozen=True)
class CpuAssignment:
    server: int
    generator: int
    spare: int | None = None

    @property
    def io_thread(self) -> int:
        return self.generator if self.spare is None else self.spare


@dataclass(frozen=True)
class LaunchOptions:
    """Options for starting the servers."""

    uses_epoll: bool = False
    """Applies only to Ringside. The peers always use epoll."""
    uses_io_thread: bool = False
    """Starts one I/O thread in addition to the main thread."""
    uses_tls: bool = False
    """Opens a TLS port for the load generator."""
    disable_persistence: bool = True
    """Passes `--save ""`, which for Ringside also turns off the AOF unless `settings` turn it on."""
    settings: tuple[str, ...] = ()
    """Additional command-line arguments, which override the defaults."""


DEFAULT_LAUNCH_OPTIONS = LaunchOptions()


@dataclass(frozen=True)
class Server:
    name: str
    port: int
    pid: int
    tls_port: int | None = None

    @property
    def unix_socket(self) -> Path:
        return Path(f"/proc/{self.pid}/cwd") / UNIX_SOCKET

    def read_cpu_seconds(self) -> float:
        """Sums user and kernel time over all threads. It reads `schedstat`, because `stat` has 10 ms
        resolution.
        """
        threads = Path(f"/proc/{self.pid}/task").glob("*/schedstat")
        return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9

    def read_core_cpu_seconds(self) -> float:
        """Returns the CPU time of the main thread, which executes the commands."""
        return int(Path(f"/proc/{self.pid}/schedstat").read_text().split()[0]) / 1e9

    def read_resident_bytes(self) -> int:
        """Reads `smaps_rollup`, which is exact. The value in `status` is an estimate."""
        return read_rollup_bytes(self.pid, "Rss")

    def send_command(self, command: str) -> str:
        return send_command(self.port, command)

    def expect_reply(self, command: str, expected: str) -> None:
        if (reply := self.send_command(command)) != expected:
            raise ScriptError(f"{self.name} replied {reply} to {command}, expected {expected}")

    def get_info(self, section: str) -> dict[str, str]:
        with socket.create_connection((LOOPBACK, self.port), TIMEOUT_SECONDS) as connection:
            connection.sendall(f"INFO {section}\r\n".encode())
            with connection.makefile("rb") as replies:
                return parse_info(replies.read(int(replies.readline()[1:])))

    def poll_while_set(self, field: str) -> Iterator[None]:
        """Yields repeatedly until `field` of `INFO persistence` is 0."""
        return poll_until(
            lambda: self.get_info("persistence")[field] == "0",
            lambda: f"timed out waiting for {field}:0 in the INFO of {self.name}",
            OPERATION_TIMEOUT_SECONDS,
        )

    def wait_for_snapshots(self) -> None:
        """Waits for an RDB save or an AOF rewrite, which would slow another server's run."""
        for field in ("rdb_bgsave_in_progress", "aof_rewrite_scheduled", "aof_rewrite_in_progress"):
            for _ in self.poll_while_set(field):
                time.sleep(SNAPSHOT_POLL_SECONDS)


def read_rollup_bytes(pid: int, field: str) -> int:
    return int(Path(f"/proc/{pid}/smaps_rollup").read_text().split(f"\n{field}:")[1].split()[0]) * 1024


def assign_cpus() -> CpuAssignment:
    """Assigns the first CPUs in this process's affinity mask."""
    allowed_cpus = sorted(os.sched_getaffinity(0))
    if len(allowed_cpus) < 2:
        raise ScriptError("two CPUs are required: one for the servers and one for the load generator")
    return CpuAssignment(*allowed_cpus[:3])


@contextmanager
def start_servers(
    executables: dict[str, Path], cpus: CpuAssignment, launch_options: LaunchOptions = DEFAULT_LAUNCH_OPTIONS
) -> Iterator[list[Server]]:
    """Starts a new process for each of `executables`."""
    with ExitStack() as stack:
        yield [
            stack.enter_context(start_server(name, path, cpus, launch_options))
            for name, path in executables.items()
        ]


@contextmanager
def start_server(
    name: str, executable: Path, cpus: CpuAssignment, launch_options: LaunchOptions
) -> Iterator[Server]:
    port = find_free_port(PORTS)
    command, tls_port = _build_command_line(name, executable, port, cpus, launch_options), None
    if launch_options.uses_tls and name != FLOOR:
        tls_port = find_free_port(range(port + 1, PORTS.stop))
        command += ["--tls-port", str(tls_port), *get_certificate().server_settings]
    command += launch_options.settings if name != FLOOR else ()
    with run_server_process(name, command, port) as pid:
        if launch_options.uses_io_thread and name in PEERS:
            _pin_io_threads(pid, cpus.io_thread)
        yield Server(name, port, pid, tls_port)


def _pin_io_threads(pid: int, cpu: int) -> None:
    """Pins a peer's I/O threads to `cpu`. Its `server-cpulist` would give all threads the same CPUs."""
    for thread in Path(f"/proc/{pid}/task").iterdir():
        if (thread / "comm").read_text().startswith("io_thd"):
            os.sched_setaffinity(int(thread.name), {cpu})


def _build_command_line(
    name: str, executable: Path, port: int, cpus: CpuAssignment, launch_options: LaunchOptions
) -> list[str]:
    pinned_command = ["taskset", "-c", str(cpus.server), str(executable)]
    if name == FLOOR:
        return [*pinned_command, "floor", "--port", str(port)]
    settings = ["--bind", LOOPBACK, "--port", str(port), "--unixsocket", UNIX_SOCKET]
    settings += ["--save", ""] if launch_options.disable_persistence else []
    settings += ["--io-threads", "2" if launch_options.uses_io_thread else "1"]
    if name == RINGSIDE:
        serving_cpus = (
            f"{cpus.server},{cpus.io_thread}" if launch_options.uses_io_thread else str(cpus.server)
        )
        affinity_flags = ["--server-cpulist", serving_cpus, "--bio-cpulist", str(cpus.generator)]
        return [
            str(executable),
            *settings,
            *affinity_flags,
            *(["--io-backend", "epoll"] if launch_options.uses_epoll else []),
        ]
    if launch_options.uses_io_thread and name == "valkey":
        # Otherwise Valkey moves I/O back to the main thread under light load.
        settings += ["--io-threads-always-active", "yes"]
    # As for Ringside, background work runs on the load generator's CPU.
    for task_name in ("bio", "bgsave", "aof-rewrite"):
        settings += [f"--{task_name}-cpulist", str(cpus.generator)]
    return [*pinned_command, *settings, "--appendonly", "no"]
