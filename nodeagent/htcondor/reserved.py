"""Names that belong to HTCondor. An attribute is a config macro too: `LOG = True` kills it."""

import os
from functools import cache


@cache
def _reserved() -> tuple[frozenset[str], list[list[str]]]:
    with open(os.path.join(os.path.dirname(__file__), "reserved.txt"), encoding="ascii") as file:
        words = "".join(line for line in file if not line.startswith("#")).split()
    return frozenset(words), [word.split("*") for word in words if "*" in word]


def _fits(name: str, parts: list[str]) -> bool:
    if not (name.startswith(parts[0]) and name.endswith(parts[-1])):
        return False
    return all(part in name[len(parts[0]) : len(name) - len(parts[-1])] for part in parts[1:-1])


def is_reserved(name: str) -> bool:
    name = name.upper()
    words, patterns = _reserved()
    if name in words:
        return True
    # No knob starts with HAS_, whatever it ends in.
    return not name.startswith("HAS_") and any(_fits(name, parts) for parts in patterns)
