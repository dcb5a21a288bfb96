"""A RESP client with a lossless decoder: two replies are equal only if their bytes are equal."""

import re
import socket
from collections.abc import Iterable
from typing import NamedTuple

from harness.processes import LOOPBACK

TIMEOUT_SECONDS = 30
MAX_DISPLAYED_BYTES = 160
MAX_DISPLAYED_ITEMS = 24

Request = tuple[bytes, ...]


class Reply(NamedTuple):
    kind: str
    """RESP's type byte. The two nulls of RESP2 are `$-1` and `*-1`."""
    text: bytes = b""
    items: "tuple[Reply, ...]" = ()

    @property
    def is_error(self) -> bool:
        return self.kind == "-"

    def with_items(self, items: "Iterable[Reply]") -> "Reply":
        return Reply(self.kind, self.text, tuple(items))

    def get_pairs(self) -> "list[tuple[Reply, Reply]]":
        """Returns the entries of a map, or of an array of flat or nested pairs."""
        if self.items and self.items[0].items:
            return [(item.items[0], item.items[-1]) for item in self.items]
        return list(zip(self.items[::2], self.items[1::2], strict=False))

    def get_texts(self) -> list[bytes]:
        return [item.text for item in self.items]

    def __str__(self) -> str:
        if self.kind in "*%~>":
            return f"{self.kind}{len(self.items)}[{_join_abbreviated([str(item) for item in self.items])}]"
        return self.kind + (
            quote_argument(self.text) if self.kind in "$=" else self.text.decode(errors="replace")
        )


def build_request(*args: str | bytes | int) -> Request:
    return tuple(arg if isinstance(arg, bytes) else str(arg).encode() for arg in args)


def format_request(args: Request) -> str:
    """Formats `args` in redis-cli syntax. Long requests are abbreviated."""
    return _join_abbreviated([quote_argument(arg) for arg in args])


def quote_argument(arg: bytes) -> str:
    if len(arg) > MAX_DISPLAYED_BYTES:
        return f"{quote_argument(arg[:16])}…({len(arg)} bytes)"
    if re.fullmatch(rb"[!#-&(-\[\]-~]+", arg):
        return arg.decode()
    return '"' + "".join(chr(b) if 32 <= b < 127 and b not in b'"\\' else f"\\x{b:02x}" for b in arg) + '"'


def _join_abbreviated(items: list[str]) -> str:
    if len(items) > MAX_DISPLAYED_ITEMS:
        items = [
            *items[: MAX_DISPLAYED_ITEMS - 4],
            f"…({len(items) - MAX_DISPLAYED_ITEMS} more)",
            *items[-4:],
        ]
    return " ".join(items)


class Connection:
    def __init__(self, port: int) -> None:
        self._socket = socket.create_connection((LOOPBACK, port), TIMEOUT_SECONDS)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._input = self._socket.makefile("rb")

    def close(self) -> None:
        self._input.close()
        self._socket.close()

    def send(self, *requests: Request) -> None:
        self._socket.sendall(b"".join(map(_encode_request, requests)))

    def call(self, *args: str | bytes | int) -> Reply:
        self.send(build_request(*args))
        return self.read()

    def read(self) -> Reply:
        line = self._input.readline()
        if not line.endswith(b"\r\n"):
            raise ConnectionError(f"the server closed the connection or sent an incomplete line: {line!r}")
        kind, text = chr(line[0]), line[1:-2]
        if kind not in "$=*%~>":
            return Reply(kind, text)
        length = int(text)
        if length < 0:
            return Reply(line[:-2].decode())
        if kind in "$=":
            return Reply(kind, self._input.read(length + 2)[:-2])
        return Reply(kind, b"", tuple([self.read() for _ in range(length * 2 if kind == "%" else length)]))


def _encode_request(args: Request) -> bytes:
    return b"*%d\r\n" % len(args) + b"".join([b"$%d\r\n%b\r\n" % (len(arg), arg) for arg in args])
