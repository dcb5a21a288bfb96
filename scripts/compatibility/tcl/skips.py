"""Reads skips.toml."""

import re
import tomllib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class SkipRules:
    """For one unit, maps each skipped tag and test name pattern to its category in skips.toml."""

    by_tag: dict[str, str]
    by_name: dict[str, str]

    def find_category(self, tag: str, name: str) -> str | None:
        categories = (
            category for pattern, category in self.by_name.items() if _matches_pattern(pattern, name)
        )
        return self.by_tag.get(tag) or next(categories, None)

    def find_unused_patterns(self, names: Iterable[str]) -> list[str]:
        names = list(names)
        return [
            pattern for pattern in self.by_name if not any(_matches_pattern(pattern, name) for name in names)
        ]


def read_skip_rules(unit: str, only_tags: bool) -> SkipRules:
    skip_rules = SkipRules({}, {})
    for category, groups in tomllib.loads(Path(__file__).with_suffix(".toml").read_text()).items():
        for group in groups:
            skip_rules.by_tag.update(dict.fromkeys(group.get("tags", ()), category))
            skip_rules.by_name.update(dict.fromkeys(() if only_tags else group.get(unit, ()), category))
    return skip_rules


def _matches_pattern(pattern: str, name: str) -> bool:
    return re.fullmatch(".*".join(map(re.escape, pattern.split("*"))), name, re.DOTALL) is not None
