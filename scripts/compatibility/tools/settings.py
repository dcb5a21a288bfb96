"""Checks that Ringside recognises every setting of a peer, and starts with its CONFIG REWRITE output."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from ..resp import Connection
from ..servers import ServerLauncher, start_server

CHANGES = {"maxmemory": "104857600", "hz": "50", "notify-keyspace-events": "xE", "replica-priority": "7"}


def check_settings(launcher: ServerLauncher, peer: Path, directory: Path) -> Iterator[str]:
    config = directory / "peer.conf"
    config.write_text(f"dir {directory}\n")
    with start_server(peer.name, peer, config=config) as port, closing(Connection(port)) as client:
        names = client.call("CONFIG", "GET", "*").get_texts()[::2]
        client.call("CONFIG", "SET", *(arg for pair in CHANGES.items() for arg in pair))
        client.call("ACL", "SETUSER", "app", "on", ">secret", "~app:*", "+@read")
        client.call("CONFIG", "REWRITE")

    with launcher.start_ringside(config=config) as port, closing(Connection(port)) as client:
        for name, value in CHANGES.items():
            actual = client.call("CONFIG", "GET", name).get_texts()[1:]
            if actual != [value.encode()]:
                yield f"{name}: expected {value}, got {actual}"
        for setting_name in names:
            # Setting `port` always fails, so that no setting is changed.
            if b"Unknown option" in client.call("CONFIG", "SET", setting_name, "?", "port", 1).text:
                yield f"{setting_name.decode()} is unknown"
        if client.call("AUTH", "app", "secret").is_error:
            yield "AUTH failed for the ACL user in the peer's config file"
