"""A job and a slot as one ad, so that one run of condor_status can judge thousands of slots.

`condor_status -target` is ignored (in 23.9 and 25.14), and classad_eval takes one pair a run. So
the job's attributes get a prefix, and each reference is pointed at the side that it means in a
match. All text here is in the bracketed syntax, whose strings escape every control character.
"""

import re
from collections.abc import Container
from functools import cache
from typing import NamedTuple

from nodeagent.htcondor import clauses
from nodeagent.htcondor.matching import Ad, Side, requirements

PREFIX = "job__"
STRING = r'"(?:\\.|[^"\\])*"'
REFERENCE = re.compile(rf"(?i){STRING}|(?<![\w.])(?:(MY|TARGET)\.)?([a-z_]\w*)(?![\w(])")
CONSTANT = re.compile(rf"{STRING}|-?[0-9][0-9.E+-]*|true|false")
# What a job's gpus_minimum_capability and the like ask of a card.
PROPERTIES = ("Capability", "GlobalMemoryMb", "MaxSupportedVersion", "DriverVersion", "DeviceName")
# The list of cards and their nested ads differ on every node, and refer only to each other.
CARDS = ("availablegpus", "gpus_")
RESOURCES = ("Cpus", "Memory", "Disk", "GPUs")
TOTAL = "totalslot"  # as in TotalSlotMemory
MAX_CARDS = 256


class Clause(NamedTuple):
    """One part of the job's or a node's requirements."""

    side: Side
    text: str


class Plan(NamedTuple):
    """What is to be asked of all slots that differ only in their constants."""

    tests: dict[Clause, int]  # each with the number of its answer
    values: dict[tuple[Clause, str], int]  # likewise, for each name in a clause
    width: int  # how many answers there are: the attributes Answer0, Answer1 and so on
    text: str  # those attributes, and the expressions that they refer to
    names: set[str]  # all that is referred to


def parse(bracketed: str) -> Ad:
    """An ad as string(self) gives it, with its names in lower case."""
    ad, pending = {}, ""
    for piece in bracketed.strip()[2:-2].split("; "):
        pending += piece
        if is_complete(pending):
            name, _, text = pending.partition(" = ")
            ad[name.lower()], pending = text, ""
        else:
            pending += "; "
    return ad


def is_complete(attribute: str) -> bool:
    outside = re.sub(STRING, "", attribute) if '"' in attribute else attribute
    return '"' not in outside and outside.count("[") == outside.count("]")


def attributes_to_fetch(job: Ad, is_whole: bool) -> list[str]:
    """The collector adds whatever these refer to in a slot's ad."""
    names = {name for text in job.values() for _, name in REFERENCE.findall(text) if name}
    names -= clauses.WORDS
    totals = {TOTAL + name for name in (*names, *RESOURCES)}
    cards = {"GPUs", *(f"GPUs_{name}" for name in PROPERTIES)}
    return sorted({*names, *totals, *cards, *["Requirements"] * is_whole})


def emptied(slot: Ad) -> Ad:
    """A partitionable slot advertises what is free now. This is the slot with no job on it."""
    totals = {n.removeprefix(TOTAL): text for n, text in slot.items() if n.startswith(TOTAL)}
    cards = totals.get("gpus", "")
    if cards.isdigit() and cards != slot.get("gpus"):
        # Cards in use are not listed, but the slot says what all its cards have in common.
        card = "; ".join(f"{name} = GPUs_{name}" for name in PROPERTIES)
        totals["availablegpus"] = "{" + ",".join([f"[{card}]"] * min(int(cards), MAX_CARDS)) + "}"
    return {**slot, **{name: text for name, text in totals.items() if name in slot}}


def pointed(expression: str, side: Side, jobs_names: Container[str]) -> str:
    """`jobs_names` are those that mean the job's attribute when they have no MY. or TARGET."""

    def point(found: re.Match[str]) -> str:
        scope, name = found.groups()
        if not name:
            return found[0]
        jobs_scope = "MY" if side == "job" else "TARGET"
        is_jobs = scope.upper() == jobs_scope if scope else name.lower() in jobs_names
        return PREFIX + name if is_jobs else name

    return REFERENCE.sub(point, expression)


def shown_names(clause: Clause) -> list[str]:
    names = clauses.references(clause.text)
    if any(name.lower().endswith("availablegpus") for name in names):  # a list of UUIDs
        node = "TARGET" if clause.side == "job" else "MY"
        return [f"{node}.{name}" for name in ("GPUs", "GPUs_Capability", "GPUs_GlobalMemoryMb")]
    return names


class Pairing:
    """Pairs one job with slots."""

    def __init__(self, job: Ad, is_whole: bool) -> None:
        self.job, self.is_whole = job, is_whole
        self.jobs_clauses = [Clause("job", text) for text in requirements(job)]
        self._plan = cache(self._make_plan)

    def pair(self, slot: Ad) -> tuple[Plan, str]:
        """The plan for a slot, and the constants that complete its text."""
        slot = emptied(slot)
        expressions = frozenset(each for each in slot.items() if is_expression(*each))
        plan = self._plan(expressions, frozenset(slot.keys() & self.job.keys()))
        needs_cards = "availablegpus" in plan.names
        return plan, "".join(
            f"{name} = {text}; "
            for name, text in slot.items()
            if (name in plan.names or (needs_cards and name.startswith(CARDS)))
            and (name, text) not in expressions
        )

    def _make_plan(self, expressions: frozenset[tuple[str, str]], shared: frozenset[str]) -> Plan:
        slot = dict(expressions)
        jobs_names = {"job": self.job.keys(), "node": self.job.keys() - shared}
        nodes_clauses = requirements(slot) if self.is_whole else []
        parts = [*self.jobs_clauses, *(Clause("node", text) for text in nodes_clauses)]
        questions: dict[str, int] = {}

        def ask(text: str, side: Side) -> int:
            return questions.setdefault(pointed(text, side, jobs_names[side]), len(questions))

        # As in a match, a number other than 0 counts as true.
        tests = {part: ask(f"({part.text}) ? true : false", part.side) for part in parts}
        values = {(part, n): ask(n, part.side) for part in parts for n in shown_names(part)}
        defined = {name: pointed(text, "node", jobs_names["node"]) for name, text in slot.items()}
        for name, text in self.job.items():
            defined[PREFIX + name] = pointed(text, "job", jobs_names["job"])
        names = reached(list(questions), defined)
        attributes = [f"Answer{at} = {text}" for text, at in questions.items()]
        attributes += [f"{name} = {defined[name]}" for name in names & defined.keys()]
        return Plan(tests, values, len(questions), "; ".join(attributes), names)


def is_expression(name: str, text: str) -> bool:
    return name == "requirements" or not (name.startswith(CARDS) or CONSTANT.fullmatch(text))


def reached(unread: list[str], defined: Ad) -> set[str]:
    """The names that these expressions refer to, directly or through the defined ones."""
    names: set[str] = set()
    while unread:
        found = {name.lower() for _, name in REFERENCE.findall(unread.pop())} - names
        names |= found
        unread += [defined[name] for name in found & defined.keys()]
    return names
