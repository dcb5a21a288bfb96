"""Expands a command's template into the arguments of a request.

| `WORD`, `'*'` | That literal |
| `name` | The result of `ArgumentGenerator.generate_name` |
| `(a b | c)` | One of the alternatives |
| `[a b | c]` | One of them, or nothing |
| `{a b | c}` | Any of them in any order, so options may repeat or conflict |
| `a...` | One or more |
| `a#` | One or more, after their count |
| `a&b` | One or more of the first, then as many of the second |
"""

import re
from collections.abc import Callable, Iterator

from .arguments import ArgumentGenerator

Expansion = Callable[[ArgumentGenerator], list[bytes]]

CLOSING_BRACKETS = {"(": ")", "[": "]", "{": "}"}
REPEAT_COUNTS = (1, 1, 1, 2, 2, 3, 5)
CHOICE_COUNTS = {"(": (1,), "[": (0, 1), "{": (0, 0, 1, 1, 1, 2, 2, 3, 4)}


def compile_template(template: str) -> Expansion:
    (expansion,) = _parse_alternatives(
        iter(re.findall(r"'[^']*'|\.\.\.|[\w-]+|\S", template)), closing_bracket=None
    )
    return expansion


def _parse_alternatives(tokens: Iterator[str], closing_bracket: str | None) -> list[Expansion]:
    sequences: list[list[Expansion]] = [[]]
    while (token := next(tokens, None)) != closing_bracket:
        assert token is not None, f"a template has no closing {closing_bracket}"
        sequence = sequences[-1]
        if token == "|":
            sequences.append([])
        elif token in CLOSING_BRACKETS:
            sequence.append(
                _compile_choice(_parse_alternatives(tokens, CLOSING_BRACKETS[token]), CHOICE_COUNTS[token])
            )
        elif token in ("...", "#"):
            sequence.append(_compile_repetition([sequence.pop()], has_count_prefix=token == "#"))
        elif token == "&":
            sequence.append(
                _compile_repetition([sequence.pop(), _compile_argument(next(tokens))], has_count_prefix=False)
            )
        else:
            sequence.append(_compile_argument(token))
    return [_compile_sequence(sequence) for sequence in sequences]


def _compile_argument(token: str) -> Expansion:
    if token.islower() and not token.startswith("'"):
        generate = getattr(ArgumentGenerator, f"generate_{token}")
        return lambda generator: [generate(generator)]
    return lambda _: [token.strip("'").encode()]


def _compile_sequence(parts: list[Expansion]) -> Expansion:
    return lambda generator: [arg for part in parts for arg in part(generator)]


def _compile_choice(alternatives: list[Expansion], choice_counts: tuple[int, ...]) -> Expansion:
    def expand_template(generator: ArgumentGenerator) -> list[bytes]:
        return _compile_sequence(
            generator.random.choices(alternatives, k=generator.random.choice(choice_counts))
        )(generator)

    return expand_template


def _compile_repetition(parts: list[Expansion], has_count_prefix: bool) -> Expansion:
    def expand_template(generator: ArgumentGenerator) -> list[bytes]:
        repeat_count = generator.random.choice(REPEAT_COUNTS)
        args = _compile_sequence([part for part in parts for _ in range(repeat_count)])(generator)
        return [b"%d" % repeat_count, *args] if has_count_prefix else args

    return expand_template
