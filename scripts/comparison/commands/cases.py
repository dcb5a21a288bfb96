"""Parses cases.txt, whose header describes the syntax."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from string import Template

from harness.programs import ScriptError

CASES_PATH = Path(__file__).with_name("cases.txt")
FIRST_ITEM = 10_000
"""Items are numbered from here. They then have equal lengths without leading zeros, so they are integers."""
STEP_SEPARATOR = " ; "
NULL_SUFFIX = " => nil"


@dataclass(frozen=True)
class Size:
    item_count: int
    key_count: int

    def expand_template(self, template: str, variables: dict[str, str]) -> str:
        """Returns `template` in the syntax of `ringside-bench run --command`."""
        items = range(FIRST_ITEM, FIRST_ITEM + self.item_count)
        repeated = re.sub(
            r"<<(.*?)>>", lambda match: " ".join(match[1].replace("#", str(item)) for item in items), template
        )
        return Template(repeated).substitute(
            variables,
            key=f"{{00000..{self.key_count - 1}}}",
            item=f"{{{items[0]}..{items[-1]}}}",
            size=self.item_count,
            half=self.item_count // 2,
            middle=items[self.item_count // 2],
        )


@dataclass(frozen=True)
class Case:
    name: str
    group_name: str
    size: Size
    steps: tuple[str, ...]
    allows_nulls: bool


@dataclass
class Group:
    """Cases that share a dataset."""

    name: str
    unit: str
    sizes: list[Size]
    fill_commands: list[str] = field(default_factory=list)
    variable_commands: dict[str, str] = field(default_factory=dict)
    verify_commands: list[str] = field(default_factory=list)
    cases: list[Case] = field(default_factory=list)

    def add_cases(self, text: str, is_sized: bool) -> None:
        label, _, commands = text[1:].partition(") ") if text.startswith("(") else ("", "", text)
        steps = tuple(commands.removesuffix(NULL_SUFFIX).split(STEP_SEPARATOR))
        name = label or " + ".join(dict.fromkeys(map(_get_command_name, steps)))
        for size in self.sizes if is_sized else self.sizes[:1]:
            unit = self.unit.removesuffix("s") if size.item_count == 1 else self.unit
            suffix = f", {size.item_count:,} {unit}" if is_sized else ""
            self.cases.append(Case(name + suffix, self.name, size, steps, commands.endswith(NULL_SUFFIX)))


@dataclass
class CaseFile:
    groups: list[Group] = field(default_factory=list)
    skip_reasons: dict[str, str] = field(default_factory=dict)
    """Keyed by a list of command names."""

    def add_directive(self, directive: str, text: str) -> None:
        match directive:
            case "group":
                name, unit, sizes = text.split(" | ")
                counts = (map(int, size.split("x")) for size in sizes.split())
                self.groups.append(Group(name, unit, [Size(*pair) for pair in counts]))
            case "fill":
                self.groups[-1].fill_commands.append(text)
            case "let":
                name, command = text.split(" = ", 1)
                self.groups[-1].variable_commands[name] = command
            case "verify":
                self.groups[-1].verify_commands.append(text)
            case "sized" | "fixed":
                self.groups[-1].add_cases(text, directive == "sized")
            case "skip":
                names, reason = text.split(": ", 1)
                self.skip_reasons[names] = reason
            case _:
                raise ValueError(f"unknown directive {directive}")


def load_case_file() -> CaseFile:
    case_file = CaseFile()
    for line in re.sub(r"\n +", " ", CASES_PATH.read_text()).splitlines():
        if line and not line.startswith("#"):
            try:
                case_file.add_directive(*line.split(" ", 1))
            except (ValueError, TypeError, IndexError) as error:
                raise ScriptError(f"{CASES_PATH.name}: {error}: {line}") from error
    names = [case.name for group in case_file.groups for case in group.cases]
    if duplicates := {name for name in names if names.count(name) > 1}:
        raise ScriptError(f"{CASES_PATH.name}: these cases need distinct labels: {sorted(duplicates)}")
    return case_file


def _get_command_name(step: str) -> str:
    """Returns the leading upper-case words of `step`, which include a subcommand's name."""
    match = re.match(r"[A-Z_]+( [A-Z][A-Z-]+\b)?", step)
    if match is None:
        raise ValueError("a step must start with a command name in upper case")
    return match[0]
