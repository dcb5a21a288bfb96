"""Tests the modes of a peer's redis-cli, and the default tests of its redis-benchmark."""

import re
import subprocess
from collections.abc import Iterator
from pathlib import Path

from harness.processes import LOOPBACK
from harness.programs import get_peer_tool

from ..servers import ServerLauncher

TIMEOUT_SECONDS = 60
DATA = "".join(f"SET key:{n} {'x' * n}\r\n" for n in range(1, 1000)) + "RPUSH list a b c\r\n"

MODES = {
    "--pipe": r"errors: 0, replies: 1000",
    "--bigkeys": r"(?s)list found \S*list\S* has 3 items.*999 strings with 499500 bytes",
    "--memkeys": r"Biggest string found \S*key:9\d\d\S* has \d+ bytes",
    "--scan --pattern key:*00": r"\A(key:\d00\n){9}\Z",
    "--latency -i 0.2": r"\A\d+ \d+ [\d.]+ [1-9]\d*\n",
}
"""Maps each mode to a regular expression for its output. The first mode loads the data."""

STAT_LINE = r"1000 +[\d.]+[KM] +\d +0 +\d+ \(\+\d+\) +\d+"


def check_command_line_tools(launcher: ServerLauncher, peer: Path, _: Path) -> Iterator[str]:
    with launcher.start_ringside() as port:
        cli, benchmark = (
            [str(get_peer_tool(peer, tool)), "-h", LOOPBACK, "-p", str(port)] for tool in ("cli", "benchmark")
        )
        for mode, expected in MODES.items():
            yield from _check_output([*cli, *mode.split()], expected)
        # --stat runs until it is killed, and buffers its output on a pipe.
        yield from _check_output(["timeout", "1", "stdbuf", "-oL", *cli, "--stat"], STAT_LINE)
        yield from _check_output(
            [*benchmark, "-n", "500", "--csv"], r'(?s)"PING_INLINE".*"LRANGE_600.*"XADD"'
        )


def _check_output(command: list[str], pattern: str) -> Iterator[str]:
    result = subprocess.run(
        command, input=DATA, capture_output=True, text=True, timeout=TIMEOUT_SECONDS, check=False
    )
    if result.stderr or not re.search(pattern, result.stdout):
        yield f"{' '.join(command)} printed:\n{result.stdout[-600:]}{result.stderr[-600:]}"
