"""Starts servers on the loopback address, and stops them when the script exits."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress

from .programs import ScriptError

LOOPBACK = "127.0.0.1"
TIMEOUT_SECONDS = 10
ANY_PORT = (0,)


def run_script(name: str, action: Callable[[], None]) -> None:
    # Handle SIGTERM like SIGINT, so that the context managers stop the servers.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        action()
    except (ScriptError, OSError) as error:
        sys.exit(f"{name}: {error}")
    except KeyboardInterrupt:
        sys.exit(f"{name}: interrupted")


def find_free_port(candidates: Iterable[int] = ANY_PORT) -> int:
    for port in candidates:
        with suppress(OSError), socket.create_server((LOOPBACK, port)) as listener:
            return int(listener.getsockname()[1])
    raise ScriptError(f"no port in {candidates} is free")


def send_command(port: int, command: str) -> str:
    """Sends `command`, split into arguments at spaces, and returns the first line of the reply."""
    args = command.split(" ")
    request = f"*{len(args)}\r\n" + "".join(f"${len(arg)}\r\n{arg}\r\n" for arg in args)
    with socket.create_connection((LOOPBACK, port), TIMEOUT_SECONDS) as connection:
        connection.sendall(request.encode())
        with connection.makefile() as replies:
            return replies.readline().strip()


@contextmanager
def run_server_process(name: str, command: Sequence[str], port: int) -> Iterator[int]:
    """Runs a server in an empty directory, and yields its process ID once it replies to PING.

    If the block fails and the server has exited, the raised error includes the server's log.
    """
    with (
        tempfile.TemporaryDirectory() as directory,
        tempfile.TemporaryFile("w+", errors="replace") as log,
        subprocess.Popen(
            command,
            cwd=directory,
            env=os.environ | {"LC_ALL": "C"},  # In Redis, SORT ALPHA depends on the locale.
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
        ) as process,
    ):
        try:
            if not _wait_for_startup(port, process):
                raise ScriptError(f"{name} did not start")
            yield process.pid
        except (ScriptError, OSError) as error:
            # An exiting process closes its sockets shortly before its exit status is available.
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.2)
            if process.returncode is None:
                raise
            log.seek(0)
            raise ScriptError(f"{error}\n{name} exited with {process.returncode}:\n{log.read()}") from error
        finally:
            process.kill()


def _wait_for_startup(port: int, process: subprocess.Popen[bytes]) -> bool:
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        try:
            return bool(send_command(port, "PING"))
        except ConnectionRefusedError:
            time.sleep(0.01)
    return False
