"""Starts Ringside and the reference Redis. Each is built or installed on first use."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path

from harness import programs
from harness.processes import LOOPBACK, find_free_port, run_server_process

REFERENCE_VERSION = "7.4"


@dataclass
class ServerLauncher:
    """`start_ringside` and `start_redis` start a new process with extra `settings`, and yield its port."""

    ringside_path: Path | None
    redis_path: Path | None
    ringside_settings: list[str]

    def start_ringside(
        self, *settings: str, config: Path | None = None, port: int = 0
    ) -> AbstractContextManager[int]:
        flags = ["--server-cpulist", "none", *self.ringside_settings, *settings]
        return start_server("ringside", self.get_ringside_path(), *flags, config=config, port=port)

    def get_ringside_path(self) -> Path:
        self.ringside_path = self.ringside_path or programs.build_binary("ringside", "dev")
        return self.ringside_path

    def start_redis(self, *settings: str) -> AbstractContextManager[int]:
        return start_server("redis", self.get_redis_path(), *settings)

    def get_redis_path(self) -> Path:
        self.redis_path = self.redis_path or programs.install_peer("redis", REFERENCE_VERSION)
        return self.redis_path


@contextmanager
def start_server(
    name: str, executable: Path, *settings: str, config: Path | None = None, port: int = 0
) -> Iterator[int]:
    port = port or find_free_port()
    command = [str(executable.resolve()), *([str(config)] if config else [])]
    command += ["--bind", LOOPBACK, "--port", str(port), "--save", "", *settings]
    with run_server_process(name, command, port):
        yield port
