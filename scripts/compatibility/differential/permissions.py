"""Compares the key permissions that the two servers require for a request, using `ACL DRYRUN`."""

from collections.abc import Iterator
from random import Random

from .arguments import ArgumentGenerator
from .connection_pair import ConnectionPair, MismatchError
from .test_cases import TEMPLATES, has_plain_keys

USERS = {"reader": "%R~*", "writer": "%W~*", "copier": "%R~*:0 %W~*:1", "mover": "~*:0 %W~*:1", "nobody": ""}
REQUESTS_PER_TEMPLATE = 10


def diff_permissions(
    pair: ConnectionPair, supported_commands: set[bytes], families: list[str], seed: int
) -> Iterator[str]:
    for user, key_rules in USERS.items():
        pair.call_and_compare("ACL", "SETUSER", user, "+@all", *key_rules.split())
    generator = ArgumentGenerator(Random(seed), 5)
    for template in (template for family in families for template in TEMPLATES[family]):
        try:
            for name, *arguments in (template(generator) for _ in range(REQUESTS_PER_TEMPLATE)):
                if name.lower() in supported_commands and _is_comparable(name, arguments):
                    for user in USERS:
                        pair.call_and_compare("ACL", "DRYRUN", user, name, *arguments)
        except MismatchError as error:
            yield str(error)


def _is_comparable(name: bytes, arguments: list[bytes]) -> bool:
    """Excludes the differences in docs/differences.md: SORT patterns, the empty key and NUL bytes."""
    has_patterns = name.startswith(b"SORT") and any(b"*" in arg for arg in arguments)
    has_empty_or_nul = any(not arg or arg.startswith(b"\0") for arg in arguments)
    return has_plain_keys(name, arguments) and not has_patterns and not has_empty_or_nul
