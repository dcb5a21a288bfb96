"""Interprets the reply to INFO."""


def parse_info(text: bytes) -> dict[str, str]:
    return dict(line.split(":", 1) for line in text.decode(errors="replace").splitlines() if ":" in line)


def has_reached_offset(replica_info: dict[str, str], offset: int) -> bool:
    """Returns whether the replica is connected, and has applied its primary's stream up to `offset`."""
    return replica_info.get("master_link_status") == "up" and int(replica_info["slave_repl_offset"]) >= offset
