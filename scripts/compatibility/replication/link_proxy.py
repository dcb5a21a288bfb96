"""A TCP proxy between a replica and its primary, which a check can disconnect or pause."""

import math
import socket
import threading
from contextlib import suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer

from harness.polling import POLL_SECONDS, wait_until
from harness.processes import LOOPBACK

CHUNK_BYTES = 1 << 16


class LinkProxy(ThreadingTCPServer):
    """The replica connects to `port`. Use it in a `with` statement."""

    daemon_threads = True

    def __init__(self, primary_port: int) -> None:
        super().__init__((LOOPBACK, 0), BaseRequestHandler)
        self.port = self.server_address[1]
        self._primary_port = primary_port
        self._condition = threading.Condition()
        self._sockets: list[socket.socket] = []
        self._is_disconnected = False
        self._allowed_bytes = math.inf
        threading.Thread(target=self.serve_forever, args=(POLL_SECONDS,), daemon=True).start()

    def disconnect(self) -> None:
        """Closes all connections, and rejects new ones until the next call of `allow_bytes`."""
        with self._condition:
            self._is_disconnected = True
            _shut_down_sockets(*self._sockets)
            self._sockets = []
            self._condition.notify_all()

    def allow_bytes(self, size_bytes: float = math.inf) -> None:
        """Allows about `size_bytes` more bytes from the primary."""
        with self._condition:
            self._is_disconnected, self._allowed_bytes = False, size_bytes
            self._condition.notify_all()

    def forward_bytes(self, size_bytes: int) -> None:
        """Waits until `size_bytes` bytes have arrived from the primary, and then pauses forwarding."""
        self.allow_bytes(size_bytes)
        wait_until(
            lambda: self._allowed_bytes <= 0,
            lambda: f"timed out waiting for {size_bytes:,} bytes from the primary",
        )

    def server_close(self) -> None:
        self.disconnect()
        self.shutdown()
        super().server_close()

    def finish_request(self, request: object, client_address: object) -> None:
        assert isinstance(request, socket.socket)
        with suppress(OSError), socket.socket() as primary:
            # Limit the receive buffer, or the kernel would accept much of the data while forwarding is
            # paused.
            primary.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4 * CHUNK_BYTES)
            with self._condition:
                if self._is_disconnected:
                    return
                primary.connect((LOOPBACK, self._primary_port))
                self._sockets += [request, primary]
            upstream = threading.Thread(
                target=self._forward_stream, args=(request, primary, False), daemon=True
            )
            upstream.start()
            self._forward_stream(primary, request, True)
            upstream.join()

    def _forward_stream(self, source: socket.socket, destination: socket.socket, is_metered: bool) -> None:
        with suppress(OSError):
            destination.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while chunk := source.recv(CHUNK_BYTES):
                if is_metered:
                    with self._condition:
                        self._condition.wait_for(
                            lambda: self._allowed_bytes > 0 or source not in self._sockets
                        )
                        self._allowed_bytes -= len(chunk)
                destination.sendall(chunk)
        _shut_down_sockets(source, destination)


def _shut_down_sockets(*sockets: socket.socket) -> None:
    for connection in sockets:
        with suppress(OSError):
            connection.shutdown(socket.SHUT_RDWR)
