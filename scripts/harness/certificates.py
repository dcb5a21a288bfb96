"""A self-signed certificate for the loopback address, used as the server, client and CA certificate."""

import functools
import tempfile
from dataclasses import dataclass
from pathlib import Path

from .processes import LOOPBACK
from .programs import run_program


@dataclass(frozen=True)
class Certificate:
    directory: tempfile.TemporaryDirectory[str]

    @property
    def path(self) -> str:
        return str(Path(self.directory.name) / "certificate.pem")

    @property
    def key_path(self) -> str:
        return str(Path(self.directory.name) / "key.pem")

    @property
    def server_settings(self) -> tuple[str, ...]:
        return (
            "--tls-cert-file",
            self.path,
            "--tls-key-file",
            self.key_path,
            "--tls-ca-cert-file",
            self.path,
        )

    @property
    def client_options(self) -> tuple[str, ...]:
        """The TLS options for `redis-cli` and `ringside-bench`."""
        return ("--tls", "--cacert", self.path, "--cert", self.path, "--key", self.key_path)


@functools.cache
def get_certificate() -> Certificate:
    certificate = Certificate(tempfile.TemporaryDirectory())
    run_program(
        *("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=localhost"),
        *("-addext", f"subjectAltName=IP:{LOOPBACK}", "-addext", "basicConstraints=critical,CA:FALSE"),
        *("-keyout", certificate.key_path, "-out", certificate.path),
    )
    return certificate
