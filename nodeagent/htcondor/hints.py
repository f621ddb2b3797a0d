"""Slips that people make in a job's requirements, and what to write in their place."""

import re
from collections.abc import Iterable, Mapping

from nodeagent.htcondor import clauses
from nodeagent.text import suggestion

FUNCTIONS = {">=": "versionGE", ">": "versionGT", "<=": "versionLE", "<": "versionLT"}
EQUALITIES = ("==", "!=", "=?=", "=!=")


def plain(reference: str) -> str:
    """Without MY. or TARGET."""
    return reference.rpartition(".")[2]


def unknown_names(clause: str, known: Iterable[str]) -> list[str]:
    defined = {name.lower() for name in known}
    return [name for name in map(plain, clauses.references(clause)) if name.lower() not in defined]


def misspelling(names: list[str], known: Iterable[str]) -> str:
    return next(filter(None, (suggestion(name, known) for name in names)), "").removeprefix("; ")


def version_as_text(clause: str, values: Mapping[str, str]) -> str:
    """Advice if the clause compares a version by an operator. `values` are as HTCondor prints them.

    Such a clause can be true by accident, since "9.1" >= "12".
    """
    tokens = clauses.TOKEN.findall(clause)
    for left, operator, right in zip(tokens, tokens[1:], tokens[2:]):
        if right in values:
            left, operator, right = right, operator.translate(str.maketrans("<>", "><")), left
        if not (re.match(r'"\d', values.get(left, "")) and re.match(r'"?\d', right)):
            continue
        arguments = f'{left}, "{right.strip(chr(34))}"'
        if operator in FUNCTIONS:
            return f"{left} is text, not a number: write {FUNCTIONS[operator]}({arguments})"
        if operator in EQUALITIES and right[0].isdigit():
            return f"{left} is text, not a number: quote {right}, or write versionGE({arguments})"
    return ""
